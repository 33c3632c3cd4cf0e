"""Define the `simulate` command, with its table and its plot."""

from collections.abc import Sequence
from pathlib import Path

import click

from recommender.bandit.policies import POLICIES
from recommender.cli.output import json_option, progress, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.cli.simulate_bidding import simulate_bidding
from recommender.simulation import SCENARIOS, comparing, make_site
from recommender.simulation.comparing import Result


@click.command()
@click.option("--scenario", type=click.Choice([*SCENARIOS, "bidding"]), default="news", show_default=True)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME[:OPTION=VALUE,...]",
    help="Repeat it for each; `all` is every one. The option reader_history=0 plays it without histories.",
)
@click.option(
    "--set", "options", multiple=True, metavar="OPTION=VALUE", help="An option of the scenario, such as requests=20000."
)
@click.option("--seeds", type=click.IntRange(1, 1000), default=3, show_default=True, help="Runs of each policy.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="The first.")
@click.option("--tune", is_flag=True, help="Tune each policy every simulated night.")
@click.option("--workers", type=click.IntRange(1, 256), help="Processes; by default one for each core.")
@plot_option("regret.png (bidding.png for that scenario)")
@json_option
def simulate(
    scenario: str,
    policies: Sequence[str],
    options: Sequence[str],
    seeds: int,
    seed: int,
    tune: bool,
    workers: int | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Compare policies on a simulated site whose true click rates are known. No database is used."""
    settings = comparing.parse_options(options, "--set")
    if scenario == "bidding":
        plot = plot_path(plot, "bidding.png", as_json)
        simulate_bidding(settings, policies, range(seed, seed + seeds), workers, plot, as_json)
        return
    site = make_site(scenario, settings)
    names = [name for one in policies or site.policies for name in (POLICIES if one == "all" else [one])]
    plot = plot_path(plot, "regret.png", as_json)

    with progress("Simulating", "Simulating", "requests") as advance:
        results = comparing.compare(site, names, range(seed, seed + seeds), tune, workers, advance)
    requests = comparing.curve_requests(site).tolist()
    rows = [_row(one, tune) for one in sorted(results, key=lambda one: one.regret.value)]
    text = f"{scenario}: {site.requests:,} requests. Means and 95% intervals over {seeds} seeds.\n\n"
    text += table(rows)
    if plot:
        draw_regret(results, requests, f"Clicks lost on the simulated site: {scenario}", plot)
        text += f"\n\nRegret over time: {plot}"
    facts = {"scenario": scenario, "options": site, "seeds": seeds, "requests": requests, "results": results}
    report(facts, as_json, text)


def _row(result: Result, tune: bool) -> dict[str, str | None]:
    tuned = " ".join(f"{value:g}" for value in result.tuned_by_seed if value is not None) or None
    figures = {"ctr": result.ctr.shown(".3%"), "lift": result.lift.shown("+.0%"), "regret": result.regret.shown(",.0f")}
    return {"policy": result.policy, **figures, **({"tuned": tuned} if tune else {})}


def draw_regret(results: Sequence[Result], requests: Sequence[int], title: str, path: Path) -> None:
    """Plot each policy's regret against the number of requests."""
    with drawing(path) as figure:
        axes = figure.add_subplot(title=title, xlabel="Requests", ylabel="Regret (expected clicks)")
        for index, result in enumerate(sorted(results, key=lambda one: -one.regret.value)):
            axes.plot([0, *requests], [0, *result.regret_curve], "-" if index < 10 else "--", label=result.policy)
        axes.margins(0, 0.02)
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right center", frameon=False)

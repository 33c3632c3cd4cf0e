from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import click

from recommender.cli.options import time_option
from recommender.cli.output import cell, interval, json_option, progress, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.evaluation import Estimate
from recommender.service import Recommender
from recommender.simulation.comparing import parse_policy

if TYPE_CHECKING:
    from recommender.evaluation.off_policy import Evaluation

PLOTTED_SEGMENTS = 20
METHODS = {
    "ips": "inverse propensity",
    "snips": "self-normalised",
    "dm": "direct method",
    "dr": "doubly robust",
    "replay": "on random slates",
}


@click.command()
@click.option("--policy", required=True, metavar="NAME[:OPTION=VALUE,...]", help="The one to evaluate.")
@time_option("since", "Only impressions shown at or after this (UTC by default).")
@time_option("until", "Only those shown before this.")
@click.option("--by", metavar="ATTRIBUTE", help="Of the visitor or the article; or position, or day.")
@click.option(
    "--periods", type=click.IntRange(1, 10_000), help="How often the policy learns; by default 4 to 32 times."
)
@plot_option("evaluation.png")
@json_option
def evaluate(
    policy: str,
    since: datetime | None,
    until: datetime | None,
    by: str | None,
    periods: int | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Estimate, from the log, the clicks that another policy would have earned."""
    plot = plot_path(plot, "evaluation.png", as_json)
    with Recommender(create=False) as service, progress("Reading", "Evaluating", "impressions") as advance:
        found = service.evaluate(
            *parse_policy(policy), since=since, until=until, by=by, periods=periods, progress=advance
        )
    text = _text(found)
    if plot and any(found.estimates.values()):
        _draw(found, plot)
        text += f"\n\nPlot: {plot}"
    report(found, as_json, text)


def _text(found: "Evaluation") -> str:
    if not any(found.estimates.values()):
        return f"No estimate for {found.policy}: {found.reasons['ips']}."
    text = (
        f"{found.policy} on {found.impressions:,} settled impressions, in clicks for each impression.\n"
        f"The log itself had {found.logged:.3%}. The effective sample size is {found.effective_sample_size:,.1f}.\n"
    )
    if found.without_propensity:
        text += f"Left out for lack of a propensity: {found.without_propensity:,}.\n"
    if found.sampled:
        text += "A sample of the requests was scored; the intervals allow for that.\n"
    rows = [
        SimpleNamespace(
            estimator=name, method=METHODS[name], estimate=interval(one, ".3%") or f"none: {found.reasons[name]}"
        )
        for name, one in found.estimates.items()
    ]
    text += f"\n{table(rows, ['estimator', 'method', 'estimate'], '')}"
    if (best := found.estimates["dr"]) and found.logged is not None:
        side = "lies above" if best.low > found.logged else "lies below" if best.high < found.logged else "holds"
        text += f"\n\nIntervals are 95%. Go by dr, whose interval {side} the log's own rate."
    if found.segments:
        rows = [
            SimpleNamespace(
                segment=name,
                impressions=f"{one.impressions:,}",
                logged=None if one.logged is None else f"{one.logged:.3%}",
                effective=f"{one.effective_sample_size:,.0f}",
                snips=interval(one.estimates["snips"], ".3%"),
                dr=interval(one.estimates["dr"], ".3%") or f"none: {one.reasons['dr']}",
            )
            for name, one in found.segments.items()
        ]
        columns = ["segment", "impressions", "logged", "effective", "snips", "dr"]
        text += f"\n\nBy {cell(found.by)}:\n\n{table(rows, columns, '')}"
    return text


def _draw(found: "Evaluation", path: Path) -> None:
    bars: list[tuple[str, Estimate, float | None]] = [
        (f"{METHODS[name]} ({name})", one, found.logged) for name, one in found.estimates.items() if one
    ]
    overall = len(bars)
    for name, segment in list(found.segments.items())[:PLOTTED_SEGMENTS]:
        if one := segment.estimates["dr"]:
            bars.append((f"{cell(found.by)[:20]} = {cell(name)[:20]} (dr)", one, segment.logged))
    with drawing(path, 1.5 + 0.35 * len(bars)) as figure:
        axes = figure.add_subplot(title=f"{found.policy}, with 95% intervals", xlabel="Clicks for each 100 impressions")
        for row, (_, one, logged) in enumerate(bars):
            axes.plot([100 * one.low, 100 * one.high], [row, row], "C0")
            axes.plot(100 * one.value, row, "C0o", label=None if row else "Estimate")
            axes.plot(100 * (logged or 0), row, "C1|", markersize=14, mew=2, label=None if row else "The log itself")
        if len(bars) > overall:
            axes.axhline(overall - 0.5, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(bars)), [name for name, *_ in bars])
        axes.set_ylim(len(bars) - 0.5, -0.5)
        axes.grid(axis="x", alpha=0.3)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)

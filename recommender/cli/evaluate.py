"""Define the `evaluate` command, with its text and its plot."""

from pathlib import Path
from typing import Any

import click

from recommender.bandit.outcomes.objective import CLICK
from recommender.cli.options import open_service, time_option
from recommender.cli.output import cell, interval, json_option, progress, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.evaluation import Estimate
from recommender.evaluation.off_policy import Evaluation
from recommender.simulation.comparing import parse_policy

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
@click.option("--outcome", default=CLICK, metavar="NAME", help="What to estimate: click, an outcome, or objective.")
@click.option("--by", metavar="ATTRIBUTE", help="Of the visitor or the article; or position, or day.")
@click.option(
    "--periods", type=click.IntRange(1, 10_000), help="How often the policy learns; by default 4 to 32 times."
)
@plot_option("evaluation.png")
@json_option
def evaluate(policy: str, plot: Path | None, as_json: bool, **scope: Any) -> None:
    """Estimate, from the log, the clicks or other outcome that another policy would have earned."""
    plot = plot_path(plot, "evaluation.png", as_json)
    with progress("Reading", "Evaluating", "impressions") as advance:
        result = open_service().evaluate(*parse_policy(policy), progress=advance, **scope)
    text = _text(result)
    if plot and any(result.estimates.values()):
        _draw(result, plot)
        text += f"\n\nPlot: {plot}"
    report(result, as_json, text)


def _text(result: Evaluation) -> str:
    if not any(result.estimates.values()):
        return f"No estimate for {result.policy}: {result.reasons['ips']}."
    unit, style = ("clicks", ".3%") if result.outcome == CLICK else (result.outcome, ".4g")
    text = (
        f"{result.policy} on {result.impressions:,} settled impressions, in {unit} for each impression.\n"
        f"The log itself had {result.logged:{style}}. "
        f"The effective sample size is {result.effective_sample_size:,.1f}.\n"
    )
    if result.without_propensity:
        text += f"Left out for lack of a propensity: {result.without_propensity:,}.\n"
    if result.sampled:
        text += "A sample of the requests was scored; the intervals allow for that.\n"
    shown = {name: interval(one, style) or f"none: {result.reasons[name]}" for name, one in result.estimates.items()}
    rows = [{"estimator": name, "method": METHODS[name], "estimate": shown[name]} for name in shown]
    text += f"\n{table(rows)}"
    if (best := result.estimates["dr"]) and result.logged is not None:
        side = "lies above" if best.low > result.logged else "lies below" if best.high < result.logged else "holds"
        text += f"\n\nIntervals are 95%. Go by dr, whose interval {side} the log's own rate."
    if result.segments:
        segments = [
            {
                "segment": name,
                "impressions": f"{one.impressions:,}",
                "logged": None if one.logged is None else f"{one.logged:{style}}",
                "effective": f"{one.effective_sample_size:,.0f}",
                "snips": interval(one.estimates["snips"], style),
                "dr": interval(one.estimates["dr"], style) or f"none: {one.reasons['dr']}",
            }
            for name, one in result.segments.items()
        ]
        text += f"\n\nBy {cell(result.by)}:\n\n{table(segments)}"
    return text


def _draw(result: Evaluation, path: Path) -> None:
    """Plot the interval of each estimator, and of the first segments, beside the log's own rate."""
    bars: list[tuple[str, Estimate, float | None]] = [
        (f"{METHODS[name]} ({name})", one, result.logged) for name, one in result.estimates.items() if one
    ]
    overall, unit = len(bars), "Clicks" if result.outcome == CLICK else result.outcome
    for name, segment in list(result.segments.items())[:PLOTTED_SEGMENTS]:
        if one := segment.estimates["dr"]:
            bars.append((f"{cell(result.by)[:20]} = {cell(name)[:20]} (dr)", one, segment.logged))
    with drawing(path, 1.5 + 0.35 * len(bars)) as figure:
        axes = figure.add_subplot(
            title=f"{result.policy}, with 95% intervals", xlabel=f"{unit} for each 100 impressions"
        )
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

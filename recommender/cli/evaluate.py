"""Define the `evaluate` command, with its text and its plot."""

from pathlib import Path
from typing import Any

import click

from recommender.bandit.outcomes.objective import CLICK
from recommender.cli.options import open_service, time_option
from recommender.cli.output import cell, interval, json_option, progress, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.evaluation import Estimate, Estimates
from recommender.evaluation.duration import POWER
from recommender.evaluation.off_policy import Evaluation
from recommender.evaluation.remedy import Remedy
from recommender.simulation.comparing import parse_policy

PLOTTED_SEGMENTS = 20
METHODS = {
    "ips": "inverse propensity",
    "snips": "self-normalised",
    "dm": "direct method",
    "dr": "doubly robust",
    "replay": "on random slates",
}
VERDICTS = {
    "better": "{} would have done better than what was shown.",
    "worse": "{} would have done worse than what was shown.",
    "no clear difference": "{} would have done about as well as what was shown.",
    "cannot tell": "This log cannot tell whether {} would do better or worse.",
}
DAYS_IN = {"year": 365, "month": 30, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}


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
    unit, style = ("clicks", ".3%") if result.outcome == CLICK else (result.outcome, ".4g")
    parts = [_answer(result, style)]
    if result.remedy:
        parts.append(_remedy(result.remedy, result.policy, unit))
    if any(result.estimates.values()):
        parts.append(_estimates(result, unit, style))
        if result.segments:
            parts.append(f"By {cell(result.by)}:\n\n{_segments(result, style)}")
    return "\n\n".join(parts)


def _answer(result: Evaluation, style: str) -> str:
    """Say in a sentence or two how the policy compares with the log, or why that is not known."""
    opening = VERDICTS[result.verdict].format(result.policy)
    if not result.estimates["dr"]:
        return f"{opening}\nNo estimate: {result.reasons['dr']}."
    claim = "could have earned anything from" if result.remedy else "would have earned"
    return f"{opening}\nIt {claim} {_shown(result, 'dr', style)}, where the log itself had {result.logged:{style}}."


def _remedy(remedy: Remedy, policy: str, unit: str) -> str:
    """Describe the experiment that would answer, and how long it would take."""
    aim = f"{policy} is already the site's policy. To see what it adds" if remedy.already_served else "To find out"
    lines = [
        f"{aim}, split readers between it and {remedy.baseline} in an experiment:",
        "",
        f"    {remedy.command}",
        "",
        *(f"First: {step}" for step in remedy.first),
    ]
    if not remedy.durations:
        return "\n".join([*lines, f"The log has too few recent {unit} to say how long that would take."])
    if remedy.impressions_a_day:
        lines.append(
            f"The log's last {_about(remedy.traffic_days)} had {_rounded(remedy.impressions_a_day)} impressions a day."
        )
    lines.append(f"The chance is {POWER:.0%} that its report shows a real difference in {unit} after:")
    rows = [
        {
            "difference": f"{one.lift:.0%}",
            "about": one.days and _about(one.days),
            "impressions": _rounded(one.impressions),
        }
        for one in reversed(remedy.durations)
    ]
    return "\n".join([*lines, "", table(rows)])


def _rounded(number: float) -> str:
    """Format a number to two digits, as befits a forecast."""
    return f"{float(f'{number:.2g}'):,.0f}" if number >= 1 else f"{number:.1g}"


def _about(days: float) -> str:
    """Format a time in the largest unit of which it has at least two."""
    fitting = (f"{_rounded(days / size)} {unit}s" for unit, size in DAYS_IN.items() if days >= 2 * size)
    return next(fitting, "1 minute")


def _estimates(result: Evaluation, unit: str, style: str) -> str:
    text = (
        f"{result.policy} on {result.impressions:,} settled impressions, in {unit} for each impression.\n"
        f"The effective sample size is {result.effective_sample_size:,.1f}. Intervals are 95%. Go by dr.\n"
    )
    if result.without_propensity:
        text += f"Left out for lack of a propensity: {result.without_propensity:,}.\n"
    if result.sampled:
        text += "A sample of the requests was scored; the intervals allow for that.\n"
    rows = [{"estimator": name, "method": METHODS[name], "estimate": _shown(result, name, style)} for name in METHODS]
    return f"{text}\n{table(rows)}"


def _segments(result: Evaluation, style: str) -> str:
    rows = [
        {
            "segment": name,
            "impressions": f"{one.impressions:,}",
            "logged": None if one.logged is None else f"{one.logged:{style}}",
            "effective": f"{one.effective_sample_size:,.0f}",
            "verdict": one.verdict,
            "snips": one.estimates["snips"] and _shown(one, "snips", style),
            "dr": _shown(one, "dr", style),
        }
        for name, one in result.segments.items()
    ]
    return table(rows)


def _shown(result: Estimates, name: str, style: str) -> str:
    """Format one estimate. Where the log cannot tell, only the interval is shown, lest the value be quoted."""
    if not (one := result.estimates[name]):
        return f"none: {result.reasons[name]}"
    return f"{one.low:{style}} to {one.high:{style}}" if result.verdict == "cannot tell" else str(interval(one, style))


def _draw(result: Evaluation, path: Path) -> None:
    """Plot the interval of each estimator, and of the first segments, beside the log's own rate."""
    bars: list[tuple[str, Estimate, Estimates]] = [
        (f"{METHODS[name]} ({name})", one, result) for name, one in result.estimates.items() if one
    ]
    overall, unit = len(bars), "Clicks" if result.outcome == CLICK else result.outcome
    for name, segment in list(result.segments.items())[:PLOTTED_SEGMENTS]:
        if one := segment.estimates["dr"]:
            bars.append((f"{cell(result.by)[:20]} = {cell(name)[:20]} (dr)", one, segment))
    with drawing(path, 1.5 + 0.35 * len(bars)) as figure:
        axes = figure.add_subplot(
            title=f"{result.policy}: {result.verdict}, with 95% intervals", xlabel=f"{unit} for each 100 impressions"
        )
        for row, (_, one, scope) in enumerate(bars):
            axes.plot([100 * one.low, 100 * one.high], [row, row], "C0", label=None if row else "Estimate")
            if scope.verdict != "cannot tell":
                axes.plot(100 * one.value, row, "C0o")
            axes.plot(
                100 * (scope.logged or 0), row, "C1|", markersize=14, mew=2, label=None if row else "The log itself"
            )
        if len(bars) > overall:
            axes.axhline(overall - 0.5, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(bars)), [name for name, *_ in bars])
        axes.set_ylim(len(bars) - 0.5, -0.5)
        axes.grid(axis="x", alpha=0.3)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)

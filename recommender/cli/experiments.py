"""Define the `experiments` commands."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from recommender.bandit.outcomes.objective import CLICK
from recommender.cli.options import open_service
from recommender.cli.output import cell, interval, json_option, listing, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.evaluation.experiment_analysis import ExperimentReport, OutcomeResult
from recommender.evaluation.experiments import LEARN_FROM
from recommender.evaluation.standings import Pair, Standing
from recommender.simulation.comparing import parse_policy


@click.group()
def experiments() -> None:
    """Split readers between policies, and see which earns more."""


def _arm(text: str) -> dict[str, Any]:
    """Parse the value of an `--arm` option."""
    parts = re.fullmatch(r"(?:([^:=]+)=)?(.*?)(?:@(\d+(?:\.\d+)?))?", text, re.DOTALL)
    assert parts
    policy, options = parse_policy(parts[2])
    return {"name": parts[1], "policy": policy, "options": options, "weight": float(parts[3] or 1)}


@experiments.command()
@click.argument("name")
@click.option(
    "--arm",
    "arms",
    multiple=True,
    required=True,
    metavar="[NAME=]POLICY[:OPTION=VALUE,...][@WEIGHT]",
    help="Repeat it for each. In place of a policy, `editors` serves the editors_slate of each request.",
)
@click.option(
    "--control", type=float, default=0.0, metavar="SHARE", help="Of readers, who get the newest articles first."
)
@click.option(
    "--learn-from",
    type=click.Choice(LEARN_FROM),
    default="own",
    show_default=True,
    help="Whose traffic an arm learns from.",
)
def start(name: str, arms: Sequence[str], control: float, learn_from: str) -> None:
    """Fit a model for each arm, and then start. The first arm, or the control, is the baseline."""
    started = open_service().experiments.start(name, list(map(_arm, arms)), control, learn_from)
    click.echo(f"Started {started.name}: {', '.join(f'{arm.name} {arm.share:.1%}' for arm in started.arms)}.")


@experiments.command()
def stop() -> None:
    """Stop the running experiment. All readers get the site's policy again."""
    click.echo(f"Stopped {open_service().experiments.stop().name}.")


@experiments.command("list")
@json_option
def list_experiments(as_json: bool) -> None:
    """List experiments, the latest first."""
    result = open_service().experiments.every()
    rows = [SimpleNamespace(**vars(one) | {"arms": ", ".join(arm.name for arm in one.arms)}) for one in result]
    report(result, as_json, listing(rows, ["name", "started_at", "stopped_at", "arms"], "No experiments yet."))


@experiments.command("report")
@click.argument("name", required=False)
@plot_option("experiment.png")
@json_option
def report_experiment(name: str | None, plot: Path | None, as_json: bool) -> None:
    """Say which arm of an experiment leads, by default of the latest. Look as often as you like."""
    plot = plot_path(plot, "experiment.png", as_json)
    result = open_service().experiments.report(name)
    rows = [
        {
            "arm": arm.name,
            "share": f"{arm.share:.1%}",
            "readers": f"{arm.readers:,}",
            "clicks_per_reader": arm.clicks_per_reader,
            "difference": interval(arm.difference, "+.4f"),
            "lift": interval(arm.lift, "+.1%"),
            "verdict": arm.verdict,
        }
        for arm in result.arms
    ]
    text = f"{result.name}, from {cell(result.started_at)} to {cell(result.stopped_at or result.as_of)}.\n"
    text += "Settled impressions only. The 95% intervals hold at every look.\n\n"
    text += "".join(f"{warning}\n\n" for warning in result.warnings)
    note = f"Difference and lift are in clicks for each reader, against {result.arms[0].name}."
    text += _section(result.standings[CLICK], f"{table(rows)}\n\n{note}", "+.4f")
    for outcome, arms in result.outcomes.items():
        shown = f"{outcome}, for each reader:\n\n{table([_row(one, '+.4g') for one in arms])}"
        text += f"\n\n{_section(result.standings[outcome], shown, '+.4g')}"
    if result.sample_ratio_mismatch:
        text += (
            f"\n\nSample-ratio mismatch (p = {result.sample_ratio_p:.1g}): the readers are not split as planned."
            " Look for an arm whose requests fail, or whose slates are not shown."
        )
    if plot and any(arm.difference for arm in result.arms):
        _draw(result, plot)
        text += f"\n\nPlot: {plot}"
    report(result, as_json, text)


def _section(standing: Standing, arms: str, form: str) -> str:
    """Lay out one measure: who leads, the arms, and every pair of them if there are several."""
    text = f"{standing.summary}\n\n{arms}"
    if len(standing.pairs) > 1:
        text += f"\n\nEvery pair:\n\n{table([_row(one, form) for one in standing.pairs])}"
    return text


def _row(result: OutcomeResult | Pair, form: str) -> dict[str, Any]:
    return vars(result) | {"difference": interval(result.difference, form), "lift": interval(result.lift, "+.1%")}


def _draw(result: ExperimentReport, path: Path) -> None:
    """Plot each arm's difference from the baseline, day by day."""
    with drawing(path) as figure:
        axes = figure.add_subplot(
            title=f"{result.name}: the total so far, with 95% intervals",
            ylabel=f"Clicks for each reader, less those of {result.arms[0].name}",
        )
        for index, arm in enumerate(result.arms[1:]):
            looks = [(day, one) for day, look in enumerate(result.history) if (one := look.differences[arm.name])]
            errors = [one.high - one.value for _, one in looks]
            days, values = [day + 0.08 * index for day, _ in looks], [one.value for _, one in looks]
            axes.errorbar(days, values, errors, fmt="o-", capsize=3, label=arm.name)
        labelled = list(enumerate(result.history))[:: 1 + len(result.history) // 8]
        axes.set_xticks([day for day, _ in labelled], [f"{look.day:%d %b}" for _, look in labelled])
        axes.axhline(0, color="grey")
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right center", frameon=False)

"""Define the `uplift` command, with its text and its plot."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from recommender.cli.options import EXISTING_FILE, OUTPUT_FILE, open_service, reading_options
from recommender.cli.output import cell, first_names, interval, json_option, progress, report, table
from recommender.cli.plots import drawing, plot_option, plot_path
from recommender.files.options import FileOptions
from recommender.uplift import METHODS, Report, analyse
from recommender.uplift.analysis import LEVEL
from recommender.uplift.report import Effect
from recommender.uplift.trial import Trial

if TYPE_CHECKING:
    from recommender.files.uplift import TrialRows

VERDICTS = {
    "none": "No effect was found, on average or for any segment.",
    "uniform": "There is an effect on average, but no evidence that it differs between segments.",
    "varies": "The effect differs between segments.",
}


@click.command()
@click.argument("train", type=EXISTING_FILE, required=False)
@click.option("--experiment", metavar="NAME", help="Use an experiment in the log, in place of a file.")
@click.option("--treatment", metavar="COLUMN", help="The column that names each row's arm.")
@click.option(
    "--control", metavar="VALUE", help="Its value in the untreated rows; an experiment's first arm by default."
)
@click.option("--treated", metavar="VALUE", help="Its value in those that were, if it has more than two.")
@click.option("--outcome", metavar="COLUMN", help="The column of outcomes: 0 or 1, or amounts.")
@click.option("--method", type=click.Choice(METHODS), default="auto", show_default=True, help="auto blends the others.")
@click.option("--score", type=EXISTING_FILE, metavar="NEW", help="A file of rows to score.")
@click.option("--output", type=OUTPUT_FILE, help="A .csv, .csv.gz or .parquet for NEW's rows with an uplift column.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Of the splits and the fits.")
@reading_options
@plot_option("uplift.png")
@json_option
def uplift(
    train: Path | None,
    experiment: str | None,
    treatment: str | None,
    control: str | None,
    treated: str | None,
    outcome: str | None,
    method: str,
    score: Path | None,
    output: Path | None,
    seed: int,
    plot: Path | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Find for whom a treatment works, from a file of a randomised trial or from an --experiment.

    A file is CSV, JSON, Parquet or a workbook, or - for standard input. It needs --treatment, --control and --outcome.
    Every other column describes the rows, so --ignore those that were measured after the treatment. In an experiment a
    row is a reader, described by their visitor attributes, and the outcome is their clicks.
    """
    from recommender.files.uplift import experiment_trial, open_new, read_trial  # DuckDB is slow to import
    from recommender.files.writing import check_target

    if (score is None) != (output is None):
        raise click.UsageError("--score and --output go together")
    if str(train) == str(score) == "-":
        raise click.UsageError("only one of the two files can be standard input")
    plot, options = plot_path(plot, "uplift.png", as_json), FileOptions(**reading)
    inputs = [path for path in (train, score) if path]
    if output:
        check_target(output, inputs)
    if train and experiment is None:
        if treatment is None or control is None or outcome is None:
            raise click.UsageError("a file needs --treatment, --control and --outcome")
        trial = read_trial(train, options, treatment, control, treated, outcome)
    elif train or experiment is None:
        raise click.UsageError("give either a file or --experiment NAME")
    elif treatment is not None or outcome is not None or options.where:
        raise click.UsageError("--treatment, --outcome and --where are for a file; an experiment has arms and clicks")
    else:
        with open_service() as service:  # It is closed before the fit, which is long.
            readers = service.experiments.readers(experiment)
            arms = [arm.name for one in service.experiments.every() if one.name == experiment for arm in one.arms]
        trial = experiment_trial(readers, arms, control, treated, options.ignore)

    with ExitStack() as stack:
        # The trial and NEW are checked before the fit, which is the slow part.
        features = Trial.of(trial.columns, trial.treated, trial.outcomes).encoding.features
        new = stack.enter_context(open_new(score, options, features)) if score else None
        with progress("Fitting", "Fitting", "models"):
            result, model = analyse(trial.columns, trial.treated, trial.outcomes, method, seed)
        scored = new.write(model.score(new.columns), output, inputs) if new and output else None

    notes = [*trial.notes, *(new.notes if new else []), *_cautions(result, scored is not None)]
    lines = [_summary(result, trial), "", *(f"Note: {note}" for note in notes)]
    if plot:
        _draw(result, trial, plot)
        lines.append(f"Qini and uplift curves: {plot}")
    if output:
        lines.append(f"Wrote {scored:,} rows with their uplift to {output}")
    report(msgspec.structs.asdict(result) | {"notes": notes, "scored_rows": scored}, as_json, "\n".join(lines))


def _summary(result: Report, trial: "TrialRows") -> str:
    def effect(estimate: Effect) -> str:
        return _shown(estimate, "+.2%" if result.binary else "")

    arms = [
        {"arm": role, "value": name, "rows": f"{arm.rows:,}", "mean": f"{arm.mean:.2%}" if result.binary else arm.mean}
        for role, name, arm in zip(("treated", "control"), trial.arms, (result.treated, result.control), strict=True)
    ]
    held_out = result.held_out
    tops = [next(point for point in held_out.points if point.share >= share) for share in (0.1, 0.2, 0.4, 0.6, 0.8, 1)]
    curve = [
        {"top": f"{point.share:.0%}", "qini": _shown(point.qini), "uplift": _shown(point.uplift)}
        for point in dict.fromkeys(tops)
    ]
    segments = [
        {"finding": one.finding, "share": f"{one.share:.0%}", "effect": effect(one.effect), "segment": one.rule}
        for one in result.segments
    ]
    blend = ", ".join(f"{name} {weight:.2f}" for name, weight in result.weights.items() if weight >= 0.005)
    coefficient = held_out.qini_coefficient
    lines = [
        VERDICTS[result.verdict],
        "",
        table(arms),
        "",
        f"Average effect on {cell(trial.outcome)}: {effect(result.average_effect)}. "
        f"Intervals are 95%{', and effects are percentage points' * result.binary}.",
        f"Evidence (it takes p < {LEVEL}): of an average effect, p = {result.p_average:.2g}; "
        f"that it varies, p = {result.p_varies:.2g}.",
        f"Method: {result.method}{f' ({blend})' if blend else ''}. Features: {first_names(result.features)}.",
        "",
        f"Extra {cell(trial.outcome)} from treating the top of {held_out.rows:,} held-out rows:",
        table(curve),
        f"Qini area above a random order: {_shown(held_out.qini_area)}. "
        f"Qini coefficient: {_shown(coefficient, '.3f') if coefficient else 'none (no clear total effect)'}.",
    ]
    if segments:
        lines += ["", "Segments, measured on the held-out rows, with intervals that hold together:"]
        lines.append(table(segments))
    if any(one.finding == "unclear" for one in result.segments):
        lines.append("An unclear segment may hold groups with no effect, whatever its mean.")
    return "\n".join(lines)


def _cautions(result: Report, scored: bool) -> list[str]:
    """Return the notes that warn against reading too much into the result."""
    notes = [f"{cell(name)} {why}, and was left out." for name, why in result.left_out.items()]
    if result.unbalanced:
        notes.append(
            f"The arms differ in {first_names(result.unbalanced)}. Use --ignore for what was measured after the "
            "treatment. If the arms were not drawn at random, these figures are not effects."
        )
    if scored and result.verdict != "varies":
        notes.append("The order of the scores has not been shown to be better than a random one.")
    return notes


def _shown(estimate: Effect, style: str = "") -> str:
    """Format an effect and its interval, by default to the third digit of the interval's width."""
    width = estimate.high - estimate.low
    places = max(2 - math.floor(math.log10(width)), 0) if 0 < width < math.inf else 2
    return str(interval(estimate, style or f"+,.{places}f"))


def _draw(result: Report, trial: "TrialRows", path: Path) -> None:
    """Plot the Qini and uplift curves of the held-out rows."""
    points = result.held_out.points
    shares = [0, *(100 * point.share for point in points)]
    curves = {"Qini": [point.qini for point in points], "Uplift": [point.uplift for point in points]}
    with drawing(path) as figure:
        figure.suptitle(f"{cell(trial.arms[0])} against {cell(trial.arms[1])}\n{VERDICTS[result.verdict]}")
        for axes, (name, curve) in zip(figure.subplots(1, 2), curves.items(), strict=True):
            values, lows, highs = zip((0, 0, 0), *map(msgspec.structs.astuple, curve), strict=True)
            axes.plot(shares, values, label="By predicted uplift")
            axes.fill_between(shares, lows, highs, alpha=0.2, label="95% interval")
            axes.plot([0, 100], [0, values[-1]], "--", color="grey", label="In random order")
            whose = "among the treated" if name == "Qini" else "if all were treated"
            axes.set(title=f"{name} curve", xlabel="Top % of held-out rows", xlim=(0, 100))
            axes.set_ylabel(f"Extra {cell(trial.outcome)} {whose}")
            axes.grid(alpha=0.3)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)

"""Define the `log` commands."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from recommender import limits
from recommender.cli.options import OUTPUT_FILE, file_options, open_service, time_option
from recommender.cli.output import attributes_taken, json_option, left_out, listing, noted, progress, report
from recommender.files.exporting import ACTIONS, FORMATS


@click.group()
def log() -> None:
    """Import and export impressions, and take bad ones out of learning."""


@log.command("import")
@file_options
@click.option(
    "--impression-type", metavar="VALUE", help="The event_type of impressions, if clicks have their own rows."
)
@click.option("--click-type", metavar="VALUE", help="The event_type of those clicks.")
@time_option("undated", "The time of DSJSON lines that have none (UTC by default).")
@click.option("--force", is_flag=True, help="Import a file even if it contradicts the log.")
@json_option
def import_log(file: Path, as_json: bool, **options: Any) -> None:
    """Add impressions and clicks from CSV, JSON, Parquet, a workbook or DSJSON. FILE may be - for standard input.

    A table has the columns shown_at, article_id and clicked, and optionally user_id, position and propensity. Any
    other named column is a visitor attribute. Files of `log export`, Personalizer and Vowpal Wabbit are recognised.
    A file whose clicks plainly contradict the log is refused.
    """
    with progress("Checking", "Storing", "rows") as advance:
        done = open_service(create=True).import_log(file, advance, **options)
    text = f"Added {done.impressions:,} impressions and {done.clicks:,} clicks."
    text += attributes_taken(done.attributes) + left_out(done.left_out)
    if done.repeated:
        text += " This file has been imported before."
    elif done.rows > done.impressions:
        text += f" Already in the log: {done.rows - done.impressions:,}."
    if done.archived_clicks:
        text += f" New clicks that were left out, as their impressions are archived: {done.archived_clicks:,}."
    if done.unknown_articles:
        text += f" Articles that are not in the catalogue, and will not be shown: {done.unknown_articles:,}."
    if done.id:
        text += f" This is import {done.id}."
    report(done, as_json, text + noted(done.notes))


@log.command()
@json_option
def imports(as_json: bool) -> None:
    """List the imports that `log undo` can take back."""
    found = open_service().imports()
    columns = ["id", "file", "imported_at", "impressions", "clicks", "first_shown", "last_shown", "forced", "undoing"]
    report(found, as_json, listing(found, columns, "There is no import to undo."))


@log.command()
@click.argument("number", metavar="ID", type=int)
@json_option
def undo(number: int, as_json: bool) -> None:
    """Delete what an import added, given its id. If this is interrupted, run it again."""
    done = open_service().undo_import(number)
    added = f"{done.impressions:,} impressions and {done.clicks:,} clicks"
    report(done, as_json, f"Undid import {done.id}, of {added}. The next refresh refits without them.")


@log.command()
@click.argument("file", type=OUTPUT_FILE)
@click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), help="By default, FILE's suffix.")
@time_option("since", "Only impressions shown at or after this (UTC by default).")
@time_option("until", "Only those shown before this.")
@click.option(
    "--actions",
    type=click.IntRange(2, limits.OFFERED),
    default=ACTIONS,
    show_default=True,
    help="The most articles in a line of DSJSON.",
)
@json_option
def export(file: Path, format: str | None, actions: int, as_json: bool, **period: datetime | None) -> None:
    """Write the log, with its archive, to a .csv, .parquet or .dsjson file. Add .gz to gzip it."""
    with progress("Reading", "Writing", "impressions") as advance:
        done = open_service().exports.write(file, format, actions=actions, progress=advance, **period)
    text = f"Wrote {done.impressions:,} impressions to {file}.{left_out(done.left_out)}"
    if done.unsettled:
        text += f" Still in their click window, with settled = 0: {done.unsettled:,}."
    if done.sampled:
        text += f" Lines with only {actions:,} of their eligible articles (see --actions): {done.sampled:,}."
    report(done, as_json, text)


@log.command()
@click.option("--user", "--user-id", "user_id", metavar="ID", help="This reader's events.")
@time_option("since", "Those shown at or after this (UTC by default).")
@time_option("until", "Those shown before this.")
@click.option("--reason", help="A note for whoever looks later.")
def exclude(user_id: str | None, since: datetime | None, until: datetime | None, reason: str | None) -> None:
    """Unlearn a reader or a period, such as a bot or a broken click tracker. Nothing is deleted."""
    if user_id is None and since is None and until is None:
        raise click.UsageError("give --user, --since or --until")
    exclusion = open_service().exclude_from_learning(user_id, since, until, reason)
    click.echo(f"Added exclusion {exclusion}. The next refresh refits without those events.")


@log.command()
@json_option
def exclusions(as_json: bool) -> None:
    """List what is excluded from learning and reports: by you, as a robot, or as a broken measurement."""
    found = open_service().exclusions()
    columns = ["id", "user_id", "since", "until", "reason", "cause", "segment"]
    report(found, as_json, listing(found, columns, "Nothing is excluded."))


@log.command()
@click.argument("exclusion", type=int)
def include(exclusion: int) -> None:
    """Undo an exclusion, given its id."""
    open_service().undo_exclusion(exclusion)
    click.echo(f"Removed exclusion {exclusion}. The next refresh refits with those events.")

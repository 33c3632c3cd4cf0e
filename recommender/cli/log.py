from datetime import datetime
from pathlib import Path
from typing import Any

import click

from recommender.cli.files import attributes_taken, file_options, left_out
from recommender.cli.options import time_option
from recommender.cli.output import json_option, progress, report, table
from recommender.service import Recommender


@click.group()
def log() -> None:
    """Import and export impressions, and take bad ones out of learning."""


@log.command("import")
@file_options
@json_option
def import_log(file: Path, as_json: bool, **options: Any) -> None:
    """Add impressions and clicks from a CSV, JSON Lines, Parquet or DSJSON file.

    A table has the columns shown_at, article_id and clicked, and optionally user_id, position and propensity. Any
    other named column is a visitor attribute. Files of `log export`, Personalizer and Vowpal Wabbit are recognised.
    """
    with Recommender() as service, progress("Checking", "Storing", "rows") as advance:
        done = service.import_log(file, advance, **options)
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
    with Recommender(create=False) as service:
        exclusion = service.exclude_from_learning(user_id, since, until, reason)
    click.echo(f"Added exclusion {exclusion}. The next refresh refits without those events.")


@log.command()
@json_option
def exclusions(as_json: bool) -> None:
    """List what is excluded from learning."""
    with Recommender(create=False) as service:
        found = service.exclusions()
    report(found, as_json, table(found, ["id", "user_id", "since", "until", "reason"], "Nothing is excluded."))


@log.command()
@click.argument("exclusion", type=int)
def include(exclusion: int) -> None:
    """Undo an exclusion, given its id."""
    with Recommender(create=False) as service:
        service.undo_exclusion(exclusion)
    click.echo(f"Removed exclusion {exclusion}. The next refresh refits with those events.")

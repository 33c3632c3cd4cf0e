"""Define the `reads` commands."""

from pathlib import Path
from typing import Any

import click

from recommender.cli.options import file_options, open_service
from recommender.cli.output import first_names, json_option, left_out, progress, report
from recommender.errors import plural


@click.group()
def reads() -> None:
    """Load what readers have read."""


@reads.command("import")
@file_options
@json_option
def import_reads(file: Path, as_json: bool, **options: Any) -> None:
    """Add page views from CSV, JSON, Parquet or a workbook. Import the articles first.

    FILE may be - for standard input. It has the columns user_id and article_id, and optionally read_at. Other columns
    are ignored.
    """
    with progress("Checking", "Storing", "rows") as advance:
        done = open_service(create=True).import_reads(file, advance, **options)
    text = f"Recorded {plural(done.recorded, 'read')} from {plural(done.rows, 'row')}.{left_out(done.left_out)}"
    if done.recorded + done.anonymous + done.unknown < done.rows:
        text += " The setting reader_history is 0, so no reads are kept."
    if done.anonymous:
        text += f" Left out for having no user id: {done.anonymous:,}."
    if done.unknown:
        text += f" Left out as their articles are not in the catalogue: {done.unknown:,}"
        text += f" (such as {first_names(done.unknown_articles)})."
    if done.undated:
        text += f" Without a time: {done.undated:,} (--column read_at=NAME names the column of times)."
    report(done, as_json, text)

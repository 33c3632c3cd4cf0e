"""Define the `articles` commands."""

from pathlib import Path
from typing import Any

import click

from recommender.cli.options import file_options, open_service
from recommender.cli.output import attributes_taken, json_option, left_out, noted, progress, report


@click.group()
def articles() -> None:
    """Load the catalogue."""


@articles.command("import")
@file_options
@json_option
def import_articles(file: Path, as_json: bool, **options: Any) -> None:
    """Add or replace articles from CSV, JSON, Parquet or a workbook. FILE may be - for standard input.

    It has the column id, and optionally title, url, text, embedding, published_at, expires_at, value and metadata. Any
    other named column is an attribute.
    """
    service = open_service(create=True)
    with progress("Checking", "Storing", "rows") as advance:
        done = service.import_articles(file, advance, **options)
    text = f"Read {done.articles:,} articles: {done.changed:,} new or changed." + attributes_taken(done.attributes)
    if done.not_live:
        days = service.settings.max_article_age_days
        text += f" Not live now: {done.not_live:,} (unpublished, expired, or over max_article_age_days = {days:g})."
    report(done, as_json, text + left_out(done.left_out) + noted(done.notes))

"""Define the `articles` commands."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from recommender.cli.options import EXISTING_FILE, file_options, open_service
from recommender.cli.output import attributes_taken, json_option, left_out, noted, progress, report


class _FileOrUrl(click.Path):
    """Gives an http or https URL as text, and anything else as a file's path."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" not in str(value):
            return EXISTING_FILE.convert(value, param, ctx)
        if not value.lower().startswith(("http://", "https://")):
            self.fail("a feed's URL begins with http:// or https://", param, ctx)
        return value


@click.group()
def articles() -> None:
    """Load the catalogue."""


@articles.command("import")
@partial(file_options, kind=_FileOrUrl())
@click.option("--replace", is_flag=True, help="Clear the fields that the file does not give.")
@json_option
def import_articles(file: Path | str, as_json: bool, **options: Any) -> None:
    """Add or change articles from a table, or from a feed's file or URL.

    A feed is RSS, Atom, JSON Feed or a news sitemap. A table is CSV, JSON, Parquet or a workbook, and may be - for
    standard input. It has the column id, and optionally title, url, text, embedding, published_at, expires_at, value,
    variants, metadata and metadata.KEY. Any other named column is an attribute. Fields that the file does not give stay
    as they are.
    """
    service = open_service(create=True)
    with progress("Checking", "Storing", "rows") as advance:
        if isinstance(file, str):
            done = service.import_feed(file, advance, **options)
        else:
            done = service.import_articles(file, advance, **options)
    text = f"Read {done.articles:,} articles: {done.changed:,} new or changed." + attributes_taken(done.attributes)
    if done.not_live:
        days = service.settings.max_article_age_days
        causes = f"unpublished, expired, retired, or over max_article_age_days = {days:g}"
        text += f" Not live now: {done.not_live:,} ({causes})."
    report(done, as_json, text + left_out(done.left_out) + noted(done.notes))

"""Imports articles from a table, a feed's file or a feed's URL, all or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from recommender.errors import InvalidInput
from recommender.files import articles
from recommender.files.feeds import documents, links
from recommender.files.importing import Now, Progress
from recommender.files.options import FileOptions
from recommender.files.table import open_table
from recommender.settings import Settings
from recommender.store import article_changes
from recommender.store.article_changes import ChangeList, Changes
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database


@dataclass(frozen=True)
class ArticlesImported:
    """Says what an import of articles found and changed."""

    articles: int
    changed: int  # new, or different from what was stored
    not_live: int  # expired, not yet published, or left retired
    attributes: list[str]
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by the reason
    notes: list[str] = field(default_factory=list)  # what the user might not expect of how the file was read


@dataclass(frozen=True)
class ArticleImport:
    """Stands for one import. With `whole`, it replaces articles, where it would otherwise change the fields given."""

    database: Database
    settings: Settings
    options: FileOptions
    whole: bool
    now: Now
    progress: Progress

    def of_file(self, path: Path) -> ArticlesImported:
        """Import a table or a feed from a file."""
        if not self.options.format and documents.is_feed(path, self.options.encoding):
            with _naming(str(path)):
                return self._feed(documents.read_file(path), "")
        with open_table(path, self.options, articles.REQUIRED, articles.OPTIONAL) as table:
            file = articles.ArticleFile(table, self.whole)
            imported = self._store(file, file.rows)
        return replace(imported, attributes=table.attributes, left_out=dict(table.left_out), notes=table.notes)

    def of_url(self, url: str) -> ArticlesImported:
        """Fetch a feed, and import it."""
        from recommender.files.feeds import fetching

        with _naming(links.without_secrets(url)):
            fetched = fetching.fetch(url, self.settings.feed_timeout_seconds)
            assert fetched, "only a conditional request is answered without a document"
            return self._feed(fetched.document, fetched.base)

    def _feed(self, document: bytes, base: str) -> ArticlesImported:
        from recommender.files.feeds import reading

        changes = reading.changes(document, base, self.options)
        if self.whole:
            changes = ChangeList(one._replace(whole=True, revives=True) for one in changes)
        names = sorted({name for one in changes for name in one.fields.get("attributes", ())})
        return replace(self._store(changes, len(changes)), attributes=names)

    def _store(self, changes: Changes, total: int) -> ArticlesImported:
        done = live = 0

        def seen(count: int, versions: list[ArticleVersion]) -> None:
            nonlocal done, live
            now, lives = self.now(), (one.life(self.settings.max_article_age_days) for one in versions)
            done, live = done + count, live + sum(start <= now < end for start, end in lives)
            self.progress(done, total)

        changed = article_changes.apply_in_steps(self.database, changes, self.now, seen)
        return ArticlesImported(done, changed, done - live, [])


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Put a feed's name before any `InvalidInput` of the block."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(str(error), source) from None

"""The service's methods that change and read the catalogue."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recommender import limits
from recommender.files.options import FileOptions
from recommender.records import Article, check_id, parse_article
from recommender.runtime.validation import convert
from recommender.service.base import Parts, each, silent
from recommender.store import catalogue
from recommender.store.log import staging

if TYPE_CHECKING:
    from recommender.files.importing import ArticlesImported, Progress


class ArticleCalls(Parts):
    """Puts, reads, imports and retires articles."""

    def put_articles(self, articles: Iterable[Article | Mapping[str, Any]]) -> None:
        """Add articles or replace them whole, keeping what was learnt. If one is bad, none is stored."""
        now = self._now()
        checked = each(
            articles, "articles", limits.ARTICLES_PER_CALL, lambda one: catalogue.version_of(parse_article(one), now)
        )
        staging.put_articles(self._database, checked, self._now)
        self._watcher.changed()

    def get_article(self, article_id: str) -> Article:
        """Return an article as it was put. Raise `NotFound` if it is unknown or retired."""
        with self._database.read() as session:
            return catalogue.get(session, check_id(article_id, "id"))

    def retire_articles(self, article_ids: Iterable[str]) -> None:
        """Stop showing articles until they are put again. If one is unknown, none is retired."""
        checked = each(article_ids, "article_ids", limits.ARTICLES_PER_CALL, lambda one: check_id(one, ""))
        with self._database.write() as session:
            catalogue.retire(session, checked, self._now())
        self._watcher.changed()

    def import_articles(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, **options: Any
    ) -> "ArticlesImported":
        """Put a file's articles, all or none. The options are those of `FileOptions`."""
        from recommender.files import importing

        days, report = self.settings.max_article_age_days, progress or silent
        imported = importing.import_articles(
            self._database, Path(path), convert(options, FileOptions), self._now, days, report
        )
        self._watcher.changed()
        return imported

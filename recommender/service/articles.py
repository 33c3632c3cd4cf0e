"""The service's methods that change and read the catalogue."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from recommender import limits
from recommender.bandit.features.attributes import check_text, refuse_vectors
from recommender.files.feeds.links import without_campaign
from recommender.files.options import FileOptions
from recommender.records import Article, check_id, parse_article
from recommender.runtime.validation import convert
from recommender.service.base import Parts, each, silent
from recommender.store import article_changes, catalogue
from recommender.store.log import staging

if TYPE_CHECKING:
    from recommender.files.article_import import ArticleImport, ArticlesImported
    from recommender.files.importing import Progress

MOST_LISTED = 1000  # articles on a page
PAGE_BYTES = 8 * 2**20  # of JSON, past which a page ends early
_READ_AT_ONCE = 50


class ArticlePage(msgspec.Struct, frozen=True):
    """These articles are in order of id. The following page begins after `next`, which is null on the last page."""

    articles: list[Article]
    next: str | None


class ArticleCalls(Parts):
    """Puts, changes, reads, imports and retires articles."""

    def put_articles(self, articles: Iterable[Article | Mapping[str, Any]]) -> None:
        """Add articles or replace them whole, keeping what was learnt. If one is bad, none is stored."""
        now = self._now()

        def check(sent: Article | Mapping[str, Any]) -> catalogue.ArticleVersion:
            refuse_vectors((article := parse_article(sent)).attributes)
            return catalogue.version_of(article, now)

        staging.put_articles(self._database, each(articles, "articles", limits.ARTICLES_PER_CALL, check), self._now)
        self._watcher.changed()

    def update_article(self, id: str, **fields: Any) -> Article:
        """Change the given fields of an article, and return it whole. Raise `NotFound` if it is unknown or retired.

        `attributes` and `metadata` are changed key by key. None clears a field, or removes a key.
        """
        change = article_changes.Change(check_id(id, "id"), fields)
        with self._database.write() as session:
            session.lock("catalogue")
            catalogue.get(session, change.id)
            article_changes.apply(session, [change], self._now())
            article = catalogue.get(session, change.id)
        self._watcher.changed()
        return article

    def get_article(self, article_id: str) -> Article:
        """Return an article as it was put. Raise `NotFound` if it is unknown or retired."""
        with self._database.read() as session:
            return catalogue.get(session, check_id(article_id, "id"))

    def articles(self) -> Iterator[Article]:
        """Yield every article that is not retired, in order of id. They are read a page at a time."""
        after: str | None = ""
        while after is not None:
            page = self.article_page(after)
            yield from page.articles
            after = page.next

    def article_page(self, after: str = "", limit: int = MOST_LISTED) -> ArticlePage:
        """Return up to `limit` articles that are not retired, whose ids come after this one."""
        check_text(after, limits.ID_LENGTH, "after")
        articles, size = list[Article](), 0
        with self._database.read() as session:
            versions = catalogue.listed_after(session, after, limit + 1)
            while size < PAGE_BYTES and (some := versions[len(articles) : min(len(articles) + _READ_AT_ONCE, limit)]):
                articles += (read := catalogue.as_sent(session, some))
                size += len(msgspec.json.encode(read))
        return ArticlePage(articles, articles[-1].id if 0 < len(articles) < len(versions) else None)

    def article_at(self, url: str) -> str | None:
        """Return the id of the article whose `url` is this page's, or None. A fragment and `utm_` do not matter."""
        check_text(url, limits.TEXT_LENGTH, "url")
        with self._database.read() as session:
            spellings = dict.fromkeys([url, without_campaign(url.partition("#")[0])])
            return next(filter(None, (catalogue.id_at(session, one) for one in spellings)), None)

    def retire_articles(self, article_ids: Iterable[str]) -> None:
        """Stop showing articles until they are put again. If one is unknown, none is retired."""
        checked = each(article_ids, "article_ids", limits.ARTICLES_PER_CALL, lambda one: check_id(one, ""))
        with self._database.write() as session:
            catalogue.retire(session, checked, self._now())
        self._watcher.changed()

    def import_articles(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, replace: bool = False, **options: Any
    ) -> "ArticlesImported":
        """Add or change the articles of a table or a feed, all or none. The options are those of `FileOptions`.

        Fields that the file does not give stay as they are, unless `replace` is true.
        """
        imported = self._import(progress, replace, options).of_file(Path(path))
        self._watcher.changed()
        return imported

    def import_feed(
        self, url: str, progress: "Progress | None" = None, replace: bool = False, **options: Any
    ) -> "ArticlesImported":
        """Fetch a feed from an http or https URL, and import it as `import_articles` would its file."""
        imported = self._import(progress, replace, options).of_url(url)
        self._watcher.changed()
        return imported

    def _import(self, progress: "Progress | None", replace: bool, options: Mapping[str, Any]) -> "ArticleImport":
        from recommender.files.article_import import ArticleImport

        checked = convert(options, FileOptions)
        return ArticleImport(self._database, self.settings, checked, replace, self._now, progress or silent)

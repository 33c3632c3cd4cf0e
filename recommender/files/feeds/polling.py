"""The `feeds` job, which brings the catalogue up to date with the feeds that the operator lists."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from recommender.bandit.features.attributes import fingerprint
from recommender.errors import RecommenderError, plural
from recommender.files.feeds import fetching, reading
from recommender.files.feeds.links import without_secrets
from recommender.settings import Settings
from recommender.store import article_changes, feeds
from recommender.store.engine.database import Database

AT_ONCE = 4  # feeds, so that a few slow servers do not hold up the rest


@dataclass(frozen=True)
class Polled:
    """Says how many feeds were polled, and how many articles that added or changed."""

    feeds: int
    changed: int
    version: None = None  # polling makes no model version

    def __str__(self) -> str:
        return f"Polled {plural(self.feeds, 'feed')}: {plural(self.changed, 'article')} new or changed."


def poll(database: Database, settings: Settings, now: Callable[[], float]) -> Polled:
    """Poll every feed. If any failed, then raise `RecommenderError` with each one's cause."""
    urls, changed, failures = settings.feeds, 0, []
    with ThreadPoolExecutor(AT_ONCE) as threads:
        polls = [threads.submit(_poll, database, url, settings.feed_timeout_seconds, now) for url in urls]
    for number, (url, one) in enumerate(zip(urls, polls, strict=True), 1):
        try:
            changed += one.result()
        except Exception as error:
            reason = str(error) if isinstance(error, RecommenderError) else type(error).__name__
            failures.append(f"feed {number} ({without_secrets(url)}): {reason}")
    if failures:
        counts = f"{len(failures)} of {plural(len(urls), 'feed')} failed"
        raise RecommenderError(f"{counts}: {'; '.join(failures)}")
    return Polled(len(urls), changed)


def _poll(database: Database, url: str, seconds: float, now: Callable[[], float]) -> int:
    """Store the items that are new or different since a feed's last good poll, and count the articles that changed.

    Leaving the others alone keeps an editor's correction, and stops two feeds from rewriting one article in turns.
    """
    with database.read() as session:
        known = feeds.known(session, url)
    if (fetched := fetching.fetch(url, seconds, known.etag, known.last_modified)) is None:
        return 0
    items = {fingerprint((one.id, one.fields))[0]: one for one in reading.changes(fetched.document, fetched.base)}
    if (found := feeds.Known(fetched.etag, fetched.last_modified, frozenset(items))) == known:
        return 0
    with database.write() as session:
        feeds.remember(session, url, found)
        return article_changes.apply(session, [one for key, one in items.items() if key not in known.items], now())

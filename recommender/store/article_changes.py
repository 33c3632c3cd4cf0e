"""Changes only the given fields of articles. A PATCH, a file and a feed all come through here.

A change is laid over the article as it is when the change is published, so that no writer loses another's fields.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from recommender.bandit.features.attributes import attribute_name, refuse_vectors
from recommender.errors import InvalidInput
from recommender.records import Article, check_id, parse_article
from recommender.runtime.validation import convert
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database, Session
from recommender.store.log import staging

PER_COMMIT = 1000

# These fields are changed key by key. Each has the function that gives a key its one spelling.
_BY_KEY: dict[str, Callable[[str], str]] = {"attributes": attribute_name, "metadata": str}


class Change(NamedTuple):
    """Gives some fields of an article. None clears a field, or removes one key of `attributes` or `metadata`."""

    id: str
    fields: Mapping[str, Any]
    fault: Callable[[InvalidInput], InvalidInput] = lambda error: error  # adds the place in a file to an error
    whole: bool = False  # whether the fields that it does not give are cleared
    revives: bool = True  # whether it also applies to an article that an editor has ended

    def yields_to(self, stored: ArticleVersion) -> bool:
        """Tell whether the change is dropped, as the article is retired or expires before its new date."""
        if self.revives:
            return False
        published_at, ends = self.fields.get("published_at"), stored.expires_at
        return stored.status == catalogue.RETIRED or bool(published_at and ends and ends <= published_at.timestamp())


class Changes(Protocol):
    """Holds changes to distinct articles, which can be read more than once."""

    def chunks(self, size: int, only: Collection[str] | None = None) -> Iterator[list[Change]]:
        """Yield the changes, or `only` those for some ids, at most `size` at a time."""


class ChangeList(list[Change]):
    """Holds changes in memory."""

    def chunks(self, size: int, only: Collection[str] | None = None) -> Iterator[list[Change]]:
        """Yield the changes, or `only` those for some ids, at most `size` at a time."""
        wanted = [one for one in self if only is None or one.id in only]
        return (wanted[start : start + size] for start in range(0, len(wanted), size))


def apply(session: Session, changes: Sequence[Change], now: float) -> int:
    """Make a few changes within the caller's transaction, and return how many articles differ afterwards."""
    session.lock("catalogue")
    return catalogue.put(session, _versions(session, changes, now), now)


def apply_in_steps(
    database: Database, changes: Changes, now: Callable[[], float], seen: Callable[[int, list[ArticleVersion]], None]
) -> int:
    """Make any number of changes, all or none, while serving goes on. Return how many articles differ afterwards.

    After each step, `seen` gets how many changes it took, and the versions that they gave.
    """

    def again(session: Session, ids: set[str]) -> list[ArticleVersion]:
        return [one for chunk in changes.chunks(PER_COMMIT, ids) for one in _versions(session, chunk, now())]

    with staging.staged(database, now) as stage:
        stage.again = again
        for chunk in changes.chunks(PER_COMMIT):
            with database.read() as session:
                versions = _versions(session, chunk, now())
            stage.put(versions)
            seen(len(chunk), versions)
    with database.read() as session:
        return catalogue.size_of(session, stage.change)


def _versions(session: Session, changes: Sequence[Change], now: float) -> list[ArticleVersion]:
    """Return the versions that the changes make of the current ones. Raise `InvalidInput` if one is not valid."""
    ids = [_checked(one, check_id, one.id, "id") for one in changes]
    current = {name: version for name, (_, version) in catalogue.current(session, ids).items()}
    kept = [current[one.id] for one in changes if one.id in current and not one.whole]
    stored = {article.id: article for article in catalogue.as_sent(session, kept)}
    return [
        catalogue.version_of(_checked(one, _merged, stored.get(one.id) or Article(one.id), one.fields), now)
        for one in changes
        if not (one.id in current and one.yields_to(current[one.id]))
    ]


def _checked(change: Change, work: Callable[..., Any], *arguments: Any) -> Any:
    """Return `work(*arguments)`, and let the change say where it came from in any `InvalidInput`."""
    try:
        return work(*arguments)
    except InvalidInput as error:
        raise change.fault(error) from None


def _merged(stored: Article, given: Mapping[str, Any]) -> Article:
    """Lay the given fields over an article, and check the result."""
    fields = msgspec.structs.asdict(stored)
    for name, value in given.items():
        if name not in fields:
            raise InvalidInput("is not a known field", name)
        if value is not None and name in _BY_KEY:
            value = _merged_keys(name, fields[name], value)
        fields[name] = value
    article = parse_article({name: value for name, value in fields.items() if value is not None})
    refuse_vectors({name: one for name, one in article.attributes.items() if one != stored.attributes.get(name)})
    return article


def _merged_keys(field: str, stored: Mapping[str, Any], sent: Any) -> dict[str, Any]:
    """Lay the keys that were sent over the stored ones of `attributes` or `metadata`."""
    spelling = _BY_KEY[field]
    try:
        given = convert(sent, dict[str, Any])
        replaced = set(map(spelling, given))
    except InvalidInput as error:
        raise error.within(field) from None
    kept = {key: value for key, value in stored.items() if spelling(key) not in replaced}
    return kept | {key: value for key, value in given.items() if value is not None}

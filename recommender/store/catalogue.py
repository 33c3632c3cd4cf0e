"""Stores articles as an append-only history of versions. An impression points at the version that was shown.

Reads by a list of ids are raw SQL. Core casts each id, which takes a third more CPU time on PostgreSQL.
"""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from recommender import limits
from recommender.bandit.features.attributes import (
    ARTICLE_COLUMNS,
    OFFERED_ID,
    Attributes,
    canonical,
    column_values,
    fingerprint,
)
from recommender.errors import NotFound, quoted
from recommender.records import Article, Variant
from recommender.runtime.clock import DAY, moment
from recommender.store import article_contents
from recommender.store.article_contents import Content, Embedded
from recommender.store.engine.database import Session
from recommender.store.tables import article_versions, catalogue_changes, current_articles

LISTED, RETIRED, UNLISTED, OFFERED = "listed", "retired", "unlisted", "offered"
_WEB_URL = re.compile(r"\s*(https?:|(?![a-z][a-z\d+.\t\n\r-]*:)\S)", re.IGNORECASE)  # or one with no scheme


class ArticleVersion(NamedTuple):
    """Holds a row of `article_versions`, without its ids."""

    article_id: str
    status: str
    first_seen: float
    value: float = 1.0
    published_at: float | None = None
    expires_at: float | None = None
    title: str | None = None
    url: str | None = None
    attributes: str = "{}"
    sent_attributes: str = "{}"
    metadata: str = "{}"
    category: str | None = None
    subcategory: str | None = None
    source: str | None = None
    author: str | None = None
    content: int | None = None  # the digest of its text and embedding
    variants: str | None = None  # as JSON

    @property
    def born(self) -> float:
        """Return when the article was published or, failing that, first seen."""
        return self.first_seen if self.published_at is None else self.published_at

    @property
    def has_url(self) -> bool:
        """Return whether a page can link to the article, because its URL is http, https or relative."""
        return bool(self.url and _WEB_URL.match(self.url))

    @property
    def answer_size(self) -> int:
        """Return the number of characters that the article adds to an answer."""
        return len(self.article_id) + len(self.title or "") + len(self.url or "") + len(self.metadata)

    def life(self, max_age_days: float) -> tuple[float, float]:
        """Return from when and until when the article may be shown."""
        start = -math.inf if self.published_at is None else self.published_at
        end = math.inf if self.published_at is None else start + max_age_days * DAY
        return start, end if self.expires_at is None else self.expires_at

    def why_not_live(self, blocks: Container[str], now: float, max_age_days: float) -> str | None:
        """Return "blocked", "retired", "expired" or "unpublished" if no reader can get the article now."""
        if self.article_id in blocks:
            return "blocked"
        start, end = self.life(max_age_days)
        return (
            "retired" if self.status != LISTED else "expired" if end <= now else "unpublished" if now < start else None
        )


class Listed(NamedTuple):
    """Holds a version, with the revisions from which and until which it was the current one."""

    number: int
    since: int
    until: float
    version: ArticleVersion


_COLUMNS = ", ".join(ArticleVersion._fields)
_NUMBERED_FIELDS = ArticleVersion._fields.index("content")
_REVISION = sa.select(sa.func.max(catalogue_changes.c.revision))  # built once, because the watcher polls it
UNEXPIRED = "coalesce(expires_at, published_at + :life, :start) >= :start"
# Queries with this are raw SQL, as a bound 1e18 would miss the index that its first half uses. The second is exact.
_ALIVE = f"coalesce(expires_at, published_at, 1e18) >= :start - :life AND {UNEXPIRED}"


def version_of(article: Article, now: float) -> ArticleVersion:
    """Return an article as a listed version that is first seen now."""
    attributes = canonical(article.attributes)
    category, subcategory, source, author = column_values(attributes, ARTICLE_COLUMNS)
    return ArticleVersion(
        article.id,
        LISTED,
        now,
        article.value,
        article.published_at.timestamp() if article.published_at else None,
        article.expires_at.timestamp() if article.expires_at else None,
        article.title,
        article.url,
        _json(attributes),
        _json(article.attributes),
        _json(article.metadata),
        category,
        subcategory,
        source,
        author,
        Content.of(article),
        _json(article.variants) if article.variants else None,
    )


def offered(article: Article, brought: bool = True) -> tuple[int, ArticleVersion]:
    """Return an inline article's number and version. The number is below 0, and follows from the content.

    Unless `brought` says that it came in a request, it is learnt about as the catalogue's article of that id.
    """
    version = version_of(article, 0.0)
    attributes = _json(msgspec.json.decode(version.attributes) | ({OFFERED_ID: article.id} if brought else {}))
    version = version._replace(status=OFFERED, attributes=attributes, sent_attributes="{}")
    return offered_number(version), version


def offered_number(version: ArticleVersion) -> int:
    """Return the number of an inline article's version. Numbers are stored, so what goes into one must not change."""
    return -1 - fingerprint(version[:_NUMBERED_FIELDS])[0] % 2**62


def add_offered(session: Session, versions: Mapping[int, ArticleVersion]) -> None:
    """Store inline articles under their numbers, skipping those that are stored already."""
    rows = [(number, 0, *versions[number]) for number in sorted(versions)]
    session.insert("article_versions", ("id", "change", *ArticleVersion._fields), rows, if_new=True)


def current(session: Session, article_ids: Sequence[str]) -> dict[str, tuple[int, ArticleVersion]]:
    """Return the number and the current version of each of these articles that is stored, by article id."""
    rows = session.for_ids(f"SELECT id, {_COLUMNS} FROM current_articles WHERE article_id IN :ids", article_ids)
    return {version.article_id: (number, version) for number, version in _numbered(rows)}


def changed(session: Session, versions: Iterable[ArticleVersion]) -> list[ArticleVersion]:
    """Return the versions that differ from what is stored. An article keeps the time at which it was first seen."""
    wanted = {version.article_id: version for version in versions}
    for article_id, (_, stored) in current(session, list(wanted)).items():
        wanted[article_id] = wanted[article_id]._replace(first_seen=stored.first_seen)
        if wanted[article_id] == stored:
            del wanted[article_id]
    return list(wanted.values())


def begin_change(session: Session, now: float) -> int:
    """Begin a change to the catalogue, and return its id. It is invisible until it is published."""
    return session.create("catalogue_changes", stored_at=now)


def add(session: Session, change: int, versions: Sequence[ArticleVersion]) -> None:
    """Store versions as part of a change, with their text and embeddings."""
    article_contents.add(session, (version.content for version in versions))
    rows = [(change, *version) for version in versions]
    session.insert("article_versions", ("change", *ArticleVersion._fields), rows)


def discard(session: Session, change: int, most: int) -> bool:
    """Delete up to `most` versions of an unpublished change, and contents that only they had. Tell whether any were."""
    query = sa.select(*article_versions.c["id", "content"]).filter_by(change=change).limit(most)
    rows = session.run(query).all()
    session.change_ids("DELETE FROM article_versions WHERE id IN :ids", [number for number, _ in rows])
    if digests := [digest for _, digest in rows if digest is not None]:
        session.lock("catalogue")
        article_contents.delete_unused(session, digests)
    return bool(rows)


def size_of(session: Session, change: int) -> int:
    """Return how many versions a change has."""
    return session.scalar(sa.select(sa.func.count()).where(article_versions.c.change == change))


def withdraw(session: Session, change: int, article_ids: Sequence[str]) -> None:
    """Delete these articles' versions from an unpublished change. The caller has locked the catalogue."""
    which = "FROM article_versions WHERE change + 0 = :change AND article_id IN :ids"
    digests = [row.content for row in session.for_ids(f"SELECT content {which}", article_ids, change=change)]
    session.change_ids(f"DELETE {which}", article_ids, change=change)
    article_contents.delete_unused(session, [one for one in digests if one is not None])


def publish(session: Session, change: int, now: float, embedded: Embedded | None = None) -> None:
    """Make a change visible, as the next revision. `embedded` is one of its articles with an embedding, if any has."""
    session.lock("catalogue")
    if embedded:
        article_contents.check_length(session, change, embedded)
    session.run(catalogue_changes.update().filter_by(id=change), revision=revision(session) + 1, stored_at=now)


def put(session: Session, versions: Sequence[ArticleVersion], now: float) -> int:
    """Store and publish, as one change, those of these versions that differ from what is stored, and count them."""
    embedded = article_contents.first_embedded(version.content for version in versions)
    session.lock("catalogue")
    append(session, new := changed(session, versions), now, embedded)
    return len(new)


def append(session: Session, versions: Sequence[ArticleVersion], now: float, embedded: Embedded | None = None) -> None:
    """Store and publish any versions as one change. The caller has locked the catalogue."""
    if versions:
        change = begin_change(session, now)
        add(session, change, versions)
        publish(session, change, now, embedded)
        mark_ended(session, change, [one.article_id for one in versions])


def mark_ended(session: Session, change: int, article_ids: Sequence[str]) -> None:
    """Note on these articles' earlier versions that a published change has replaced them, to save later work."""
    # This is raw SQL for the `|| ''` and the `+ 0`, which keep the planner to the index on article ids.
    sql = """UPDATE article_versions SET ended = (SELECT revision FROM catalogue_changes WHERE id = :change)
        WHERE article_id IN :ids AND status || '' = 'listed' AND ended IS NULL AND id < (
            SELECT max(id) FROM article_versions new
            WHERE new.article_id = article_versions.article_id AND new.change + 0 = :change)"""
    session.change_ids(sql, article_ids, change=change)


def retire(session: Session, article_ids: Sequence[str], now: float) -> None:
    """Take articles out of the catalogue. Raise `NotFound` if one was never in it."""
    session.lock("catalogue")
    stored = current(session, article_ids)
    for article_id in article_ids:
        if article_id not in stored or stored[article_id][1].status == UNLISTED:
            raise _missing(article_id)
    put(session, [version._replace(status=RETIRED) for _, version in stored.values()], now)


def get(session: Session, article_id: str) -> Article:
    """Return a listed article as it was sent, or raise `NotFound`."""
    _, stored = current(session, [article_id]).get(article_id, (0, None))
    if stored is None or stored.status != LISTED:
        raise _missing(article_id)
    return as_sent(session, [stored])[0]


def as_sent(session: Session, versions: Sequence[ArticleVersion]) -> list[Article]:
    """Return stored versions as the articles that were sent, with their text and embeddings."""
    digests = sorted({one.content for one in versions if one.content is not None})
    found = {digest: rest for digest, *rest in article_contents.read(session, digests, limits.ARTICLE_TEXT_LENGTH)}
    return [_article(one, *((None, None) if one.content is None else found[one.content])) for one in versions]


def listed_after(session: Session, after: str, most: int) -> list[ArticleVersion]:
    """Return the first `most` listed articles whose ids come after this one, in the order of the ids' bytes."""
    # Given `listed_articles` itself, PostgreSQL would walk the index from its start for every page.
    sql = f"""SELECT {_COLUMNS} FROM article_versions one
        WHERE article_id > :after AND status = 'listed' AND ended IS NULL
            AND id IN (SELECT max(id) FROM current_articles WHERE article_id = one.article_id)
        ORDER BY article_id LIMIT :most"""
    return list(map(ArticleVersion._make, session.run(sql, after=after, most=most).all()))


def id_at(session: Session, url: str) -> str | None:
    """Return the id of the listed article with this URL. If several have it, that is the one last changed."""
    return session.scalar("SELECT article_id FROM listed_articles WHERE url = :url ORDER BY id + 0 DESC", url=url)


def variants_of(stored: str | None) -> list[Variant]:
    """Decode a version's `variants`."""
    return msgspec.json.decode(stored, type=list[Variant]) if stored else []


def contents(session: Session, digests: Sequence[int], characters: int) -> dict[int, tuple[str, np.ndarray | None]]:
    """Return by digest the first `characters` of each text, which may be empty, and the (length,) float32 embedding.

    Listed articles' embeddings have one length, but those of retired articles and of earlier versions may have others.
    """
    return {
        digest: (text or "", None if embedding is None else embedding.astype(np.float32))
        for digest, text, embedding in article_contents.read(session, digests, characters)
    }


def revision(session: Session) -> int:
    """Return the catalogue's latest revision, or 0 if it has none."""
    return session.scalar(_REVISION) or 0


def listed(session: Session, start: float, max_age_days: float) -> list[tuple[int, ArticleVersion]]:
    """Return the number and version of each listed article that is live at some time from `start` on."""
    sql = f"SELECT id, {_COLUMNS} FROM listed_articles WHERE {_ALIVE}"
    return _numbered(session.run(sql, start=float(start), life=max_age_days * DAY))


def births(session: Session, start: float, max_age_days: float) -> list[Any]:
    """Return only the id, the number and the time of birth of each version that `listed` would, which is quicker."""
    sql = f"SELECT article_id, id, coalesce(published_at, first_seen) FROM listed_articles WHERE {_ALIVE}"
    return list(session.run(sql, start=float(start), life=max_age_days * DAY).all())


def since(session: Session, known: int, most: int) -> list[tuple[int, ArticleVersion]] | None:
    """Return the current version of each article that changed after a revision, or None if more than `most` did."""
    query = sa.select(*current_articles.c["id", *ArticleVersion._fields]).where(current_articles.c.revision > known)
    rows = session.run(query.limit(most + 1)).all()
    return None if len(rows) > most else _numbered(rows)


def changed_since(session: Session, known: int) -> set[str]:
    """Return the ids of the articles that were changed after a revision."""
    sql = """SELECT article_id FROM catalogue_changes c CROSS JOIN article_versions a
        WHERE c.revision > :known AND a.change = c.id"""
    return set(session.run(sql, known=known).scalars())


def history(session: Session, first: int, last: int, start: float, end: float, max_age_days: float) -> list[Listed]:
    """Return the versions listed at some revision from `first` to `last`, and live sometime from `start` to `end`."""
    sql = f"""SELECT * FROM (
        SELECT a.id, c.revision, (
            SELECT min(d.revision) FROM article_versions later JOIN catalogue_changes d ON d.id = later.change
            WHERE later.article_id = a.article_id AND later.id > a.id
        ) AS replaced, {_COLUMNS}
        FROM (
            SELECT * FROM article_versions WHERE status = 'listed' AND ended IS NULL AND {_ALIVE}
            UNION ALL SELECT * FROM article_versions WHERE ended > :first AND {_ALIVE}
        ) a CROSS JOIN catalogue_changes c
        WHERE c.id = a.change AND c.revision <= :last AND coalesce(published_at, :end) <= :end
    ) versions WHERE replaced IS NULL OR replaced > :first ORDER BY article_id, id"""
    rows = session.run(sql, first=first, last=last, start=float(start), end=float(end), life=max_age_days * DAY)
    return [
        Listed(number, since, until or math.inf, ArticleVersion._make(rest)) for number, since, until, *rest in rows
    ]


def by_number(session: Session, numbers: Sequence[int]) -> dict[int, ArticleVersion]:
    """Return the versions with these numbers, by number."""
    return dict(_numbered(session.for_ids(f"SELECT id, {_COLUMNS} FROM article_versions WHERE id IN :ids", numbers)))


def describe(session: Session, numbers: list[int]) -> list[tuple[str, Attributes]]:
    """Return the article id and the attributes to learn from, for each of these versions.

    An article whose log was imported before the article itself gets its present attributes.
    """
    rows = session.for_ids("SELECT id, article_id, status, attributes FROM article_versions WHERE id IN :ids", numbers)
    stored = {number: ArticleVersion(name, status, 0, attributes=text) for number, name, status, text in rows}
    later = current(session, [version.article_id for version in stored.values() if version.status == UNLISTED])
    shown = (stored.get(number, ArticleVersion("", OFFERED, 0)) for number in numbers)  # one may just have been erased
    versions = (later[one.article_id][1] if one.status == UNLISTED else one for one in shown)
    return [(version.article_id, msgspec.json.decode(version.attributes)) for version in versions]


def _numbered(rows: Iterable[Any]) -> list[tuple[int, ArticleVersion]]:
    """Make versions of rows that hold an id and then the fields of `ArticleVersion`."""
    return [(row[0], ArticleVersion._make(row[1:])) for row in rows]  # `row.id` would add a tenth to a large read


def _article(stored: ArticleVersion, text: Any, embedding: Any) -> Article:
    attributes, metadata = msgspec.json.decode(stored.sent_attributes), msgspec.json.decode(stored.metadata)
    times = moment(stored.published_at), moment(stored.expires_at)
    numbers = None if embedding is None else embedding.tolist()
    fields = stored.title, stored.url, attributes, metadata, stored.value, *times, text, numbers
    return Article(stored.article_id, *fields, variants_of(stored.variants) or None)


def _json(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _missing(article_id: str) -> NotFound:
    return NotFound(f"the catalogue has no article {quoted(article_id)}")

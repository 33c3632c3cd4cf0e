"""Stores articles' text and embeddings apart from their versions, which point at them by a digest.

An embedding is stored as 64-bit floats, so that it comes back as it was put.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from recommender.errors import InvalidInput, quoted
from recommender.records import Article
from recommender.store.engine.session import Session

NUMBER = np.dtype("<f8")
_PER_INSERT = 32  # a row can take half a megabyte
_BYTES = "(SELECT length(embedding) FROM article_contents WHERE id = a.content)"


class Content(int):
    """Is the digest of an article's text and embedding, and carries them until their version is stored."""

    article_id: str
    text: str | None
    embedding: bytes | None

    @classmethod
    def of(cls, article: Article) -> "Content | None":
        """Return an article's content, or None if it has neither text nor an embedding."""
        if article.text is None and article.embedding is None:
            return None
        embedding = None if article.embedding is None else np.array(article.embedding, NUMBER).tobytes()
        content = cls(xxh3_64_intdigest(msgspec.msgpack.encode((article.text, embedding))) - 2**63)
        content.article_id, content.text, content.embedding = article.id, article.text, embedding
        return content


class Embedded(NamedTuple):
    """Names an article, with how many numbers its embedding has."""

    article_id: str
    length: int


def add(session: Session, digests: Iterable[int | None]) -> None:
    """Store the contents that these digests carry, skipping those that are stored already."""
    rows = [(int(one), one.text, one.embedding) for one in sorted({one for one in digests if isinstance(one, Content)})]
    for start in range(0, len(rows), _PER_INSERT):
        session.insert("article_contents", ("id", "text", "embedding"), rows[start : start + _PER_INSERT], if_new=True)


def read(
    session: Session, digests: Sequence[int], characters: int
) -> Iterable[tuple[int, str | None, np.ndarray | None]]:
    """Yield each stored digest, with the first `characters` of its text and its (length,) embedding."""
    sql = "SELECT id, substr(text, 1, CAST(:characters AS integer)), embedding FROM article_contents WHERE id IN :ids"
    for digest, text, embedding in session.for_ids(sql, digests, characters=characters):
        yield digest, text, None if embedding is None else np.frombuffer(embedding, NUMBER)


def delete_unused(session: Session, digests: Sequence[int]) -> None:
    """Delete those of these contents that no version points at. The caller holds the catalogue's lock."""
    sql = """DELETE FROM article_contents WHERE id IN :ids
        AND NOT EXISTS (SELECT 1 FROM article_versions WHERE content = article_contents.id)"""
    session.change_ids(sql, digests)


def first_embedded(digests: Iterable[int | None], first: Embedded | None = None) -> Embedded | None:
    """Return a call's first article with an embedding. Raise `InvalidInput` if another's has a different length.

    `first` is the result for the call's earlier articles, if they come in pieces.
    """
    for one in digests:
        if isinstance(one, Content) and one.embedding:
            embedded = Embedded(one.article_id, len(one.embedding) // NUMBER.itemsize)
            if embedded.length != (first := first or embedded).length:
                raise _mismatch(embedded, first)
    return first


def check_length(session: Session, change: int, new: Embedded) -> None:
    """Refuse an unpublished change that would leave listed articles with embeddings of another length than `new`."""
    listed = f"SELECT article_id, {_BYTES} FROM listed_articles a WHERE content IS NOT NULL AND {_BYTES} IS NOT NULL"
    # The listed embeddings all have one length, so the newest tells it. Only a switch of lengths looks at them all.
    newest = session.run(f"{listed} ORDER BY id DESC LIMIT 1").first()
    if newest is None or newest[1] == new.length * NUMBER.itemsize:
        return
    replaced = """SELECT 1 FROM article_versions new
        WHERE new.article_id = a.article_id AND new.id > a.id AND new.change + 0 = :change"""
    if kept := session.run(f"{listed} AND ({replaced} LIMIT 1) IS NULL LIMIT 1", change=change).first():
        raise _mismatch(new, Embedded(kept[0], kept[1] // NUMBER.itemsize))


def _mismatch(one: Embedded, other: Embedded) -> InvalidInput:
    return InvalidInput(
        f"has length {one.length} for the article {quoted(one.article_id)}, but {other.length} for "
        f"{quoted(other.article_id)}. All listed articles' embeddings must have one length; to switch to another, put "
        "them all again in one call or import",
        "embedding",
    )

"""Stores what the last good poll of each feed found."""

import hashlib
from typing import NamedTuple

import numpy as np

from recommender.store.engine.database import Session
from recommender.store.tables import feeds

_DIGEST = np.dtype("<i8")


class Known(NamedTuple):
    """Holds what a conditional request needs, and a digest of each item that the feed had."""

    etag: str | None = None
    last_modified: str | None = None
    items: frozenset[int] = frozenset()


def known(session: Session, url: str) -> Known:
    """Return what is known of a feed, which is nothing before its first good poll."""
    if (row := session.run(feeds.select().filter_by(id=_key(url))).first()) is None:
        return Known()
    return Known(row.etag, row.last_modified, frozenset(np.frombuffer(row.digests, _DIGEST).tolist()))


def remember(session: Session, url: str, found: Known) -> None:
    """Replace what is known of a feed."""
    digests = np.array(sorted(found.items), _DIGEST).tobytes()
    row = {"etag": found.etag, "last_modified": found.last_modified, "digests": digests}
    session.upsert(feeds, {"id": _key(url)}, row)


def _key(url: str) -> str:
    """Return a digest of a feed's URL, which is not stored because it may hold a password."""
    return hashlib.sha256(url.encode()).hexdigest()

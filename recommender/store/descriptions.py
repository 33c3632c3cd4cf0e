"""Reads what articles say, for the signals that match them with readers."""

from collections.abc import Sequence

import msgspec
import numpy as np
import sqlalchemy as sa

from recommender.bandit.readers.content import CHARACTERS, Description
from recommender.bandit.readers.history import article_key, article_keys
from recommender.bandit.readers.readership import LiveArticles
from recommender.store import catalogue
from recommender.store.engine.database import Database, Session
from recommender.store.tables import reads


def describe(session: Session, article_ids: Sequence[str]) -> list[Description]:
    """Describe the current version of each of these articles that is stored, retired ones too, in the same order."""
    current = catalogue.current(session, article_ids)
    digests = {one.content for _, one in current.values() if one.content is not None}
    contents, described = catalogue.contents(session, sorted(digests), CHARACTERS), []
    for number, one in filter(None, map(current.get, article_ids)):
        text, embedding = contents.get(one.content or 0, ("", None))
        attributes = msgspec.json.decode(one.attributes)
        described.append(Description(article_key(one.article_id), number, one.title or "", text, attributes, embedding))
    return described


def describe_from(database: Database, article_ids: Sequence[str]) -> list[Description]:
    """Describe some articles in a read of their own, so that long work holds no connection."""
    with database.read() as session:
        return describe(session, article_ids)


def ids_read_by(session: Session, user_ids: Sequence[str], keys: Sequence[int]) -> list[str]:
    """Return the ids of those articles with these keys that any of a few readers has read."""
    query = sa.select(reads.c.article_id).distinct().where(reads.c.user_id.in_(user_ids), reads.c.article.in_(keys))
    return list(session.run(query).scalars())


def as_live(rows: Sequence[tuple[str, int, float]]) -> LiveArticles:
    """List the articles that can be shown, given each one's id, version number and time of birth."""
    ids, numbers, born = zip(*rows, strict=True) if rows else ((), (), ())
    return LiveArticles(list(ids), article_keys(ids), np.array(numbers, np.int64), np.array(born, float))

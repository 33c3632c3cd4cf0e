"""Removes erased terms from the stored model versions, and from a fit that was under way."""

from collections.abc import Iterator, Sequence, Set

import msgspec
import sqlalchemy as sa

from recommender.bandit.features.delays import Delays
from recommender.bandit.models import codec
from recommender.errors import BrokenModel
from recommender.store import counters, outcome_sums, versions
from recommender.store.engine import steps
from recommender.store.engine.database import Database
from recommender.store.erasure import model_terms, shared_rows
from recommender.store.erasure.terms import Term
from recommender.store.tables import models

Stored = Sequence[bytes | None]  # encoded models

_WITH_TERMS = ("payload", "settled_payload", "outcome_model")


def terms(database: Database) -> set[Term]:
    """Return the terms that any version has."""
    contents = _contents(database)
    return {term for _, stored, text in contents for term in model_terms.of(map(_readable, stored), _delays(text))}


def redact(database: Database, gone: Set[Term]) -> None:
    """Remove terms from every version, and empty what is too damaged to be searched.

    The caller holds `versions.LOCK`.
    """
    for version, stored, text in _contents(database):
        redacted, delays = _without(stored, _delays(text), gone)
        new_text = msgspec.json.encode(delays).decode() if versions.decoded(text, Delays) else ""
        if (redacted, new_text) != (stored, text):
            size = models.c.size_bytes + versions.size_of(redacted) - versions.size_of(stored)
            columns = dict(zip(_WITH_TERMS, redacted, strict=True), delays=new_text, size_bytes=size)
            with steps.write(database) as session:
                session.run(models.update().filter_by(id=version).values(columns))
    with steps.write(database) as session:
        outcome_sums.delete_inline(session)
        counters.add(session, counters.REDACTIONS)


def without_erased(database: Database, stored: Stored, delays: Delays) -> tuple[Stored, Delays]:
    """Remove from a fit's result the terms that have been erased since it read them."""
    return _without(stored, delays, shared_rows.absent(database, model_terms.of(stored, delays)))


def _without(stored: Stored, delays: Delays, gone: Set[Term]) -> tuple[Stored, Delays]:
    redacted = [one and model_terms.without(one, gone) for one in map(_readable, stored)]
    return redacted, model_terms.delays_without(delays, gone)


def _readable(payload: bytes | None) -> bytes | None:
    """Return a payload as it is, or an empty one, which is just as unusable, if it is damaged."""
    try:
        if payload:
            codec.load_plain(payload)
    except BrokenModel:
        return b""
    return payload


def _delays(text: str | None) -> Delays:
    return versions.decoded(text, Delays) or Delays()


def _contents(database: Database) -> Iterator[tuple[int, Stored, str]]:
    """Yield each version with its encoded models and its click delays, reading one at a time."""
    first, after = sa.select(*models.c["id", "delays", *_WITH_TERMS]).order_by("id").limit(1), 0
    while True:
        with database.read() as session:
            if not (row := session.run(first.where(models.c.id > after)).first()):
                return
        yield (after := row.id), list(row[2:]), row.delays

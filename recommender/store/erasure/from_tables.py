"""Removes people from the database's tables.

Nothing indexes impressions by reader, so they are scanned and changed in steps, with raw bulk SQL.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import sqlalchemy as sa

from recommender.store import catalogue, counters, tables
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure import shared_rows, terms
from recommender.store.erasure.id_set import IdSet
from recommender.store.erasure.shared_rows import ARTICLE_VERSION, ELIGIBLE_SET, KINDS
from recommender.store.erasure.terms import Term
from recommender.store.log import exclusions, impression_log
from recommender.store.readers import ignores, reads

Replaced = Mapping[str, Mapping[int, int]]  # for each kind of shared row, from an old id to the new
Bounds = dict[str, Any]  # `low` and `high`

# Before schema 0009 nothing marked them, but an impression that we served has had a name.
_ERASED = f"(erased = 1 OR user_id IS NULL AND eligible_set IS NOT NULL AND policy <> '{impression_log.IMPORTED}')"
_KEYS = [f"coalesce({kind}, 0)" for kind in KINDS]
_IN_RANGE = "batch > :low AND batch <= :high"


class References:
    """Holds the ids of the shared rows that the log points at, apart for erased readers and for all others.

    Every impression counts, be it deferred, staged or hidden. `reached` is the last batch that has been looked at.
    """

    def __init__(self) -> None:
        self.erased, self.others = ({kind: IdSet() for kind in KINDS} for _ in range(2))
        self.reached = 0

    def add(self, keys: Mapping[str, np.ndarray], erased: np.ndarray) -> None:
        """Note impressions, given their ids of each kind and whether each one's reader is erased, shape (n,)."""
        for kind, ids in keys.items():
            self.erased[kind].add(ids[erased])
            self.others[kind].add(ids[~erased])

    def add_inline(self, session: Session) -> None:
        """Note the inline articles that the eligible sets list, which are needed although they were not shown."""
        for side in (self.erased, self.others):
            for numbers in shared_rows.inline_in(session, side[ELIGIBLE_SET].array()):
                side[ARTICLE_VERSION].add(numbers)


def anonymise(database: Database, user_ids: Sequence[str], references: References) -> int:
    """Take the readers' names and histories off their impressions, note what all point at, and count theirs."""
    # One that was excluded for its reader's sake stays out of learning and reports.
    excluded = exclusions.of_reader("i.user_id", "i.shown_at")
    update = f"""UPDATE impressions AS i SET user_id = NULL, request_id = NULL, history = NULL, erased = 1,
        learn = CASE WHEN {excluded} THEN 0 ELSE learn END, weight = CASE WHEN {excluded} THEN 0 ELSE weight END
        WHERE id IN :ids"""
    delete = "DELETE FROM logged_histories WHERE id IN (SELECT history FROM impressions WHERE id IN :ids)"
    count = 0
    for bounds in _batches(database):
        with database.read() as session:
            sql = f"SELECT id FROM impressions WHERE {_IN_RANGE} AND user_id IN :ids"
            theirs = sorted({row.id for row in session.for_ids(sql, user_ids, **bounds)})
        for start in range(0, len(theirs), steps.WRITTEN):
            with steps.write(database) as session:
                for sql in (delete, update):
                    session.run(sql, ids=theirs[start : start + steps.WRITTEN])
        with database.read() as session:
            flag = f"CAST(CASE WHEN {_ERASED} THEN 1 ELSE 0 END AS bigint)"
            *keys, erased = session.columns([*_KEYS, flag], f"FROM impressions WHERE {_IN_RANGE}", **bounds)
        references.add(dict(zip(KINDS, keys, strict=True)), erased == 1)
        count, references.reached = count + len(theirs), bounds["high"]
    return count


def repoint(database: Database, replaced: Replaced) -> None:
    """Point erased readers' impressions at the rows that replace theirs."""
    for bounds in _batches(database) if any(replaced.values()) else ():
        with database.read() as session:
            sql = f"SELECT id, {', '.join(KINDS)} FROM impressions WHERE {_IN_RANGE} AND {_ERASED}"
            rows = session.run(sql, **bounds).all()
        moves = [
            (name, new)
            for name, *old in rows
            if (new := tuple(replaced[kind].get(key, key) for kind, key in zip(KINDS, old, strict=True))) != tuple(old)
        ]
        for start in range(0, len(moves), steps.STATEMENTS):
            _point(database, moves[start : start + steps.STATEMENTS])


def _point(database: Database, moves: Sequence[tuple[str, tuple[int | None, ...]]]) -> None:
    alike = defaultdict(list)
    for name, keys in moves:
        alike[keys].append(name)
    with steps.write(database) as session:
        session.lock("epoch")  # no click is between copying its article's id and being stored
        for keys, names in alike.items():
            sql = f"UPDATE impressions SET {', '.join(f'{kind} = :{kind}' for kind in KINDS)} WHERE id IN :ids"
            session.run(sql, ids=names, **dict(zip(KINDS, keys, strict=True)))
        sql = """UPDATE outcomes SET article_id = coalesce((
            SELECT a.article_id FROM impressions i JOIN article_versions a ON a.id = i.article_version
            WHERE i.id = outcomes.impression), '') WHERE impression IN :ids"""
        session.run(sql, ids=[name for name, _ in moves])


def copy_unlisted(database: Database, renamed: Mapping[int, str]) -> None:
    """Store these unlisted versions again under other article ids: an imported impression's article needs one."""
    sql = """INSERT INTO article_versions (
            article_id, change, status, value, first_seen, attributes, sent_attributes, metadata)
        SELECT :name, change, status, value, first_seen, '{}', '{}', '{}' FROM article_versions WHERE id = :id"""
    pairs = sorted(renamed.items())
    for start in range(0, len(pairs), steps.STATEMENTS):
        with steps.write(database) as session:
            for number, name in pairs[start : start + steps.STATEMENTS]:
                session.run(sql, id=number, name=name)


def sweep(database: Database, used: Mapping[str, IdSet], reached: int, unlisted: Sequence[int]) -> None:
    """Delete the shared rows that are not `used`, unless a batch after `reached` has come to use them.

    Of the catalogue's versions only the `unlisted` go.
    """
    steps.for_ids(database, "DELETE FROM article_versions WHERE id IN :ids", unlisted)
    inline = f"status = '{catalogue.OFFERED}'"
    # Sets go before the articles that they list.
    unused = {
        kind: used[kind].others(shared_rows.ids(database, kind, inline if kind == ARTICLE_VERSION else "true"))
        for kind in reversed(KINDS)
    }
    lately = {kind: IdSet() for kind in KINDS}

    def note(session: Session, low: int, high: int) -> int:
        found = session.columns(_KEYS, f"FROM impressions WHERE {_IN_RANGE}", low=low, high=high)
        keys = dict(zip(KINDS, found, strict=True))
        for kind, ids in keys.items():
            lately[kind].add(ids)
        for numbers in shared_rows.inline_in(session, np.unique(keys[ELIGIBLE_SET])):
            lately[ARTICLE_VERSION].add(numbers)
        return high

    for bounds in _batches(database, reached):  # so that little is left to read while servers wait
        with database.read() as session:
            reached = note(session, **bounds)
    for kind, ids in unused.items():
        for start in range(0, len(ids), steps.WRITTEN):
            with steps.write(database) as session:
                reached = note(session, reached, max(_last_batch(session), reached))
                some = lately[kind].others(ids[start : start + steps.WRITTEN]).tolist()
                session.change_ids(f"DELETE FROM {KINDS[kind].table} WHERE id IN :ids", some)
                counters.add(session, counters.ERASURES)  # servers see from it that they must insert anew


def forget(database: Database, user_ids: Sequence[str]) -> None:
    """Remove all else that names the readers. It follows the impressions, from which a late click copies the name."""
    with steps.write(database) as session:
        session.lock("epoch")  # a click that has found its impression is stored by now
    with database.read() as session:
        clicked = [row[0] for row in session.for_ids("SELECT impression FROM outcomes WHERE user_id IN :ids", user_ids)]
    steps.for_ids(database, "UPDATE outcomes SET user_id = NULL WHERE impression IN :ids", clicked)
    archived = "user_id IS NULL AND NOT EXISTS (SELECT 1 FROM batches b WHERE b.id = batch)"
    steps.delete(database, "outcomes", "impression", archived)  # these copies only kept an article from its reader
    steps.delete(database, "replies", "id", "user_id IN :readers", readers=user_ids)
    reads.forget(database, user_ids)
    ignores.forget(database, user_ids)
    with database.exclusive(exclusions.LOCK), steps.write(database) as session:
        for table in (tables.sightings, tables.assignments):
            session.run(sa.delete(table).where(table.c.user_id.in_(user_ids)))
        exclusions.forget_readers(session, user_ids)


def placements(database: Database) -> Iterator[Term]:
    """Yield the placements that batches have."""
    sql = "SELECT DISTINCT placement FROM batches WHERE id > :low AND id <= :high AND placement <> ''"
    for bounds in steps.ranges(database, "batches", "id", 0):
        with database.read() as session:
            found = session.run(sql, **bounds).scalars().all()
        yield from (terms.label("placement", one) for one in found)


def forget_placements(database: Database, gone: Set[Term]) -> None:
    """Leave without a placement the batches that have one of these."""
    names = [term[2] for term in gone if term == terms.label("placement", str(term[2]))]
    for bounds in _batches(database, table="batches", key="id") if names else ():
        with database.read() as session:
            sql = "SELECT id FROM batches WHERE id > :low AND id <= :high AND placement IN :ids"
            found = [row.id for row in session.for_ids(sql, names, **bounds)]
        steps.for_ids(database, "UPDATE batches SET placement = '' WHERE id IN :ids", found)


def _batches(database: Database, low: int = 0, table: str = "impressions", key: str = "batch") -> Iterator[Bounds]:
    """Yield ranges of batch ids that cover a table above `low`."""
    for _ in range(2):  # an impression that is activated meanwhile moves to a later batch
        with steps.write(database) as session:
            high = max(_last_batch(session), low)
        yield from steps.ranges(database, table, key, low, high)
        low = high


def _last_batch(session: Session) -> int:
    """Return the latest batch, once no earlier one is still to be committed. Servers wait for the transaction."""
    session.lock("profiles")
    session.lock("epoch")
    return session.scalar(sa.select(sa.func.max(tables.batches.c.id))) or 0

"""Moves batches to the archive: finds those that may go, reads their rows, switches to a file, and deletes them.

Most of its statements are bulk reads and writes that share conditions, so they are raw SQL.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from recommender.bandit.features.attributes import ARTICLE_COLUMNS, VISITOR_COLUMNS
from recommender.bandit.features.counts import runs
from recommender.errors import Conflict
from recommender.runtime.clock import MINUTE
from recommender.store import counters, tables
from recommender.store.archive import archive_index, parquet
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, logged_histories, named_outcomes, rows
from recommender.store.log.batches import Batches
from recommender.store.log.readers import READER, reader_digests

FILE_IMPRESSIONS = 1_000_000
FILE_BATCHES = 20_000  # which one transaction replaces
_BYTES_PER_ROW = 500  # so much of a history weighs as much in a group as an impression does

_STORED = {  # SQL for the columns of a file that come from the impression `i` and its outcome `o`
    **{column: f"i.{field}" for field, column in parquet.FIELDS.items()},
    **{name: rows.SQL[name] for name in ("reward", "chosen")},
    "named": f"CASE WHEN i.erased = 1 THEN {parquet.ERASED} ELSE {rows.SQL['named']} END",
    "batch": "i.batch",
    "clicked_at": "o.clicked_at",
    "outcome_batch": "o.batch",
    "reader": READER,
}
_DESCRIBED = {  # by the column that points at them: their source, and their names in a file
    "profile": (f"{', '.join(VISITOR_COLUMNS)}, attributes FROM profiles", parquet.VISITOR),
    "article_version": (f"article_id, {', '.join(ARTICLE_COLUMNS)}, attributes FROM article_versions", parquet.ARTICLE),
    "arm_id": ("(SELECT name FROM experiments e WHERE e.id = experiment), name FROM arms", ("experiment", "arm")),
}


class Part(NamedTuple):
    """Holds whole minutes of a day, which make one file."""

    day: int
    batches: Batches
    epoch: int  # the day had no batch after it


def days(session: Session, before: int) -> list[int]:
    """Return the days before one that have batches in the database."""
    query = sa.select(day := tables.batches.c.day).filter_by(file=None, staged=0).where(day < before)
    return list(session.run(query.distinct().order_by(day)).scalars())


def parts(database: Database, day: int) -> list[Part]:
    """Split a day into parts, in order of time. Raises `Conflict` unless all of it is sealed and in the tallies."""
    with database.read() as session:
        epoch = counters.get(session, counters.TALLIED)
        sealed = batches.of_day(session, day, epoch)
        _check_quiet(session, day, epoch)
    _bring_outcomes_home(database, day)
    starts = np.append(np.flatnonzero(np.diff(sealed.minutes, prepend=-1)), len(sealed))
    weights = np.add.reduceat(np.maximum(sealed.sizes, FILE_IMPRESSIONS // FILE_BATCHES), starts[:-1])
    return [Part(day, sealed[starts[run.start] : starts[run.stop]], epoch) for run in runs(weights, FILE_IMPRESSIONS)]


def groups(database: Database, moved: Batches) -> Iterator[pa.Table]:
    """Yield the batches' impressions as a file holds them. One that was deferred and never seen is not among them."""
    with database.read() as session:
        which, parameters = session.among("batch", moved.ids)
        sql = f"""SELECT batch, count(*), {logged_histories.size_of("i.batch")}
            FROM impressions i WHERE {which} AND deferred = 0 GROUP BY batch"""
        counts = {batch: rest for batch, *rest in session.run(sql, **parameters)}
    sizes, history_bytes = np.array([counts.get(one, (0, 0)) for one in moved.ids.tolist()]).reshape(-1, 2).T
    for run in runs(sizes + history_bytes // _BYTES_PER_ROW, parquet.GROUP):
        with database.read() as session:
            which, parameters = session.among("i.batch", moved[run].ids)
            sql = f"""SELECT {", ".join(_STORED.values())} FROM impressions i {rows.OUTCOME}
                WHERE {which} AND i.deferred = 0"""
            stored = session.run(sql, **parameters).all()
            if len(stored) != sizes[run].sum():
                raise Conflict("it changed while it was being read")
            if not stored:
                continue
            group = table(session, moved[run], dict(zip(_STORED, zip(*stored, strict=True), strict=True)))
        yield group


def table(session: Session, moved: Batches, stored: Mapping[str, Any]) -> pa.Table:
    """Make a file's rows from the `_STORED` columns of some batches' impressions."""
    kinds = dict(zip(parquet.SCHEMA.names, parquet.SCHEMA.types, strict=True))
    sent = kinds | {"reader": pa.string(), "clicked_at": pa.float64()}
    columns = {name: pa.array(values, sent[name]) for name, values in stored.items()}
    batch = moved.index_of(columns["batch"].to_numpy())
    columns |= {
        "minute": pa.array(moved.minutes[batch]),
        "arm_id": pa.array(moved.arms[batch]),
        "reader": pa.array(reader_digests(columns["reader"].to_pylist())),
        "clicked": pa.array(columns["reward"].to_numpy() > 0).cast(pa.int8()),
        "shown_at": _times(columns["seconds"]),
        "clicked_at": _times(columns["clicked_at"]),
        parquet.OUTCOMES: _outcomes(session, moved, columns["impression_id"]),
    }
    for key in _DESCRIBED:
        columns |= described(session, key, columns[key].to_numpy())
    ordered = pa.table(columns).sort_by([("minute", "ascending"), ("seconds", "ascending")])
    return ordered.append_column(parquet.CONTENT, _contents(session, ordered["history"])).select(parquet.SCHEMA.names)


def described(session: Session, key: str, ids: np.ndarray) -> dict[str, pa.Array]:
    """Return the columns that spell out the profiles, article versions or arms with these ids, shape (n,)."""
    (source, names), (distinct, index) = _DESCRIBED[key], np.unique(ids, return_inverse=True)
    known = {row[0]: row[1:] for row in session.for_ids(f"SELECT id, {source} WHERE id IN :ids", distinct.tolist())}
    values = zip(*(known.get(one, [None] * len(names)) for one in distinct.tolist()), strict=True)
    return {name: pa.array(one, pa.string()).take(index) for name, one in zip(names, values, strict=True)}


def switch(database: Database, part: Part, folder: str, name: str, impressions: int) -> None:
    """Replace the batches by one for each minute and arm, which points at the file. Their rows are then unseen."""
    with database.read() as session:
        which, parameters = session.among("id", part.batches.ids)
        sql = f"""SELECT min(first_shown), max(last_shown), max(epoch), sum(size), arm FROM batches WHERE {which}
            GROUP BY {batches.truncated(session, "last_shown")} / {MINUTE}, arm ORDER BY 2"""
        merged = session.run(sql, **parameters).all()
    with database.write() as session:
        session.lock("epoch")  # no click is between finding its impression and being stored
        _check_quiet(session, part.day, part.epoch)
        file = archive_index.add(session, folder, name, (min(row[0] for row in merged), merged[-1][1]), impressions)
        session.run(f"INSERT INTO moved_batches SELECT id FROM batches WHERE {which}", **parameters)
        session.run(f"DELETE FROM batches WHERE {which}", **parameters)
        columns = ("first_shown", "last_shown", "epoch", "size", "arm", "day", "file", "settles_at", "staged")
        session.insert("batches", (*columns, "placement"), [(*row, part.day, file, 0, 0, "") for row in merged])


def delete_moved(database: Database) -> None:
    """Delete the impressions that are in a file now, and their histories."""
    while True:
        with steps.write(database) as session:
            moved = session.run(sa.select(tables.moved_batches).order_by("batch").limit(1000)).scalars().all()
            if not moved:
                return
            which, parameters = session.among("batch", np.array(moved))
            rest = f"FROM impressions WHERE {which} LIMIT {steps.WRITTEN}"
            which_rows = "ctid = ANY(ARRAY(SELECT ctid {}))" if session.postgresql else "rowid IN (SELECT rowid {})"
            chosen = which_rows.format(rest)
            deleted = session.run(f"DELETE FROM impressions WHERE {chosen}", **parameters).rowcount
            if deleted < steps.WRITTEN and logged_histories.delete(session, moved, steps.WRITTEN):
                session.run(f"DELETE FROM moved_batches WHERE {which}", **parameters)


def delete_remains(database: Database, recent: float) -> None:
    """Delete the replies, rewards and named outcomes of impressions that have moved.

    A click since `recent` stays, as it still hides its article from its reader.
    """
    with database.read() as session:
        first = "CAST(items AS json) -> 0 ->> 0" if session.postgresql else "json_extract(items, '$[0][0]')"
    gone = f"items <> '[]' AND NOT EXISTS (SELECT 1 FROM impressions i WHERE i.id = {first})"
    steps.delete(database, "replies", "id", gone)
    gone = """(shown_at < :recent OR user_id IS NULL OR reward <= 0)
        AND NOT EXISTS (SELECT 1 FROM batches b WHERE b.id = batch)"""
    steps.delete(database, "outcomes", "impression", gone, recent=recent)
    gone = "NOT EXISTS (SELECT 1 FROM impressions i WHERE i.id = impression)"
    steps.delete(database, "named_outcomes", "impression", gone)


def _check_quiet(session: Session, day: int, epoch: int) -> None:
    sql = """SELECT 1 FROM batches WHERE day = :day AND epoch IS NULL AND staged = 0
        UNION ALL SELECT 1 FROM batches WHERE day = :day AND epoch > :epoch LIMIT 1"""
    if session.scalar(sql, day=day, epoch=epoch):
        raise Conflict("it has events that have not settled")


def _bring_outcomes_home(database: Database, day: int) -> None:
    """Move each outcome that is filed under another minute to its impression's batch, as a file has both in one row."""
    with database.read() as session:
        ours, theirs = (f"{batches.truncated(session, f'{one}.last_shown')} / {MINUTE}" for one in "bh")
        sql = f"""SELECT o.impression FROM batches b CROSS JOIN outcomes o CROSS JOIN impressions i CROSS JOIN batches h
            WHERE b.day = :day AND b.epoch IS NOT NULL AND o.batch = b.id AND i.id = o.impression
                AND i.batch <> b.id AND h.id = i.batch AND {ours} <> {theirs}"""
        strays: Sequence[str] = session.run(sql, day=day).scalars().all()
    sql = """UPDATE outcomes SET batch = (SELECT batch FROM impressions WHERE id = impression)
        WHERE impression IN :ids"""
    steps.for_ids(database, sql, strays)


def _contents(session: Session, histories: pa.ChunkedArray) -> pa.Array:
    """Return for each row the history that it points at, unless an earlier row has it."""
    ids = histories.fill_null(0).to_numpy()
    stored = logged_histories.by_id(session, ids)
    return pa.array([stored.pop(one, None) for one in ids.tolist()], pa.binary())


def _outcomes(session: Session, moved: Batches, impression_ids: pa.Array) -> pa.Array:
    """Return the named outcomes of each of the batches' impressions as JSON, if it has any."""
    found = named_outcomes.of_batches(session, moved.ids)
    texts = pa.array([msgspec.json.encode(one, order="sorted").decode() for one in found.values()], pa.string())
    return texts.take(pc.index_in(impression_ids, pa.array(list(found), pa.string())))


def _times(seconds: pa.Array) -> pa.Array:
    values = np.rint(seconds.fill_null(0).to_numpy() * 1e6).astype(np.int64)
    return pa.array(values, parquet.TIME, mask=seconds.is_null().to_numpy(zero_copy_only=False))

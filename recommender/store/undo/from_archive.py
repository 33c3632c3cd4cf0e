"""Deletes an import's rows from the archive's files.

The index has each file's number of rows, so a shorter file needs a new name, to which one transaction switches.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from recommender.runtime.clock import DAY, MINUTE
from recommender.store.archive import archive_index, parquet, shipping
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.engine import steps
from recommender.store.engine.database import Session
from recommender.store.log import outdated
from recommender.store.tables import batches
from recommender.store.undo.added import Added
from recommender.store.undo.from_tables import shorten_day

_NO_OUTCOME = {"reward": 0, "clicked": 0, "clicked_at": None, "outcome_batch": None}


def delete_rows(added: Added, file: ArchiveFile) -> None:
    """Replace a file by one without the import's impressions and outcomes, if it has any."""
    database = added.database
    table = parquet.read(file, ["batch", "outcome_batch", "minute", "arm_id", "learn", "seconds"])
    gone, unclicked = added.wrote(table, "batch"), added.wrote(table, "outcome_batch")
    if not (gone | unclicked).any():
        return
    if (others := gone & ~unclicked & table["outcome_batch"].is_valid().to_numpy()).any():
        ids = parquet.read(file, ["impression_id"])["impression_id"].filter(others).to_pylist()
        steps.for_ids(database, "DELETE FROM outcomes WHERE impression IN :ids", ids)
    written = None if gone.all() else shipping.write_new(database, file.folder, file.day, _without(added, file))
    with database.write() as session:
        session.lock("epoch")
        outdated.mark(session, file.day * DAY, (file.day + 1) * DAY)
        _shrink_batches(session, file, set(table["minute"].filter(gone).to_pylist()), table.filter(~gone))
        if written:
            archive_index.rename(session, file, *written)
        else:
            archive_index.abandon(session, file)
        archive_index.note_loose(session, file.url)
        shorten_day(session, file.day, (file.day + 1) * DAY)
    shipping.tidy(database)


def _without(added: Added, file: ArchiveFile) -> Iterator[pa.Table]:
    for group in parquet.groups(file):
        table = group.filter(~added.wrote(group, "batch"))
        unclicked = added.wrote(table, "outcome_batch")
        new = {
            name: pc.if_else(unclicked, pa.scalar(value, table[name].type), table[name])
            for name, value in _NO_OUTCOME.items()
        }
        yield pa.table({name: new.get(name, table[name]) for name in parquet.SCHEMA.names}, parquet.SCHEMA)


def _shrink_batches(session: Session, file: ArchiveFile, minutes: set[int], kept: pa.Table) -> None:
    """Fit the file's batches of some minutes to the rows that are kept. No imported row is in an experiment's arm."""
    sums = kept.filter(pc.field("arm_id") == 0).group_by("minute")
    sums = sums.aggregate([("learn", "sum"), ("seconds", "min"), ("seconds", "max")])
    left = {row["minute"]: row for row in sums.to_pylist()}
    stored = sa.select(*batches.c["id", "last_shown"]).filter_by(day=file.day, file=file.id, arm=None)
    for batch, last_shown in session.run(stored).all():
        if (minute := int(last_shown // MINUTE)) not in minutes:
            continue
        if row := left.get(minute):
            times = {"first_shown": row["seconds_min"], "last_shown": max(row["seconds_max"], minute * MINUTE)}
            session.run(sa.update(batches).filter_by(id=batch).values(size=row["learn_sum"], **times))
        else:
            session.run(sa.delete(batches).filter_by(id=batch))

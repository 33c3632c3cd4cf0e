"""Undoes an import of a log.

What follows from the import's rows goes before the rows do, and the import leaves the list last. So repeating an
interrupted undo finishes it.
"""

from recommender.store import counters
from recommender.store.archive import shipping
from recommender.store.engine.database import Database
from recommender.store.erasure import erasure
from recommender.store.log import imports, staging
from recommender.store.log.imports import Import
from recommender.store.readers import ignores
from recommender.store.undo import first_seen, from_archive, from_readers, from_tables
from recommender.store.undo.added import Added


def undo(database: Database, number: int, now: float, most_reads: int) -> Import:
    """Delete all that an import added, and return it as it was listed. Its batches must have been screened."""
    with database.exclusive("archiving"), database.exclusive(staging.LOCK):
        with database.write() as session:
            listed = imports.begin_undo(session, number)
            added = Added(database, listed, imports.batches_of(session, listed.id))
        shipping.tidy(database)
        from_readers.delete_reads(added, most_reads)
        from_tables.delete_findings(added)
        with database.exclusive(ignores.LOCK):
            from_tables.delete_batches(added, only_outcomes=True)  # which hide other impressions' misses
            from_readers.delete_ignores(added, now, keep=most_reads > 0)
            from_tables.delete_batches(added)
        for file in added.files():
            from_archive.delete_rows(added, file)
        first_seen.restore(database, *added.period, now)
        with database.write() as session:
            counters.add(session, counters.UNDONE)
        erasure.erase_remains(database)
        with database.write() as session:
            imports.remove(session, listed.id)
    database.scrub()
    return listed

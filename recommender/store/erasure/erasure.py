"""Erases people from the database, the archive and the model versions.

Each step works from what is stored, and not from what an earlier erasure noted. So repeating an interrupted erasure
finishes it, and any erasure removes what is left of earlier ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from recommender.store import versions
from recommender.store.archive import archive_index, shipping
from recommender.store.engine.database import Database
from recommender.store.erasure import from_archive, from_tables, from_versions, replacing, shared_rows
from recommender.store.log import exclusions, staging, tallies
from recommender.store.readers import merging

AT_ONCE = 20_000  # ids, which must fit in one statement


@dataclass(frozen=True)
class Erased:
    """Says how much an erasure changed."""

    impressions: int  # which name nobody now
    files: int  # of the archive, that were written anew


def erase(database: Database, user_ids: Sequence[str]) -> Erased:
    """Remove the readers' ids, those that were merged into them, and every term that only erased readers sent."""
    with database.exclusive(staging.LOCK):
        shipping.tidy(database)
        done, parts = set[str](), []
        while left := _left(database, user_ids, done):  # again if an id was merged into one of them meanwhile
            parts.append(_erase_from_log(database, left))
            from_tables.forget(database, left)
            done.update(left)
        _erase_from_summaries(database)
        merging.forget(database, sorted(done))
    database.scrub()
    return Erased(sum(one.impressions for one in parts), sum(one.files for one in parts))


def erase_remains(database: Database) -> None:
    """Remove the shared rows and terms that only deleted impressions, or erased readers, have had.

    The caller holds the lock of imports.
    """
    _erase_from_log(database, [])
    _erase_from_summaries(database)


def _left(database: Database, user_ids: Sequence[str], done: set[str]) -> list[str]:
    with database.read() as session:
        return sorted(merging.with_merged(session, user_ids) - done)[:AT_ONCE]


def _erase_from_log(database: Database, user_ids: Sequence[str]) -> Erased:
    references = from_tables.References()
    in_database = from_tables.anonymise(database, user_ids, references)
    with database.read() as session:
        files = archive_index.files(session)
    surveys = {file: from_archive.survey(file, user_ids, references) for file in files}
    with database.read() as session:
        references.add_inline(session)

    replacements = replacing.store(database, references)
    from_tables.repoint(database, replacements.ids)
    stale = [file for file, survey in surveys.items() if survey.needs_rewriting(replacements.ids)]
    for file in stale:
        shipping.rewrite(database, file, from_archive.redacted(database, file, user_ids, replacements.ids))
    from_tables.sweep(database, replacements.used, references.reached, replacements.unlisted)
    return Erased(in_database + sum(one.impressions for one in surveys.values()), len(stale))


def _erase_from_summaries(database: Database) -> None:
    """Remove from batches, tallies, holds and model versions the terms that are gone from log and catalogue."""
    with database.exclusive(exclusions.LOCK), database.exclusive(tallies.LOCK), database.exclusive(versions.LOCK):
        with database.read() as session:
            segments = exclusions.labels(session)
        in_versions, placements = from_versions.terms(database), from_tables.placements(database)
        gone = shared_rows.absent(database, chain(placements, segments, tallies.labels(database), in_versions))
        from_tables.forget_placements(database, gone)
        tallies.forget_labels(database, gone)
        with database.write() as session:
            exclusions.forget_labels(session, gone)
        from_versions.redact(database, gone & in_versions)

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
from recommender.store.erasure import erasing, redaction, replacing, shared_rows
from recommender.store.log import staging, tallies


@dataclass(frozen=True)
class Erased:
    """Says how much an erasure changed."""

    impressions: int  # which name nobody now
    files: int  # of the archive, that were written anew


def erase(database: Database, user_ids: Sequence[str]) -> Erased:
    """Remove the readers' ids, and every term that only erased readers sent."""
    with database.exclusive(staging.LOCK):
        shipping.tidy(database)
        erased = _erase_from_log(database, user_ids)
        _erase_from_summaries(database)
    database.scrub()
    return erased


def _erase_from_log(database: Database, user_ids: Sequence[str]) -> Erased:
    references = erasing.References()
    in_database = erasing.anonymise(database, user_ids, references)
    with database.read() as session:
        files = archive_index.files(session)
    surveys = {file: redaction.survey(file, user_ids, references) for file in files}
    with database.read() as session:
        references.add_inline(session)

    replacements = replacing.store(database, references)
    erasing.repoint(database, replacements.ids)
    stale = [file for file, survey in surveys.items() if survey.needs_rewriting(replacements.ids)]
    for file in stale:
        shipping.rewrite(database, file, redaction.redacted(database, file, user_ids, replacements.ids))
    erasing.sweep(database, replacements.used, references.reached, replacements.unlisted)
    erasing.forget(database, user_ids)
    return Erased(in_database + sum(one.impressions for one in surveys.values()), len(stale))


def _erase_from_summaries(database: Database) -> None:
    """Remove from batches, tallies and model versions the terms that the log and the catalogue no longer have."""
    with database.exclusive(tallies.LOCK), database.exclusive(versions.LOCK):
        in_versions = versions.terms(database)
        gone = shared_rows.absent(database, chain(erasing.placements(database), tallies.labels(database), in_versions))
        erasing.forget_placements(database, gone)
        tallies.forget_labels(database, gone)
        versions.redact(database, gone & in_versions)

"""Erasing people from the database and the archive. Each step can be done again after an interruption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from recommender.archiving import redaction, shipping
from recommender.store import archive_index, erasing, staging
from recommender.store.archive_index import ArchiveFile
from recommender.store.database import Database


@dataclass(frozen=True)
class Erased:
    impressions: int  # which name nobody now
    files: int  # of the archive, that were written anew


class Erasure:
    def __init__(self, database: Database, user_ids: Sequence[str]) -> None:
        self._database, self._user_ids, self._scan = database, user_ids, erasing.Scan(database)
        # For each profile and eligible set of theirs, the impressions and files that point at it.
        self._holders = {kind: defaultdict[int, list[str | ArchiveFile]](list) for kind in erasing.SHARED}

    def run(self) -> Erased:
        database, user_ids = self._database, self._user_ids
        with database.exclusive(staging.LOCK):
            shipping.tidy(database)
            with database.read() as session:
                files = archive_index.files(session)
            impressions, in_files = self._find_in_database(), self._find_in_files(files)
            replaced, reached = {}, {}
            for kind in erasing.SHARED:
                replaced[kind], reached[kind] = self._replace(kind, files), self._scan.reached
            erasing.anonymise(database, impressions)
            holders = (one for kind, ids in replaced.items() for key in ids for one in self._holders[kind][key])
            rewritten = {*in_files, *(one for one in holders if isinstance(one, ArchiveFile))}
            for file in rewritten:
                shipping.rewrite(database, file, redaction.redacted(database, file, user_ids, replaced))
            for kind in erasing.SHARED:
                erasing.delete_forsaken(database, kind, reached[kind])
            erasing.forget(database, user_ids)
        database.scrub()
        return Erased(len(impressions) + sum(in_files.values()), len(rewritten))

    def _find_in_database(self) -> list[str]:
        found = set()
        for impression, *keys in self._scan.of_readers(self._user_ids):
            found.add(impression)
            for holders, key in zip(self._holders.values(), keys, strict=True):
                if isinstance(key, int):
                    holders[key].append(impression)
        return sorted(found)

    def _find_in_files(self, files: Sequence[ArchiveFile]) -> dict[ArchiveFile, int]:
        """With how many impressions each has of theirs."""
        found: dict[ArchiveFile, int] = {}
        for file in files:
            count, keys = redaction.of_readers(file, self._user_ids, list(erasing.SHARED))
            found |= {file: count} if count else {}
            for kind, ids in keys.items():
                for key in ids:
                    self._holders[kind][key].append(file)
        return found

    def _replace(self, kind: str, files: Sequence[ArchiveFile]) -> dict[int, int]:
        """Point the database's impressions away from what nobody else has had. Returns the old ids and the new."""
        database, holders = self._database, self._holders[kind]
        with database.read() as session:
            plainer = erasing.plainer(session, kind, list({*holders, *erasing.forsaken(session, kind)}))
        private = set(plainer)
        for key, impression in self._scan.uses(kind, private, self._user_ids):
            if impression is None:
                private.discard(key)
            else:
                holders[key].append(impression)
        for file in files:
            shared, erased = redaction.uses(file, kind, private, self._user_ids) if private else (set(), set())
            private -= shared
            for key in erased:
                holders[key].append(file)
        erasing.forsake(database, kind, {key: plainer[key] for key in private})
        moves = defaultdict[int, list[str]](list)
        for key in private:
            moves[plainer[key][0]] += [one for one in holders[key] if isinstance(one, str)]
        for new, impressions in moves.items():
            erasing.point(database, kind, impressions, new)
        return {key: plainer[key][0] for key in private}

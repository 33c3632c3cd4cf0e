"""Removing people from the database's tables. Nothing indexes impressions by reader, so they are scanned in steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from recommender.features.attributes import VISITOR_COLUMNS, Profile, fingerprint
from recommender.store import counters, exclusions, log, steps
from recommender.store.database import Database, Session

# What impressions share, by the column that points at it. One that only some people had can tell who they are.
SHARED = {"profile": "profiles", "eligible_set": "eligible_sets"}


class Scan:
    """Looks through all impressions. `reached` is the last batch that the latest look is sure to have seen."""

    def __init__(self, database: Database) -> None:
        self._database, self.reached = database, 0

    def of_readers(self, user_ids: Sequence[str]) -> Iterator[tuple[str, int, int | None]]:
        """Each of their impressions, with its profile and its eligible set."""
        for bounds in self._ranges():
            yield from self._rows(f"id, {', '.join(SHARED)}", "user_id IN :ids", user_ids, **bounds)

    def uses(self, kind: str, ids: set[int], user_ids: Sequence[str]) -> Iterator[tuple[int, str | None]]:
        """Which of `ids` others point at: with the impression if its reader was erased, and otherwise with None.

        Ids that are taken out of the set meanwhile are no longer looked for.
        """
        erased = f"CASE WHEN user_id IS NULL AND policy <> '{log.IMPORTED}' THEN id END"
        which = f"{kind} IN :ids AND (user_id IS NULL OR user_id NOT IN :readers)"
        for bounds in self._ranges():
            if not ids:
                return
            yield from self._rows(f"DISTINCT {kind}, {erased}", which, list(ids), readers=user_ids, **bounds)

    def _ranges(self) -> Iterator[dict[str, Any]]:
        low = 0
        for _ in range(2):  # an impression that is activated meanwhile moves to a later batch
            with steps.write(self._database) as session:
                session.lock("profiles")  # with both, no earlier batch is still to be committed
                session.lock("epoch")
                high = max(session.scalar("SELECT max(batch) FROM impressions") or 0, low)
            yield from steps.ranges(self._database, "impressions", "batch", low, high)
            low = high
        self.reached = low

    def _rows(self, columns: str, which: str, ids: Sequence[Any], **parameters: Any) -> list[Any]:
        sql = f"SELECT {columns} FROM impressions WHERE batch > :low AND batch <= :high AND {which}"
        with self._database.read() as session:
            return list(session.for_ids(sql, ids, **parameters))


def plainer(session: Session, kind: str, ids: Sequence[int]) -> dict[int, tuple[int, str]]:
    """An id and JSON for each that says too much. A profile keeps the views' columns; a set loses what was read."""
    if kind == "profile":
        rows = session.for_ids("SELECT id, attributes FROM profiles WHERE id IN :ids", ids)
        found = {row[0]: msgspec.json.decode(row[1]) for row in rows}
        kept = {key: {name: one[name] for name in VISITOR_COLUMNS if name in one} for key, one in found.items()}
        return {key: fingerprint(one) for key, one in kept.items() if one != found[key]}
    sets = {key: one for key, one in log.eligible_sets(session, ids).items() if one.exclude and one.offered is None}
    return {key: fingerprint(msgspec.structs.replace(one, exclude=[])) for key, one in sets.items()}


def forsaken(session: Session, kind: str) -> Sequence[int]:
    return session.run("SELECT id FROM forsaken WHERE kind = :kind", kind=kind).scalars().all()


def forsake(database: Database, kind: str, replacements: Mapping[int, tuple[int, str]]) -> None:
    """Store the replacements, and note what they replace: nothing else would lead to it after an interruption."""
    new = dict(replacements.values())
    with steps.write(database) as session:
        session.lock("profiles")
        if kind == "profile":
            log.add_profiles(session, (Profile(key, text, msgspec.json.decode(text)) for key, text in new.items()))
        else:
            log.add_eligible_sets(session, new)
        session.run("DELETE FROM forsaken WHERE kind = :kind", kind=kind)
        session.insert("forsaken", ("kind", "id"), [(kind, one) for one in replacements])


def point(database: Database, kind: str, impressions: Sequence[str], at: int) -> None:
    steps.for_ids(database, f"UPDATE impressions SET {kind} = :at WHERE id IN :ids", impressions, at=at)


def delete_forsaken(database: Database, kind: str, after: int) -> None:
    """Unless a batch after that one has come to use it. Servers see from the counter that they must insert anew."""
    with steps.write(database) as session:
        session.lock("profiles")
        sql = f"""DELETE FROM {SHARED[kind]} WHERE id IN (
            SELECT id FROM forsaken WHERE kind = :kind EXCEPT SELECT {kind} FROM impressions WHERE batch > :after)"""
        if session.run(sql, kind=kind, after=after).rowcount:
            counters.add(session, counters.ERASURES)
        session.run("DELETE FROM forsaken WHERE kind = :kind", kind=kind)


def anonymise(database: Database, impressions: Sequence[str]) -> None:
    """One that was excluded for its reader's sake stays out of learning."""
    sql = f"""UPDATE impressions AS i SET user_id = NULL, request_id = NULL,
        learn = CASE WHEN {exclusions.OF_READER} THEN 0 ELSE learn END WHERE id IN :ids"""
    steps.for_ids(database, sql, impressions)


def forget(database: Database, user_ids: Sequence[str]) -> None:
    """All else that names them. It comes after the impressions, from which a late click would copy the name."""
    with steps.write(database) as session:
        session.lock("epoch")  # a click that has found its impression is stored by now
    with database.read() as session:
        clicked = [row[0] for row in session.for_ids("SELECT impression FROM outcomes WHERE user_id IN :ids", user_ids)]
    steps.for_ids(database, "UPDATE outcomes SET user_id = NULL WHERE impression IN :ids", clicked)
    steps.delete(database, "replies", "id", "user_id IN :readers", readers=user_ids)
    with steps.write(database) as session:
        session.run("DELETE FROM sightings WHERE user_id IN :ids", ids=user_ids)
        exclusions.forget_readers(session, user_ids)

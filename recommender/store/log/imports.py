"""Lists the log imports that have added anything, each with the batches that it wrote, so that it can be undone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa

from recommender.errors import NotFound, quoted
from recommender.runtime.clock import moment
from recommender.store import counters
from recommender.store.engine.database import Session
from recommender.store.tables import import_batches, imported_files, imports

_FILE = imported_files.c


@dataclass
class Draft:
    """Collects what an import will be listed with, if it succeeds."""

    file: str  # the name, without its folder
    forced: bool
    digest: str | None = None  # of a file that is not to be imported twice
    overlaps: bool = False  # the log had some of the file's rows
    impressions: int = 0
    clicks: int = 0
    first_shown: float = np.inf
    last_shown: float = -np.inf
    id: int | None = None  # once it is listed


@dataclass(frozen=True)
class Import:
    """Describes an import of a log, by what it added."""

    id: int
    file: str
    imported_at: datetime
    impressions: int
    clicks: int
    first_shown: datetime
    last_shown: datetime
    forced: bool
    undoing: bool  # an undo has begun and not finished


def add(session: Session, draft: Draft, batches: Sequence[int], now: float) -> None:
    """Record a file's digest and, if it wrote any batches, list its import and give the draft its id."""
    if batches:
        facts = {name: getattr(draft, name) for name in ("file", "impressions", "clicks", "first_shown", "last_shown")}
        draft.id = session.create("imports", **facts, imported_at=now, forced=int(draft.forced), undoing=0)
        session.insert("import_batches", ("batch", "import_id"), [(one, draft.id) for one in batches])
        if draft.forced:  # or the gate would go on trying refits against versions that lack it
            counters.add(session, counters.REVISIONS)
    if draft.digest:
        latest = session.scalar(sa.select(sa.func.max(imports.c.id)))
        row = draft.digest, 0 if draft.overlaps else draft.id, latest
        session.insert("imported_files", ("digest", "first_import", "last_import"), [row], if_new=True)


def has_file(session: Session, digest: str) -> bool:
    """Tell whether a file with this digest has been imported."""
    return bool(session.scalar(sa.select(_FILE.digest).filter_by(digest=digest)))


def every(session: Session) -> list[Import]:
    """Return the imports, the oldest first."""
    found = []
    for row in session.run(sa.select(imports).order_by("id")):
        facts = row._asdict()
        facts |= {name: moment(facts[name]) for name in ("imported_at", "first_shown", "last_shown")}
        facts |= {name: bool(facts[name]) for name in ("forced", "undoing")}
        found.append(Import(**facts))
    return found


def begin_undo(session: Session, number: int) -> Import:
    """Note that an import is being undone, and forget the files that rely on it. Raises `NotFound` if it is unknown."""
    if not (found := next((one for one in every(session) if one.id == number), None)):
        raise NotFound(f"there is no import {quoted(number)}")
    session.run(sa.update(imports).filter_by(id=found.id).values(undoing=1))
    session.run(sa.delete(imported_files).where(_FILE.first_import <= found.id, _FILE.last_import >= found.id))
    return found


def batches_of(session: Session, number: int) -> np.ndarray:
    """Return in order the ids of the batches that an import wrote, shape (n,), be they in the database or not."""
    return np.sort(session.columns(["batch"], "FROM import_batches WHERE import_id = :number", number=number)[0])


def remove(session: Session, number: int) -> None:
    """Take an import off the list, once nothing of it is left."""
    session.run(sa.delete(import_batches).filter_by(import_id=number))
    session.run(sa.delete(imports).filter_by(id=number))

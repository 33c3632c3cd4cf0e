"""Reads the histories of a group of requests' readers. This is the serving path, so it is one statement of raw SQL."""

from collections.abc import Sequence

import numpy as np

from recommender.bandit.readers.history import EXCLUDED, KEY, History
from recommender.store.engine.database import Session
from recommender.store.log import exclusions

_NOTHING = np.frombuffer(b"", KEY)
# A reader who is taken for a robot keeps their history, which affects only what they are shown themselves.
_COVERED = exclusions.covers("r.user_id", "r.read_at", robots=False)
_FLAGGED = f"article + clicked + CASE WHEN {_COVERED} THEN {EXCLUDED} ELSE 0 END"
# The first two tests do not depend on the reader, so each is made once. An erased reader's rule covers no time.
_HAS_RULE = f"""EXISTS (SELECT 1 FROM exclusions WHERE cause = '{exclusions.OPERATOR}') AND (
    EXISTS (SELECT 1 FROM exclusions WHERE user_id IS NULL AND cause = '{exclusions.OPERATOR}'
        AND coalesce(since < until, true))
    OR EXISTS (SELECT 1 FROM exclusions WHERE user_id = u.value))"""
_IGNORES_EXCLUDED = exclusions.of_reader("g.user_id", "g.shown_at", robots=False)
_ALL = "reads r WHERE r.user_id = u.value"
_LATEST = f"(SELECT * FROM {_ALL} ORDER BY read_at DESC, recorded_at DESC, article DESC LIMIT :most) r"


def histories(session: Session, user_ids: Sequence[str], most: int) -> dict[str, History]:
    """Return the history of each of these readers who has one, with their latest `most` reads in no order.

    The arrays must not be written to.
    """
    if not most or not user_ids:
        return {}
    found = _select(session, _ALL, user_ids)
    # Writing keeps a history short, so sorting is needed only from when the setting is lowered until the next refit.
    if too_long := [reader for reader, history in found.items() if len(history.reads) > most]:
        found |= _select(session, _LATEST, too_long, most=most)
    return found


def _select(session: Session, source: str, user_ids: Sequence[str], **parameters: int) -> dict[str, History]:
    sql = f"""SELECT u.value,
            CASE WHEN {_HAS_RULE} THEN (SELECT {session.joined(_FLAGGED)} FROM {source})
                ELSE (SELECT {session.joined("article + clicked")} FROM {source}) END,
            (SELECT articles FROM ignored g WHERE user_id = u.value AND NOT {_IGNORES_EXCLUDED})
        FROM {session.each("users")}"""
    return {
        reader: History(session.split(read) if read else _NOTHING, np.frombuffer(ignored, KEY) if ignored else _NOTHING)
        for reader, read, ignored in session.fetch(sql, users=session.listed(user_ids), **parameters)
        if read or ignored
    }

"""Reads a bounded sample of the settled log, for an import to be compared with."""

import numpy as np

from recommender.bandit.features.counts import NO_EVENTS, Events
from recommender.store import counters
from recommender.store.engine.database import Database
from recommender.store.log import batches, rows
from recommender.store.log.batches import Span

SPREAD = 10  # times as many of the latest impressions as are wanted, among which they are picked

_CELL = ("profile", "article_version", "position", "age_seconds")


def sample(database: Database, size: int) -> Events:
    """Return about so many of the latest impressions that are learnt from, each with its reward if that is above 0."""
    with database.read() as session:
        sealed = batches.sealed(session, Span(0, counters.get(session, counters.SCREENED)))
    if not sealed.size:
        return NO_EVENTS
    recent = sealed[sealed.sizes > 0].pieces(SPREAD * size, whole_minutes=False)[0]
    order = np.random.default_rng(0).permutation(len(recent))
    picked = order[np.cumsum(recent.sizes[order]) - recent.sizes[order] < size]
    found = rows.impressions(database, recent[np.sort(picked)], (*_CELL, "weight", "reward"))
    return Events(*[*(found[name] for name in _CELL), found["weight"], found["weight"] * found["reward"].clip(0)])

"""Reads the impressions that are to be screened, and stores their weights, with raw bulk SQL."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.bandit.features.delays import Delays
from recommender.bandit.screening.traffic import Traffic, grouped
from recommender.runtime.clock import DAY
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, exclusions, impression_log, rows
from recommender.store.log.batches import Batches, Span
from recommender.store.log.labels import labeller
from recommender.store.log.readers import reader_digests
from recommender.store.log.rules import covered

PIECE = 200_000  # new impressions that are screened at once
CONTEXT, CONTEXT_DAYS = 30_000, 7  # the most earlier ones that they are compared with, and how old those may be

_COLUMNS = ("batch", "shown_at", "profile", "article_version", "position", "eligible_set", "eligible_count")
_FRACTIONS = ("reward", "predicted_ctr", "weight")


@dataclass(frozen=True)
class Window:
    """Holds new impressions and those before them. The arrays have an entry for each of the traffic's rows."""

    traffic: Traffic
    user_ids: list[str]  # of the traffic's readers
    batch: np.ndarray
    article_version: np.ndarray
    weights: np.ndarray  # as stored
    is_new: np.ndarray
    was_screened: np.ndarray  # once settled, and so may have been learnt from

    @cached_property
    def digests(self) -> np.ndarray:
        """Return the digest of each row's user id, or 0 if it has none."""
        return np.append(reader_digests(self.user_ids), 0)[self.traffic.reader]


def pieces(database: Database, span: Span) -> Iterator[Batches]:
    """Yield a span's batches and then the latest unsettled ones, the earliest first, a piece at a time."""
    with database.read() as session:
        sealed, unsettled = batches.sealed(session, span), batches.after(session, span.until)
    *earlier, last = sealed.pieces(PIECE, whole_minutes=False)[::-1] or [sealed]
    latest = unsettled.pieces(PIECE, whole_minutes=False)[:1]
    yield from earlier
    yield from filter(len, [last.joined(unsettled)] if unsettled.size <= PIECE else [last, *latest])


def window(database: Database, piece: Batches, screened: int, delays: Delays, now: float) -> Window:
    """Read the impressions that allow learning, of a piece and of the batches before it. `screened` is an epoch."""
    with database.read() as session:
        earlier = batches.before(session, piece, CONTEXT, CONTEXT_DAYS * DAY)
        earlier = earlier[np.cumsum(earlier.sizes[::-1])[::-1] - earlier.sizes < CONTEXT]
        every = piece.joined(earlier)
        columns, names = rows.with_user_ids(session, every, _COLUMNS + _FRACTIONS)
        narrowed_to = _narrowed_to(session, columns)
    order = np.argsort(columns["shown_at"], kind="stable")
    columns = {name: column[order] for name, column in columns.items()}
    numbers = defaultdict[str | None, int](itertools.count().__next__, {None: -1})
    reader = np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))[order]

    visitor = labeller(database, "profiles", columns["profile"])
    labels = {name: visitor(name) for name in VISITOR_COLUMNS}
    labels["article_id"] = labeller(database, "article_versions", columns["article_version"])("article_id")
    time, batch, (placements, placement) = columns["shown_at"], columns["batch"], labels["placement"]
    epoch = every.epochs[every.index_of(batch)]
    due, was_screened = (epoch > 0).astype(float), (epoch > 0) & (epoch <= screened)
    for number in np.flatnonzero(np.isin(placements, list(delays.shares))):
        waiting = (due == 0) & (placement == number)
        due[waiting] = delays.share(placements[number], now - time[waiting])
    clicks, predicted = columns["reward"].clip(0), columns["predicted_ctr"].clip(0, 1)
    start = float((earlier if earlier.size >= CONTEXT else every).seconds.min())
    traffic = Traffic(time, reader, columns["position"], narrowed_to[order], clicks, predicted, due, labels, start)
    stored = batch, columns["article_version"], columns["weight"]
    return Window(traffic, list(filter(None, numbers)), *stored, np.isin(batch, piece.ids), was_screened)


def _narrowed_to(session: Session, columns: rows.Columns) -> np.ndarray:
    """Return that column of `Traffic`. Sets without a click are not read, since each request may have its own."""
    clicked = columns["reward"] > 0
    counts = dict(zip(*(columns[name][clicked].tolist() for name in ("eligible_set", "eligible_count")), strict=True))
    defined = impression_log.eligible_sets(session, list(counts))
    narrowed = [key for key, one in defined.items() if one.is_narrowed(counts[key])]
    sets, which = np.unique(columns["eligible_set"], return_inverse=True)
    return np.where(np.isin(sets, narrowed)[which], which, -1)


def excluded(database: Database, window: Window, cause: str) -> np.ndarray:
    """Return a mask of the window's rows that the exclusions of one cause now cover."""
    traffic = window.traffic
    with database.read() as session:
        rules = exclusions.rules(session, traffic.time.item(0), traffic.time.item(-1), [cause])
    return covered(rules, traffic.time, window.digests, traffic.has) if rules else np.zeros(len(traffic), bool)


def store_weights(database: Database, window: Window, weights: np.ndarray) -> None:
    """Give the window's new impressions these (n,) weights. A reader's of one article in one batch share their mean."""
    changing = np.unique(window.traffic.reader[window.is_new & (np.abs(weights - window.weights) > 1e-3)])
    theirs = np.flatnonzero(window.is_new & np.isin(window.traffic.reader, changing[changing >= 0]))
    keys = window.batch[theirs], window.traffic.reader[theirs], window.article_version[theirs]
    cell = grouped(*(np.unique(key, return_inverse=True)[1] for key in keys))
    means = (np.bincount(cell, weights[theirs]) / np.bincount(cell))[cell].round(4).clip(1e-4)
    changed = np.abs(means - window.weights[theirs]) > 0.02 * means
    if not changed.any():
        return
    batch, reader, version = (key[changed].tolist() for key in keys)
    user_ids = [window.user_ids[one] for one in reader]
    wanted = dict(zip(zip(batch, user_ids, version, strict=True), means[changed].tolist(), strict=True))
    with database.read() as session:
        which, parameters = session.among("batch", np.unique(batch))
        sql = f"""SELECT id, batch, user_id, article_version FROM impressions
            WHERE {which} AND learn = 1 AND user_id IN (SELECT value FROM {session.each("users")})"""
        found = session.run(sql, users=session.listed(set(user_ids)), **parameters)
        updates = sorted((row[0], weight) for row in found if (weight := wanted.get(row[1:])))
    for start in range(0, len(updates), steps.WRITTEN):  # in order of id, which is how a click locks them too
        with steps.write(database) as session:
            some = [{"id": name, "weight": weight} for name, weight in updates[start : start + steps.WRITTEN]]
            session.run_each("UPDATE impressions SET weight = :weight WHERE id = :id", some)

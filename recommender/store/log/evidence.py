"""Reads the log for learning: each settled event once, in chunks. Its SQL is raw for join order and shared parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import NO_EVENTS, Events
from recommender.bandit.features.delays import Delays
from recommender.bandit.training.forgetting import Calendar
from recommender.bandit.training.learning_step import CHUNK, Chunk
from recommender.bandit.training.surrogate_site import TrafficRate
from recommender.runtime.clock import DAY, MINUTE
from recommender.runtime.workers import Workers
from recommender.store import catalogue, counters
from recommender.store.archive import archive_index
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, exclusions, findings, impression_log, rows, sampling
from recommender.store.log.batches import IN_SPAN, Batches, Span
from recommender.store.log.labels import labeller
from recommender.store.log.rules import Rule

CELL = ("profile", "article_version", "position", "age_seconds")  # the columns with which `Events` begins

_TIMED_CLICKS = 100_000
_RECENT = 20_000  # impressions that tell how many articles are on offer


def click_delays(session: Session, now: float, known: Delays) -> Delays:
    """Return the delays learnt from clicks on the latest impressions.

    Imported clicks have no time, and do not count.
    """
    latest = "SELECT o.* FROM outcomes o CROSS JOIN batches b WHERE b.id = o.batch ORDER BY o.batch DESC LIMIT :most"
    sql = f"""
        SELECT coalesce(p.placement, ''), o.clicked_at - o.shown_at, o.shown_at
        FROM ({latest}) o CROSS JOIN impressions i LEFT JOIN profiles p ON p.id = i.profile
        WHERE i.id = o.impression AND o.clicked_at IS NOT NULL AND i.learn = 1"""
    clicks: list[Any] = list(session.run(sql + exclusions.condition(session, holds=False), most=_TIMED_CLICKS))
    if files := archive_index.files(session):
        from recommender.store.archive import archived

        lacking = _TIMED_CLICKS - session.scalar(f"SELECT count(*) FROM ({latest}) o", most=_TIMED_CLICKS)
        clicks += archived.timed_clicks(files, lacking, exclusions.rules(session, causes=exclusions.NOT_HOLDS))
    if not clicks:
        return known
    placements, delays, shown_at = map(np.array, zip(*clicks, strict=True))
    return known.learnt(placements, delays, now - shown_at)


def unsettled(
    database: Database, delays: Delays, now: float, epoch: int, rivals: Sequence[int]
) -> Iterator[tuple[Events, np.ndarray]]:
    """Yield the events that were not settled by an epoch, with their times in days.

    Each impression counts for the share of its clicks that is due.
    """
    if not delays.shares:
        return
    with database.read() as session:
        unsettled = batches.after(session, epoch).without(rivals)
        which, parameters = session.among("id", unsettled.ids)
        sql = f"SELECT id, placement, last_shown FROM batches WHERE {which} AND size > 0"
        known = {row.id: (row.placement, row.last_shown) for row in session.run(sql, **parameters)}
    if not known:
        return
    unsettled, reader = unsettled[np.isin(unsettled.ids, list(known))], _Reader(database)
    for piece in unsettled.pieces(CHUNK):
        placements, shown_at = map(np.array, zip(*map(known.__getitem__, piece.ids.tolist()), strict=True))
        share = np.zeros(len(piece))
        for placement in delays.shares.keys() & set(placements.tolist()):
            share[placements == placement] = delays.share(placement, now - shown_at[placements == placement])
        events, batch, time, weight, odds = reader.read(piece[share > 0])
        if len(batch):
            yield replace(events, impressions=events.impressions * share[share > 0][batch]).weighted(weight, odds), time


def traffic(database: Database, span: Span, sealed: Batches, least_lag: float) -> TrafficRate:
    """Measure the traffic over the last 24 hours that the log has. `sealed` are the span's batches."""
    settled = f"FROM batches WHERE {IN_SPAN} AND size > 0"
    sql = f"""SELECT sum(size), count(*), min(first_shown), max(last_shown)
        {settled} AND last_shown > (SELECT max(last_shown) {settled}) - {DAY}"""
    with database.read() as session:
        impressions, count, first, last = session.run(sql, **span._asdict()).one()
        if not count:
            return TrafficRate(0, least_lag, 0)
        sql = f"SELECT count(DISTINCT epoch) {settled} AND last_shown >= :first"
        epochs = session.scalar(sql, first=first, **span._asdict())
    recent = rows.impressions(database, sealed.pieces(_RECENT)[0], ("eligible_count", "article_version"), every=True)
    counts = recent["eligible_count"][recent["eligible_count"] > 0]
    eligible = counts.mean() if len(counts) else len(np.unique(recent["article_version"]))
    # Live traffic shows how often the jobs really run; an imported log comes in one epoch, and does not.
    lag = max(least_lag, (last - first) / (epochs - 1) if epochs > 2 else 0)
    return TrafficRate(float(impressions) / (last - first + lag), lag, float(eligible))


@dataclass(frozen=True)
class StoredLookups:
    """Looks up the profiles and articles that events point at."""

    database: Database

    def profiles(self, ids: list[int]) -> list[Attributes]:
        """Return each profile's visitor attributes, which are empty if it is gone."""
        with self.database.read() as session:
            found = impression_log.profiles(session, ids)
        return [found.get(one, {}) for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        """Return each article version's id and attributes."""
        with self.database.read() as session:
            return catalogue.describe(session, versions)


@dataclass(frozen=True)
class StoredLog(StoredLookups):
    """Gives the events of some batches, without those that are excluded."""

    batches: Batches
    workers: Workers
    uniform: bool | None = None  # only the random slates, or only the others

    def events(self, calendar: Calendar | None, chunk: int) -> Iterator[Chunk]:
        """Yield the events in chunks of about `chunk` impressions, weighted by the calendar if there is one."""
        alive = self.batches[self.batches.seconds >= calendar.first_day * DAY] if calendar else self.batches
        pieces = alive.pieces(chunk, whole_minutes=chunk >= CHUNK)
        read = partial(_chunk, _Reader(self.database, self.uniform), calendar, self.workers.remote)
        return (one for one in self.workers.map(read, pieces) if len(one.events.profile))

    def sample(self, days: int, impressions: int) -> tuple[Events, np.ndarray]:
        """Return the events of the latest days or, where those are too many, of minutes spread evenly over them."""
        # The sample is of whole minutes, which can be huge where an imported log has only dates.
        pieces = sampling.over_days(self.batches, days, impressions).pieces(CHUNK)[: impressions // CHUNK + 2]
        parts = list(map(_Reader(self.database).read, pieces))
        events = Events.joined([NO_EVENTS, *(one.events.weighted(one.weight, one.odds) for one in parts)])
        return events, np.concatenate([np.zeros(0), *(one.time for one in parts)])


def latest_impressions(database: Database, size: int) -> Events:
    """Return a sample of about so many settled impressions, each in one row with its reward if that is above 0."""
    with database.read() as session:
        sealed = batches.sealed(session, Span(0, counters.get(session, counters.SCREENED)))
    if not sealed.size:
        return NO_EVENTS
    found = rows.impressions(database, sampling.of_the_latest(sealed, size), (*CELL, "weight", "reward"))
    return Events(*[*(found[name] for name in CELL), found["weight"], found["weight"] * found["reward"].clip(0)])


class _Read(NamedTuple):
    """Holds events, with (events,) arrays that say how to weigh them."""

    events: Events
    batch: np.ndarray  # an index of the batches that were read
    time: np.ndarray  # in days
    weight: np.ndarray  # which bounds its reader's influence
    odds: np.ndarray  # of a click at that time, as a ratio to those at its segment's present level


class _Reader:
    """Reads events at the levels that stood when it was made: all, or only the random slates', or only the others."""

    def __init__(self, database: Database, uniform: bool | None = None) -> None:
        self._database, self._uniform = database, uniform
        with database.read() as session:
            self._changes = [hold.change for hold in findings.holds(session) if hold.rescales()]

    def read(self, piece: Batches) -> _Read:
        """Return the events of some batches."""
        names = ("batch", "signals", "shown_at", "weight", *CELL, *["is_uniform"] * (self._uniform is not None))
        both = rows.events(self._database, piece, names)
        if self._uniform is not None:
            wanted = both["is_uniform"] == self._uniform
            both = {name: column[wanted] for name, column in both.items()}
        cell = (both[name] for name in CELL)
        events = Events(*[*cell, both["is_shown"].astype(float), both["reward"], both["signals"]])
        odds = self._earlier_levels(events.profile, both["shown_at"])
        return _Read(events, both["batch"], both["shown_at"] / DAY, both["weight"], odds)

    def _earlier_levels(self, profiles: np.ndarray, shown_at: np.ndarray) -> np.ndarray:
        """Return for each event by what factor its segments' lasting changes since then have divided the odds."""
        odds = np.ones(len(profiles))
        if not self._changes:
            return odds
        labels = labeller(self._database, "profiles", profiles)

        def has(name: str, value: str) -> np.ndarray:
            values, index = labels(name)
            return np.asarray(values == value)[index]

        for change in self._changes:
            odds[Rule(None, None, change.since, change.segment).covers(shown_at, has)] /= change.level
        return odds


def _chunk(reader: _Reader, calendar: Calendar | None, summed: bool, piece: Batches) -> Chunk:
    events, batch, time, weight, odds = reader.read(piece)
    if calendar:
        weight = weight * calendar.weight((piece.minutes + 1) * MINUTE / DAY)[batch]
        odds = odds * calendar.swing.odds(time)
    chunk = Chunk.of(events, weight, odds)
    return chunk._replace(events=chunk.events.summed()) if summed else chunk

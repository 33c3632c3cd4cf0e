"""Keeps running totals of impressions and clicks, so that no report has to read the log. They name nobody.

| Report   | Period | Labels                                                      |
|----------|--------|-------------------------------------------------------------|
| daily    | day    | placement, category, source; also without `learn`           |
| timeline | minute | uniform, policy or other (imported, pinned)                 |
| segment  | day    | a visitor attribute's name, its value, the article's category |
| article  | day    | the article's id                                            |
| variant  | day    | the article's id, the variant's id                          |
| cohort   | day    | the same, and the cohort                                    |

None counts an impression that is excluded. In `daily` a click is any reward above 0, as in `impression_log`. In the
others `clicks` sums the rewards above 0, and `losses` the sizes of those below. `cohort` is for learning: its `clicks`
have their readers' weights, and its `losses` are the impressions with those weights.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.bandit.training.learning_step import CHUNK
from recommender.errors import Conflict, Unavailable
from recommender.runtime.clock import DAY, MINUTE
from recommender.runtime.workers import Threads
from recommender.store import counters
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure import terms
from recommender.store.erasure.terms import LABEL_LENGTH, Term
from recommender.store.log import batches, outdated, rows
from recommender.store.log.batches import Batches, Span
from recommender.store.log.labels import Labelled, labeller, variant_ids
from recommender.store.tables import tallies


class TallyKey(NamedTuple):
    """Names one row of the tallies. What its three labels stand for depends on the report."""

    report: str
    period: int  # a minute in the timeline, and otherwise a day
    first: str
    second: str = ""
    third: str = ""


Sums = dict[TallyKey, list[float]]  # impressions, clicks, losses
Row = tuple[TallyKey, int, float, float]

REPORTS = ("daily", "timeline", "segment", "article", "variant", "cohort")
KINDS = np.array(["other", "policy", "uniform"], object)
LOCK = "tally"
ERASED_ARTICLE = "erased"  # stands for all inline articles that only erased readers sent

_COLUMNS = ("batch", "profile", "article_version", "learn", "is_uniform", "chosen", "excluded")
_VARIANT_COLUMNS = ("variant_number", "variant_cohort", "weight")
_KEY, _SUMS = TallyKey._fields, ("impressions", "clicks", "losses")


def update(database: Database, epoch: int, thorough: bool = False) -> None:
    """Add the batches up to an epoch and count outdated days again, unless another process is at it.

    Unless it is `thorough`, it counts no more than a chunk of impressions for days that are not urgent.
    """
    with suppress(Conflict), database.exclusive(LOCK, wait=False):
        with database.read() as session:
            done = counters.get(session, counters.TALLIED)
            new = batches.sealed(session, Span(done, epoch))
        if epoch > done:
            sums = [(*key, *counts) for key, counts in sorted(count(database, new).items())]
            with database.write() as session:
                if counters.get(session, counters.TALLIED) == done:  # the lock goes with its connection
                    session.add_up("tallies", _KEY, _SUMS, sums)
                    counters.add(session, counters.TALLIED, epoch - done)
        with suppress(Unavailable):  # a day in an archive that cannot be reached stays outdated
            _count_again(database, np.inf if thorough else CHUNK)


def _count_again(database: Database, budget: float) -> None:
    """Replace the tallies of outdated days, the latest first. `budget` is in impressions."""
    with database.read() as session:
        epoch, days = counters.get(session, counters.TALLIED), outdated.days(session)
    for day, urgent, entries in reversed(days):
        with database.read() as session:
            tallied = batches.of_day(session, day, epoch, archived=True)
        if not urgent and (budget := budget - tallied.size) < 0:
            continue
        sums = [(*key, *counts) for key, counts in sorted(count(database, tallied).items())]
        minutes = tallies.c.period.between(day * DAY // MINUTE, (day + 1) * DAY // MINUTE - 1)
        with steps.write(database) as session:
            if counters.get(session, counters.TALLIED) != epoch:
                return
            for report in REPORTS:
                periods = minutes if report == "timeline" else tallies.c.period == day
                session.run(sa.delete(tallies).where(tallies.c.report == report, periods))
            session.add_up("tallies", _KEY, _SUMS, sums)
            outdated.clear(session, entries)


def count(database: Database, counted: Batches, reports: Collection[str] = REPORTS) -> Sums:
    """Return the sums of some batches for these reports."""
    sums: Sums = defaultdict(lambda: [0, 0, 0])
    for piece in Threads().map(partial(_count, database, reports), counted.pieces(CHUNK)):
        for key, impressions, clicks, losses in piece:
            counts = sums[key]
            counts[:] = counts[0] + impressions, counts[1] + clicks, counts[2] + losses
    return sums


def last_minute(session: Session) -> int | None:
    """Return the last minute that is in the tallies, if any is."""
    return session.scalar(sa.select(sa.func.max(tallies.c.period)).where(tallies.c.report == "timeline"))


def labels(database: Database) -> Iterator[Term]:
    """Yield the terms that the tallies have as labels."""
    return (term for key, _ in _labelled_rows(database) for term in _terms(key) if term and term[2])


def forget_labels(database: Database, gone: Set[Term]) -> None:
    """Add each row that has one of these terms to the row without it, so that totals stay. The caller holds `LOCK`."""
    moves = []
    for key, counts in _labelled_rows(database) if gone else ():
        blank = ERASED_ARTICLE if key.report == "article" else ""
        if not gone.isdisjoint(found := _terms(key)):
            labelled = zip((key.first, key.second, key.third), found, strict=True)
            new = (key.report, key.period, *(blank if term in gone else label for label, term in labelled))
            moves.append((key, new, counts))
    for start in range(0, len(moves), steps.STATEMENTS):
        with steps.write(database) as session:
            for key, new, counts in moves[start : start + steps.STATEMENTS]:
                session.run(sa.delete(tallies).filter_by(**key._asdict()))
                session.add_up("tallies", _KEY, _SUMS, [(*new, *counts)])


def _labelled_rows(database: Database) -> Iterator[tuple[TallyKey, tuple[float, ...]]]:
    """Yield the key and the sums of each row whose labels come from callers, reading a day at a time."""
    # This is a bulk read, of all the tallies.
    earliest = "SELECT min(period) FROM tallies WHERE report = :report AND period > :period"
    sql = f"SELECT {', '.join(_KEY + _SUMS)} FROM tallies WHERE report = :report AND period = ({earliest})"
    for report in ("daily", "segment", "article"):
        period = -1
        while True:
            with database.read() as session:
                stored: Any = session.run(sql, report=report, period=period).all()
            if not stored:
                break
            yield from ((TallyKey._make(row[: len(_KEY)]), row[len(_KEY) :]) for row in stored)
            period = stored[0].period


def _terms(key: TallyKey) -> tuple[Term | None, ...]:
    """Return the term of each of a row's three labels, if it is one."""
    report, _, first, second, third = key
    if report == "daily":
        return terms.label("placement", first), terms.label("category", second), terms.label("source", third)
    if report == "segment":
        return None, terms.label(first, second), terms.label("category", third)
    return None if first == ERASED_ARTICLE else terms.article_id(first), None, None


def _count(database: Database, reports: Collection[str], piece: Batches) -> list[Row]:
    """Return the rows of sums for one piece of the log."""
    events = rows.events(database, piece, _COLUMNS + _VARIANT_COLUMNS * ("variant" in reports), every=True)
    if events["excluded"].any():
        events = {name: column[events["excluded"] == 0] for name, column in events.items()}
    is_shown, rewards, learnt = events["is_shown"], events["reward"], events["learn"] == 1
    visitor = labeller(database, "profiles", events["profile"], LABEL_LENGTH)
    article = labeller(database, "article_versions", events["article_version"], LABEL_LENGTH)

    def report(name: str, periods: np.ndarray, wanted: Any, *labels: Labelled) -> Iterator[Row]:
        distinct, index = np.unique(periods, return_inverse=True)
        parts = [(distinct, index[events["batch"]]), *labels]
        shape = [max(len(names), 1) for names, _ in parts]
        cells, cell = np.unique(np.ravel_multi_index([one for _, one in parts], shape)[wanted], return_inverse=True)
        impressions, told = np.bincount(cell[is_shown[wanted]], minlength=len(cells)), ~is_shown[wanted]
        earned = rewards[wanted][told]
        amounts = earned > 0 if name == "daily" else earned.clip(0), (-earned).clip(0)
        clicks, losses = (np.bincount(cell[told], one, len(cells)).tolist() for one in amounts)
        if name == "cohort":
            weights = events["weight"][wanted]
            clicks, losses = (np.bincount(cell, weights * one).tolist() for one in (rewards[wanted], ~told))
        found = [names[one].tolist() for (names, _), one in zip(parts, np.unravel_index(cells, shape), strict=True)]
        return zip(map(partial(TallyKey, name), *found), impressions.tolist(), clicks, losses, strict=True)

    days, zeros = piece.seconds // DAY, np.zeros(len(learnt), int)
    found: list[Row] = []
    if "daily" in reports:
        found += report("daily", days, slice(None), visitor("placement"), article("category"), article("source"))
    if "timeline" in reports:
        found += report("timeline", piece.minutes, learnt, (KINDS, events["chosen"] * (1 + events["is_uniform"])))
    if "article" in reports:
        found += report("article", days, learnt, article("article_id"))
    for name in VISITOR_COLUMNS if "segment" in reports else ():
        found += report("segment", days, learnt, (np.array([name]), zeros), visitor(name), article("category"))
    if "variant" in reports and (tested := learnt & (events["variant_number"] > 0)).any():
        story, variant = (
            article("article_id"),
            variant_ids(database, events["article_version"], events["variant_number"]),
        )
        cohorts, cohort = np.unique(events["variant_cohort"], return_inverse=True)
        found += report("variant", days, tested, story, variant)
        found += report("cohort", days, tested, story, variant, (cohorts.astype(str), cohort))
    return found

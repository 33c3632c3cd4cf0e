"""Stores the variant of a story that each reader was given, and how the tests between variants stand."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from recommender.records import Variant
from recommender.runtime.clock import DAY
from recommender.store import catalogue, counters, tables
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session

REVISION = "variant tests"  # the counter that rises when results change


class Assignment(NamedTuple):
    """Records that a reader was given a variant, with the chance that they had of it."""

    user_id: str
    article_id: str
    variant_id: str
    propensity: float
    cohort: int


class VariantResult(NamedTuple):
    """Says how one variant stands. `share` is the part of new readers that it gets."""

    article_id: str
    variant_id: str
    title: str
    impressions: int
    clicks: int
    chance_best: float
    share: float


_RESULT = ", ".join(VariantResult._fields)


class VariantShares(NamedTuple):
    """Holds what serving needs of one story's results."""

    ids: tuple[str, ...]
    shares: tuple[float, ...]
    impressions: int


class Counted(NamedTuple):
    """Holds a variant's sums over a cohort, in which each impression has its reader's weight."""

    variant_id: str
    cohort: str
    impressions: float
    clicks: float


def assignments(session: Session, user_ids: Sequence[str]) -> list[Assignment]:
    """Return these readers' assignments."""
    sql = f"SELECT {', '.join(Assignment._fields)} FROM assignments WHERE user_id IN :ids"
    return list(map(Assignment._make, session.for_ids(sql, user_ids)))


def assign(session: Session, given: Iterable[Assignment]) -> None:
    """Store assignments, in place of any to variants that have since been withdrawn."""
    if rows := sorted({one[:2]: one for one in given}.values()):
        session.insert_or("assignments", Assignment._fields, rows, _replacing(Assignment._fields))


def move(session: Session, user_id: str, into: str) -> None:
    """Give one id's assignments to another, except for the stories where that has its own."""
    rows = [one._replace(user_id=into) for one in assignments(session, [user_id])]
    session.insert("assignments", Assignment._fields, sorted(rows), if_new=True)
    session.run(sa.delete(tables.assignments).filter_by(user_id=user_id))


def stories(session: Session, now: float, max_age_days: float) -> dict[str, list[Variant]]:
    """Return the variants of each listed story that has some, unless it expired more than a day ago."""
    sql = f"SELECT article_id, variants FROM listed_articles WHERE variants IS NOT NULL AND {catalogue.UNEXPIRED}"
    rows = session.run(sql, start=now - DAY, life=max_age_days * DAY)
    return {article_id: catalogue.variants_of(stored) for article_id, stored in rows}


def totals(session: Session, article_ids: Sequence[str]) -> dict[tuple[str, str], tuple[int, int]]:
    """Return the impressions and clicks that have been tallied, by story and variant."""
    sql = """SELECT first, second, sum(impressions), sum(clicks) FROM tallies
        WHERE report IN ('variant', 'cohort') AND report || '' = 'variant' AND first IN :ids GROUP BY first, second"""
    return {(row[0], row[1]): (int(row[2]), round(row[3])) for row in session.for_ids(sql, article_ids)}


def cohorts(session: Session, article_ids: Sequence[str]) -> defaultdict[str, list[Counted]]:
    """Return each story's weighted sums for each variant and cohort."""
    sql = """SELECT first, second, third, sum(weights), sum(clicks) FROM tallies
        WHERE report IN ('variant', 'cohort') AND report || '' = 'cohort' AND first IN :ids
        GROUP BY first, second, third"""
    found = defaultdict[str, list[Counted]](list)
    for article_id, *rest in session.for_ids(sql, article_ids):
        found[article_id].append(Counted._make(rest))
    return found


def running(session: Session) -> dict[str, list[VariantResult]]:
    """Return by story the results of the variants that are still given to readers."""
    return _by_story(session, f"SELECT {_RESULT} FROM variant_tests WHERE share > 0 ORDER BY article_id")


def latest(session: Session, most: int) -> dict[str, list[VariantResult]]:
    """Return by story all results of the `most` tests that were judged last."""
    sql = f"""SELECT {_RESULT} FROM variant_tests WHERE article_id IN (
        SELECT article_id FROM variant_tests GROUP BY article_id ORDER BY max(revision) DESC, sum(impressions) DESC
        LIMIT {most:d}) ORDER BY article_id, variant_id"""
    return _by_story(session, sql)


def shares(session: Session) -> dict[str, VariantShares]:
    """Return the shares of each story that has results."""
    return {
        article_id: VariantShares(
            tuple(one.variant_id for one in some),
            tuple(one.share for one in some),
            sum(one.impressions for one in some),
        )
        for article_id, some in running(session).items()
    }


def store_results(session: Session, new: Sequence[VariantResult], ended: Sequence[str]) -> None:
    """Store some stories' new results. Their withdrawn variants keep their counts, as do the tests that have ended."""
    counters.add(session, REVISION)  # which also makes concurrent calls take turns
    revision, judged = counters.get(session, REVISION), sorted({one.article_id for one in new})
    session.change_ids("UPDATE variant_tests SET share = 0 WHERE article_id IN :ids", ended)
    session.change_ids("UPDATE variant_tests SET share = 0, chance_best = 0 WHERE article_id IN :ids", judged)
    columns = (*VariantResult._fields, "revision")
    session.insert_or("variant_tests", columns, [(*one, revision) for one in new], _replacing(columns))


def forget_assignments(database: Database, now: float, max_age_days: float) -> None:
    """Delete the assignments for stories that have ended or lost their variants, a range of readers at a time."""
    which = "FROM assignments WHERE user_id > :low AND user_id <= :high"
    for bounds in steps.ranges(database, "assignments", "user_id", ""):
        with database.read() as session:
            assigned = set(session.run(f"SELECT DISTINCT article_id {which}", **bounds).scalars())
            ended = sorted(assigned - stories(session, now, max_age_days).keys())
        if ended:
            with steps.write(database) as session:
                session.change_ids(f"DELETE {which} AND article_id IN :ids", ended, **bounds)


def _by_story(session: Session, sql: str) -> dict[str, list[VariantResult]]:
    rows = map(VariantResult._make, session.run(sql))
    return {article_id: list(some) for article_id, some in groupby(rows, lambda one: one.article_id)}


def _replacing(columns: Sequence[str]) -> str:
    """Return the clause by which a new row replaces the one with the same first two columns."""
    changed = ", ".join(f"{name} = excluded.{name}" for name in columns[2:])
    return f"ON CONFLICT ({', '.join(columns[:2])}) DO UPDATE SET {changed}"

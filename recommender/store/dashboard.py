"""The dashboard's short lists of articles, job runs and experiments' batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from recommender.runtime.clock import DAY, moment
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Session

_BORN = "coalesce(published_at, first_seen)"
_LISTED = f"SELECT {', '.join(ArticleVersion._fields)} FROM listed_articles WHERE true"
_LITERAL = str.maketrans({"!": "!!", "%": "!%", "_": "!_"})
_RUN = "job, status, started_at, finished_at, detail"


@dataclass(frozen=True)
class JobRun:
    job: str
    status: str
    started_at: datetime
    seconds: float | None
    detail: str | None


def newest_articles(session: Session, since: float, now: float, max_age_days: float, most: int) -> list[ArticleVersion]:
    """The live ones that were born in a period, the latest first."""
    sql = f"""{_LISTED} AND {_BORN} BETWEEN :since AND :now
        AND coalesce(expires_at, published_at + :life, :now + 1) > :now ORDER BY {_BORN} DESC LIMIT :most"""
    rows = session.run(sql, since=float(since), now=float(now), life=float(max_age_days * DAY), most=most)
    return [ArticleVersion(*row) for row in rows]


def find_articles(session: Session, text: str, most: int) -> list[ArticleVersion]:
    """The article with that id, and the latest of those whose title holds the text."""
    exact = session.run(f"{_LISTED} AND article_id = :text", text=text).all()
    # SQLite's LIKE folds ASCII letters alone, so there the usual spellings are each tried.
    spellings = [text] if session.postgresql else list({text, text.lower(), text.upper(), text.title()})
    like = "ILIKE" if session.postgresql else "LIKE"
    holds = " OR ".join(f"title {like} :text{index} ESCAPE '!'" for index in range(len(spellings)))
    patterns = {f"text{index}": f"%{one.translate(_LITERAL)}%" for index, one in enumerate(spellings)}
    sql = f"{_LISTED} AND article_id <> :text AND ({holds}) ORDER BY {_BORN} DESC LIMIT :most"
    return [ArticleVersion(*row) for row in [*exact, *session.run(sql, text=text, most=most, **patterns)]][:most]


def has_articles(session: Session) -> bool:
    return session.run(f"{_LISTED} LIMIT 1").first() is not None


def first_bid(session: Session) -> float | None:
    """Return when the first bid was made. Ids begin with their time."""
    return session.scalar("SELECT bid_at FROM bids ORDER BY id LIMIT 1")


def needs_catalogue(session: Session) -> bool:
    """Tell whether the site serves from a catalogue. It does, unless it has never had one and does other work."""
    listed = session.scalar("SELECT 1 FROM article_versions WHERE id > 0 AND status = 'listed' LIMIT 1")
    offered = session.scalar("SELECT 1 FROM article_versions WHERE id < 0 LIMIT 1")
    return bool(listed) or not (offered or session.scalar("SELECT 1 FROM campaigns LIMIT 1"))


def last_runs(session: Session, policy: str, since: float) -> list[JobRun]:
    """Each job's latest."""
    # Grouped by an expression, or SQLite would walk the index on jobs through every run that is kept.
    latest = """SELECT max(started_at), job || '' FROM runs
        WHERE policy = :policy AND started_at >= :since GROUP BY job || ''"""
    sql = f"SELECT {_RUN} FROM runs WHERE policy = :policy AND (started_at, job) IN ({latest}) ORDER BY job, id"
    return list({row.job: _run(row) for row in session.run(sql, policy=policy, since=since)}.values())


def failed_runs(session: Session, policy: str, since: float, most: int) -> list[JobRun]:
    sql = f"""SELECT {_RUN} FROM runs
        WHERE policy = :policy AND started_at >= :since AND status IN ('failed', 'interrupted')
        ORDER BY started_at DESC LIMIT :most"""
    return [_run(row) for row in session.run(sql, policy=policy, since=since, most=most)]


def arms_within(session: Session, arms: Sequence[int], most: int) -> bool:
    """Have they had at most that many impressions and batches?"""
    sql = "SELECT count(*), coalesce(sum(size), 0) FROM (SELECT size FROM batches WHERE arm IN :arms LIMIT :over) head"
    return bool(max(session.run(sql, arms=arms, over=most + 1).one()) <= most)


def _run(row: Any) -> JobRun:
    seconds = None if row.finished_at is None else row.finished_at - row.started_at
    return JobRun(row.job, row.status, moment(row.started_at), seconds, row.detail)

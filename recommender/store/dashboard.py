"""Reads the dashboard's short lists of articles and experiments' batches."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from recommender.runtime.clock import DAY
from recommender.store.catalogue import LISTED, ArticleVersion
from recommender.store.engine.database import Session
from recommender.store.tables import article_versions, batches, bids, campaigns, listed_articles

_BORN = sa.func.coalesce(listed_articles.c.published_at, listed_articles.c.first_seen)
_LISTED = sa.select(*listed_articles.c[ArticleVersion._fields])
_LITERAL = str.maketrans({"!": "!!", "%": "!%", "_": "!_"})


def newest_articles(session: Session, since: float, now: float, max_age_days: float, most: int) -> list[ArticleVersion]:
    """Return the live articles that were published, or else first seen, from `since` to `now`, latest first."""
    article = listed_articles.c
    ends = sa.func.coalesce(article.expires_at, article.published_at + float(max_age_days * DAY), now + 1.0)
    return _latest(session, most, _BORN.between(float(since), float(now)), ends > float(now))


def find_articles(session: Session, text: str, most: int, skip: int = 0) -> list[ArticleVersion]:
    """Return the article whose id is this text, and then the latest of those whose title holds it, after `skip`."""
    article = listed_articles.c
    exact = [ArticleVersion(**row) for row in session.run(_LISTED.filter_by(article_id=text)).mappings()]
    # SQLite's LIKE folds ASCII letters alone, so there the usual spellings are each tried.
    spellings = {text} if session.postgresql else {text, text.lower(), text.upper(), text.title()}
    like = article.title.ilike if session.postgresql else article.title.like
    in_title = sa.or_(*(like(f"%{one.translate(_LITERAL)}%", escape="!") for one in spellings))
    by_title = _latest(session, most, article.article_id != text, in_title, skip=max(skip - len(exact), 0))
    return [*exact[skip:], *by_title][:most]


def first_bid(session: Session) -> float | None:
    """Return when the first bid was made. Ids begin with their time."""
    return session.scalar(sa.select(bids.c.bid_at).order_by(bids.c.id).limit(1))


def needs_catalogue(session: Session) -> bool:
    """Tell whether the site serves from a catalogue. It does, unless it has never had one and does other work."""
    number = article_versions.c.id
    if _any(session, sa.select(number).where(number > 0).filter_by(status=LISTED)):
        return True
    return not (_any(session, sa.select(number).where(number < 0)) or _any(session, sa.select(campaigns.c.id)))


def arms_within(session: Session, arms: Sequence[int], most: int) -> bool:
    """Tell whether these arms have had at most that many impressions, and at most that many batches."""
    head = sa.select(batches.c.size).where(batches.c.arm.in_(arms)).limit(most + 1).subquery()
    count, impressions = session.run(sa.select(sa.func.count(), sa.func.sum(head.c.size))).one()
    return bool(max(count, impressions or 0) <= most)


def _latest(session: Session, most: int, *conditions: sa.ColumnElement[bool], skip: int = 0) -> list[ArticleVersion]:
    query = _LISTED.where(*conditions).order_by(_BORN.desc(), listed_articles.c.id.desc())
    rows = session.run(query.limit(most).offset(skip))
    return [ArticleVersion(**row) for row in rows.mappings()]


def _any(session: Session, query: sa.Select[*tuple[Any, ...]]) -> bool:
    return session.run(query.limit(1)).first() is not None

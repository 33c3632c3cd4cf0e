"""Report which articles are clicked most, and how the newest fare."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from recommender.reports.rates import Rate
from recommender.runtime.clock import moment
from recommender.store import catalogue, dashboard, editorial
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database
from recommender.store.log import figures
from recommender.store.log.figures import Period, Reach

MOST_ARTICLES = 10


@dataclass(frozen=True)
class Heading:
    """A heading is what a list shows of an article."""

    id: str
    title: str | None = None
    url: str | None = None
    category: str | None = None
    born: datetime | None = None
    retired: bool = False

    @classmethod
    def of(cls, version: ArticleVersion) -> "Heading":
        """Return the heading of a stored article version."""
        retired = version.status == catalogue.RETIRED
        return cls(version.article_id, version.title, version.url, version.category, moment(version.born), retired)


@dataclass(frozen=True)
class ArticleRankings:
    """These are the most clicked articles and the newest, each with its rate."""

    top: list[tuple[Heading, Rate]]
    new: list[tuple[Heading, Rate]]
    not_live: dict[str, str]  # why, for each of them that readers cannot get now
    reach: Reach


def articles(database: Database, period: Period, now: float, max_age_days: float) -> ArticleRankings:
    """Return the most clicked articles of a period, and the newest."""
    with database.read() as session:
        new = dashboard.newest_articles(session, period.start, now, max_age_days, MOST_ARTICLES)
    totals, reach = figures.articles(database, period, MOST_ARTICLES, [one.article_id for one in new])
    clicked = (one for one in totals.sums if totals[one].clicks)
    top = sorted(clicked, key=lambda one: (-totals[one].clicks, one))[:MOST_ARTICLES]
    with database.read() as session:
        versions = [*new, *(one for _, one in catalogue.current(session, top).values())]
        blocks = editorial.rules(session, editorial.latest(session)).blocks
    not_live = {one.article_id: why for one in versions if (why := one.why_not_live(blocks, now, max_age_days))}

    def rated(listed: Iterable[Heading]) -> list[tuple[Heading, Rate]]:
        return [(one, Rate(*totals[one.id][:3])) for one in listed]

    return ArticleRankings(rated(headings(database, top).values()), rated(map(Heading.of, new)), not_live, reach)


def headings(database: Database, article_ids: Sequence[str]) -> dict[str, Heading]:
    """Return a heading for each id, in order. That of an unknown article has only the id."""
    with database.read() as session:
        found = catalogue.current(session, article_ids)
    return {one: Heading.of(found[one][1]) if one in found else Heading(one) for one in article_ids}

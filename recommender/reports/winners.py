"""What is winning, and for whom?"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from recommender.reports.rates import Rate
from recommender.runtime.clock import DAY, moment
from recommender.store import catalogue, dashboard
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database
from recommender.store.log import figures
from recommender.store.log.figures import Reach

MOST_SEGMENTS, MOST_CATEGORIES, MOST_ARTICLES = 12, 12, 10


@dataclass(frozen=True)
class Heading:
    """An article as a list names it."""

    id: str
    title: str | None = None
    url: str | None = None
    category: str | None = None
    born: datetime | None = None
    retired: bool = False

    @classmethod
    def of(cls, one: ArticleVersion) -> "Heading":
        return cls(one.article_id, one.title, one.url, one.category, moment(one.born), one.status == catalogue.RETIRED)


@dataclass(frozen=True)
class HeatMap:
    """Of the busiest segments and categories. An empty name stands for "not known"."""

    categories: list[str]
    rows: dict[str, list[Rate]]  # by segment
    all_segments: int
    all_categories: int
    reach: Reach


@dataclass(frozen=True)
class ArticleRankings:
    top: list[tuple[Heading, Rate]]
    new: list[tuple[Heading, Rate]]
    reach: Reach


def heat_map(database: Database, days: Sequence[int], attribute: str) -> HeatMap:
    totals, reach = figures.segments(database, days, attribute)
    by_segment: Counter[str] = Counter()
    by_category: Counter[str] = Counter()
    for (segment, category), (impressions, _, _) in totals.sums.items():
        by_segment[segment] += impressions
        by_category[category] += impressions
    categories = _busiest(by_category, MOST_CATEGORIES)
    rows = {
        segment: [Rate(*totals[segment, one]) for one in categories] for segment in _busiest(by_segment, MOST_SEGMENTS)
    }
    return HeatMap(categories, rows, len(by_segment), len(by_category), reach)


def articles(database: Database, days: Sequence[int], now: float, max_age_days: float) -> ArticleRankings:
    with database.read() as session:
        new = dashboard.newest_articles(session, days[0] * DAY, now, max_age_days, MOST_ARTICLES)
    totals, reach = figures.articles(database, days, MOST_ARTICLES, [one.article_id for one in new])
    top = sorted((one for one in totals.sums if totals[one][1]), key=lambda one: (-totals[one][1], one))[:MOST_ARTICLES]

    def rated(some: Iterable[Heading]) -> list[tuple[Heading, Rate]]:
        return [(one, Rate(*totals[one.id])) for one in some]

    return ArticleRankings(rated(headings(database, top).values()), rated(map(Heading.of, new)), reach)


def headings(database: Database, article_ids: Sequence[str]) -> dict[str, Heading]:
    with database.read() as session:
        found = catalogue.current(session, article_ids)
    return {one: Heading.of(found[one][1]) if one in found else Heading(one) for one in article_ids}


def _busiest(impressions: Counter[str], most: int) -> list[str]:
    busiest = sorted(impressions, key=lambda one: (-impressions[one], one))[:most]
    return sorted(busiest, key=lambda one: (not one, one))

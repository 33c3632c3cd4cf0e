"""Report which articles and categories are clicked most, and by whom."""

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
class HeatMap:
    """A heat map has the rates of the busiest segments and categories. An empty name stands for "not known"."""

    categories: list[str]
    rows: dict[str, list[Rate]]  # by segment
    all_segments: int
    all_categories: int
    reach: Reach


@dataclass(frozen=True)
class ArticleRankings:
    """These are the most clicked articles and the newest, each with its rate."""

    top: list[tuple[Heading, Rate]]
    new: list[tuple[Heading, Rate]]
    reach: Reach


def heat_map(database: Database, days: Sequence[int], attribute: str) -> HeatMap:
    """Return the rates by a visitor attribute and by category, over those UTC days."""
    totals, reach = figures.segments(database, days, attribute)
    by_segment: Counter[str] = Counter()
    by_category: Counter[str] = Counter()
    for (segment, category), (impressions, _, _) in totals.sums.items():
        by_segment[segment] += impressions
        by_category[category] += impressions
    categories = _busiest(by_category, MOST_CATEGORIES)
    segments = _busiest(by_segment, MOST_SEGMENTS)
    rows = {segment: [Rate(*totals[segment, category]) for category in categories] for segment in segments}
    return HeatMap(categories, rows, len(by_segment), len(by_category), reach)


def articles(database: Database, days: Sequence[int], now: float, max_age_days: float) -> ArticleRankings:
    """Return the most clicked articles and the newest, over those UTC days."""
    with database.read() as session:
        new = dashboard.newest_articles(session, days[0] * DAY, now, max_age_days, MOST_ARTICLES)
    totals, reach = figures.articles(database, days, MOST_ARTICLES, [one.article_id for one in new])
    top = sorted((one for one in totals.sums if totals[one][1]), key=lambda one: (-totals[one][1], one))[:MOST_ARTICLES]

    def rated(listed: Iterable[Heading]) -> list[tuple[Heading, Rate]]:
        return [(one, Rate(*totals[one.id])) for one in listed]

    return ArticleRankings(rated(headings(database, top).values()), rated(map(Heading.of, new)), reach)


def headings(database: Database, article_ids: Sequence[str]) -> dict[str, Heading]:
    """Return a heading for each id, in order. That of an unknown article has only the id."""
    with database.read() as session:
        found = catalogue.current(session, article_ids)
    return {one: Heading.of(found[one][1]) if one in found else Heading(one) for one in article_ids}


def _busiest(impressions: Counter[str], most: int) -> list[str]:
    """Return the names with the most impressions, in alphabetical order and with the empty one last."""
    busiest = sorted(impressions, key=lambda one: (-impressions[one], one))[:most]
    return sorted(busiest, key=lambda one: (not one, one))

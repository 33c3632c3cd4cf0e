"""Report how the tests between stories' variants stand."""

from dataclasses import dataclass

from recommender.reports.rates import Rate
from recommender.reports.winners import Heading, headings
from recommender.store import variants
from recommender.store.engine.database import Database
from recommender.store.variants import VariantResult

MOST_TESTS = 50


@dataclass(frozen=True)
class HeadlineTest:
    """A test has a story's variants with their click rates, the likeliest to be the best first."""

    story: Heading
    variants: list[tuple[VariantResult, Rate]]
    running: bool


def tests(database: Database) -> list[HeadlineTest]:
    """Return the tests that changed last. The running ones come first, and then the busiest."""
    with database.read() as session:
        results = variants.latest(session, MOST_TESTS)
    found = [
        HeadlineTest(
            story,
            [
                (one, Rate(one.impressions, one.clicks))
                for one in sorted(results[name], key=lambda one: -one.chance_best)
            ],
            any(one.share for one in results[name]),
        )
        for name, story in headings(database, list(results)).items()
    ]
    return sorted(found, key=lambda test: (not test.running, -sum(one.impressions for one, _ in test.variants)))

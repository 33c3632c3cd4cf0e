"""Judges the stories whose variants are being tested, from the tallies, and stores how each stands."""

from collections.abc import Sequence

import numpy as np

from recommender.bandit import headlines
from recommender.records import Variant
from recommender.store import variants
from recommender.store.engine.database import Database
from recommender.store.variants import Counted, VariantResult


def judge(database: Database, now: float, max_age_days: float, every: bool) -> None:
    """Renew the results of `every` running test, or of those that have changed, and close those that have ended."""
    with database.read() as session:
        stories, stored = variants.stories(session, now, max_age_days), variants.running(session)
        totals = variants.totals(session, list(stories))
        counts = {
            name: [(one.id, one.title, *totals.get((name, one.id), (0, 0))) for one in some]
            for name, some in stories.items()
        }
        changed = [name for name in stories if every or sorted(counts[name]) != _counts(stored.get(name, []))]
        cohorts = variants.cohorts(session, changed)
    new = [
        VariantResult(name, *counted, chance, share)
        for name in changed
        for counted, chance, share in zip(counts[name], *_standing(stories[name], cohorts[name]), strict=True)
    ]
    if (ended := sorted(stored.keys() - stories.keys())) or new:
        with database.write() as session:
            variants.store_results(session, new, ended)


def _counts(results: Sequence[VariantResult]) -> list[tuple[str, str, int, int]]:
    return sorted((one.variant_id, one.title, one.impressions, one.clicks) for one in results)


def _standing(tested: Sequence[Variant], counted: Sequence[Counted]) -> tuple[list[float], list[float]]:
    """Return each variant's chance of being the best, and its share."""
    columns = {one.id: column for column, one in enumerate(tested)}
    rows = {cohort: row for row, cohort in enumerate(sorted({one.cohort for one in counted}, key=int))}
    impressions, clicks = np.zeros((2, len(rows), len(columns)))
    for one in counted:
        if one.variant_id in columns:
            cell = rows[one.cohort], columns[one.variant_id]
            impressions[cell], clicks[cell] = one.impressions, one.clicks
    chances, shares = headlines.standing(impressions, clicks)
    return chances.tolist(), shares.tolist()

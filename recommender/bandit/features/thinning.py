"""Samples the cells of a large log, so that a fit's cost is bounded."""

from dataclasses import replace

import numpy as np

from recommender.bandit.features.counts import CELL_FIELDS, Counts
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.misses import CLICKS_PER_CELL, sampled_misses

FEWEST_CELLS = 200_000  # fewer are all kept
# Wide cells count by the entries that they add to a fit. Misses are thinned above the first, all above the second.
FEWEST_ENTRIES, MOST_ENTRIES = 600_000, 4_000_000
# A cell costs this much only if both sides have long lists where the site's are short. Few such cells are used.
OUTLIER, OUTLIER_ENTRIES = 3500, 100_000


def thinned(counts: Counts) -> Counts:
    """Return the counts with a sample of their misses, if they are many."""
    if len(counts) <= FEWEST_CELLS:
        return counts
    kept, impressions = sampled_misses(counts.article, counts.impressions, counts.rewards)
    return replace(subset(counts, kept), impressions=impressions)


def wide_thinned(counts: Counts, crossing: Crossing) -> Counts:
    """Sample the wide cells, the costliest the most, so that a fit has a bounded number of entries from them."""
    rng, costs = np.random.default_rng(0), crossing.costs(counts)
    counts, costs = _within(counts, costs, costs > OUTLIER, OUTLIER_ENTRIES, rng)
    if costs.sum() <= FEWEST_ENTRIES:
        return counts
    wide = costs > 0
    shown, clicks = max(counts.impressions[wide].sum(), 1), counts.rewards[wide].sum()
    each = np.maximum(clicks / shown / CLICKS_PER_CELL, FEWEST_ENTRIES / shown / np.maximum(costs, 1))
    chance = np.where(wide & (counts.rewards == 0), np.clip(counts.impressions * each, 1e-9, 1), 1)
    kept = rng.random(len(counts)) < chance
    weighted = subset(replace(counts, impressions=counts.impressions / chance), kept)
    return _within(weighted, costs[kept], wide[kept], MOST_ENTRIES, rng)[0]


def sample(counts: Counts, crossing: Crossing, cells: int, entries: int, rng: np.random.Generator) -> Counts:
    """Take an unweighted sample, with about so many narrow cells and so many entries from wide ones."""
    costs = crossing.costs(counts)
    counts, costs = _within(counts, costs, costs > OUTLIER, 0, rng)
    return _some_articles(_within(counts, costs, costs > 0, entries, rng)[0], cells, rng)


def _within(
    counts: Counts, costs: np.ndarray, among: np.ndarray, entries: int, rng: np.random.Generator
) -> tuple[Counts, np.ndarray]:
    """Return the cells and their costs, with only so many entries left among those in the mask `among`.

    The costliest tend to go first.
    """
    if costs[among].sum() <= entries:
        return counts, costs
    # All the cells of some articles say more about how articles differ than some cells of all.
    order = np.argsort(rng.random(len(counts.space.article_numbers))[counts.article] * costs, kind="stable")
    kept = ~among
    kept[order[np.cumsum((costs * among)[order], dtype=float) <= entries]] = True
    return subset(counts, kept), costs[kept]


def _some_articles(counts: Counts, cells: int, rng: np.random.Generator) -> Counts:
    """Return all the evidence on a sample of the articles that has about so many cells."""
    if len(counts) <= cells:
        return counts
    sizes = np.bincount(counts.article)
    # Busy articles say the most about how articles differ, so they are likelier to be taken.
    order = np.argsort(rng.exponential(size=len(sizes)) / np.sqrt(sizes + 1e-9))
    taken = np.zeros(len(sizes), bool)
    taken[order[: max(int(np.searchsorted(np.cumsum(sizes[order]), cells)), 20)]] = True
    return subset(counts, taken[counts.article])


def subset(counts: Counts, wanted: np.ndarray) -> Counts:
    """Return the cells that a (cells,) mask selects, or that some indexes do."""
    index = np.flatnonzero(wanted) if wanted.dtype == bool else wanted
    return replace(counts, **{name: getattr(counts, name)[index] for name in CELL_FIELDS})

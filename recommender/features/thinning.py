"""Leaves out most of the cells without a click, which in a large log are nearly all cells and say little each."""

from dataclasses import replace

import numpy as np

from recommender.features.counts import Counts

FEWEST_CELLS = 200_000  # fewer are all kept
# A kept cell stands for misses that were worth about this many clicks. The variance of an estimate grows by at most
# this share.
CLICKS_PER_CELL = 0.25


def thinned(counts: Counts) -> Counts:
    """A systematic sample of each article's misses, weighted so that the article keeps its exact total."""
    if len(counts) <= FEWEST_CELLS:
        return counts
    size, site = len(counts.space.article_numbers), counts.rewards.sum() / max(counts.impressions.sum(), 1)
    shown, clicks = (np.bincount(counts.article, one, size) for one in (counts.impressions, counts.rewards))
    rate = np.maximum((clicks + 2) / (shown + 2 / max(site, 1e-6)), 1e-6)
    # A cell's chance follows its impressions, and not its misses, so that one without a click is certain if it is big.
    chance = np.where(
        counts.rewards != 0, 1, np.minimum(counts.impressions * rate[counts.article] / CLICKS_PER_CELL, 1)
    )
    sampled = chance < 1
    running = np.cumsum(chance * sampled)  # cells are in order of article, and then of profile
    kept = ~sampled | (np.diff(running.astype(np.int64), prepend=0) > 0)
    first = np.flatnonzero(sampled)[np.diff(counts.article[sampled], prepend=-1) > 0]
    covered = np.bincount(counts.article[kept & sampled], minlength=size) > 0
    kept[first[~covered[counts.article[first]]]] = True

    total = np.bincount(counts.article, counts.impressions * sampled, size)
    result, sampled = subset(counts, kept), sampled[kept]
    each = total / np.maximum(np.bincount(result.article[sampled], minlength=size), 1)
    return replace(result, impressions=np.where(sampled, each[result.article], result.impressions))


def some_articles(counts: Counts, cells: int, rng: np.random.Generator) -> Counts:
    """All the evidence on a sample of the articles, which has about that many cells."""
    if len(counts) <= cells:
        return counts
    sizes = np.bincount(counts.article)
    # Busy articles say the most about how articles differ, so they are likelier to be taken.
    order = np.argsort(rng.exponential(size=len(sizes)) / np.sqrt(sizes + 1e-9))
    taken = np.zeros(len(sizes), bool)
    taken[order[: max(int(np.searchsorted(np.cumsum(sizes[order]), cells)), 20)]] = True
    return subset(counts, taken[counts.article])


def subset(counts: Counts, wanted: np.ndarray) -> Counts:
    index, names = np.flatnonzero(wanted), ("profile", "article", "position_step", "age_step", "impressions", "rewards")
    return replace(counts, **{name: getattr(counts, name)[index] for name in names})

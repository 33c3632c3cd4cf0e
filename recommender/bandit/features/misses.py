"""Samples the cells without a click, which in a large log are nearly all cells and say little each."""

import numpy as np

# A kept cell stands for misses that were worth about this many clicks. The variance of an estimate grows by at most
# this share.
CLICKS_PER_CELL = 0.25


def sampled_misses(article: np.ndarray, impressions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take a systematic sample of each article's misses, weighted so that the article keeps its exact total.

    The (cells,) arrays are in order of article, and then of profile. Return the kept cells' indexes and impressions.
    """
    site = rewards.sum() / max(impressions.sum(), 1)
    shown, clicks = np.bincount(article, impressions), np.bincount(article, rewards)
    rate, size = np.maximum((clicks + 2) / (shown + 2 / max(site, 1e-6)), 1e-6), len(shown)
    # A cell's chance follows its impressions, and not its misses, so that one without a click is certain if it is big.
    chance = np.minimum(impressions * rate[article] / CLICKS_PER_CELL, 1)
    chance[rewards != 0] = 1
    sampled = chance < 1
    running = np.cumsum(chance * sampled)
    kept = ~sampled | (np.diff(running.astype(np.int64), prepend=0) > 0)
    first = np.flatnonzero(sampled)[np.diff(article[sampled], prepend=-1) > 0]
    covered = np.bincount(article[kept & sampled], minlength=size) > 0
    kept[first[~covered[article[first]]]] = True

    total, index = np.bincount(article, impressions * sampled), np.flatnonzero(kept)
    article, sampled = article[index], sampled[index]
    each = total / np.maximum(np.bincount(article[sampled], minlength=size), 1)
    return index, np.where(sampled, each[article], impressions[index])

"""Bounds how much one reader can teach a model in a day, in all and about any one article.

A weight follows from what the reader had been shown before, and never from a click, so it biases no click rate.
"""

import numpy as np

from recommender.bandit.screening.traffic import Traffic, grouped

# A reader's impressions count in full up to this number, or up to this multiple of the median reader's if that is more.
IN_A_DAY, OF_AN_ARTICLE = (60, 10), (4, 3)


def weights(traffic: Traffic) -> np.ndarray:
    """Return the (n,) weights. Past a bound b, a reader's k-th impression weighs b / k."""
    weight, named = np.ones(len(traffic)), np.flatnonzero(traffic.reader >= 0)
    if not traffic.has_crowd:
        return weight
    reader_day = traffic.reader[named], traffic.day[named]
    for keys, (least, multiple) in ((reader_day, IN_A_DAY), ((*reader_day, traffic.article[named]), OF_AN_ARTICLE)):
        sizes = np.bincount(group := grouped(*keys))
        bound = max(least, multiple * float(np.median(sizes)))
        over = np.flatnonzero(sizes[group] > bound)
        order = over[np.argsort(group[over], kind="stable")]
        rank = 1 + np.arange(len(order)) - np.searchsorted(group[order], group[order])
        weight[named[order]] = np.minimum(weight[named[order]], bound / rank)
    return weight

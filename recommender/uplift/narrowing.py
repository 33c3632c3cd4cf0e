"""Narrow a segment to the groups in it that share its effect.

A segment's mean effect can be clear while some of its groups have none. So each group that its rule names must show the
effect by itself, and the columns that the rule does not name are searched for a group that lacks it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from recommender.uplift.columns import MISSING, OTHER, Category, Flags, Quantity
from recommender.uplift.evidence import difference
from recommender.uplift.tree import Leaf, chance_gain, grow
from recommender.uplift.trial import Trial

FEWEST = 5  # rows of each arm, below which a group shows nothing
LEVEL = 0.02  # the chance that a group without the effect passes, at an end of a range or among a category's values
SEARCH_LEVEL = 0.001  # stricter, because a search picks the parts that look most extreme
SEARCH_DEPTH = 2  # enough for a gap in the middle of a range
SEARCH_PRICE = 0.8  # of a model's, as a needless split costs a segment less than a missed one

Codes = NDArray[np.intp] | list[int]
Test = Callable[[Codes, float], bool]  # whether the rows with these codes show the effect, at this level


def narrowed(trial: Trial, leaf: Leaf) -> list[Leaf]:
    """Return the parts of a leaf that share its gain or its loss, if it has one. Each part's `uplift` is that sign."""
    rows = trial[leaf.holds(trial.rows)]
    if not (sign := _sign(rows, LEVEL)):
        return []
    price = SEARCH_PRICE * chance_gain(rows)
    parts = grow(rows, rows.residuals, SEARCH_DEPTH, max(FEWEST, rows.smallest_arm // 50), price, leaf.allowed).leaves
    kept = [part for part in parts if _sign(rows[part.holds(rows.rows)], SEARCH_LEVEL) == sign]
    trimmed = [_trimmed(trial, Leaf(sign, part.allowed)) for part in (kept if len(kept) < len(parts) else [leaf])]
    return [part for part in trimmed if all(allowed.any() for allowed in part.allowed.values())]


def _sign(rows: Trial, level: float) -> int:
    """Return 1 if the rows gain and -1 if they lose, each by a one-sided test, or else 0."""
    if rows.smallest_arm < FEWEST:
        return 0
    effect, p_value = difference(rows.residuals, rows.treated)
    return int(np.sign(effect.value)) if p_value < 2 * level else 0


def _trimmed(trial: Trial, leaf: Leaf) -> Leaf:
    """Return the leaf without the values, and the ends of ranges, that do not show its sign."""

    def shows(rows: Trial, index: int, codes: Codes, level: float) -> bool:
        return _sign(rows[np.isin(rows.rows.codes[:, index], codes)], level) == leaf.uplift

    allowed = dict(leaf.allowed)
    for index in allowed:
        others = Leaf(0, {other: codes for other, codes in allowed.items() if other != index})
        feature, test = trial.encoding.features[index], partial(shows, trial[others.holds(trial.rows)], index)
        if isinstance(feature, Category):
            kept = _values(feature, allowed[index], test)
        else:
            kept = _range(feature, allowed[index], test)
        allowed[index] = np.isin(np.arange(feature.size), kept)
    return Leaf(leaf.uplift, allowed)


def _values(feature: Category, allowed: Flags, shows: Test) -> list[int]:
    """Return the allowed codes that show the effect. The rare values share a code, so none of them can."""
    codes = np.flatnonzero(allowed).tolist()
    return [code for code in codes if code != OTHER and shows([code], LEVEL / feature.width)]


def _range(feature: Quantity, allowed: Flags, shows: Test) -> list[int]:
    """Return the allowed codes without the doubtful ones at each end where the range was cut."""
    every = np.arange(MISSING + 1, feature.size)
    bins, missing = every[allowed[every]], [MISSING] if allowed[MISSING] and shows([MISSING], LEVEL) else []
    if not len(bins):
        return missing
    low = _doubtful(feature, bins, every[every < bins[0]][::-1], shows)
    high = _doubtful(feature, bins[::-1], every[every > bins[-1]], shows)
    return [*missing, *bins[low : len(bins) - high]]


def _doubtful(feature: Quantity, inside: NDArray[np.intp], outside: NDArray[np.intp], shows: Test) -> int:
    """Return how many bins to drop at a cut. `inside` and `outside` are the bins of each side, the nearest first.

    Ever narrower strips along the cut are tested until one fails. The effect starts within the last one that passed.
    Tests in a fixed order need no correction for their number.
    """
    if not len(outside):
        return 0
    width = len(inside)
    while width and shows(inside[:width], LEVEL):
        width -= 1
    if shows(outside[: width + 1], LEVEL / 4):  # the effect goes on across the cut
        return 0
    return min(width + (feature.steps is None), len(inside))  # it may start anywhere within a bin of several values

"""Finds the moment at which a click curve changed, with a generalised likelihood ratio test.

One curve is fitted to all of a location's outcomes. At each border between two blocks, the test asks how much likelier
the outcomes become if the curve may move and tilt one way before the border, and another way after it. It asks that of
each location alone, and of all of them together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from recommender.bidding.curves import Curves
from recommender.bidding.history import Block

THRESHOLD = 9.0  # a log likelihood ratio
_SIZES = np.array([0.5, 1, 2, 4, 8])  # in log odds. A change of under half the least costs too little to matter
_MOVES = np.tile(np.concatenate([[0], _SIZES, -_SIZES]), 3)
_TILTS = np.repeat([0, -2 / 3, 2], len(_MOVES) // 3)  # as shares of the slope
_LEVEL_PRECISION, _SLOPE_PRECISION = 0.02, 0.5  # of a weak prior, which keeps the fit finite
# A curve that is fitted to few outcomes is biased, above all in its slope, and that adds up over the locations.
_COSTS = 0.01 * (_MOVES != 0) + 0.5 * (_TILTS != 0)
_LOCATIONS_AT_ONCE = 200


class Change(NamedTuple):
    """Says that the curve of one location, or of all if that is None, is new from the block with this index on."""

    location: str | None
    block: int


def find(blocks: Sequence[Block], shared: Curves) -> list[Change]:
    """Return the changes that the blocks show: none, one in the whole market, or one each in some locations."""
    names = list(dict.fromkeys(name for block in blocks for name in block.counts))
    if len(blocks) < 2 or not names:
        return []
    together, parts = np.zeros((len(blocks), len(_MOVES))), []
    for start in range(0, len(names), _LOCATIONS_AT_ONCE):
        gains = _gains(blocks, names[start : start + _LOCATIONS_AT_ONCE], shared)
        together += gains.sum(axis=0)
        parts.append(_evidence(gains))
    # Among many locations, one is bound to look odd by chance.
    alone = np.concatenate(parts) - np.log(len(names))
    market = _evidence(together, (len(names) - 1) * _COSTS)
    if market.max() > THRESHOLD and market.max() >= alone.max() - 1e-6:
        return [Change(None, _first_clean(market))]
    return [Change(names[one], _first_clean(alone[one])) for one in np.flatnonzero(alone.max(axis=1) > THRESHOLD)]


def _first_clean(evidence: np.ndarray) -> int:
    """Return the block after the one that the change may lie in, or else the last, given `evidence` by border."""
    return min(int(evidence.argmax()) + 2, len(evidence))


def _evidence(gains: np.ndarray, costs: np.ndarray | float = 0.0) -> np.ndarray:
    """Turn `gains` (..., blocks, alternatives) into the log likelihood ratio of a change at each border.

    `costs` (alternatives,) are taken off the log likelihoods.
    """
    running = gains.cumsum(axis=-2)
    before, whole = running[..., :-1, :], running[..., -1:, :]
    first, second, both = ((part - costs).max(axis=-1) for part in (before, whole - before, whole))
    return first + second - both


def _gains(blocks: Sequence[Block], names: list[str], shared: Curves) -> np.ndarray:
    """Return each alternative's log likelihood less the fitted curve's, in the shape (names, blocks, alternatives)."""
    rows = [
        (place, number, bid, *pair)
        for place, name in enumerate(names)
        for number, block in enumerate(blocks)
        for bid, pair in block.counts.get(name, {}).items()
    ]
    places, numbers, bids, trials, clicks = np.array(rows, float).T
    places, trials = places.astype(int), np.maximum(trials, clicks)
    intercept, slope = float(shared.weights @ shared.intercepts), float(shared.weights @ shared.slopes)
    logits, rises = _fitted(places, slope * bids, trials, clicks, intercept)
    others = logits[:, None] + _MOVES + _TILTS * rises[:, None]
    likelihoods = clicks[:, None] * others - trials[:, None] * (np.maximum(others, 0) + np.log1p(np.exp(-abs(others))))
    groups, starts = np.unique(places * len(blocks) + numbers.astype(int), return_index=True)
    gains = np.zeros((len(names) * len(blocks), len(_MOVES)))
    gains[groups] = np.add.reduceat(likelihoods - likelihoods[:, :1], starts)
    return gains.reshape(len(names), len(blocks), -1)


def _fitted(
    places: np.ndarray, rises: np.ndarray, trials: np.ndarray, clicks: np.ndarray, intercept: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a curve for each location by Newton's method, near the shared curve, whose log odds are `intercept + rises`.

    Return each cell's log odds, and how far they lie above those at its location's mean bid. All arrays have the shape
    (cells,).
    """

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(places, values)

    tried, clicked = sums(trials), sums(clicks)
    centres = sums(trials * rises) / np.maximum(tried, 1)
    rises, expected = rises - centres[places], intercept + centres
    levels, scales = np.log((clicked + 0.5) / (tried - clicked + 0.5)), np.ones(len(tried))
    for turn in range(12):
        rates = expit(levels[places] + scales[places] * rises)
        errors, weights = clicks - trials * rates, trials * rates * (1 - rates)
        up = sums(errors) - _LEVEL_PRECISION * (levels - expected)
        steeper = sums(errors * rises) - _SLOPE_PRECISION * (scales - 1)
        level_curvature, cross = sums(weights) + _LEVEL_PRECISION, sums(weights * rises)
        scale_curvature = np.maximum(sums(weights * rises**2) - cross**2 / level_curvature, 0) + _SLOPE_PRECISION
        # A full step overshoots where the rates are saturated.
        limit = 0.8**turn
        tilt = np.clip((steeper - cross * up / level_curvature) / scale_curvature, -limit * scales / 2, limit * scales)
        move = np.clip((up - cross * tilt) / level_curvature, -2 * limit, 2 * limit)
        levels, scales = levels + move, scales + tilt
        if max(abs(move).max(), abs(tilt).max()) < 0.02:
            break
    return levels[places] + scales[places] * rises, scales[places] * rises

"""Grow an uplift tree, whose every split most raises the squared Euclidean distance between the arms' outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recommender.uplift.columns import MISSING, EncodedRows, Feature, Flags, Floats, Quantity
from recommender.uplift.trial import Scorer, Trial

DEPTH = 6


class Split(NamedTuple):
    """A split sends some of a feature's codes left, and the others right."""

    gain: float
    feature: int
    left: Flags  # for each of the feature's codes


@dataclass(frozen=True)
class Leaf:
    """A leaf is a set of conditions on the codes, with the uplift of the rows that meet them."""

    uplift: float
    allowed: dict[int, Flags] = field(default_factory=dict)  # feature -> which of its codes are in the leaf

    def holds(self, rows: EncodedRows) -> Flags:
        """Return whether each row is in the leaf."""
        inside = np.ones(len(rows.codes), bool)
        for feature, allowed in self.allowed.items():
            inside &= allowed[rows.codes[:, feature]]
        return inside


@dataclass(frozen=True)
class Tree:
    """A tree scores each row with the uplift of its leaf."""

    leaves: list[Leaf]

    def place(self, rows: EncodedRows) -> NDArray[np.intp]:
        """Return the number of each row's leaf."""
        places = np.zeros(len(rows.codes), np.intp)
        for number, leaf in enumerate(self.leaves):
            places[leaf.holds(rows)] = number
        return places

    def __call__(self, rows: EncodedRows) -> Floats:
        return np.array([leaf.uplift for leaf in self.leaves])[self.place(rows)]


def tree(trial: Trial, _rng: np.random.Generator) -> Scorer:
    """Fit a pruned tree, with the signature that all the methods share."""
    return pruned_tree(trial)


def pruned_tree(trial: Trial) -> Tree:
    """Grow a tree in which a split must gain more than the best of so many candidates would by chance."""
    return grow(trial, trial.residuals, DEPTH, max(25, trial.smallest_arm // 100), chance_gain(trial))


def chance_gain(trial: Trial) -> float:
    """Return about what the best split gains where the effect does not vary."""
    candidates = sum(feature.size - 2 for feature in trial.encoding.features)
    return float(2 * np.log(candidates + 2) * trial.deviations().var())


def grow(
    trial: Trial, outcomes: Floats, depth: int, fewest: int, price: float, within: dict[int, Flags] | None = None
) -> Tree:
    """Grow a tree on `outcomes` (rows,), whose leaves have at least `fewest` rows of each arm.

    A branch stays if it gains more than `price` for each split in it. `within` has conditions that all the rows meet.
    """

    def branch(members: NDArray[np.intp], allowed: dict[int, Flags], levels: int) -> tuple[float, list[Leaf]]:
        treated, values, codes = trial.treated[members], outcomes[members], trial.rows.codes[members]
        stump = 0.0, [Leaf(values[treated].mean() - values[~treated].mean(), allowed)]
        splits = _splits(trial.encoding.features, codes, treated, values, fewest) if levels else ()
        if not (best := max(splits, key=lambda split: split.gain, default=None)):
            return stump
        profit = best.gain - price
        leaves: list[Leaf] = []
        for side in (best.left, ~best.left):
            narrower = allowed | {best.feature: side & allowed.get(best.feature, True)}
            more, below = branch(members[side[codes[:, best.feature]]], narrower, levels - 1)
            profit, leaves = profit + more, leaves + below
        return (profit, leaves) if profit > 0 else stump

    return Tree(branch(np.arange(len(trial)), within or {}, depth)[1])


def _splits(
    features: list[Feature], codes: NDArray[np.uint8], treated: Flags, values: Floats, fewest: int
) -> Iterator[Split]:
    """Yield the best split of each feature, in each order of its codes."""
    for index, feature in enumerate(features):
        cells = codes[:, index] + feature.size * treated
        counts, sums = (np.bincount(cells, weights, 2 * feature.size).reshape(2, -1) for weights in (None, values))
        for order in _orders(feature, counts, sums):
            left, left_sums = counts[:, order].cumsum(1), sums[:, order].cumsum(1)
            right, right_sums = left[:, -1:] - left, left_sums[:, -1:] - left_sums
            if len(cuts := np.flatnonzero(np.minimum(left, right).min(0) >= fewest)):
                left, right = left[:, cuts], right[:, cuts]
                control, treatment = left_sums[:, cuts] / left - right_sums[:, cuts] / right
                # The children's mean squared uplift less their parent's, times the rows.
                gains = left.sum(0) * (right.sum(0) / len(values)) * (treatment - control) ** 2
                yield Split(gains.max(), index, np.isin(np.arange(feature.size), order[: cuts[gains.argmax()] + 1]))


def _orders(feature: Feature, counts: NDArray[np.intp], sums: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Return the orders in which to try cutting a feature's codes. `counts` and `sums` are (2 arms, codes).

    Numbers keep their order, with the missing ones at either end. Categories are put in order of uplift.
    """
    if isinstance(feature, Quantity):
        order = np.arange(feature.size)
        return [order, np.roll(order, -1)] if counts[:, MISSING].any() else [order]
    # Each level starts from the arms' means, so a rare or unseen one lands in the middle.
    means = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True)
    control, treatment = (sums + 20 * means) / (counts + 20)
    return [np.argsort(treatment - control, kind="stable")]

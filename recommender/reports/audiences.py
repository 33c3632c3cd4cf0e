"""Report which categories each segment of readers likes, whatever the policy chose to show them.

A policy shows each segment its favourite articles, so observed click rates say more of the policy than of the readers.
The rate wanted is the one that random articles of a category would get. Random slates alone have too few clicks,
so the estimate starts from the model and is corrected by clicks:

1. Take the mean of what the model predicted on the segment's random impressions of the category.
2. Multiply it by how far the clicks on recommended impressions there were above or below their predictions.
3. Scale all cells alike, so that together they predict the clicks that random slates got.
4. Treat that as a prior, and update it with the cell's own clicks on random slates, which prevail in the end.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recommender.evaluation.estimators import Estimate
from recommender.reports.rates import Rate
from recommender.store.engine.database import Database
from recommender.store.log import figures
from recommender.store.log.figures import Period, Reach
from recommender.store.log.tally_sums import Totals

MOST_SEGMENTS, MOST_COLUMNS, MOST_COMPARED = 12, 12, 100
SURE = 0.9  # the chance of being the best at which a category is named so

# These three give the variance of the prior's logarithm.
_ARTICLE_VARIANCE = 0.5  # of one impression's prediction about its cell's mean
_TRUST = 10  # the clicks that a cell needs before they count as much as the model's predictions do
_MISFIT = 0.25  # how far what holds for recommended articles may miss for the others of their category
_FEW = 2  # the clicks that a rate is given before it has any
_DRAWS = 1000


@dataclass(frozen=True)
class Liking:
    """A liking is the click rate that a segment would have on random articles of one category."""

    ctr: Estimate | None  # None if no random slate has shown the segment the category
    impressions: int

    @property
    def vague(self) -> bool:
        """Whether its interval is too wide for it to be compared by eye."""
        return not self.ctr or self.ctr.high - self.ctr.low > 2 * abs(self.ctr.value)


@dataclass(frozen=True)
class Tastes:
    """Tastes are one segment's likings, with the categories that may be its favourite."""

    likings: dict[str, Liking]
    contenders: list[str]  # the fewest that hold the favourite with a chance of `SURE`; empty if nothing can be said

    @property
    def best(self) -> str | None:
        """The favourite category, or None if the data cannot tell."""
        return self.contenders[0] if len(self.contenders) == 1 else None


@dataclass(frozen=True)
class HeatMap:
    """A heat map has the tastes of the busiest segments. An empty name stands for "not known"."""

    categories: list[str]  # the segments' favourites, and then the busiest
    rows: dict[str, Tastes]  # by segment
    everyone: Tastes
    all_segments: int
    all_categories: int
    random_impressions: int
    reach: Reach


def heat_map(database: Database, period: Period, attribute: str) -> HeatMap:
    """Return the tastes of the segments that a visitor attribute makes."""
    kinds, reach = figures.audience(database, period, attribute)
    by_segment, by_category = Counter[str](), Counter[str]()
    for (segment, category), sums in (cell for kind in kinds for cell in kind.sums.items()):
        by_segment[segment] += sums.impressions
        by_category[category] += sums.impressions
    segments, compared = _in_order(_busiest(by_segment, MOST_SEGMENTS)), _busiest(by_category, MOST_COMPARED)

    # The last row is everyone.
    table = np.zeros((len(kinds), len(segments) + 1, len(compared), len(Totals._fields)))
    row_of, column_of = ({name: index for index, name in enumerate(names)} for names in (segments, compared))
    for layer, kind in zip(table, kinds, strict=True):
        for (segment, category), sums in kind.sums.items():
            if category in column_of:
                layer[[-1, row_of[segment]] if segment in row_of else -1, column_of[category]] += sums
    *rows, everyone = tastes(compared, *np.moveaxis(table, -1, 1))

    favourites = [one.best for one in (everyone, *rows) if one.best is not None]
    columns = _in_order(list(dict.fromkeys(favourites + compared))[: max(MOST_COLUMNS, len(set(favourites)))])
    counts = len(by_segment), len(by_category), sum(one.impressions for one in kinds[1].sums.values())
    return HeatMap(columns, dict(zip(segments, rows, strict=True)), everyone, *counts, reach)


def tastes(categories: Sequence[str], recommended: np.ndarray, random: np.ndarray) -> list[Tastes]:
    """Return each segment's tastes, from (fields of `Totals`, segments, categories) sums. The last is everyone's."""
    shown = (recommended[0] + random[0]).astype(int)
    prior = _prior(recommended, random)
    size, clicks, losses = prior + random[:3] if prior is not None else np.zeros((3, *shown.shape))
    found = []
    for row, own in enumerate(shown):
        rates = map(Rate, size[row].tolist(), clicks[row].tolist(), losses[row].tolist())
        sampled = random[0, row] > 0
        likings = list(
            map(Liking, (one.ctr if seen else None for one, seen in zip(rates, sampled, strict=True)), own.tolist())
        )
        # A category that the policy favours cannot be ruled out until a random slate has had it.
        comparable = prior is not None and sampled.sum() > 1 and not own[~sampled].any()
        contenders = _contenders(size[row], clicks[row], losses[row]) if comparable else []
        found.append(Tastes(dict(zip(categories, likings, strict=True)), [categories[one] for one in contenders]))
    return found


def _prior(recommended: np.ndarray, random: np.ndarray) -> np.ndarray | None:
    """Return for each cell the impressions, clicks and losses that stand for all but its own random clicks.

    Return None if random slates give nothing to go by.
    """
    count, clicks, losses, _, predicted = random
    _, earned, lost, _, expected = recommended
    if not count.any() or not (clicks.any() or losses.any() or earned.any()):
        return None
    if losses.any() or lost.any() or not predicted.any():  # Ratios to predictions mean nothing with rewards below 0.
        usual = np.array([count[-1].sum() + 1, clicks[-1].sum() + 0.5, losses[-1].sum()])
        return (_FEW * usual / usual[1:].sum())[:, None, None] + np.zeros(count.shape)

    everyone = predicted[-1].sum() / count[-1].sum()
    typical = (predicted.sum(axis=1, keepdims=True) + everyone) / (count.sum(axis=1, keepdims=True) + 1)
    overall = (earned.sum(axis=1, keepdims=True) + _TRUST) / (expected.sum(axis=1, keepdims=True) + _TRUST)
    correction = (earned + _TRUST) / (expected + _TRUST / overall)
    level = (clicks[-1].sum() + _FEW) / (predicted[-1] @ correction[-1] + _FEW)
    rate = ((predicted + typical) / (count + 1) * correction * level).clip(1e-6, 0.95)
    evidence = 1 / (_ARTICLE_VARIANCE / (count + 1) + 1 / (earned + _TRUST) + _MISFIT**2)
    return np.array([evidence / rate, evidence, np.zeros(count.shape)])


def _contenders(size: np.ndarray, clicks: np.ndarray, losses: np.ndarray) -> list[int]:
    """Return the fewest columns that hold the highest rate with a chance of `SURE`, the likeliest first."""
    rng = np.random.default_rng(0)
    gains, debts = (
        rng.beta(one + 1e-9, (size - one).clip(0) + 0.5, (_DRAWS, len(size))) if one.any() else 0
        for one in (clicks, losses)
    )
    wins = np.bincount(np.argmax(gains - debts, axis=1), minlength=len(size))
    order = np.argsort(-wins, kind="stable")
    return order[: np.searchsorted(wins[order].cumsum(), SURE * _DRAWS) + 1].tolist()


def _busiest(impressions: Counter[str], most: int) -> list[str]:
    return sorted(impressions, key=lambda one: (-impressions[one], one))[:most]


def _in_order(names: Sequence[str]) -> list[str]:
    """Sort names alphabetically, with the empty one last."""
    return sorted(names, key=lambda one: (not one, one))

"""Ranks by Thompson sampling (Thompson 1933), with a bonus for what showing an article would teach."""

from typing import NamedTuple

import numpy as np

from recommender.bandit.models.base import Outlook
from recommender.bandit.models.drawn_utilities import DrawnUtilities, Utilities
from recommender.bandit.models.logistic import OFFSET, LogisticScorer
from recommender.bandit.policies.base import Hyperparameter, Ranker, Width
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.runtime.clock import DAY

SPREAD = 0.12
SPREADS = (0.05, 0.08, SPREAD, 0.2, 0.3, 0.5, 1.0)
FEWEST_LAGS, LONGEST_LIFE = 24, 7 * DAY
# benchmarks/constants.py fits these on simulated sites; docs/model.md explains the rule.
_HEIGHT, _USE, _CROWDING = 1.35, 0.012, 0.6
_MOST_CROWDED = 100


class UtilityBelief(NamedTuple):
    """Holds what is believed about one reader's utility of each article. Articles are each array's last axis."""

    mean: np.ndarray
    variance: np.ndarray
    evidence: np.ndarray  # the precision that all readers' impressions have given to an article's general appeal
    traits: int  # the ways in which readers differ
    offset: float  # the log odds at a utility of 0

    def averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the utility whose click rate is the posterior's average, and how it moves with the mean.

        This is MacKay's approximation, held to half the variance, which is exact where clicks are rare.
        """
        slope, most = 1 / np.sqrt(1 + np.pi / 8 * self.variance), self.variance / 2
        return self.mean + np.maximum(np.minimum((self.mean + self.offset) * (slope - 1), most), -most), slope

    def likeness(self) -> np.ndarray:
        """Return the share, a squared correlation, of what other readers teach that holds for this one.

        All share the doubt about an article's general appeal. What evidence has left beyond that is about tastes.
        """
        common = 1 / np.maximum(self.evidence * self.variance, 1)
        return common**2 + (1 - common) ** 2 / max(self.traits, 1)


class Thompson(LogisticPolicy, frozen=True, kw_only=True):
    """Ranks by a posterior draw that is shrunk, plus a bonus.

    Plain draws would explore alike whether or not there is time to profit.

    spread: the share of each draw's deviation that is kept; 1 is the textbook rule.
    optimism: standard deviations added to every draw; 0 is the textbook rule. By default it follows from the traffic
    and from how long articles live.
    """

    tunable = Hyperparameter("spread", SPREADS)

    spread: Width = SPREAD
    optimism: Width | None = None

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        drawn, model = DrawnUtilities(scorer, columns), scorer.model
        ages = scorer.effects.pool.age_seconds[drawn.columns]
        life = min(2 * float(ages.sum()) / max(len(ages), 1), LONGEST_LIFE)  # the average article is half-way through
        lags = life / model.pace.seconds if model.pace.seconds else 0
        outlook = Outlook(model.information * model.pace.impressions, lags)

        def scores(utilities: Utilities) -> np.ndarray:
            deviations = utilities.deviations
            variance = np.einsum("k...,k...->...", deviations, deviations) / len(deviations)
            belief = UtilityBelief(utilities.mean, variance, utilities.evidence, utilities.traits, OFFSET)
            return utilities.worth(self.utilities(belief, deviations, utilities.turns, outlook))

        return Ranker.drawn(drawn, scores)

    def utilities(
        self, belief: UtilityBelief, deviations: np.ndarray, order: np.ndarray, outlook: Outlook
    ) -> np.ndarray:
        """Return the utilities to rank by for each draw, written over the (draws, articles) `deviations`.

        `order` broadcasts to them, and holds each article's own order of the draws, from 0 to 1.
        """
        if self.optimism is not None:
            deviations *= self.spread
            deviations += belief.mean + self.optimism * np.sqrt(belief.variance)
            return deviations
        centre, slope = belief.averaged()
        first, room = _bonus(belief, outlook)
        bonus = order + room
        deviations *= self.spread * slope
        deviations += np.divide(first * slope * room, bonus, out=bonus)
        deviations += centre
        return deviations


def _bonus(belief: UtilityBelief, outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
    """Return what an article's first impression earns, like a finite-horizon Gittins index, and how soon it halves.

    Further ones in the same lag teach less and less. So the bonus falls along each article's order of the draws, and
    the article wins as many of them as are worth it. The second array is the share of the draws at which it has halved.
    """
    variance = belief.variance
    gain = outlook.information * variance * belief.likeness()  # in precision, relative to what is known
    height = _HEIGHT * (1 - 1 / max(variance.shape[-1], 1))
    first = height * np.sqrt(variance * np.log1p(_USE * max(outlook.lags, FEWEST_LAGS) * gain))
    return first, 1 / np.minimum(_CROWDING * gain + 1e-6, _MOST_CROWDED)

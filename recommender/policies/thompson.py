"""Thompson sampling (Thompson 1933), with a bonus for what showing an article would teach."""

import numpy as np

from recommender.clock import DAY
from recommender.features.space import Visitor
from recommender.models.base import Outlook
from recommender.models.draws import turns
from recommender.models.logistic import DrawnUtilities, LogisticScorer
from recommender.models.miniature import Miniature, standard_draws
from recommender.policies.base import Knob, Ranker, Rehearsal, Width
from recommender.policies.logistic import LogisticPolicy

SPREADS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
FEWEST_LAGS, LONGEST_LIFE = 24, 7 * DAY
# Fitted together on simulated sites; docs/model.md explains the rule.
_HEIGHT, _USE, _CROWDING = 1.0, 0.018, 0.3
_MOST_CROWDED = 100


class Thompson(LogisticPolicy, frozen=True, kw_only=True):
    """Plain draws explore alike whether or not there is time to profit, so they are shrunk, and a bonus is added.

    spread: the share of each draw's deviation that is kept; 1 is the textbook rule.
    optimism: standard deviations added to every draw; 0 is the textbook rule. By default it follows from the traffic
    and from how long articles live.
    """

    spread: Width = 0.15
    optimism: Width | None = None

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        utilities, model = DrawnUtilities(scorer, columns), scorer.model
        ages = scorer.effects.pool.age_seconds[utilities.columns]
        life = min(2 * float(ages.sum()) / max(len(ages), 1), LONGEST_LIFE)  # the average article is half-way through
        lags = life / model.pace.seconds if model.pace.seconds else 0
        outlook, order = Outlook(model.information * model.pace.impressions, max(lags, FEWEST_LAGS)), utilities.turns()

        def scores(visitor: Visitor) -> np.ndarray:
            total = utilities.deviations(visitor)
            variance = np.einsum("ka,ka->a", total, total) / len(total)
            total *= self.spread
            total += self._optimism(variance, order, outlook)
            total += utilities.mean(visitor)
            return utilities.worth(total)

        return Ranker(utilities.columns, scores, utilities.twins)

    def knob(self) -> Knob:
        return Knob("spread", SPREADS)

    def rehearsal(self, click_rate: float) -> Rehearsal:
        draws, order = standard_draws(), turns(np.arange(256), 0).T

        def rehearse(belief: Miniature) -> tuple[np.ndarray, float]:
            mean, deviation = belief.logistic()
            optimism = self._optimism(deviation**2, belief.sample(order), belief.outlook)
            return mean + optimism + self.spread * deviation * belief.sample(draws), 0.0

        return rehearse

    def _optimism(self, variance: np.ndarray, order: np.ndarray, outlook: Outlook) -> np.ndarray:
        """The first impression of an article earns a bonus like a finite-horizon Gittins index.

        Further ones in the same lag teach less and less. So the bonus falls along each article's `order` of the draws,
        and the article wins as many of them as are worth it.
        """
        if self.optimism is not None:
            return self.optimism * np.sqrt(variance)
        gain = outlook.information * variance  # in precision, relative to what is known
        height = _HEIGHT * (1 - 1 / max(variance.shape[-1], 1))
        first = height * np.sqrt(variance * np.log1p(_USE * outlook.lags * gain))
        room = 1 / np.clip(_CROWDING * gain, 1e-6, _MOST_CROWDED)  # the share of the draws at which it has halved
        bonus = order + room
        return np.divide(first * room, bonus, out=bonus)

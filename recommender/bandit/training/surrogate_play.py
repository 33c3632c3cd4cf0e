"""Plays a surrogate site with all the values of a hyperparameter at once.

Every value meets the same articles, and has the same luck with each of them, whenever it chooses to show it.
"""

from collections.abc import Callable

import numpy as np

from recommender.bandit.models.base import Outlook
from recommender.bandit.training.surrogate import Surrogate, click_rates
from recommender.bandit.training.surrogate_rules import SurrogateRule
from recommender.bandit.training.surrogate_site import SurrogateSite

LIVES = 3  # of an article, in one replica; the first lets the site settle, and is not counted
CELLS_PER_ROUND = 6_000_000  # values, rankings, replicas, segments, articles and steps, multiplied
FEWEST_REPLICAS = 2  # in a round
_TRIALS = 2**18


def play_round(
    site: SurrogateSite, rule: SurrogateRule, values: int, rng: np.random.Generator, out_of_time: Callable[[], bool]
) -> np.ndarray | None:
    """Return the (values, replicas) expected click rates, or None if the time ran out."""
    steps, (draws, kinds, segments) = len(site.ageing), site.surprises.shape
    replicas = _replicas(site, rule, values, rng)
    shape, requests = (values, replicas, segments, site.articles), site.requests[:, None]
    outlook = Outlook(float(requests.sum()) * len(site.exposures) * site.click_rate * (1 - site.click_rate), steps)
    belief, luck = Surrogate(shape, *site.variances(), outlook, rng), _Luck(shape, site.click_rate, rng)
    known, surprise = np.zeros((2, *shape[1:]), np.float32)
    clicks, phases = np.zeros(shape[:2]), np.arange(site.articles) * steps // site.articles
    for step in range(LIVES * steps):
        if out_of_time():
            return None
        age = (step + phases) % steps
        if len(new := np.flatnonzero((age == 0) | (step == 0))):
            kind, draw = (rng.integers(size, size=(replicas, len(new))) for size in (kinds, draws))
            known[..., new], surprise[..., new] = site.known[kind].mT, site.surprises[draw, kind].mT
            belief.forget(new)
            luck.renew(new)
        belief.known = known + site.ageing[age]

        scores, epsilons = zip(*rule(belief), strict=True)
        ranked = _exposure(np.array(scores), site.exposures)
        ranked = ranked.mean(axis=1) if ranked.ndim > len(shape) else ranked
        random = np.array(epsilons, np.float32).reshape(np.shape(epsilons) if np.ndim(epsilons[0]) else (-1, 1, 1, 1))
        random += (1 - random) * site.uniform_share
        shown = requests * (1 - random) * ranked + requests * random * site.exposures.sum() / site.articles
        plays, rates = np.floor(shown + rng.random(shape[1:], np.float32)), click_rates(belief.known + surprise)
        belief.observe(plays, luck.clicks(plays, rates))
        if step >= steps:
            clicks += np.einsum("vrsa,rsa->vr", shown, rates)
    return clicks / ((LIVES - 1) * steps * len(site.exposures) * requests.sum())


def _replicas(site: SurrogateSite, rule: SurrogateRule, values: int, rng: np.random.Generator) -> int:
    """Return how many replicas make a round, by counting the scores that the rule gives for one."""
    one = Surrogate((values, 1, len(site.requests), site.articles), 1, 0, Outlook(1, 1), *rng.spawn(1))
    cells = max(one.plays.size, sum(scores.size for scores, _ in rule(one)))
    return max(CELLS_PER_ROUND // (cells * len(site.ageing) * LIVES), FEWEST_REPLICAS)


class _Luck:
    """Draws clicks from one circle of trials at the site's click rate, which each article enters at a random place.

    An article moves along it by its expected clicks, so its clicks so far do not depend on when it was shown.
    """

    def __init__(self, shape: tuple[int, ...], click_rate: float, rng: np.random.Generator) -> None:
        hits = max(round(click_rate * _TRIALS), 1)
        self._sums = np.append(0, np.cumsum(rng.permutation(_TRIALS) < hits))
        self._click_rate, self._rng, self._places = hits / _TRIALS, rng, np.zeros(shape)

    def renew(self, articles: np.ndarray) -> None:
        """Give new luck to these places, which new articles have taken."""
        self._places[..., articles] = _TRIALS * self._rng.random((*self._places.shape[1:-1], len(articles)))

    def clicks(self, plays: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Return the clicks on some plays, given click rates that are the same for every value."""
        clicks, places, shown = np.zeros_like(plays), self._places.ravel(), np.flatnonzero(plays > 0)
        before, counts = places[shown], plays.take(shown)
        places[shown] = after = before + counts * rates.take(shown % rates.size) / self._click_rate
        clicks.put(shown, np.minimum(self._so_far(after) - self._so_far(before), counts))
        return clicks

    def _so_far(self, places: np.ndarray) -> np.ndarray:
        circles, rest = np.divmod(places.astype(np.int64), _TRIALS)
        return circles * self._sums[-1] + self._sums[rest]


def _exposure(scores: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return each article's expected exposure in the slate that the scores rank, with ties split evenly."""
    ranked = scores.max(axis=-1, keepdims=True) if len(exposures) == 1 else np.sort(scores)
    total = np.zeros(scores.shape, np.float32)
    for position, exposure in enumerate(exposures, 1):
        tied = scores == ranked[..., -position, None]
        total += tied * (exposure / tied.sum(axis=-1, keepdims=True, dtype=np.float32))
    return total

"""This plays many copies of a small news site side by side, to measure a gain of one percent in seconds.

Each copy has its own articles and requests. The copies share one model, whose refresh is most of the cost of a run, so
their priors are as well learnt as those of an older site. With one seed, every policy meets the same articles and
readers, and an article's n-th impression has the same luck.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import msgspec
import numpy as np
from scipy.special import expit

from recommender.bandit.features.counts import Events
from recommender.bandit.features.pool import Pool
from recommender.bandit.models.shortlist import SHORTLIST
from recommender.bandit.policies.thompson import Thompson
from recommender.bandit.slates.candidate_sets import CandidateSet
from recommender.bandit.slates.chooser import Chooser
from recommender.bandit.training import tuning
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.runtime.clock import DAY
from recommender.simulation import news
from recommender.simulation.agent import TUNING_ROUNDS
from recommender.simulation.comparing import MeanOverSeeds

UNIFORM_SHARE = 0.01


@dataclass(frozen=True)
class Copies:
    """This describes one copy, and says how many there are. The model refreshes after each lag."""

    live: int
    life: int  # in lags; 0 is for ever
    requests: int  # in a lag
    ctr: float
    quality: float  # how articles differ beyond their attributes
    slate: int = 1
    fade: float = news.FADE
    readers: tuple[str, ...] = ()  # the attributes in which they differ
    subjects: tuple[str, ...] = ()  # the attributes of articles that the model is told
    taste: float = 0.0
    lags_a_day: int = 24
    counted: int = 48  # lags, which follow the first day and one more life
    copies: int = 64


class _Run:
    """This holds the articles, the readers and the luck of one seed."""

    def __init__(self, site, seed, lags):
        self.site, self.seed, self.rng = site, seed, np.random.default_rng(seed)
        self._life = site.life or 10**9
        self._each = site.live + lags * site.live // self._life + 1
        self._newsroom = news.Newsroom(self.rng, site.copies * self._each, site.ctr, site.taste, site.quality)
        self._readers = list(product(*(range(len(news.VISITORS[name])) for name in site.readers)))
        values = [
            [dict(zip(site.readers, one, strict=True)).get(name, 0) for name in news.VISITORS] for one in self._readers
        ]
        self._profiles = np.ravel_multi_index(np.transpose(values), [len(one) for one in news.VISITORS.values()])
        self.shares = news.PROFILE_SHARES[self._profiles] / news.PROFILE_SHARES[self._profiles].sum()
        self._luck = cache(lambda article: np.random.default_rng([seed, article]))

    def profiles(self, ids):
        return [dict(zip(self.site.readers, map(str, self._readers[one]), strict=True)) for one in ids]

    def articles(self, numbers):
        attributes = self._newsroom.attributes
        return [(f"a{one}", {name: attributes[one][name] for name in self.site.subjects}) for one in numbers]

    def edition(self, lag):
        """Return the live articles' numbers and pool, and their (readers, positions, articles) click rates."""
        site = self.site
        live = np.arange(site.live) + lag * site.live // self._life
        ages = np.tile(lag + np.minimum((site.live - 1 - live) * self._life // site.live, 0), site.copies)
        numbers = (live + self._each * np.arange(site.copies)[:, None]).ravel()
        ids, attributes = map(list, zip(*self.articles(numbers.tolist()), strict=True))
        rates = expit(self._newsroom.utilities(self._profiles[:, None], numbers) - site.fade * ages / self._life)
        exposures = news.News(count=site.slate, live=site.live).exposures()
        pool = Pool(ids, attributes, np.ones(len(ids)), ages * DAY / site.lags_a_day)
        return numbers, pool, rates[:, None] * exposures[:, None]

    def clicks(self, numbers, impressions, rates):
        """Draw the clicks of some cells, which are in order of article."""
        articles, firsts = np.unique(numbers, return_index=True)
        sizes = np.add.reduceat(impressions, firsts)
        luck = np.concatenate([self._luck(one).random(n) for one, n in zip(articles.tolist(), sizes, strict=True)])
        return np.add.reduceat(1.0 * (luck < np.repeat(rates, impressions)), impressions.cumsum() - impressions)


class _ThompsonOnCopies(Thompson, frozen=True, kw_only=True):
    """This scales its exploration to the articles and the traffic of one copy."""

    copies: int

    def utilities(self, belief, deviations, order, outlook):
        def split(array):
            return array.reshape(*array.shape[:-1], self.copies, -1)

        belief = belief._replace(**{name: split(getattr(belief, name)) for name in ("mean", "variance", "evidence")})
        outlook = outlook._replace(information=outlook.information / self.copies)
        return super().utilities(belief, split(deviations), split(order), outlook).reshape(deviations.shape)


def _propensities(site, policy, model, pool, readers):
    """Return the (readers, positions, articles) propensities with which each copy is served."""
    if isinstance(policy, Thompson):
        policy = _ThompsonOnCopies(**msgspec.structs.asdict(policy), copies=site.copies)
    chooser = Chooser(policy, model, pool, UNIFORM_SHARE)
    ranker = replace(chooser.everything.ranker, scores=cache(chooser.everything.ranker.scores))
    copies = [CandidateSet(columns, ranker, columns) for columns in np.arange(len(pool)).reshape(site.copies, -1)]
    visitors = map(chooser.visitor, readers)
    return np.array([sum(chooser.propensities(one, visitor, site.slate) for one in copies) for visitor in visitors])


def play(site, policy, seed, tunes=False):
    """Return the (copies,) expected clicks in the counted lags, and the value that each night's tuning chose."""
    assert site.copies * site.live <= SHORTLIST
    lags, seconds = site.lags_a_day + site.life + site.counted, DAY / site.lags_a_day
    run, earned, chosen = _Run(site, seed, lags), np.zeros(site.copies), []
    trainer, readers = InMemoryTrainer(policy, run), run.profiles(range(len(run.shares)))
    for lag in range(lags):
        numbers, pool, rates = run.edition(lag)
        shown = site.requests * run.shares[:, None, None] * _propensities(site, policy, trainer.model, pool, readers)
        if lag >= lags - site.counted:
            earned += (shown * rates).sum(axis=(0, 1)).reshape(site.copies, -1).sum(axis=1)
        impressions = (shown + run.rng.random(shown.shape)).astype(int)
        column, reader, position = impressions.transpose(2, 0, 1).nonzero()
        impressions, rates = impressions[reader, position, column], rates[reader, position, column]
        clicks = run.clicks(numbers[column], impressions, rates)
        events = Events(reader, numbers[column], position + 1, pool.age_seconds[column], 1.0 * impressions, clicks)
        nightly = (lag + 1) % site.lags_a_day == 0 and lag + 1 < lags
        trainer.learn(events, lag / site.lags_a_day, int(run.rng.integers(2**31)), nightly)
        if nightly and tunes:
            traffic = tuning.TrafficRate(site.requests * site.slate / seconds, seconds, site.live, UNIFORM_SHARE)
            log, rng = trainer.log(whole=True), np.random.default_rng([seed, lag])
            tuned = tuning.tune(policy, trainer.model, log, traffic, rng, rounds=TUNING_ROUNDS)
            if not isinstance(tuned, str):
                policy = policy.with_hyperparameter(tuned.value)
                chosen.append(tuned.value)
    return earned, chosen


def random_sites(count, seed):
    """Return sites whose sizes are drawn log-uniformly, over the range of small news sites."""
    rng = np.random.default_rng(seed)

    def drawn(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def site():
        live, life, requests = (round(drawn(*bounds)) for bounds in ((3, 80), (4, 48), (60, 20_000)))
        rates = round(drawn(0.005, 0.2), 3), round(drawn(0.2, 1.2), 2)
        tastes = {"readers": ("gender",), "subjects": ("category",), "taste": 1} if rng.random() < 0.4 else {}
        slate, copies = 3 if live > 8 and rng.random() < 0.3 else 1, min(SHORTLIST // live, 64)
        return Copies(live, life, requests, *rates, slate, lags_a_day=16, counted=32, copies=copies, **tastes)

    return [site() for _ in range(count)]


def gain(clicks, other):
    """Return the share by which some clicks exceed others, from paired arrays with an entry for each copy."""
    return MeanOverSeeds.of(np.ravel(clicks - other) / other.mean())


def percent(gain):
    """Return a gain as text, with the half-width of its 95% interval."""
    return f"{gain.value:+.1%} ± {100 * (gain.high - gain.value):.1f}"

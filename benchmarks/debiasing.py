"""Fitting a biased log: naively, by IPS, doubly robustly, and with imputed scores for what was never displayed."""

import csv
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from recommender.bandit.features.attributes import canonical
from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.models import debiasing as method
from recommender.bandit.models.factorisation import Machine, Objective
from recommender.bandit.models.logistic import Logistic, LogisticScorer
from recommender.bandit.models.priors import STARTING_VARIANCES, kinds
from recommender.simulation import news

SEEDS = range(5)


class Data:
    """Each log is (profiles, articles, clicks)."""

    def __init__(self, profiles, articles, biased, uniform, test):
        self.profiles, self.articles, self.test = profiles, articles, test
        self.biased = self.counted(biased, FeatureSpace())
        self.uniform = self.counted(uniform, self.biased.space.copy())

    def counted(self, log, space):
        tally, ones = (
            Tally(
                space,
                lambda ids: [self.profiles[n] for n in ids],
                lambda ids: [(f"a{n}", self.articles[n]) for n in ids],
            ),
            np.ones(len(log[0])),
        )
        tally.add(Events(log[0], log[1], ones, 0 * ones, ones, log[2] * ones))
        return tally.counts()

    def judged(self, model):
        size, (profiles, articles, clicks) = len(self.articles), self.test
        scorer = LogisticScorer(
            model, Pool([f"a{n}" for n in range(size)], self.articles, np.ones(size), np.zeros(size))
        )
        rates = {one: scorer.click_rates(model.space.context.encode(self.profiles[one])) for one in set(profiles)}
        predicted = [rates[one][other] for one, other in zip(profiles, articles, strict=True)]
        return log_loss(clicks, predicted), roc_auc_score(clicks, predicted)


def ranked(seed, size=200, requests=40_000):
    """A ranker that always shows one of a reader's five best articles, by a score that is right but for noise."""
    rng, readers = np.random.default_rng(seed), np.random.default_rng(seed).choice(len(news.PROFILES), 1500, False)
    newsroom = news.Newsroom(rng, size, ctr=0.04, taste=1.5, quality=0.6)
    # What readers know and their attributes do not show, and the ranker does.
    utilities = newsroom.utilities(readers[:, None], np.arange(size)) + rng.normal(0, 0.7, (len(readers), size))
    best = np.argsort(-utilities - rng.normal(0, 0.3, utilities.shape), axis=1)[:, :5]

    def log(count, random):
        who = rng.integers(len(readers), size=count)
        what = rng.integers(size, size=count) if random else best[who, rng.integers(5, size=count)]
        return readers[who], what, rng.random(count) < expit(utilities[who, what])

    return Data(
        news.profile_attributes(),
        newsroom.attributes,
        log(requests, False),
        log(requests // 20, True),
        log(100_000, True),
    )


def coat(folder, seed):
    """A rating of 4 or 5 is a click. A tenth of the random ratings guide the fit, and the rest judge it."""

    def read(name):
        with Path(folder, f"{name}.csv").open() as file:
            return list(csv.DictReader(file))

    def log(name):
        user, item, rating = np.array([[one["user"], one["item"], one["rating"]] for one in read(name)], int).T
        return np.array([user, item, rating >= 4])

    users = [
        canonical({name if name != "age" else "age_band": value for name, value in one.items()})
        for one in read("users")
    ]
    items = [canonical({name: value for name, value in one.items() if name != "item"}) for one in read("items")]
    random = np.random.default_rng(seed).permutation(log("uniform"), axis=1)
    return Data(users, items, log("self_selected"), *np.split(random, [random.shape[1] // 10], axis=1))


def weighted(data, omegas):
    """The paper's baselines, on the same machine. A deterministic log has no propensities, so they are estimated from
    the outcome by Bayes' rule. With an omega above 0, imputed scores make it doubly robust."""
    rng, (everything, is_uniform) = np.random.default_rng(0), method.joined(data.biased, data.uniform)
    plain = Logistic.fit(everything, True, 0)
    problem, (guide, held_out) = method.DebiasingProblem(plain, everything), method.halves(everything, is_uniform, rng)
    logged, true = (one.rewards.sum() / one.impressions.sum() for one in (data.biased, guide))
    clicks = everything.rewards * ~is_uniform * true / logged + guide.rewards
    misses = (everything.impressions - everything.rewards) * ~is_uniform * (1 - true) / (1 - logged)
    counts = replace(everything, impressions=misses + clicks + guide.impressions - guide.rewards, rewards=clicks)
    imputed, start = problem.imputed(guide, "average", rng), problem.machine.start(rng)
    fits = [start := problem.fit(start, counts, omega, imputed) for omega in omegas]
    return problem.served(min(fits, key=lambda one: problem.loss(one, held_out)))


FITS = {
    "Naive: the plain refit": lambda data: Logistic.fit(method.joined(data.biased, data.uniform)[0], True, 0),
    "The random slates alone": lambda data: Logistic.fit(data.uniform, True, 0),
    "IPS": lambda data: weighted(data, [0]),
    "Doubly robust": lambda data: weighted(data, method.OMEGAS[1:]),
    **{
        f"`--imputation {name}`": lambda data, name=name: method.debiased(data.biased, data.uniform, name, True, 0)
        for name in ("average", "article", "model")
    },
}


def debiasing(arguments):
    threadpool_limits(1)
    sets = {"Coat": [coat(arguments.coat, seed) for seed in SEEDS]} if arguments.coat else {}
    sets["Ranker"] = [ranked(seed) for seed in SEEDS[:3]]
    header("Fit", *(f"{name}: {what}" for name in sets for what in ("log loss", "AUC")))
    for name, fit in FITS.items():
        means = (np.mean([data.judged(fit(data)) for data in some], axis=0) for some in sets.values())
        row(name, *(f"{one:.4f}" for mean in means for one in mean))
    print()
    header("Profiles x articles", "Seconds for the objective and its gradient", "Peak MB")
    for size in (10_000, 100_000):
        row(f"{size:,} x {size:,}", *_all_pairs(size))


def _all_pairs(size):
    rng, places = np.random.default_rng(0), {f"v{n}": 20 for n in range(4)}
    profiles = [
        {name: str(n // 20**index % count) for index, (name, count) in enumerate(places.items())} for n in range(size)
    ]
    log = (np.arange(5 * size) % size, rng.permutation(5 * size) % size, rng.random(5 * size) < 0.05)
    counts = Data(profiles, news.Newsroom(rng, size, 0.05).attributes, log, [one[:1] for one in log], None).biased
    tracemalloc.start()
    machine = Machine(counts, STARTING_VARIANCES[kinds(counts.space, True, Crossing())])
    objective = Objective(counts, np.zeros(len(counts)), 2**-10, machine.sides(machine.start(rng)), np.full(size, 5.0))
    started = time.process_time()
    machine.evaluate(machine.start(rng), objective)
    seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f}", f"{peak / 2**20:,.0f}"

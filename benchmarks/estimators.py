"""Estimators on arrays: do their intervals cover, do experiments name the right leader, and how fast are they?"""

import time

import numpy as np
from estimators.bandits import ips, snips
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from recommender.bandit.features.pool import Pool
from recommender.bandit.policies import make_policy
from recommender.bandit.slates.chooser import Chooser
from recommender.evaluation import estimate, sequential
from recommender.evaluation.standings import Contest
from recommender.simulation import news
from recommender.simulation.agent import Agent
from recommender.simulation.site import Tick

RUNS, SITES, ARTICLES, IMPRESSIONS = 500, 10, 20, 50_000
PAIRS = (("uniform", "thompson"), ("thompson", "uniform"), ("thompson", "point_estimate"))
READERS = 4000  # for each arm of an experiment, on average
EXPERIMENTS = {  # each arm's clicks as a multiple, the arms' shares unless they are equal, and the number of runs
    "2 equal": ([1, 1], None, 1000),
    "3 equal, with 10%, 45% and 45% of readers": ([1, 1, 1], [0.1, 0.45, 0.45], 1000),
    "8 equal": ([1] * 8, None, 300),
    "2 equal, both 20% above a third": ([1, 1.2, 1.2], None, 500),
    "1 is 20% above another": ([1, 1.2], None, 200),
    "1 is 20% above 2 others": ([1, 1, 1.2], None, 200),
    "1 is 10% above 2 others": ([1, 1, 1.1], None, 200),
    "1 is 20% above 7 others": ([1] * 7 + [1.2], None, 200),
}


def estimators(arguments):
    threadpool_limits(1)
    sites, names = [_site(seed) for seed in range(SITES)], ("ips", "snips", "dm", "dr")
    header("Log", "Policy evaluated", "Median effective size", "Refused", *names)
    for logger, target in PAIRS:
        runs = [_run(*sites[seed % SITES], logger, target, np.random.default_rng(seed)) for seed in range(RUNS)]
        given = [(found.estimates, truth) for found, truth in runs if found.estimates["ips"]]
        covered = (np.mean([one[name].low <= truth <= one[name].high for one, truth in given]) for name in names)
        effective = np.median([found.effective_sample_size for found, _ in runs])
        row(f"`{logger}`", f"`{target}`", f"{effective:,.0f}", RUNS - len(given), *(f"{one:.1%}" for one in covered))

    print()
    experiments()
    print()

    header("Impressions", "Ours, ms", "`vw-estimators`, ms", "Ratio", "Largest difference")
    for size in (10_000, 1_000_000):
        rng = np.random.default_rng(0)
        logged = rng.uniform(0.05, 0.5, size)
        arrays = rng.random(size) < 0.01, logged, logged * rng.uniform(0, 2, size)
        ours, found = _timed(estimate, arrays)
        theirs, values = _timed(_peer, [one.tolist() for one in arrays])
        gap = max(abs(found.estimates[name].value - value) for name, value in values.items())
        row(f"{size:,}", f"{1000 * ours:.1f}", f"{1000 * theirs:.1f}", f"{theirs / ours:.1f}", f"{gap:.0e}")


def experiments():
    """Print how often daily looks ever mislead, and how often and how soon they settle on the best arm."""
    header("Arms' true clicks", "Runs", "An interval misses", "Wrongly settled", "Rightly settled", "Median day")
    for label, (rates, shares, runs) in EXPERIMENTS.items():
        results = [_looks(np.random.default_rng(seed), np.array(rates), shares) for seed in range(runs)]
        missed, wrong, day = np.array(results).T
        right = (f"{np.mean(day > 0):.1%}", f"{np.median(day[day > 0]):.0f}") if day.any() else ("", "")
        row(label, f"{runs:,}", f"{missed.mean():.1%}", f"{wrong.mean():.1%}", *right)


def _timed(work, arguments):
    """The least processor time of five calls, and the result."""
    seconds = []
    for _ in range(5):
        started, result = time.process_time(), work(*arguments)
        seconds.append(time.process_time() - started)
    return min(seconds), result


def _peer(rewards, logged, targets):
    both = {"ips": ips.Estimator(), "snips": snips.Estimator()}
    for one in both.values():
        for reward, propensity, target in zip(rewards, logged, targets, strict=True):
            one.add_example(propensity, reward, target)
    return {name: one.get() for name, one in both.items()}


def _site(seed):
    """(profiles, articles) tables: the true rates, a model's, and the real policies' propensities with that model."""
    rng = np.random.default_rng(seed)
    newsroom, readers = (
        news.Newsroom(rng, ARTICLES, ctr=0.007),
        rng.choice(len(news.PROFILES), 200, p=news.PROFILE_SHARES),
    )
    rates, profiles = expit(newsroom.utilities(readers[:, None], np.arange(ARTICLES))), news.profile_attributes()
    pool = Pool([f"a{n}" for n in range(ARTICLES)], newsroom.attributes, np.ones(ARTICLES), np.zeros(ARTICLES))
    agent, who, shown = (
        Agent(make_policy("thompson"), profiles, rng),
        *(rng.integers(n, size=20_000) for n in rates.shape),
    )
    agent.learn(
        Tick(0, pool, readers[who], rates[who]), shown[:, None], (rng.random(len(who)) < rates[who, shown])[:, None]
    )
    tables = {}
    for name in ("uniform", "thompson", "point_estimate"):
        chooser = Chooser(make_policy(name), agent.trainer.model, pool, 0.01)
        visitors = [chooser.visitor(profiles[one]) for one in readers]
        tables[name] = np.array([chooser.propensities(chooser.everything, one, 1)[0] for one in visitors])
    return rates, np.array([chooser.scorer.click_rates(one) for one in visitors]), tables


def _run(rates, modelled, tables, logger, target, rng):
    cell = rng.choice(rates.size, IMPRESSIONS, p=tables[logger].ravel() / len(rates))
    rate, logged, chance, predicted = (one.ravel()[cell] for one in (rates, tables[logger], tables[target], modelled))
    direct = (tables[target] * modelled).sum(axis=1)[cell // ARTICLES]
    found = estimate(rng.random(len(cell)) < rate, logged, chance, predicted, direct)
    return found, (tables[target] * rates).sum(axis=1).mean()


def _looks(rng, rates, shares, days=60):
    """Whether an interval ever missed, whether a wrong lead was ever settled, and the day the right one was, or 0.

    Readers differ in appetite, arrive evenly over the days, and come back on each later one.
    """
    sizes = rng.multinomial(READERS * len(rates), shares or np.full(len(rates), 1 / len(rates)))
    arrivals = [np.sort(rng.integers(days, size=size)) for size in sizes]
    appetites = [rng.gamma(0.5, 0.1 * rate, size) for rate, size in zip(rates, sizes, strict=True)]
    clicks, missed, wrong, settled_on = [np.zeros(size) for size in sizes], False, False, 0
    best = [str(arm) for arm in np.flatnonzero(rates == rates.max())]
    for day in range(1, days + 1):
        moments = {}
        for arm, (arrival, appetite, own) in enumerate(zip(arrivals, appetites, clicks, strict=True)):
            come = arrival.searchsorted(day)
            own[:come] += rng.poisson(appetite[:come])
            moments[str(arm)] = sequential.Moments.of(own[:come])
        standing = Contest(moments).standing()
        for pair in standing.pairs:
            # A reader has been there for (day + 1) / 2 days on average.
            truth = 0.05 * (day + 1) / 2 * (rates[int(pair.arm)] - rates[int(pair.against)])
            missed |= bool(pair.difference and not pair.difference.low <= truth <= pair.difference.high)
        if standing.settled:
            wrong |= [standing.leader] != best
            settled_on = settled_on or day * ([standing.leader] == best)
    return missed, wrong, settled_on

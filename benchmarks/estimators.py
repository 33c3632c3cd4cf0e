"""The off-policy estimators on arrays: do their intervals cover, do A/A tests stay quiet, and how fast are they?"""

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
from recommender.simulation import news
from recommender.simulation.agent import Agent
from recommender.simulation.site import Tick

RUNS, SITES, ARTICLES, IMPRESSIONS = 500, 10, 20, 50_000
PAIRS = (("uniform", "thompson"), ("thompson", "uniform"), ("thompson", "point_estimate"))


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

    alarms = np.mean([_alarm(np.random.default_rng(seed)) for seed in range(2000)])
    print(f"\nA/A tests with a false alarm at any of 60 daily looks: {alarms:.1%} of 2,000\n")

    header("Impressions", "Ours, ms", "`vw-estimators`, ms", "Ratio", "Largest difference")
    for size in (10_000, 1_000_000):
        rng = np.random.default_rng(0)
        logged = rng.uniform(0.05, 0.5, size)
        arrays = rng.random(size) < 0.01, logged, logged * rng.uniform(0, 2, size)
        ours, found = _timed(estimate, arrays)
        theirs, values = _timed(_peer, [one.tolist() for one in arrays])
        gap = max(abs(found.estimates[name].value - value) for name, value in values.items())
        row(f"{size:,}", f"{1000 * ours:.1f}", f"{1000 * theirs:.1f}", f"{theirs / ours:.1f}", f"{gap:.0e}")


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


def _alarm(rng, readers=4000, days=60):
    arm, arrival, appetite = (
        rng.integers(2, size=readers),
        rng.integers(days, size=readers),
        rng.gamma(0.5, 0.1, readers),
    )
    clicks = np.zeros(readers)
    for day in range(days):
        clicks += rng.poisson(appetite) * (arrival <= day)
        gap, _ = sequential.compare(*(sequential.Moments.of(clicks[(arm == one) & (arrival <= day)]) for one in (0, 1)))
        if gap and not gap.low <= 0 <= gap.high:
            return True
    return False

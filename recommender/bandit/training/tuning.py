"""Chooses how much to explore, by playing a small surrogate of the site with each value of a hyperparameter.

New articles are drawn from the logistic posterior, unshrunk, and arrive as fast as the real ones do. They meet the real
readers, at the real rate. Every value is tried on the same articles with the same random numbers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace, age_step
from recommender.bandit.models.base import Model, Outlook
from recommender.bandit.models.drawn_utilities import DrawnUtilities
from recommender.bandit.models.logistic import OFFSET, Logistic, LogisticScorer
from recommender.bandit.policies.base import Hyperparameter, Policy
from recommender.bandit.training.learning_step import Log
from recommender.bandit.training.surrogate import Surrogate
from recommender.bandit.training.surrogate_rules import RULES, SurrogateRule

RECENT_IMPRESSIONS = 50_000
FEWEST_CLICKS = 20
SEGMENTS = 8
MOST_ARTICLES = 64  # a larger site is scaled down, with the same traffic for each article
KINDS_OF_ARTICLE = 256
FEWEST_STEPS, MOST_STEPS = 4, 32  # in an article's life
LONGEST_LIFE = 30 * 86_400
MOST_ROUNDS = 32
CELLS_PER_ROUND = 4096
CLEAR_GAIN = 0.01  # of the clicks; the surrogate differs enough from the site to get a smaller gain's sign wrong


@dataclass(frozen=True)
class TrafficRate:
    """Describes how busy the site is, and how soon it learns."""

    impressions_per_second: float
    lag_seconds: float  # from an impression until a model has learnt from it
    eligible: float  # articles for each request


@dataclass(frozen=True)
class TriedValue:
    """Records the click rate that one value earned on the surrogate."""

    value: float
    ctr: float
    error: float  # the standard error of its difference from the chosen value


@dataclass(frozen=True)
class Tuning:
    """Records the value that was chosen for an option, and the evidence for it."""

    option: str
    value: float
    replicas: int
    evidence: list[TriedValue]


@dataclass(frozen=True)
class _Site:
    """Describes the simulated site on which every value is tried."""

    known: np.ndarray  # (kinds of article, segments) log odds, as their attributes predict
    surprises: np.ndarray  # (draws, kinds of article, segments) by how much that is wrong
    ageing: np.ndarray  # (steps of a life,) added to the log odds
    articles: int
    slate: int
    requests: float  # from each segment in each step
    click_rate: float


def applied(policy: Policy, fixed: Mapping[str, Any], tuned: Tuning | None) -> Policy:
    """Return the policy with a tuned value, unless the operator has fixed that option."""
    hyperparameter = free_hyperparameter(policy, fixed)
    if tuned and hyperparameter and hyperparameter.option == tuned.option:
        return policy.with_hyperparameter(tuned.value)
    return policy


def free_hyperparameter(policy: Policy, fixed: Mapping[str, Any]) -> Hyperparameter | None:
    """Return the policy's hyperparameter, or None if it has none or the operator has fixed it."""
    hyperparameter = policy.hyperparameter()
    return hyperparameter if hyperparameter and fixed.get(hyperparameter.option) is None else None


def tune(
    policy: Policy,
    model: Model,
    log: Log,
    traffic: TrafficRate,
    rng: np.random.Generator,
    out_of_time: Callable[[], bool] = lambda: False,
    rounds: int | None = None,
) -> Tuning | str:
    """Return the hyperparameter's best value with the evidence for it, or the reason why there is none."""
    hyperparameter, make_rule = policy.hyperparameter(), RULES.get(type(policy).ranker)
    assert hyperparameter
    if make_rule is None:
        return f"{hyperparameter.option} cannot be tuned, because the policy has no surrogate rule"
    recent = next(log.events(None, RECENT_IMPRESSIONS), None)
    if recent is None or np.count_nonzero(recent.events.rewards) < FEWEST_CLICKS or not recent.events.impressions.any():
        return f"fewer than {FEWEST_CLICKS} recent clicks have settled"
    site = _site(model, log, recent.events, traffic, rng)
    surrogate_rules = [make_rule(policy.with_hyperparameter(value), site.click_rate) for value in hyperparameter.values]

    played: list[list[np.ndarray]] = []
    while len(played) < (rounds or MOST_ROUNDS) and not out_of_time():
        replicas = max(CELLS_PER_ROUND // (site.articles * site.known.shape[1]), 4) // (1 if played else 2)
        seed = int(rng.integers(2**31))
        rates = [_play(site, rule, replicas, seed) for rule in surrogate_rules if not out_of_time()]
        if len(rates) == len(surrogate_rules):
            played.append(rates)
    if not played:
        return "the time ran out before each value had been tried"

    ctr = np.hstack(played)  # (values, replicas)
    if not np.ptp(ctr.mean(axis=1)):
        return f"{hyperparameter.option} made no difference"
    best = _chosen(hyperparameter, ctr)
    means, errors = ctr.mean(axis=1).round(7).tolist(), _errors(ctr, best).round(7).tolist()
    evidence = list(map(TriedValue, hyperparameter.values, means, errors))
    return Tuning(hyperparameter.option, hyperparameter.values[best], ctr.shape[1], evidence)


def _chosen(hyperparameter: Hyperparameter, ctr: np.ndarray) -> int:
    """Return the index of the best value, given (values, replicas) click rates."""
    means = ctr.mean(axis=1)
    best = int(np.convolve(np.pad(means, 1, "edge"), [1, 2, 1], "valid").argmax())  # Neighbours share luck.
    if hyperparameter.trusted is None:
        return best
    trusted = hyperparameter.values.index(hyperparameter.trusted)
    clear = means[best] - 2 * _errors(ctr, trusted)[best] > (1 + CLEAR_GAIN) * means[trusted]
    return best if clear else trusted


def _errors(ctr: np.ndarray, other: int) -> np.ndarray:
    """Return the standard error of each value's difference from another."""
    return (ctr - ctr[other]).std(axis=1, ddof=1) / np.sqrt(ctr.shape[1])


def _site(model: Model, log: Log, events: Events, traffic: TrafficRate, rng: np.random.Generator) -> _Site:
    """Build the simulated site from the model and the recent events."""
    if not isinstance(model, Logistic) or not model.posterior.size:
        tally = Tally(FeatureSpace(), log.profiles, log.articles)
        tally.add(events)
        model = Logistic.fit(tally.counts(), crosses=True, seed=0)
    shown = events.impressions > 0
    readers = log.profiles(rng.choice(events.profile[shown], SEGMENTS).tolist())
    visitors = [model.space.context.encode(one) for one in readers]
    visitors = visitors if len(set(visitors)) > 1 else visitors[:1]
    examples = log.articles(rng.choice(np.unique(events.article_version), KINDS_OF_ARTICLE).tolist())
    names, ones = [f"\0new {index}" for index in range(KINDS_OF_ARTICLE)], np.ones(KINDS_OF_ARTICLE)
    pool = Pool(names, [attributes for _, attributes in examples], ones, 0 * ones)
    utilities = DrawnUtilities(LogisticScorer(model, pool), np.arange(KINDS_OF_ARTICLE))

    # Where articles come and go steadily, the average one is half-way through its life.
    life = max(min(2 * float(events.age_seconds[shown].mean()), LONGEST_LIFE), 2 * traffic.lag_seconds)
    steps = int(np.clip(life / traffic.lag_seconds, FEWEST_STEPS, MOST_STEPS))
    articles = int(np.clip(round(traffic.eligible), 2, MOST_ARTICLES))
    scale = min(articles / max(traffic.eligible, 1), 1)
    slate = int(np.clip(round(scale * shown.sum() / max((events.position[shown] == 1).sum(), 1)), 1, articles // 2))
    return _Site(
        known=np.stack([utilities.mean(visitor) + OFFSET for visitor in visitors], axis=-1),
        surprises=np.stack([utilities.deviations(visitor) for visitor in visitors], axis=-1),
        ageing=model.posterior.age_effects[age_step(life * (np.arange(steps) + 0.5) / steps)],
        articles=articles,
        slate=slate,
        requests=traffic.impressions_per_second * scale * life / steps / slate / len(visitors),
        click_rate=float(np.clip(events.rewards.sum() / shown.sum(), 1e-6, 0.99)),
    )


def _play(site: _Site, rule: SurrogateRule, replicas: int, seed: int) -> np.ndarray:
    """Return each replica's expected click rate over two lives of an article, after half of one to settle."""
    world_rng, click_rng, policy_rng = np.random.default_rng(seed).spawn(3)
    steps, (draws, kinds, segments) = len(site.ageing), site.surprises.shape
    shape = (replicas, segments, site.articles)
    own = float(site.surprises.var(axis=2, ddof=1).mean()) if segments > 1 else 0.0
    outlook = Outlook(site.requests * segments * site.click_rate * (1 - site.click_rate), steps)
    belief = Surrogate(shape, max(float(np.mean(site.surprises**2)) - own, 1e-6), own, outlook, policy_rng)
    known, surprise, clicks = np.zeros(shape), np.zeros(shape), np.zeros(replicas)
    for step in range(-(steps // 2), 2 * steps):
        age = (step + np.arange(site.articles) * steps // site.articles) % steps
        new = np.flatnonzero((age == 0) | (step == -(steps // 2)))
        kind, draw = (world_rng.integers(size, size=(replicas, len(new))) for size in (kinds, draws))
        known[..., new], surprise[..., new] = site.known[kind].mT, site.surprises[draw, kind].mT
        belief.forget(new)
        belief.known = known + site.ageing[age]

        scores, epsilon = rule(belief)
        chosen = _shares(scores, site.slate).reshape(-1, *scores.shape[-3:]).mean(axis=0) + np.zeros(shape)
        shown = site.requests * ((1 - epsilon) * chosen + epsilon * site.slate / site.articles)
        plays, rates = (shown + world_rng.random(shape)).astype(np.int64), expit(belief.known + surprise)
        belief.observe(plays, click_rng.binomial(plays, rates))
        clicks += (shown * rates).sum(axis=(1, 2)) * (step >= 0)
    return clicks / (2 * steps * segments * site.slate * site.requests)


def _shares(scores: np.ndarray, slate: int) -> np.ndarray:
    """Return each article's chance of a place in the slate, with ties split evenly."""
    last = (scores.max(axis=-1) if slate == 1 else np.partition(scores, -slate)[..., -slate])[..., None]
    above, tied = scores > last, scores == last
    return above + tied * ((slate - above.sum(axis=-1, keepdims=True)) / tied.sum(axis=-1, keepdims=True))

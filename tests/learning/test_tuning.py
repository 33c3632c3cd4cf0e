from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from recommender.bandit.features.counts import Events
from recommender.bandit.policies import POLICIES, make_policy
from recommender.bandit.policies.base import Hyperparameter, Ranker
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.training import tuning
from recommender.bandit.training.in_memory import MemoryLog
from tests.helpers import articles, as_json, sqlite_only, traffic


@pytest.fixture(autouse=True)
def one_round(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_ROUNDS", 1)


def site(open_service, clock, requests=500, **settings):
    service = open_service(**{"uniform_share": 0.3, **settings})
    service.put_articles(articles(6))
    clock.advance(hours=3)
    for seed in range(2):
        traffic(service, clock, lambda user, item: 0.04 * (1 + int(item.article_id[1])), requests, seed=seed)
        service.refresh()
    return service


def test_the_tuned_value_is_stored_served_and_inherited(open_service, clock, sql):
    service = site(open_service, clock, policy="interval")
    tuned = service.tune(seconds=60)
    rho = tuned.tuning.value
    assert [trial.value for trial in tuned.tuning.evidence] == [step / 20 for step in range(1, 21)]
    assert tuned.tuning.evidence[0].ctr < tuned.tuning.evidence[round(20 * rho) - 1].ctr
    assert service.ready() == tuned.version
    service.refit()
    [row] = sql("SELECT * FROM model_versions WHERE active = 1")
    assert (row.kind, row.tuned_option, row.tuned_value, as_json(row.policy_options)["rho"]) == (
        "refit",
        "rho",
        rho,
        rho,
    )
    assert len(as_json(row.tuning)["evidence"]) == 20

    def served(**options):
        return open_service(policy="interval", policy_options=options)._watcher.snapshot(0).state.site.policy.rho

    assert (served(), served(rho=0.123)) == (rho, 0.123)


@sqlite_only
@pytest.mark.parametrize("policy", POLICIES)
def test_every_hyperparameter_is_tuned_to_a_value_that_did_well(open_service, clock, policy):
    hyperparameter = make_policy(policy).hyperparameter()
    if hyperparameter is None:
        assert "no option" in open_service(policy=policy).tune(seconds=60).reason
        return
    tuned = site(open_service, clock, policy=policy).tune(seconds=60).tuning
    trials = {trial.value: trial for trial in tuned.evidence}
    assert (tuned.option, tuple(trials)) == (hyperparameter.option, hyperparameter.values)
    assert len({trial.ctr for trial in tuned.evidence}) > 2
    chosen, (worst, *_, best) = trials[tuned.value], sorted(tuned.evidence, key=lambda trial: trial.ctr)
    if tuned.value == hyperparameter.trusted:
        assert best.ctr - 2 * best.error <= (1 + tuning.CLEAR_GAIN) * chosen.ctr
    else:
        assert best.ctr - chosen.ctr < (best.ctr - worst.ctr) / 2
        assert chosen.ctr - worst.ctr > 2 * worst.error


class Bold(LogisticPolicy, frozen=True, kw_only=True):
    """A policy that tuning has never heard of, in a family that it knows."""

    tunable = Hyperparameter("width", (-3.0, -2.0, 1.0, 30.0, 100.0))

    width: float = 0.0

    def bonus(self, deviations):
        return self.width * deviations.std(axis=0, keepdims=True)


class Unlike(Bold, frozen=True, kw_only=True):
    def ranker(self, scorer, columns):
        return Ranker.greedy(scorer, scorer.effects.pool, columns)


def test_a_new_policy_is_tuned_by_its_own_formula():
    rng = np.random.default_rng(0)
    tuned = tuning.tune(Bold(), Bold().empty(), forty_articles(rng), tuning.TrafficRate(0.1, 600, 10), rng, rounds=1)
    assert tuned.value == 1


def test_a_policy_with_a_ranker_of_its_own_is_not_tuned():
    rng = np.random.default_rng(0)
    reason = tuning.tune(Unlike(), Unlike().empty(), forty_articles(rng), tuning.TrafficRate(0.1, 600, 10), rng)
    assert reason == "width cannot be tuned, because the policy has no surrogate rule"


def forty_articles(rng):
    shown, rates, ones = np.arange(20_000) % 40, expit(rng.normal(-3, 0.8, 40)), np.ones(20_000)
    events = Events(0 * shown, shown, ones, 40_000 * ones, ones, 1.0 * (rng.random(20_000) < rates[shown]))
    lookups = SimpleNamespace(profiles=lambda ids: [{} for _ in ids], articles=lambda ids: [(f"a{n}", {}) for n in ids])
    return MemoryLog([(events, 0)], lookups)


def test_a_busier_site_explores_more():
    rng, policy = np.random.default_rng(0), make_policy("interval")
    log = forty_articles(rng)
    quiet, busy = (
        tuning.tune(policy, policy.empty(), log, tuning.TrafficRate(rate, 600, 40), rng, rounds=2).value
        for rate in (0.01, 10)
    )
    assert 0.4 <= quiet < busy


@pytest.mark.parametrize(("gain", "noise", "wanted"), [(0.005, 0, 0.12), (0.03, 0.2, 0.12), (0.03, 0.01, 0.5)])
def test_the_default_policy_leaves_its_spread_only_for_a_clear_gain(gain, noise, wanted):
    hyperparameter = make_policy("thompson").hyperparameter()
    shape = np.array([0, 0, 0, 0.3, 0.7, 1, 0.7])[:, None]
    ctr = 0.1 * (1 + shape * (gain + noise * np.resize([1, -1], 100)))
    assert hyperparameter.values[tuning._chosen(hyperparameter, ctr)] == wanted
    assert hyperparameter.values[tuning._chosen(hyperparameter._replace(trusted=None), ctr)] == 0.5


def test_nothing_is_tuned_without_evidence_or_against_the_operator(open_service, clock):
    assert "no model version" in open_service().tune(seconds=60).reason
    open_service().refit()
    assert "clicks" in open_service().tune(seconds=60).reason
    assert "time ran out" in site(open_service, clock).tune(seconds=1e-6).reason
    assert "fixed" in site(open_service, clock, policy_options={"spread": 1}).tune(seconds=60).reason


def test_the_nightly_tuning_waits_for_the_refit(service):
    assert service.run_job("tune", 100) is None
    service.run_job("refit", 100)
    assert service.run_job("tune", 100).reason
    assert service.run_job("tune", 100) is None


def test_a_sliding_window_refits_on_the_latest_plays(open_service, clock):
    service = open_service(policy="sliding_ucb", policy_options={"window": 400}, uniform_share=1)
    service.put_articles(articles(2))
    for clicked in ["a0"] * 10 + ["a1"] * 4:
        traffic(service, clock, lambda user, item, clicked=clicked: item.article_id == clicked, 100)
        service.refresh()
    refreshed = service.predict()
    assert service.refit().impressions == 400
    assert [service.predict(), refreshed] == [pytest.approx({"a0": 0, "a1": 1}, abs=0.01)] * 2

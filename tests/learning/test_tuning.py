from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from recommender.bandit.features.counts import Events
from recommender.bandit.features.delays import Delays
from recommender.bandit.policies import POLICIES, make_policy
from recommender.bandit.policies.base import Hyperparameter, Ranker
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.training import tuning
from recommender.bandit.training.in_memory import MemoryLog
from recommender.bandit.training.surrogate_play import _exposure, _Luck
from recommender.bandit.training.surrogate_site import SurrogateSite, TrafficRate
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
    if tuned.value == getattr(make_policy(policy), tuned.option):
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
    tuned = tuning.tune(Bold(), Bold().empty(), forty_articles(rng), TrafficRate(0.1, 600, 10), rng, rounds=1)
    assert tuned.value == 1


def test_a_policy_with_a_ranker_of_its_own_is_not_tuned():
    rng = np.random.default_rng(0)
    reason = tuning.tune(Unlike(), Unlike().empty(), forty_articles(rng), TrafficRate(0.1, 600, 10), rng)
    assert reason == "width cannot be tuned, because the policy has no surrogate rule"


def forty_articles(rng, life=80_000, quality=0.8, slate=1, log_odds=-3):
    """Return a log in which a position below the first halves the clicks."""
    shown, rates, ones = np.arange(20_000) % 40, expit(rng.normal(log_odds, quality, 40)), np.ones(20_000)
    positions = rng.integers(slate, size=20_000) + 1
    clicks = 1.0 * (rng.random(20_000) < rates[shown] / np.minimum(positions, 2))
    events = Events(0 * shown, shown, positions, life * rng.random(20_000), ones, clicks)
    lookups = SimpleNamespace(profiles=lambda ids: [{} for _ in ids], articles=lambda ids: [(f"a{n}", {}) for n in ids])
    return MemoryLog([(events, 0)], lookups)


def tuned_value(name, traffic, **site):
    rng, policy = np.random.default_rng(0), make_policy(name)
    return tuning.tune(policy, policy.empty(), forty_articles(rng, **site), traffic, rng, rounds=2).value


def test_rho_follows_the_site():
    assert tuned_value("interval", TrafficRate(0.06, 1800, 16), life=130_000, quality=1.1) in (0.9, 0.95)
    assert tuned_value("interval", TrafficRate(0.5, 3600, 40), life=18_000, quality=1.5, log_odds=-0.5) < 0.8


@pytest.mark.parametrize(("name", "default"), [("interval", 0.8), ("thompson", 0.12)])
def test_a_quiet_site_keeps_the_default(name, default):
    assert tuned_value(name, TrafficRate(0.02, 7200, 12), life=22_000, quality=0.35) == default


@pytest.mark.parametrize(("gain", "noise", "wanted"), [(0.004, 0, 0), (0.03, 0.2, 0), (0.03, 0.01, 2)])
def test_a_value_leaves_its_default_only_for_a_clear_gain(gain, noise, wanted):
    ctr = 0.1 * (1 + np.array([0, 0.5, 1, 0.5])[:, None] * (gain + noise * np.resize([1, -1], 100)))
    assert (tuning._chosen(ctr, default=0), tuning._chosen(ctr, default=None)) == (wanted, 2)


def surrogate_site(traffic, **site):
    log = forty_articles(rng := np.random.default_rng(0), **site)
    return SurrogateSite.of(Bold().empty(), log, next(log.events(None, 50_000)).events, traffic, rng)


@pytest.mark.parametrize(("eligible", "slate"), [(10, 1), (40, 3), (30, 10), (640, 1), (640, 20)])
def test_a_scaled_site_gives_each_article_as_many_impressions_and_places(eligible, slate):
    site = surrogate_site(TrafficRate(5, 600, eligible), life=60_000, slate=slate)
    places = len(site.ageing) * len(site.exposures) / site.articles
    assert places == pytest.approx(100 * slate / eligible, rel=0.1)
    assert places * site.requests.sum() == pytest.approx(5 * 60_000 / eligible, rel=0.05)
    assert site.exposures[1:] == pytest.approx(0.5, abs=0.25)


def test_an_articles_clicks_do_not_depend_on_when_it_is_shown():
    luck, rates = _Luck((2, 500, 1, 1), 0.1, np.random.default_rng(0)), np.full((500, 1, 1), 0.05)
    luck.renew(np.array([0]))
    early, late = sum(
        luck.clicks(np.reshape(plays, (2, 1, 1, 1)) + 0 * rates, rates) for plays in ([300, 100], [0, 200])
    )
    assert (early == late).all()
    assert (early.mean(), early.var()) == pytest.approx((15, 14), rel=0.15)


def test_tied_articles_share_their_positions():
    assert _exposure(np.array([1.0, 3, 1, 0]), np.array([1, 0.5])).tolist() == [0.25, 1, 0.25, 0]


def test_an_impression_counts_sooner_once_the_delays_of_clicks_are_known():
    learnt = Delays().learnt(np.full(200, ""), np.linspace(1, 60, 200), np.full(200, 1e6))
    assert (tuning.click_wait(Delays(), 600), tuning.click_wait(learnt, 600)) == (600, 32)


def test_a_log_without_ages_is_not_tuned_on():
    rng = np.random.default_rng(0)
    assert "no ages" in tuning.tune(Bold(), Bold().empty(), forty_articles(rng, life=0), TrafficRate(1, 600, 10), rng)


def test_tuning_leaves_the_callers_random_numbers_alone():
    rng = np.random.default_rng(1)
    tuning.tune(Bold(), Bold().empty(), forty_articles(np.random.default_rng(0)), TrafficRate(1, 600, 10), rng)
    assert rng.random() == np.random.default_rng(1).random()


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

"""Late clicks, moving tastes, and logs too large to fit whole."""

import numpy as np
import pytest
from scipy.special import expit

from recommender.clock import DAY
from recommender.comparing import play
from recommender.features import thinning
from recommender.features.delays import EDGES, Delays
from recommender.models import logistic
from recommender.models.base import Trend
from recommender.models.logistic import Logistic, LogisticScorer
from recommender.policies import forgetting
from recommender.policies.forgetting import Calendar, Forgetting
from recommender.simulation import make_site
from tests.helpers import articles, counts_of, pool_of


def show(service, article, placement, count):
    requests = [
        {"user_id": f"{article}{placement}{n}", "user": {"placement": placement}, "candidates": [article]}
        for n in range(count)
    ]
    return [answer.items[0].impression_id for answer in service.recommend_many(requests)]


def test_delays_are_right_even_though_slow_clicks_have_not_all_come():
    rng = np.random.default_rng(0)
    delays, ages = rng.exponential(3600, 50_000), rng.uniform(0, 6 * 3600, 50_000)
    came = delays < ages
    learnt = Delays().learnt(np.array(["mail"] * came.sum()), delays[came], ages[came])
    assert (delays[came] < EDGES[24]).mean() > 0.73
    assert learnt.share("mail", EDGES[[20, 24]]) == pytest.approx(1 - np.exp(-EDGES[[20, 24]] / 3600), abs=0.02)
    assert learnt.share("web", EDGES[[20]]) == 0
    assert learnt.learnt(np.array(["mail"]), np.ones(1), np.ones(1)) == learnt


def test_young_impressions_count_in_proportion_for_each_placement(service, clock, sql):
    service.put_articles(articles(5))
    web, mail = show(service, "a0", "web", 2000), show(service, "a0", "mail", 2000)
    for seconds, clicks in ((20, web[:100]), (280, web[100:200]), (7200, mail[:200])):
        clock.advance(seconds=seconds)
        service.click(clicks)
    clock.advance(hours=6)
    service.refit()

    # After a minute half of the web's clicks are due, and none of the newsletter's.
    good, poor, mailed = (
        show(service, "a1", "web", 3000),
        show(service, "a2", "web", 3000),
        show(service, "a3", "mail", 3000),
    )
    clock.advance(minutes=1)
    service.click(good[:300] + poor[:30])
    assert service.refresh().impressions == 0
    rates = service.predict({"placement": "web"})
    assert (rates["a1"], rates["a2"]) == pytest.approx((0.2, 0.02), abs=0.01)
    service.click(good[300:600] + poor[30:60])
    clock.advance(minutes=20)
    service.refresh()
    assert service.model_versions()[0].impressions == 10_000
    assert service.predict({"placement": "web"})["a1"] == pytest.approx(0.2, abs=0.01)
    assert service.predict({"placement": "mail"})["a3"] > 0.04
    service.click(mailed[:300])
    clock.advance(hours=3)
    service.refresh()
    assert sql("SELECT impressions, clicks FROM model_versions WHERE active = 1") == [(13_000, 1360)]


def test_forgetting_quickens_while_a_trend_lasts_and_a_refit_weighs_events_alike():
    state, kept = Forgetting(), 1.0
    for hour in range(1, 24):
        calendar = Calendar(np.array([0]), hour / 24, 30, state)
        kept *= calendar.advance((hour - 1) / 24).kept
        state = calendar.forgetting.seeing(Trend(5 if hour < 5 else -1, 1, 1))
        assert state.rate > 10 or hour != 4
    assert state.rate == forgetting.SLOWEST
    assert calendar.weight(0.0) == pytest.approx(kept)
    assert kept < 0.5


def test_the_default_recovers_from_a_shift_by_forgetting(monkeypatch):
    site = make_site("shift", {"requests": 30_000, "per_tick": 500, "live": 6, "ctr": 0.1, "taste": 0, "quality": 1})
    adapting = play(site, "thompson", {}, seed=3).regret[-1]
    monkeypatch.setattr(forgetting, "FASTEST", forgetting.SLOWEST)
    assert adapting < 0.8 * play(site, "thompson", {}, seed=3).regret[-1]


def test_a_thinned_log_keeps_each_articles_totals_and_nearly_the_same_fit(monkeypatch):
    rng, catalogue = np.random.default_rng(0), {f"a{n}": {} for n in range(60)}
    rates = expit(rng.normal(-3.5, 0.7, (2, 60)))
    rows = [
        ({"gender": f"g{n % 2}", "region": f"r{n // 2}"}, f"a{a}", 2, rng.binomial(2, rates[n % 2, a]))
        for a in range(60)
        for n in range(600)
    ]
    counts = counts_of(rows)
    whole = Logistic.fit(counts, True, 0)
    monkeypatch.setattr(thinning, "FEWEST_CELLS", 0)
    monkeypatch.setattr(logistic, "PRIOR_CELLS", len(counts) // 2)
    thin = thinning.thinned(counts)
    assert len(thin) < 0.4 * len(counts)
    for name in ("impressions", "rewards"):
        np.testing.assert_allclose(*(np.bincount(one.article, getattr(one, name)) for one in (thin, counts)))
    visitor = counts.space.context.encode({"gender": "g0"})
    errors = [
        np.log(LogisticScorer(model, pool_of(catalogue)).click_rates(visitor) / rates[0]).std()
        for model in (whole, Logistic.fit(counts, True, 0))
    ]
    assert errors[1] < 1.15 * errors[0] < 0.35


def test_a_large_catalogue_drops_an_article_the_moment_it_expires(service, clock):
    brief = {"id": "brief", "value": 100, "expires_at": clock.now.replace(second=10)}
    service.put_articles([*articles(2500), brief])
    assert service.recommend("u").items[0].article_id == "brief"
    clock.advance(seconds=10)
    assert service.recommend("u", candidates=["brief"]).items == []
    assert "brief" not in service.predict()
    service.put_articles([{"id": "new"}])
    clock.advance(seconds=DAY)
    assert "new" in service.predict()

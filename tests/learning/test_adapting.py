"""Late clicks, moving tastes, and logs too large to fit whole."""

import numpy as np
import pytest
from scipy.special import expit

from recommender.bandit.features import thinning
from recommender.bandit.features.delays import EDGES, Delays
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import logistic
from recommender.bandit.models.base import Ageing, Pace, Trend
from recommender.bandit.models.logistic import Logistic, LogisticScorer
from recommender.bandit.policies import make_policy
from recommender.bandit.slates.chooser import Chooser
from recommender.bandit.training.forgetting import Calendar, Forgetting
from recommender.runtime.clock import DAY
from recommender.simulation import make_site
from recommender.simulation.comparing import play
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


def test_unsettled_impressions_count_in_proportion_for_each_placement(service, clock, sql):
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


def forgotten(signs):
    """The share of the first evidence that each hour's refresh leaves, and the calendar at the end."""
    state, kept = Forgetting(), [1.0]
    for hour, trend in enumerate(signs, 1):
        calendar = Calendar(np.arange(hour // 24 + 1), hour / 24, 1e9, state)
        kept.append(kept[-1] * calendar.advance((hour - 1) / 24).kept)
        state = calendar.forgetting.seeing(trend)
    return kept[1:], calendar


@pytest.mark.parametrize("deviation", [1, 4])
def test_noise_alone_forgets_little(deviation):
    sites = np.random.default_rng(0).normal(0, deviation, (12, 200))
    kept = [forgotten([Trend(one, 1, 1) for one in errors])[0][-1] for errors in sites]
    assert np.mean(kept) > 0.7


def test_a_faint_trend_that_lasts_forgets_steadily_and_a_refit_weighs_events_alike():
    kept, calendar = forgotten([Trend(0.8 if hour % 50 < 25 else -0.1, 1, 1) for hour in range(400)])
    assert kept[10] == pytest.approx(1)
    assert 0.7 < kept[74] / kept[73] < 0.95
    assert len(calendar.forgetting.times) == 200
    hours = np.arange(1, 401)
    assert calendar.weight(hours / 24) == pytest.approx(kept[-1] / np.array(kept), rel=0.02)


def test_a_sudden_fall_forgets_at_once_but_a_quiet_night_does_not():
    usual, night, fall = (Trend(0, 1, 1, 10_000, clicks) for clicks in (10_000, 7500, 3000))
    assert forgotten([usual, *[night] * 12, usual])[0][-1] == pytest.approx(1)
    kept, _ = forgotten([usual, fall, fall, *[usual] * 20])
    assert kept[3] < 0.1
    assert kept[-1] == pytest.approx(kept[3])


def test_what_a_refresh_forgets_returns_to_the_prior():
    old, new = [({}, "a0", 4000, 800), ({}, "a1", 4000, 40)], [({}, "a2", 100, 5)]
    model = Logistic.fit(counts_of(old), True, 0)
    refreshed = model.updated(counts_of(new, space=model.space.copy()), Ageing(kept=1e-6), 0)
    rates = LogisticScorer(refreshed, pool_of({"a0": {}, "a1": {}})).click_rates(())
    assert rates == pytest.approx([0.05, 0.05], abs=0.015)


def test_the_default_recovers_from_a_shift_by_forgetting(monkeypatch):
    site = make_site("shift", {"requests": 20_000, "per_tick": 500, "live": 6, "ctr": 0.1, "taste": 0, "quality": 1})
    adapting = play(site, "thompson", {}, seed=3).regret[-1]
    monkeypatch.setattr(Forgetting, "seeing", lambda self, trend: self)
    assert adapting < 0.8 * play(site, "thompson", {}, seed=3).regret[-1]


def newcomers_share(pace, hours=6):
    """Of the requests, beside articles of which the best is well known and well ahead."""
    rows = [({}, f"a{n}", 20_000, clicks, 1, 3600 * hours) for n, clicks in enumerate([1300, 900, 700, 600, 500, 300])]
    policy, names = make_policy("thompson"), ["new", *(row[1] for row in rows)]
    model = policy.paced(policy.refit(counts_of(rows), 0), pace)
    pool = Pool(names, [{}] * 7, np.ones(7), np.full(7, 3600.0 * hours))
    chooser = Chooser(policy, model, pool, uniform_share=0)
    return chooser.propensities(chooser.everything, (), 1)[0, 0]


def test_a_new_article_is_tried_as_far_as_the_traffic_can_repay_it():
    quiet, usual, busy = (newcomers_share(Pace(60, impressions)) for impressions in (1, 500, 50_000))
    assert quiet < usual > busy
    assert 50_000 * busy > 500 * usual
    assert newcomers_share(Pace(60, 500), hours=0.1) < usual


def test_each_version_knows_how_much_is_shown_before_it_is_learnt_from(open_service, clock):
    service = open_service(learn_click_delays=False)
    service.put_articles(articles(2))
    for _ in range(14):
        show(service, "a0", "web", 20)
        clock.advance(minutes=1)
        service.refresh()
    pace = service._watcher.snapshot(0).state.site.model.pace
    assert pace == pytest.approx((660, 220), rel=0.1)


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

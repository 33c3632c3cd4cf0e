import numpy as np
import pytest
from scipy.special import expit

from recommender.reports import experiment_reports
from recommender.reports.rates import Rate, lift
from recommender.store.log import figures, tally_sums
from tests.helpers import articles, sqlite_only, traffic

USERS = ({"gender": "female"}, {"gender": "male"}, {})


def likes(user, item):
    return 0.5 if (int(item.article_id[1:]) % 2 == 1) == (user.get("gender") == "male") else 0.05


def test_the_figures_are_those_of_the_log_whether_or_not_it_is_tallied(open_service, clock, sql, monkeypatch):
    service = open_service(uniform_share=0.2)
    service.put_articles(articles(14))
    traffic(service, clock, likes, 100, USERS)
    service.refresh()
    clock.advance(days=8)
    since = clock.now
    shown = traffic(service, clock, likes, 400, USERS, count=2)
    service.refresh()
    tallied = service.overview.traffic(1440).total
    service.click([item.impression_id for _, item in shown[:40]])  # late
    traffic(service, clock, likes, 200, USERS)
    traffic(service, clock, likes, 30, learn=False)

    def logged(*labels):
        query = f"""SELECT {", ".join(labels)}, count(*), sum(clicked) FROM impression_log
            WHERE learn = 1 AND shown_at >= '{since:%F %T}{"+00" * ("postgres" in sql.engine.name)}'
            GROUP BY {", ".join(labels)}"""
        return {tuple(row[:-2]): Rate(*row[-2:]) for row in sql(query)}

    def check():
        found = service.overview.traffic(1440)
        assert found.reach.live
        assert {(0,): found.total.policy, (1,): found.total.uniform} == logged("is_uniform")
        assert sum((step.policy for step in found.steps), Rate()) == found.total.policy
        heat = service.overview.heat_map(7, "gender")
        cells = {
            (name or None, category): one.impressions
            for name, row in heat.rows.items()
            for category, one in row.likings.items()
        }
        assert cells == {key: rate.impressions for key, rate in logged("gender", "category").items()}
        ranked = sorted(logged("article_id").items(), key=lambda one: (-one[1].clicks, one[0]))
        assert [((one.id,), rate) for one, rate in service.overview.articles(7).top] == ranked[:10]

    check()
    with monkeypatch.context() as patch:
        patch.setattr(figures, "MOST_UNTALLIED", 220)  # only with those that are not learnt from is that passed
        behind = service.overview.traffic(1440)
        assert (behind.total.policy, behind.reach) == (tallied.policy, (False, since, False))

    count = tally_sums.count

    def tallied_meanwhile(*arguments):
        monkeypatch.setattr(tally_sums, "count", count)
        service.refresh()
        return count(*arguments)

    monkeypatch.setattr(tally_sums, "count", tallied_meanwhile)
    check()
    assert service.overview.traffic(30 * 1440).total.policy.impressions > logged("is_uniform")[0,].impressions


@pytest.mark.parametrize("random_impressions", [150, 20_000])
def test_the_lifts_interval_covers_the_truth_and_is_not_much_too_wide(random_impressions):
    rng = np.random.default_rng(0)
    found = [
        lift(Rate(50_000, int(rng.binomial(50_000, 0.06))), Rate(random_impressions, int(clicks)))
        for clicks in rng.binomial(random_impressions, 0.04, 1500)
    ]
    assert 0.945 <= np.mean([one.low <= 0.5 <= one.high for one in found if one]) <= 0.99
    assert lift(Rate(100, 6), Rate(200, 8)).value == pytest.approx(0.5)
    assert lift(Rate(100, 6), Rate(200, 0)) is lift(Rate(), Rate(200, 8)) is None


@sqlite_only
@pytest.mark.parametrize(
    "settings",
    [{"policy": name} for name in ("thompson", "sampled_belief", "linucb", "linucb_hybrid", "stumps")]
    + [{"imputation": "average"}],
)
def test_the_shares_add_up_to_the_prediction_and_name_the_taste(open_service, clock, sql, settings):
    service = open_service(uniform_share=0.5, **settings)
    service.put_articles(articles(14))
    traffic(service, clock, likes, 2000, USERS[:2])
    service.refit()
    user = {"gender": "Male", "hat": "red"}
    predicted = service.predict(user)
    for article in (None, "a2", "a3"):
        found = service.overview.explain(user, article)
        total = found.shares.base + sum(one.value for one in found.shares.parts)
        total = expit(total) if found.shares.scale == "log odds" else np.clip(total, 0, 1)
        assert total == pytest.approx(predicted[found.chosen.article.id], abs=1e-5)
        assert [one.ctr for one in found.best] == sorted(predicted.values(), reverse=True)[:10]
        assert all(one.bounds[0] < one.ctr < one.bounds[1] for one in found.best if one.bounds)
    assert found.chosen.article.id == "a3"
    assert found.unknown == ["hat = red"]
    largest = max(found.shares.parts, key=lambda one: one.value if one.visitor else 0)
    assert largest.visitor == "gender = male"
    if settings == {"policy": "thompson"}:
        assert largest.article == "category = sports"
    assert sql.count("impressions") == 2000


def test_a_large_experiment_shows_the_report_that_a_job_keeps(service, clock, monkeypatch):
    def renewed():
        return service.overview.renew_reports(service.experiments.report).names

    def readers():
        return sum(arm.readers for arm in service.overview.report("trial").arms)

    monkeypatch.setattr(experiment_reports, "MOST_LIVE", 150)
    service.put_articles(articles(4))
    service.experiments.start("trial", ["ucb1"], control=0.5)
    traffic(service, clock, likes, 100)
    assert readers() == 100
    traffic(service, clock, likes, 100)
    assert service.overview.report("trial") is None
    assert renewed() == ["trial"]
    traffic(service, clock, likes, 100)
    assert readers() == 200

    service.experiments.stop()
    for hours, due in ((0, True), (1, True), (1, False), (24, True), (7 * 24, True), (48, False)):
        clock.advance(hours=hours)
        assert bool(renewed()) == due
    assert service.overview.report("trial").arms == service.experiments.report("trial").arms


def test_articles_are_listed_while_live_and_found_by_title_or_id(service, clock):
    service.put_articles([{"id": "old", "title": "Éclairs at 100%"}])
    clock.advance(days=2)
    earlier = clock.now
    clock.advance(hours=1)
    later = clock.now.replace(year=2030)
    service.put_articles(
        [
            {"id": "first", "title": "A 100 m final", "published_at": earlier},
            {"id": "second", "title": "First light"},
            {"id": "expired", "expires_at": clock.now},
            {"id": "embargoed", "published_at": later},
            {"id": "retired", "title": "First past the post"},
        ]
    )
    service.retire_articles(["retired"])
    assert [(one.id, rate) for one, rate in service.overview.articles(1).new] == [("second", Rate()), ("first", Rate())]
    for text, ids in {"first": ["first", "second"], "100%": ["old"], "Éclair": ["old"], "_": [], "'": []}.items():
        assert [one.id for one in service.overview.find_articles(text)] == ids

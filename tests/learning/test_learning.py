import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from recommender import BrokenModel, NotFound
from recommender.bandit.models.logistic import Logistic
from recommender.bandit.policies import POLICIES
from recommender.bandit.training import learning_step
from recommender.store.engine.database import Database
from recommender.store.log import batches, impression_log
from tests.helpers import articles, by_segment, eventually, postgresql_only, sqlite_only, traffic

USERS = ({"gender": "female"}, {"gender": "male"})


def tastes(user, item):
    return 0.4 if item.article_id == {"female": "a1", "male": "a2"}[user["gender"]] else 0.03


def likes(name):
    return lambda user, item: 0.4 if item.article_id == name else 0.03


def best(service, user=None):
    rates = service.predict(user)
    return max(rates, key=rates.get)


@pytest.fixture
def service(open_service):
    service = open_service(uniform_share=1)
    service.put_articles(articles(4))
    return service


@pytest.mark.parametrize(
    ("url", "policy"),
    [*(("sqlite", name) for name in POLICIES if name != "newest"), ("postgresql", "thompson")],
    indirect=["url"],
)
def test_each_policy_learns_and_survives_a_restart(service, open_service, clock, policy):
    service = open_service(policy=policy, policy_options=by_segment(policy, "gender"), uniform_share=0.5)
    for seed in range(3):
        traffic(service, clock, tastes, 600, USERS, seed, count=2)
        learnt = service.refresh()
    assert learnt.kind == "refresh"
    restarted = open_service(policy=policy, policy_options=service.settings.policy_options)
    assert restarted.recommend("u").model_version == learnt.version
    assert [best(restarted, user) for user in USERS] == ["a1", "a2"]
    assert restarted.predict(USERS[0])["a1"] == pytest.approx(0.4, abs=0.12)
    assert all(0 <= rate < 0.5 for rate in restarted.predict({"gender": "other", "unheard of": 3}).values())


def test_a_policy_with_the_same_model_takes_over_at_once(service, open_service, clock):
    traffic(service, clock, likes("a3"))
    version = service.refit().version
    assert open_service(policy="interval").ready() == version
    assert open_service(policy="linucb").ready() == 0
    assert open_service(policy_options={"crosses": False}).refresh().kind == "refit"


def test_pending_impressions_count_neither_way(service, clock):
    quick, slow = (
        service.recommend_many([{"user_id": f"{name}{n}", "candidates": [name]} for n in range(50)])
        for name in ("a0", "a2")
    )
    clock.advance(seconds=1)
    service.click([answer.items[0].impression_id for answer in quick[:10]])
    clock.advance(minutes=5)
    assert service.refresh().version is None
    assert service.refit().impressions == 0
    assert service.predict()["a0"] == service.predict()["a2"]
    clock.advance(minutes=4)
    service.click([answer.items[0].impression_id for answer in slow[:10]])
    clock.advance(minutes=2)
    assert service.refresh().clicks == 20
    assert service.predict()["a0"] == pytest.approx(service.predict()["a2"], rel=1e-4)


def test_every_event_is_learnt_from_once(service, clock, monkeypatch, sql):
    monkeypatch.setattr(learning_step, "CHUNK", 15)
    monkeypatch.setattr(batches, "_PER_PAGE", 3)
    monkeypatch.setattr(learning_step, "GROWTH", 1e9)
    rng, shown = np.random.default_rng(0), []
    for turn in range(60):
        shown += [
            answer.items[0].impression_id
            for answer in service.recommend_many([{"user_id": f"u{turn}-{n}"} for n in range(10)])
        ]
        service.click(rng.choice(shown, 3).tolist())  # some in time, some late, some again
        clock.advance(minutes=int(rng.choice([-20, 1, 4, 300], p=[0.1, 0.4, 0.4, 0.1])))
        if turn % 4 == 3:
            service.refresh()
    clock.advance(hours=5)
    service.refresh()
    logged, latest = sql("SELECT count(*), sum(clicked) FROM impression_log")[0], service.model_versions()[0]
    assert (latest.kind, latest.impressions, latest.clicks) == ("refresh", *logged)
    assert service.refresh().version is None
    refit = service.refit()
    assert (refit.impressions, refit.clicks) == logged


@postgresql_only
def test_a_commit_that_is_overtaken_is_not_missed(service, clock, url, sql):
    traffic(service, clock, likes("a0"), 100)
    template = sql(f"SELECT {', '.join(impression_log.Impression._fields)} FROM impressions")[0]
    database = Database(url)
    with database.write() as slow:
        batch = impression_log.add_batch(slow, (template.shown_at,) * 2, 0, size=1)
        impression_log.add_impressions(slow, batch, [impression_log.Impression(*template)._replace(id="slow")])
        traffic(service, clock, likes("a0"), 100)
        assert service.refresh().impressions == 200
    database.close()
    assert service.refresh().impressions == 1


def test_bots_and_excluded_events_are_kept_but_not_learnt(service, clock, sql):
    traffic(service, clock, likes("a1"))
    traffic(service, clock, lambda *_: 1, 300, candidates=["a2"], learn=False)
    assert service.refresh().impressions == 1000
    theirs = service.recommend_many([{"user_id": "bot", "candidates": ["a3"]}] * 9)
    service.click([answer.items[0].impression_id for answer in theirs])
    clock.advance(minutes=1)
    broken_since = clock.now
    traffic(service, clock, lambda *_: 0.55, 3000, candidates=["a3"])
    assert service.refresh().impressions >= 3009
    assert service.predict()["a3"] > 0.4
    service.exclude_from_learning("bot")
    period = service.exclude_from_learning(since=broken_since, until=broken_since + timedelta(seconds=1))
    assert service.refresh().impressions == 1000
    assert best(service) == "a1"
    assert sql("SELECT count(*), sum(excluded), sum(learn) FROM impression_log") == [(4309, 3009, 4009)]
    service.undo_exclusion(period)
    assert service.refresh().impressions == 4000
    service.exclude_from_learning(until=clock.now)
    service.refresh()
    assert len(set(service.predict().values())) == 1


@pytest.mark.parametrize("job", ["refresh", "refit"])
def test_evidence_fades_by_days_with_traffic_and_not_by_pauses(service, open_service, clock, job):
    service = open_service(uniform_share=1, half_life_days=1)
    traffic(service, clock, likes("a1"), 4000)
    service.refit()
    clock.advance(days=2000)
    traffic(service, clock, likes("a2"), 200)
    getattr(service, job)()
    assert best(service) == "a1"
    for seed in range(7):
        clock.advance(days=1)
        traffic(service, clock, likes("a2"), 200, seed=seed)
    assert getattr(service, job)().kind == job
    assert best(service) == "a2"


def test_a_rollback_holds_until_it_is_resumed_and_survives_pruning(open_service, service, clock, sql):
    service = open_service(uniform_share=1, keep_versions=2, keep_nightly_versions=2)
    traffic(service, clock, likes("a1"))
    good = service.refit().version
    service.activate_model(good)
    nightly = []
    for _ in range(3):
        clock.advance(days=1)
        nightly.append(service.refit().version)
        for _ in range(3):
            traffic(service, clock, likes("a2"), 150)
            newest = service.refresh().version
    assert (service.recommend("u").model_version, best(service)) == (good, "a1")
    assert [one.version for one in service.model_versions()] == [newest, newest - 1, nightly[2], nightly[1], good]
    assert sql("SELECT model_version, held FROM model_versions WHERE active = 1") == [(good, 1)]
    with pytest.raises(NotFound):
        service.activate_model(nightly[0])
    assert service.resume_models().version == service.ready() == newest
    assert service.refit().version == service.ready()


def test_a_broken_fit_leaves_the_last_version_in_place(service, clock, monkeypatch, sql):
    traffic(service, clock, likes("a1"))
    good, fit = service.run_job("refit").version, Logistic.fit

    def broken(*arguments):
        model = fit(*arguments)
        model.posterior.shared_mean[0] = np.inf
        return model

    monkeypatch.setattr(Logistic, "fit", broken)
    with pytest.raises(BrokenModel):
        service.run_job("refit")
    assert service.ready() == good
    assert sql("SELECT status, model_version FROM job_runs ORDER BY run_id") == [("succeeded", good), ("failed", None)]


def test_a_damaged_version_is_passed_over_and_replaced(service, open_service, clock, sql):
    traffic(service, clock, likes("a1"))
    good, damaged = service.refit().version, service.refit().version
    sql("UPDATE models SET payload = :junk WHERE id = :id", junk=b"junk junk", id=damaged)
    assert open_service().ready() == good
    with pytest.raises(BrokenModel):
        service.activate_model(damaged)
    traffic(service, clock, likes("a1"), 10)
    assert service.refresh().kind == "refit"


def test_fits_at_once_under_traffic(service, open_service, clock, sql):
    traffic(service, clock, likes("a1"))
    jobs = [open_service(keep_versions=100) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(job.refit if n % 2 else job.refresh) for _ in range(3) for n, job in enumerate(jobs)]
        for _ in range(30):
            traffic(service, clock, likes("a1"), 5, count=2)
    assert all(future.result() for future in running)
    jobs[0].refresh()
    assert sql("SELECT impressions FROM model_versions WHERE active = 1") == [(1300,)]
    eventually(lambda: service.ready() == sql.one("SELECT max(model_version) FROM model_versions"))
    assert not sql("SELECT 1 FROM impression_log GROUP BY request_id HAVING count(DISTINCT model_version) > 1")


@sqlite_only
def test_memory_levels_off_over_requests_and_swaps(service, clock):
    def swaps(count):
        for _ in range(count):
            traffic(service, clock, tastes, 50, USERS)
            service.refresh()
        service.ready()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    swaps(5)
    tracemalloc.start()
    try:
        assert -swaps(25) + swaps(50) < 100_000
    finally:
        tracemalloc.stop()

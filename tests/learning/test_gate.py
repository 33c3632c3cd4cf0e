from datetime import timedelta

import numpy as np
import pytest

from recommender import Conflict
from recommender.web.app import create_app
from tests.helpers import articles, sqlite_only, traffic


def likes(name):
    return lambda user, item: 0.4 if item.article_id == name else 0.05


@pytest.fixture
def service(open_service, clock):
    service = open_service(uniform_share=1, learn_click_delays=False)
    service.put_articles(articles(4))
    for seed in range(3):
        traffic(service, clock, likes("a1"), 1000, seed=seed)
        service.refresh()
    return service


def metric(service, name):
    page = (
        create_app(service)
        .test_client()
        .get("/metrics", headers={"Authorization": f"Bearer {service.keys.create('serve')}"})
    )
    return float(page.text.partition(f"\nrecommender_{name} ")[2].split()[0])


@pytest.fixture
def bad_file(service, clock, tmp_path):
    traffic(service, clock, likes("a1"), 1000)
    start = (clock.now - timedelta(days=1)).timestamp()
    rows = (f"{start + n},a{n % 4},{int(n % 4 == 2)}" for n in range(20_000))
    (tmp_path / "bad.csv").write_text("\n".join(["shown_at,article_id,clicked", *rows]))
    return tmp_path / "bad.csv"


@pytest.fixture
def unvetted(monkeypatch):
    """Lets through a file that would be refused, as a log with too few clicks does."""
    monkeypatch.setattr("recommender.files.vetting.contradiction", lambda *_: None)


@sqlite_only
def test_a_forced_import_is_learnt_and_passes_each_night(service, clock, bad_file):
    service.import_log(bad_file, force=True)
    for night in range(2):
        assert not service.refit().rejected
        assert service.predict()["a2"] > 0.5
        traffic(service, clock, likes("a1"), 500, seed=night)
        service.refresh()


@pytest.mark.usefixtures("unvetted")
def test_a_refit_on_a_bad_import_is_kept_and_not_served(service, clock, sql, bad_file):
    service.import_log(bad_file)
    before, learnt = service.recommend("u").model_version, service.refit()
    assert learnt.rejected
    assert service.recommend("u").model_version == before
    [(active, rejected, reason)] = sql(
        "SELECT active, rejected, reason FROM model_versions WHERE model_version = :id", id=learnt.version
    )
    assert (active, rejected) == (0, 1)
    assert "worse" in reason
    assert metric(service, "refit_rejected") == 1

    service.exclude_from_learning(until=clock.now - timedelta(hours=12))
    assert not service.refit().rejected
    assert service.predict()["a1"] == pytest.approx(0.4, abs=0.05)
    assert metric(service, "refit_rejected") == 0


@sqlite_only
@pytest.mark.parametrize("refreshes", [True, False])
def test_a_real_shift_of_tastes_passes(service, clock, refreshes):
    for seed in range(3):
        traffic(service, clock, likes("a2"), 2000, seed=seed)
        if refreshes:
            service.refresh()
        assert not service.refit().rejected
    rates = service.predict()
    assert max(rates, key=rates.get) == "a2"


def test_a_collapse_of_clicks_raises_an_alarm_until_they_return(service, clock, sql):
    assert service.alarms() == {}
    traffic(service, clock, lambda *_: 0, 1000)
    version = service.refresh().version
    assert metric(service, "clicks_collapsed") == 1
    assert "collapsed" in sql.one("SELECT reason FROM model_versions WHERE model_version = :id", id=version)
    traffic(service, clock, likes("a1"), 1000)
    service.refresh()
    assert service.alarms() == {}


def test_daily_ctr_is_the_same_before_and_after_it_is_tallied(service, clock, sql):
    late = traffic(service, clock, lambda *_: 0, 10, [{"placement": "home"}])
    service.refresh()
    clock.advance(days=1)
    service.click([item.impression_id for _, item in late])
    traffic(service, clock, likes("a1"), 100, learn=False)
    groups = "placement, category FROM {} GROUP BY placement, category"
    expected = set(sql(f"SELECT count(*), sum(clicked), {groups.format('impression_log')}"))
    for _ in range(2):
        assert set(sql(f"SELECT sum(impressions), sum(clicks), {groups.format('daily_ctr')}")) == expected
        assert [row[0] for row in sql("SELECT sum(impressions) FROM daily_ctr GROUP BY day ORDER BY day")] == [
            3010,
            100,
        ]
        service.refresh()


@sqlite_only
@pytest.mark.parametrize(("own", "other", "rejected"), [(0.05, 0.5, True), (0.1, 0.01, False)])
def test_with_little_random_traffic_opposite_tastes_fail_and_a_lower_level_passes(
    open_service, clock, tmp_path, request, own, other, rejected
):
    service, users = open_service(), ({"gender": "0"}, {"gender": "1"})
    service.put_articles([{"id": f"a{n}"} for n in range(4)])
    for seed in range(8):
        traffic(
            service,
            clock,
            lambda user, one: 0.05 + 0.45 * (int(one.article_id[1]) % 2 == int(user["gender"])),
            300,
            users,
            seed,
        )
        service.refresh()
    start, luck = (clock.now - timedelta(days=1)).timestamp(), np.random.default_rng(0).random(18_000)
    rows = (
        f"{start + n},a{n % 4},{n // 4 % 2},{int(one < (own if n % 2 == n // 4 % 2 else other))}"
        for n, one in enumerate(luck)
    )
    (tmp_path / "old.csv").write_text("\n".join(["shown_at,article_id,gender,clicked", *rows]))
    if rejected:
        with pytest.raises(Conflict, match="opposite"):
            service.import_log(tmp_path / "old.csv")
        request.getfixturevalue("unvetted")
    service.import_log(tmp_path / "old.csv")
    assert service.refit().rejected == rejected

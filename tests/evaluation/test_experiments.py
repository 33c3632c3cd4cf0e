import json

import pytest
from click.testing import CliRunner

from recommender import Conflict, InvalidInput, NotFound
from recommender.cli import recommender
from tests.helpers import articles, sqlite_only, traffic


def state(service, clock):
    service.put_articles(articles(3))
    clock.advance(hours=1)
    service.put_articles([{"id": "latest"}])


def likes_a1(user, item):
    return 0.5 if item.article_id == "a1" else 0.1


def test_arms_are_stable_learn_apart_and_show_their_lift(service, open_service, clock, sql):
    state(service, clock)
    service.experiments.start("spring", ["thompson", {"policy": "ucb1", "weight": 3}], control=0.2)
    for seed in range(3):
        traffic(service, clock, likes_a1, 1000, seed=seed)
        service.refresh()
    for one in (service, open_service()):
        one.recommend_many([{"user_id": f"u{n}", "learn": False} for n in range(50)])
    assert (
        sql.one("SELECT count(*) FROM (SELECT DISTINCT user_id, arm FROM impression_log WHERE learn = 0) pairs") == 50
    )
    assert sql("SELECT DISTINCT experiment, policy, article_id FROM impression_log WHERE arm = 'control'") == [
        ("spring", "newest", "latest")
    ]

    report = service.experiments.report()
    assert [(arm.name, arm.verdict) for arm in report.arms] == [
        ("control", "baseline"),
        ("thompson", "better"),
        ("ucb1", "better"),
    ]
    assert [arm.readers / 3000 for arm in report.arms] == pytest.approx([0.2, 0.2, 0.6], abs=0.03)
    assert not report.sample_ratio_mismatch
    logged = sql("SELECT arm, count(*), sum(clicked) FROM impression_log WHERE learn = 1 GROUP BY arm ORDER BY arm")
    assert [(arm.name, arm.impressions, arm.clicks) for arm in report.arms] == logged
    assert (
        sql("SELECT arm, impressions, clicks FROM model_versions WHERE active = 1 AND arm IS NOT NULL ORDER BY arm")
        == logged
    )

    service.experiments.stop()
    answer = service.recommend("u1")
    assert sql("SELECT arm, impressions FROM model_versions WHERE model_version = :id", id=answer.model_version) == [
        (None, 3000)
    ]
    assert sql.one("SELECT arm FROM impression_log WHERE request_id = :id", id=answer.request_id) is None


@sqlite_only
@pytest.mark.parametrize(("learn_from", "clicks"), [("own", [1, 2]), ("all", [2, 2])])
def test_arms_start_from_the_history_and_a_late_click_stays_with_its_arm(service, clock, sql, learn_from, clicks):
    state(service, clock)
    traffic(service, clock, lambda *_: 1, 1)
    service.experiments.start("aa", ["thompson", "thompson"], learn_from=learn_from)
    [(_, item)] = traffic(service, clock, lambda *_: 0, 1)
    service.refresh()
    service.click(item.impression_id)
    service.refit()
    assert (
        sorted(row[0] for row in sql("SELECT clicks FROM model_versions WHERE active = 1 AND arm IS NOT NULL"))
        == clicks
    )


@sqlite_only
def test_lost_readers_are_flagged(service, clock):
    state(service, clock)
    experiment = service.experiments.start("lossy", ["uniform", "uniform"])
    readers = [f"u{n}" for n in range(4000) if n % 4 or experiment.assign(f"u{n}")]
    service.recommend_many({"user_id": one} for one in readers)
    clock.advance(hours=1)
    report = service.experiments.report("lossy")
    assert report.sample_ratio_mismatch
    assert report.arms[1].verdict == "not to be trusted"


@sqlite_only
def test_mistakes_are_refused(service):
    for arms, control, message in (
        (["thompson"], 0, "from 2"),
        (["thompson"], 1, "control"),
        (["thompson", "best"], 0, "not one of"),
        ([{"policy": "ucb1", "name": "a"}] * 2, 0, "two are named"),
        ([{"policy": "ucb1", "weight": 0}], 0.5, "weight"),
    ):
        with pytest.raises(InvalidInput, match=message):
            service.experiments.start("test", arms, control)
    with pytest.raises(NotFound):
        service.experiments.stop()
    service.experiments.start("test", ["ucb1"], 0.5)
    assert service.experiments.report().arms[1].verdict == "too early"
    with pytest.raises(Conflict, match="running"):
        service.experiments.start("other", ["ucb1"], 0.5)
    service.experiments.stop()
    with pytest.raises(Conflict, match="named"):
        service.experiments.start("test", ["ucb1"], 0.5)


@sqlite_only
def test_the_commands(open_service, clock, url, tmp_path):
    def run(*words):
        return (
            CliRunner(env={"RECOMMENDER_DATABASE_URL": url})
            .invoke(recommender, ["experiments", *words], catch_exceptions=False)
            .stdout
        )

    assert "bold 75.0%" in run("start", "rho", "--arm", "interval", "--arm", "bold=interval:rho=0.95@3")
    service = open_service()
    state(service, clock)
    for _ in range(2):
        traffic(service, clock, likes_a1, 300)
        clock.advance(days=1)
    assert "no clear difference" in run("report")
    assert (tmp_path / "experiment.png").exists()
    assert len(json.loads(run("report", "rho", "--json"))["history"]) == 2
    assert "Stopped rho" in run("stop")
    assert json.loads(run("list", "--json"))[0]["arms"][1]["options"] == {"rho": 0.95}

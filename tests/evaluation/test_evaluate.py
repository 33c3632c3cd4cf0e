import json
from datetime import timedelta

import numpy as np
import pytest
from click.testing import CliRunner

from recommender import InvalidInput
from recommender.cli import recommender
from recommender.evaluation import off_policy
from recommender.serving.personalizer import Action, Rank
from tests.helpers import articles, sqlite_only, traffic

USERS = ({"gender": "f"}, {"gender": "m"})


def tastes(user, item):
    return (0.4 if item.article_id == {"f": "a1", "m": "a2"}[user["gender"]] else 0.1) / item.position


def write_log(path, rows, columns="shown_at,article_id,clicked,propensity,gender"):
    path.write_text("\n".join([columns, *(",".join(map(str, row)) for row in rows)]))
    return path


def skewed_log(path, size=6000, chances=(0.7, 0.1, 0.1, 0.1)):
    rng = np.random.default_rng(0)
    shown, gender = rng.choice(4, size, p=chances), rng.integers(2, size=size)
    clicks = rng.random(size) < np.where(shown == 1 + gender, 0.4, 0.1)
    rows = [
        (1_700_000_000 + n, f"a{a}", int(c), chances[a], "fm"[g])
        for n, (a, c, g) in enumerate(zip(shown, clicks, gender, strict=True))
    ]
    return write_log(path, rows), clicks, 0.25 / np.array(chances)[shown]


def test_an_imported_log_gives_the_textbook_figures(service, tmp_path):
    path, clicks, weights = skewed_log(tmp_path / "log.csv")
    service.put_articles(articles(9))  # those that the log lacks were not eligible
    service.import_log(path)
    found = service.evaluate("uniform", by="category", periods=3)
    assert found.estimates["ips"].value == pytest.approx(np.mean(weights * clicks))
    assert found.estimates["snips"].value == pytest.approx(np.average(clicks, weights=weights))
    assert found.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert found.estimates["dr"].low < 0.175 < found.estimates["dr"].high
    assert found.estimates["dm"].value == pytest.approx(0.175, abs=0.025)
    assert found.estimates["replay"] is None
    for name in ("ips", "dr", "dm"):
        assert np.mean([one.estimates[name].value for one in found.segments.values()]) == pytest.approx(
            found.estimates[name].value
        )


@sqlite_only
@pytest.mark.parametrize("policy", ["thompson", "linucb"])
def test_a_policy_that_learns_is_seen_to_do_better(service, tmp_path, monkeypatch, policy):
    service.import_log(skewed_log(tmp_path / "log.csv", 12_000, (0.25,) * 4)[0])
    found = service.evaluate(policy, by="gender", periods=8)
    for one in (
        found.estimates["dr"],
        found.estimates["replay"],
        *(one.estimates["ips"] for one in found.segments.values()),
    ):
        assert 0.25 < one.low < one.value < 0.43
    monkeypatch.setattr(off_policy, "PIECE", 1000)
    assert service.evaluate(policy, periods=2).estimates["dr"].value == pytest.approx(0.33, abs=0.08)


@sqlite_only
def test_a_model_is_never_judged_on_what_it_has_seen(service, tmp_path):
    # Clicks are pure noise, which a model with so many attributes could learn by heart.
    rng = np.random.default_rng(0)
    rows = [(1_700_000_000 + n, f"a{rng.integers(2)}", rng.integers(2), 0.5, f"g{n % 900}") for n in range(2700)]
    service.import_log(write_log(tmp_path / "log.csv", rows))
    found = service.evaluate("linucb", {"ridge": 1, "alpha": 0}, periods=6).estimates["snips"]
    assert found.low < 0.5 < found.high


def test_it_knows_what_was_eligible_for_each_request(open_service, clock, monkeypatch):
    service, start = open_service(policy="uniform"), clock.now
    service.put_articles([*articles(4), {"id": "brief", "expires_at": start + timedelta(minutes=15)}])
    service.put_articles([{"id": "late", "published_at": start + timedelta(minutes=30)}])
    shown = traffic(service, clock, tastes, 300, USERS, count=2)
    shown += traffic(service, clock, tastes, 300, USERS, where={"category": "news"})
    service.retire_articles(["a0"])
    shown += traffic(service, clock, tastes, 300, USERS, exclude=["a3"], count=2)
    service.put_articles([{"id": "a1", "attributes": {"category": "news"}}, {"id": "new"}])
    shown += traffic(service, clock, tastes, 300, USERS, where={"category": "news"}, candidates=["a1", "a2", "a3"])
    shown += traffic(service, clock, tastes, 300, USERS, count=3)
    traffic(service, clock, tastes, 50, USERS, learn=False)
    service.recommend("not settled")

    for periods in (1, 7):
        found = service.evaluate("uniform", by="position", periods=periods)
        assert (found.impressions, found.mean_weight) == (len(shown), pytest.approx(1))
        assert found.effective_sample_size == pytest.approx(len(shown))
        assert found.estimates["ips"].value == pytest.approx(found.logged)
    assert found.segments["1"].logged > 1.5 * found.segments["2"].logged
    assert (
        service.evaluate("uniform", since=start + timedelta(minutes=5), until=start + timedelta(minutes=15)).impressions
        == 300
    )


@sqlite_only
def test_a_sample_of_situations_gives_the_same_answer_within_its_interval(open_service, clock, monkeypatch):
    service = open_service(policy="uniform")
    service.put_articles(articles(4))
    traffic(service, clock, tastes, 4000, [{"gender": "fm"[n % 2], "region": f"r{n // 2}"} for n in range(900)])
    whole = service.evaluate("uniform", periods=2)
    monkeypatch.setattr(off_policy, "SITUATIONS", 700)
    part = service.evaluate("uniform", periods=2)
    assert (whole.sampled, part.sampled) == (False, True)
    exact, sampled = whole.estimates["dr"], part.estimates["dr"]
    assert sampled.low < exact.value < sampled.high < 0.25
    assert sampled.high - sampled.low > exact.high - exact.low


@sqlite_only
@pytest.mark.parametrize(
    ("propensity", "size", "reason"), [("", 500, "propensity"), (1, 500, "overlap"), (0.25, 12, "effective")]
)
def test_the_command_gives_no_number_where_the_log_cannot(service, url, tmp_path, propensity, size, reason):
    service.import_log(
        write_log(tmp_path / "log.csv", [(1_700_000_000 + n, f"a{n % 4}", n % 2, propensity, "f") for n in range(size)])
    )
    runner = CliRunner(env={"RECOMMENDER_DATABASE_URL": url})
    assert reason in runner.invoke(recommender, ["evaluate", "--policy", "uniform", "--periods", "1"]).stdout
    found = json.loads(
        runner.invoke(recommender, ["evaluate", "--policy", "uniform", "--periods", "1", "--json"]).stdout
    )
    assert not any(found["estimates"].values())


@sqlite_only
def test_the_command_prints_a_table_and_draws_a_plot(service, url, tmp_path):
    service.import_log(skewed_log(tmp_path / "log.csv", 1000)[0])
    words = ["evaluate", "--policy", "ucb1:segment=gender", "--by", "Gender", "--periods", "2"]
    output = CliRunner(env={"RECOMMENDER_DATABASE_URL": url}).invoke(recommender, words).stdout
    assert "snips" in output
    assert "By gender" in output
    assert (tmp_path / "evaluation.png").stat().st_size > 5000
    with pytest.raises(InvalidInput, match="only gender"):
        service.evaluate("uniform", by="colour")


@sqlite_only
def test_traffic_that_had_no_chance_of_another_article_is_left_out(open_service, clock):
    service = open_service(policy="uniform", apprentice_mode=True)
    service.put_articles([{"id": f"a{n}", "published_at": clock() - timedelta(hours=n)} for n in range(5)])
    service.experiments.start("e", ["uniform"], control=0.3)
    traffic(service, clock, lambda user, item: item.article_id == "a0", 2000)
    for _ in range(20):
        service.personalizer.rank(Rank(actions=[Action("x"), Action("y")]))
    clock.advance(minutes=11)
    found = service.evaluate("uniform")
    assert (found.mean_weight, found.without_propensity > 0) == (pytest.approx(1), True)
    assert found.estimates["ips"].low < 0.2 < found.estimates["ips"].high
    assert service.evaluate("newest").effective_sample_size > 450  # about 280 without its own arm

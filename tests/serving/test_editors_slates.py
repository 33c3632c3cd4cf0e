"""The arm that serves the site's own choice."""

import json
from datetime import timedelta
from itertools import count

import pytest

from recommender import Conflict, InvalidInput
from recommender.serving.personalizer import Action, Rank
from recommender.web.app import create_app
from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import admin
from tests.web.widget.signing import SECRET, token

OWN, POLICY = "apprentice", "thompson"


@pytest.fixture
def service(open_service):
    service = open_service(token_secret=SECRET)
    service.put_articles(articles(10))
    return service


@pytest.fixture
def readers(service):
    """Starts the experiment, and gives readers of the editors' arm, and then of the other."""
    experiment = service.experiments.start("desk", ["editors", "thompson"])
    return [filter(lambda name, arm=arm: experiment.assign(name) == arm, map("u{}".format, count())) for arm in (0, 1)]


def ids(answer):
    return [item.article_id for item in answer.items]


def chosen_by(sql, answer):
    query = "SELECT policy FROM impression_log WHERE impression_id = :id"
    return [sql.one(query, id=item.impression_id) for item in answer.items]


def test_only_the_editors_arm_is_served_the_slate(service, readers, sql):
    asked = {"count": 3, "editors_slate": ["a7", "a2", "a5"]}
    own, other = service.recommend_many({"user_id": next(arm), **asked} for arm in readers)
    assert [(item.article_id, item.propensity) for item in own.items] == [("a7", 1), ("a2", 1), ("a5", 1)]
    columns = "experiment, arm, policy, propensity, is_uniform, eligible_count"
    assert sql(f"SELECT DISTINCT {columns} FROM impression_log WHERE request_id = :id", id=own.request_id) == [
        ("desk", "editors", OWN, 1, 0, 10)
    ]
    assert chosen_by(sql, other) == [POLICY] * 3
    service.experiments.stop()
    assert chosen_by(sql, service.recommend(next(readers[0]), **asked)) == [POLICY] * 3


@sqlite_only
@pytest.mark.parametrize(
    ("asked", "own"),
    [
        ({}, []),
        ({"editors_slate": []}, []),
        ({"editors_slate": ["a1"]}, ["a1"]),
        ({"editors_slate": ["a4", "a3", "a2", "a1"]}, ["a4", "a3", "a2"]),
        ({"editors_slate": ["a1", "a1", "a2", "a1"]}, ["a1", "a2"]),
        ({"editors_slate": ["unknown", "blocked", "a3", "expired", "early", "a2", "a1"]}, ["a3", "a2", "a1"]),
        ({"editors_slate": ["unknown"]}, []),
        ({"editors_slate": ["a1", "a2", "a3"], "exclude": ["a1"], "related_to": "a2"}, ["a3"]),
        ({"editors_slate": ["a1", "a2", "a3"], "where": {"category": "sports"}}, ["a1", "a3"]),
        ({"editors_slate": ["a1", "y", "x"], "articles": [{"id": name} for name in "wxyz"]}, ["y", "x"]),
    ],
)
def test_recommendations_fill_the_places_that_a_slate_cannot(service, readers, clock, sql, asked, own):
    soon, later = (clock.now + timedelta(hours=hours) for hours in (1, 3))
    service.put_articles(
        [{"id": "blocked"}, {"id": "expired", "expires_at": soon}, {"id": "early", "published_at": later}]
    )
    service.editorial.block("blocked")
    clock.advance(hours=2)
    answer = service.recommend(next(readers[0]), count=3, **asked)
    assert ids(answer)[: len(own)] == own
    assert len(set(ids(answer))) == 3
    assert chosen_by(sql, answer) == [OWN] * len(own) + [POLICY] * (3 - len(own))
    clock.advance(hours=1)
    assert [arm.filled_in for arm in service.experiments.report().arms] == [3 - len(own), None]


@sqlite_only
def test_history_pins_and_caps_bind_only_the_places_that_are_left(service, readers, clock, sql):
    reader, slate = next(readers[0]), ["a1", "a3"]
    service.editorial.cap_category("sports", 1)
    service.editorial.cap_frequency(1)
    for position, name in ((1, "a0"), (3, "a2")):
        service.editorial.pin(name, clock.now + timedelta(days=1), position)
    first = service.recommend(reader, count=4, editors_slate=slate)
    assert chosen_by(sql, first) == [OWN, OWN, "pinned", POLICY]
    assert ids(first)[:3] == ["a1", "a3", "a2"]
    assert ids(first)[3] in ("a0", "a4", "a6", "a8")
    service.click(first.items[0].impression_id)
    assert ids(service.recommend(reader, count=2, editors_slate=slate)) == slate


@sqlite_only
def test_an_article_that_was_read_is_not_logged_as_a_match(service, readers, sql):
    service.put_articles({"id": f"a{n}", "text": ["bread oven flour", "sprint stage jersey"][n % 2]} for n in range(10))
    service.refit()
    reader = next(readers[0])
    service.record_reads([{"user_id": reader, "article_id": "a1"}])
    query = "SELECT signals FROM impressions WHERE user_id = :reader ORDER BY position"
    logged = []
    for one in (reader, next(readers[0])):
        service.recommend(one, count=2, editors_slate=["a1", "a3"])
        logged.append(sql(query, reader=one))
    assert [ours == strangers for ours, strangers in zip(*logged, strict=True)] == [True, False]


@sqlite_only
def test_a_page_keeps_a_story_for_the_first_slate_that_names_it(service, readers):
    modules = [
        {"count": 6},
        {"count": 2, "editors_slate": ["a1", "a2"]},
        {"count": 2, "editors_slate": ["a2", "a3", "a4"]},
    ]
    free, top, more = map(ids, service.recommend_page(next(readers[0]), modules=modules).modules)
    assert (sorted(free), top, more) == (["a0", "a5", "a6", "a7", "a8", "a9"], ["a1", "a2"], ["a3", "a4"])


@sqlite_only
def test_a_retry_must_send_the_same_slate(service, readers):
    reader = next(readers[0])
    first = service.recommend(reader, request_id="r", editors_slate=["a1"])
    assert service.recommend(reader, request_id="r", editors_slate=["a1"]) == first
    with pytest.raises(Conflict):
        service.recommend(reader, request_id="r", editors_slate=["a2"])


@sqlite_only
def test_over_http_a_browser_cannot_pass_its_tokens_filter(service, readers):
    client, asked = create_app(service).test_client(), {"count": 2, "editors_slate": ["a3", "a2", "a1"]}
    key = {"Authorization": f"Bearer {service.keys.create('serve', 'site')}"}
    signed = token(reader := next(readers[0]), where={"category": "sports"})
    answers = [
        client.post("/v1/recommendations", json={"user_id": reader, **asked}, headers=key).json,
        client.post("/v1/pages", json={"user_id": reader, "modules": [asked]}, headers=key).json["modules"][0],
        client.post("/v1/reader/recommendations", json={"token": signed, **asked}).json,
        client.post("/v1/reader/pages", json={"token": signed, "modules": [asked]}).json["modules"][0],
    ]
    shown = [[item["article_id"] for item in one["items"]] for one in answers]
    assert shown == [["a3", "a2"]] * 2 + [["a3", "a1"]] * 2


@sqlite_only
def test_personalizers_baseline_is_its_editors_slate_and_is_erased_with_it(service, readers, sql):
    event = next(readers[0])
    answer = service.personalizer.rank(Rank(actions=[Action("private"), Action("other")], event_id=event))
    assert answer["ranking"][0] == {"id": "private", "probability": 1}
    service.archive.erase(event)
    assert not [one for [one] in sql("SELECT definition FROM eligible_sets") if "private" in one]


@sqlite_only
def test_mistakes_are_refused(service):
    for slate in ("a1", [""], [1], ["a\0"], ["a1"] * 501):
        with pytest.raises(InvalidInput, match="editors_slate"):
            service.recommend("u", editors_slate=slate)
    for arm, message in (
        ("editor", "not one of editors, "),
        ({"policy": "editors", "options": {"a": 1}}, "no options"),
    ):
        with pytest.raises(InvalidInput, match=message):
            service.experiments.start("desk", [arm, "thompson"])
    assert [arm.name for arm in service.experiments.start("aa", ["editors"] * 2).arms] == ["editors", "editors-2"]


@sqlite_only
def test_the_report_warns_when_the_arm_often_had_no_slate(service, readers, clock, url, command_line, monkeypatch):
    service.recommend_many({"user_id": next(readers[0]), "editors_slate": ["a1"] * (n > 0)} for n in range(30))
    clock.advance(hours=1)
    assert service.experiments.report().warnings == []
    service.recommend_many({"user_id": next(readers[0])} for _ in range(20))
    clock.advance(hours=1)
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    for text in (command_line("experiments report"), admin(service).read("/dashboard/experiments")):
        assert "In the arm editors, 42% of the impressions were recommendations" in text


def test_the_arm_has_no_model_and_spoils_nothing(service, readers, clock, sql, tmp_path):
    def likes(user, item):
        return 0.6 if item.article_id == "a1" else 0.05

    for seed in range(2):
        traffic(service, clock, likes, 400, seed=seed, editors_slate=["a2"])
        service.refresh()
    service.refit()
    report = service.experiments.report()
    own, other = report.arms
    assert (report.standings["click"].leader, report.standings["click"].settled) == ("thompson", True)
    assert [(arm.name, arm.impressions, arm.clicks) for arm in report.arms] == sql(
        "SELECT arm, count(*), sum(clicked) FROM impression_log GROUP BY arm ORDER BY arm"
    )
    assert dict(sql("SELECT arm, impressions FROM model_versions WHERE active = 1")) == {
        None: 800,
        "thompson": other.impressions,
    }
    assert service.overview.traffic(60).total.other.impressions == own.impressions
    assert (service.exclusions(), service.alarms()) == ([], {})
    assert service.evaluate("thompson", periods=1).impressions == other.impressions

    service.exports.write(path := tmp_path / "log.dsjson")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    certain = [one["c"]["_multi"][one["_labelIndex"]]["_tag"] for one in lines if one["_label_probability"] == 1]
    assert (len(lines), certain) == (800, ["a2"] * own.impressions)

    clock.advance(days=40)
    service.refresh()
    service.archive.move(str(tmp_path / "archive"))
    assert sql.count("impression_log") == 0
    assert service.experiments.report().arms == report.arms

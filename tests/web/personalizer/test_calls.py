import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender.bandit.features.nested import flatten
from tests.helpers import sqlite_only
from tests.web.personalizer.calling import ACTIONS, caller


@pytest.fixture
def call(service):
    return caller(service)


@sqlite_only
@pytest.mark.parametrize("prefix", ["/v1.0", "/v1.1-preview.3", ""])
def test_a_ranking_has_every_action_with_its_true_chance(call, sql, prefix):
    response = call("/rank?api-version=2022-09-01-preview", {"actions": ACTIONS, "excludedActions": ["c", "x"]}, prefix)
    ranking = response.json["ranking"]
    assert (response.status_code, ranking[0]["id"]) == (201, response.json["rewardActionId"])
    assert ranking[-1] == {"id": "c", "probability": 0}
    assert [one["probability"] for one in ranking[:3]] == pytest.approx([1 / 3] * 3)
    logged = sql("SELECT request_id, article_id, propensity FROM impression_log")
    assert logged == [(response.json["eventId"], *ranking[0].values())]


def test_a_call_that_is_sent_again_counts_once(call, sql):
    body = {"actions": ACTIONS, "eventId": "e"}
    assert call("/rank", body).json == call("/rank", body).json
    assert call("/rank", {**body, "contextFeatures": [{"a": 1}]}).json["error"]["target"] == "eventId"
    assert [call("/events/e/reward", {"value": value}).status_code for value in (-0.5, -0.5, 1)] == [204] * 3
    assert sql("SELECT reward, clicked FROM impression_log") == [(-0.5, 0)]


@sqlite_only
def test_apprentice_mode_gives_the_baselines_and_learns(open_service, clock, sql):
    call = caller(service := open_service(apprentice_mode=True))
    answer = call("/rank", {"actions": ACTIONS, "excludedActions": ["c"], "eventId": "e"}).json
    assert answer["ranking"][0] == {"id": "a", "probability": 1}
    slots = [{"id": "top", "baselineAction": "d"}, {"id": "low", "baselineAction": "b"}]
    answer = call("/multislot/rank", {"actions": ACTIONS, "slots": slots}).json
    assert [one["rewardActionId"] for one in answer["slots"]] == ["d", "b"]
    call("/events/e/reward", {"value": 1})
    clock.advance(minutes=11)
    assert (service.refresh().impressions, service.model_versions()[0].clicks) == (3, 1)
    assert sql("SELECT DISTINCT policy, propensity FROM impression_log") == [("apprentice", 1)]


@sqlite_only
def test_each_slot_learns_its_own_best_action(call, service, clock):
    slots, best = [{"id": "top", "baselineAction": "a"}, {"id": "low", "baselineAction": "b"}], {"top": "d", "low": "c"}
    for _ in range(3):
        right = 0
        for _ in range(50):
            answer = call("/multislot/rank", {"actions": ACTIONS, "slots": slots}).json
            rewards = [
                {"slotId": one["id"], "value": int(one["rewardActionId"] == best[one["id"]])} for one in answer["slots"]
            ]
            call(f"/multislot/events/{answer['eventId']}/reward", {"reward": rewards})
            right += sum(one["value"] for one in rewards)
        clock.advance(minutes=11)
        service.refresh()
    assert right > 90


@sqlite_only
def test_every_slot_is_filled_whatever_they_exclude(call):
    @given(st.permutations("abcd"), st.lists(st.sets(st.sampled_from("abcd")), min_size=1, max_size=4))
    def check(baselines, exclusions):
        slots = [
            {"id": baseline, "baselineAction": baseline, "excludedActions": sorted(excluded - {baseline})}
            for baseline, excluded in zip(baselines, exclusions, strict=False)
        ]
        chosen = [
            one["rewardActionId"] for one in call("/multislot/rank", {"actions": ACTIONS, "slots": slots}).json["slots"]
        ]
        assert len(set(chosen)) == len(slots)
        assert not any(name in slot["excludedActions"] for name, slot in zip(chosen, slots, strict=True))

    check()


@sqlite_only
def test_errors_have_personalizers_form_and_store_nothing(call, sql):
    slot, deep = {"id": "s", "baselineAction": "a"}, {"a": 1}
    for _ in range(20):
        deep = {"a": deep}
    for path, body, code, target in [
        ("/rank", {"actions": ACTIONS * 2}, "BadRequest", "actions[4].id"),
        ("/rank", {"actions": ACTIONS, "excludedActions": list("abcd")}, "BadRequest", "excludedActions"),
        ("/rank", {"actions": ACTIONS, "contextFeatures": [deep]}, "BadRequest", "contextFeatures"),
        ("/rank", {"actions": [{"id": "a", "features": [{"x": "\0"}]}]}, "BadRequest", "actions[0].features.x"),
        ("/multislot/rank", {"actions": ACTIONS, "slots": [slot, slot]}, "BadRequest", "slots[1].id"),
        ("/multislot/rank", {"actions": ACTIONS[:1], "slots": [slot]}, "BadRequest", "slots[0].baselineAction"),
        ("/rank", {"actions": [{"id": True}]}, "BadRequest", "actions[0].id"),
        ("/rank", {"actions": [{"id": "a", "features": [deep]}]}, "BadRequest", "actions[0].features"),
        ("/rank", {"actions": ACTIONS, "contextFeatures": '[{"a": 1}]'}, "BadRequest", "contextFeatures"),
        ("/rank", {"actions": ACTIONS, "eventId": "e", "EventId": "f"}, "BadRequest", "eventId"),
        ("/rank", {"actions": ACTIONS, "deferActivation": "later"}, "BadRequest", "deferActivation"),
        ("/rank", {"actions": None}, "BadRequest", "actions"),
        ("/rank", {"actions": [{"id": n, f"x{n}": 1} for n in range(300)]}, "BadRequest", None),
        ("/rank", [], "BadRequest", None),
        ("/events/e/reward", {"value": "high"}, "BadRequest", "value"),
        ("/events/e/reward", {"value": "nan"}, "BadRequest", "value"),
        ("/events/e/reward", {"score": 1}, "BadRequest", "value"),
        ("/events/e/reward", {"value": 1, "reward": []}, "BadRequest", "value"),
        ("/events/e/activate", None, "ResourceNotFound", "eventId"),
        ("/ranking", {}, "ResourceNotFound", None),
    ]:
        error = call(path, body).json["error"]
        assert (error["code"], error["target"]) == (code, target)
    assert sql.count("impressions") == 0


def test_nested_features_become_attributes():
    features = [
        {"user": {"Device": "TV", "_email": "private", "at": [1.5, 2], "likes": ["x", "y"]}, "age": "young"},
        {"cart": [{"item": "tea"}, {"item": "jam"}], "user": {"new": True, "left": None}},
    ]
    assert flatten(features) == {
        "user.device": "TV", "user.at.0": 1.5, "user.at.1": 2, "user.likes": ["x", "y"], "age_group": "young",
        "cart.item": ["tea", "jam"], "user.new": True,
    }  # fmt: skip

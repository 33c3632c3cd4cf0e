from datetime import datetime
from functools import partial

from tests.helpers import sqlite_only
from tests.web.personalizer.calling import ACTIONS, caller

NEVER = "0001-01-01T00:00:00Z"


def test_the_models_and_the_logs_times_are_the_true_ones(service, clock):
    call = caller(service)

    def times():
        model, log = (call(f"/{name}/properties", method="GET").json for name in ("model", "logs"))
        return [datetime.fromisoformat(one) for one in (model["lastModifiedTime"], *log["dateRange"].values())]

    assert times() == [datetime.fromisoformat(NEVER)] * 3
    ranked, fitted = [], []
    for _ in range(3):
        call("/rank", {"actions": ACTIONS})
        ranked.append(clock())
        clock.advance(hours=20)
        fitted.append((service.refresh().version, clock()))
        assert times() == [clock(), ranked[0], ranked[-1]]
    service.activate_model(fitted[0][0])
    assert times()[0] == fitted[0][1]


@sqlite_only
def test_a_configuration_is_accepted_only_if_it_is_in_force(open_service):
    service = open_service(click_window_seconds=900, refresh_seconds=15, uniform_share=0.2, apprentice_mode=True)
    call = partial(caller(service), "/configurations/service")
    found = call(method="GET").json
    names = "rewardWaitTime", "modelExportFrequency", "explorationPercentage", "learningMode", "logRetentionDays"
    assert [found[name] for name in names] == ["PT900S", "PT15S", 0.2, "Apprentice", -1]
    same = {"RewardWaitTime": "PT15M", "explorationPercentage": 0.20000000298, "rewardAggregation": "Earliest"}
    assert call(same, method="PUT").json == call(found, method="PUT").json == found
    for name, value, advice in [
        ("rewardWaitTime", "PT10M", "click_window_seconds"),
        ("learningMode", "Online", "apprentice_mode"),
        ("defaultReward", 1, "cannot be changed"),
        ("logRetentionDays", 7, "cannot be changed"),
        ("isInferenceExplainabilityEnabled", True, "cannot be changed"),
    ]:
        error = call(found | {name: value}, method="PUT").json["error"]
        assert (error["code"], error["target"]) == ("BadRequest", name)
        assert advice in error["message"]


@sqlite_only
def test_a_program_can_turn_on_multi_slot_calls_but_not_change_the_policy(service):
    call = partial(caller(service), "/configurations/policy")
    found = call(method="GET").json
    assert found == {"name": "thompson", "arguments": "{}"}
    assert call(found | {"name": "with slots"}, method="PUT").json == found
    assert call({"name": "mine", "arguments": "--epsilon 0.5"}, method="PUT").json["error"]["target"] == "arguments"


@sqlite_only
def test_a_call_without_a_counterpart_is_refused_with_advice(service, sql):
    call = caller(service)
    call("/rank", {"actions": ACTIONS})
    assert call("/evaluations", method="GET").json == []
    for line in (
        *("DELETE /logs", "POST /logs/interactions", "DELETE /model", "PUT /model", "GET /model?signed=True"),
        *("DELETE /configurations/policy", "POST /configurations/applyFromEvaluation"),
        *("POST /evaluations", "PUT /evaluations/a", "PUT /featureImportances/a"),
    ):
        method, path = line.split()
        response = call(path, {}, method=method)
        assert (response.status_code, response.json["error"]["code"]) == (403, "OperationNotAllowed")
        assert "has changed nothing; " in response.json["error"]["message"]
    assert sql.count("impression_log") == 1

"""Microsoft's two clients, as they come, against a real server."""

from datetime import datetime

import pytest
from azure.ai.personalizer import PersonalizerAdministrationClient, PersonalizerClient
from azure.cognitiveservices import personalizer as older
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from msrest.authentication import CognitiveServicesCredentials

from recommender import Recommender
from tests.helpers import Server, eventually, sqlite_only

ACTIONS = [
    {"id": "soup", "features": [{"dish": {"hot": True, "calories": 250}}, {"tags": ["vegan", "cheap"]}]},
    {"id": "ice cream", "features": [{"dish": {"hot": False, "calories": 320.5}}]},
    {"id": "salad", "features": [{"dish": {"hot": False, "calories": 90}}]},
]
BEST = {"snow": "soup", "sun": "ice cream"}


def context(weather):
    return [{"place": {"weather": weather, "position": [47.6, -122.1]}}, {"age": "25-34"}]


@sqlite_only
def test_both_learn_a_best_action_for_each_context(url, sql):
    with (
        Recommender(url, click_window_seconds=0) as jobs,
        Server(url, jobs.keys.create("serve"), "--no-jobs", click_window_seconds=0) as server,
    ):
        address = f"http://127.0.0.1:{server.port}"
        new = PersonalizerClient(address, AzureKeyCredential(server.key))
        old = older.PersonalizerClient(f"{address}/", CognitiveServicesCredentials(server.key))

        def with_new(weather):
            answer = new.rank({"actions": ACTIONS, "contextFeatures": context(weather)})
            new.reward(answer["eventId"], {"value": 0.9 if answer["rewardActionId"] == BEST[weather] else -0.2})
            return answer["rewardActionId"] == BEST[weather]

        def with_old(weather):
            actions = [older.models.RankableAction(**one) for one in ACTIONS]
            answer = old.rank(older.models.RankRequest(actions=actions, context_features=context(weather)))
            old.events.reward(answer.event_id, 0.9 if answer.reward_action_id == BEST[weather] else -0.2)
            return answer.reward_action_id == BEST[weather]

        for _ in range(3):
            right = {
                (call, weather): sum(call(weather) for _ in range(15))
                for call in (with_new, with_old)
                for weather in BEST
            }
            version = jobs.refresh().version
            probe = {"user_id": "probe"}
            eventually(lambda: server.call("POST", "/v1/recommendations", probe)[1]["model_version"] == version)  # noqa: B023
        assert min(right.values()) >= 12

        before, slots = sql.count("impression_log"), [{"id": "main", "baselineAction": "salad"}]
        slots.append({"id": "side", "baselineAction": "soup", "features": [{"size": "small"}]})
        deferred = {"actions": ACTIONS, "deferActivation": True}
        answer = new.rank_multi_slot({**deferred, "slots": slots, "eventId": "page/1"})
        new.reward_multi_slot("page/1", {"reward": [{"slotId": "side", "value": 0.25}]})
        for name in ("a/b", "c"):
            new.rank({**deferred, "eventId": name})
        assert sql.count("impression_log") == before
        new.activate_multi_slot("page/1")
        new.activate("a/b")
        old.events.activate("c")
        assert sql.count("impression_log") == before + 4
        assert sql("SELECT article_id FROM impression_log WHERE reward = 0.25") == [
            (answer["slots"][1]["rewardActionId"],)
        ]

        admin = PersonalizerAdministrationClient(f"{address}/", AzureKeyCredential(server.key))
        fitted = datetime.fromisoformat(admin.get_model_properties()["lastModifiedTime"])
        assert fitted == jobs.model_versions()[0].created_at
        assert datetime.fromisoformat(admin.get_log_properties()["dateRange"]["from"]) < fitted
        assert admin.update_policy(admin.get_policy())["name"] == "thompson"
        assert admin.update_service_configuration(admin.get_service_configuration())["learningMode"] == "Online"
        assert list(admin.list_evaluations()) == list(admin.list_feature_importances()) == []
        for refused in (admin.reset_model, admin.delete_logs, admin.reset_policy, admin.export_model):
            with pytest.raises(HttpResponseError, check=lambda error: error.status_code == 403):
                refused()

        in_url = f"//Personalizer/v1.0/rank?Subscription-Key={server.key}"
        assert [server.call("POST", in_url, {"actions": one})[0] for one in (ACTIONS, [])] == [201, 400]
        assert server.key not in server.log.read_text()

        with pytest.raises(ResourceNotFoundError, match="no event 'unknown'"):
            new.reward("unknown", {"value": 1})
        with pytest.raises(older.models.ErrorResponseException, match="actions"):
            old.rank(older.models.RankRequest(actions=[]))
        with pytest.raises(ClientAuthenticationError):
            PersonalizerClient(address, AzureKeyCredential("wrong")).rank({"actions": ACTIONS})

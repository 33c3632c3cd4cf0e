"""The ways in which public programs call Personalizer, beyond what its specification says."""

import json
import threading

import pytest
from flask import Flask
from werkzeug.serving import make_server

from recommender.web.app import create_app
from recommender.web.personalizer import bodies
from tests.helpers import sqlite_only
from tests.web.personalizer.calling import ACTIONS, caller

pytestmark = sqlite_only


@pytest.fixture
def call(service, client_of):
    bodies.warn_once.cache_clear()
    return caller(service, client_of(service))


def post(number, title, section):
    """A blog's post as PHP encodes it: its id is a number, its words are keys, and an empty object is a list."""
    words = {"Title": dict.fromkeys(title.split(" "), 1), "Excerpt": {"": 1}, "_URL": f"/?p={number}"}
    return {"id": number, "features": [words | {"Categories": {section: 1}, "Tags": []}]}


def test_a_wordpress_plugin_learns_which_post_is_read(service, clock):
    call = caller(service)
    posts = [post(7, "The match of the year", "Sport"), post(12, "10 soups &amp; stews", "Food"), post(31, "Hi", "Me")]
    assert "error" not in call("/status", method="GET").json
    for _ in range(3):
        right = 0
        for brand, wanted in [("Apple", "7"), (None, "12")] * 20:
            context = [{"location": [], "device": {"DeviceBrand": brand, "OSFamily": "iOS" if brand else "Other"}}]
            answer = call("/rank", {"contextFeatures": context, "actions": posts, "deferActivation": False}).json
            if answer["rewardActionId"] == wanted:
                right += call(f"/events/{answer['eventId']}/reward", {"value": 1}).status_code == 204
        clock.advance(minutes=11)
        service.refresh()
    assert right >= 35


@pytest.mark.parametrize(
    "names",
    [
        "ContextFeatures Actions Id Features ExcludedActions EventId DeferActivation",
        "context_features ACTIONS ID features excluded-actions eventID defer_activation",
        "contextFeature action id feature excludeActions eventIds deferredActivation",
    ],
)
def test_every_field_counts_however_it_is_spelt(service, sql, names):
    call, (context, actions, id, features, excluded, event, defer) = caller(service), names.split()
    offered = [{id: name, features: [{"Category": name}]} for name in "ab"]
    body = {context: [{"Device": "tv"}], actions: offered, excluded: ["a"], event: "E", defer: True}
    assert call("/rank", body).json["ranking"] == [{"id": "b", "probability": 1}, {"id": "a", "probability": 0}]
    assert sql.count("impression_log") == 0
    call("/events/E/activate")
    call("/events/E/reward", {"Value": 0.5})
    assert sql("SELECT request_id, device, category, reward FROM impression_log") == [("E", "tv", "b", 0.5)]


def test_numbers_pass_as_text_and_text_as_numbers(call, sql):
    slots = [{"Id": 1, "BaselineAction": 10, "ExcludedActions": [20, None]}, {"Id": 2, "BaselineAction": 20}]
    body = {"actions": [{"id": 10}, {"id": 20}], "Slots": slots, "eventId": 5, "deferActivation": "False"}
    filled = [{"id": "1", "rewardActionId": "10"}, {"id": "2", "rewardActionId": "20"}]
    assert call("/multislot/rank", body).json == {"slots": filled, "eventId": "5"}
    call("/multislot/events/5/reward", {"Reward": [{"SlotId": 1, "Value": "0.25"}]})
    call("/events/5/reward", {"reward": [{"slotId": "2", "value": 1}]})
    assert sql("SELECT article_id, reward FROM impression_log ORDER BY 1") == [("10", 0.25), ("20", 1)]


def test_nulls_lone_values_and_any_content_type_are_taken(call):
    actions = [{"id": "a", "features": {"hot": True}}, {"id": "b", "features": [[], None]}, None]
    body = json.dumps({"actions": actions, "contextFeatures": None, "eventId": "", "excludedActions": "a"})
    for kind in ("application/json-patch+json", "text/plain", "application/x-www-form-urlencoded", None):
        for encoding in ("utf-8", "utf-8-sig"):
            assert call("/rank", data=body.encode(encoding), content_type=kind).json["rewardActionId"] == "b"


def test_features_that_look_like_a_vector_are_taken(call):
    features = [{"parts": [{"share": share} for share in (0.5, 0.3, 0.2)]}]
    assert call("/rank", {"actions": [{"id": "a", "features": features}]}).status_code == 201


def test_a_well_formed_call_is_decoded_in_one_step(call, monkeypatch):
    monkeypatch.delattr(bodies, "_Fitter")
    body = {"actions": ACTIONS, "contextFeatures": [{"a": 1}], "excludedActions": None, "eventId": "e"}
    assert call("/rank", body).status_code == 201
    assert call("/rank", body | {"contextFeatures": []}).json["error"]["target"] == "eventId"


def test_what_is_left_out_or_cut_is_logged_once(call, sql, capfd):
    actions = [one | {"Metadata": {"title": "Private"}} for one in ACTIONS]
    for event, value in (("e", 10), ("f", -3)):
        body = {"actions": actions, "excludeActions": None, "activated": True, "eventId": event, "eventTime": 5}
        assert call("/rank", body).json["eventId"] == event
        assert call(f"/events/{event}/reward", {"value": value}).status_code == 204
    assert sql("SELECT reward FROM impression_log ORDER BY request_id") == [(1,), (-1,)]
    log = capfd.readouterr().err
    assert [log.count(one) for one in ("Metadata, activated, eventTime", "out of range", "Private")] == [1, 1, 0]


def test_a_path_may_have_any_case_and_spare_slashes(service, client_of, sql):
    client, headers = client_of(service), {"ocp-apim-subscription-key": service.keys.create("serve")}

    def status(path, body):
        return client.post(json=body, headers=headers, environ_overrides={"PATH_INFO": path}).status_code

    prefixes = "//personalizer/v1.0/", "/Personalizer/V1.1-Preview.1//", "/personalizer//v1.1-preview/"
    for prefix, event in zip(prefixes, ("Ab", "/a//b/", "x/reward"), strict=True):
        assert status(f"{prefix}Rank/", {"actions": ACTIONS, "eventId": event}) == 201
        assert status(f"{prefix}Events/{event}/Reward/", {"value": 1}) == 204
    assert sql("SELECT sum(reward) FROM impression_log") == [(3,)]


def test_no_call_is_answered_without_a_valid_key(service, client_of):
    client = client_of(service)
    for method, path in [("POST", "rank"), ("GET", "status"), ("GET", "configurations/service"), ("DELETE", "logs")]:
        for key in ({}, {"headers": {"Ocp-Apim-Subscription-Key": "x"}}, {"query_string": "subscription-key=x"}):
            response = client.open(f"/personalizer/v1.0/{path}", method=method, json={"actions": ACTIONS}, **key)
            assert (response.status_code, response.json["error"]["code"]) == (401, "Unauthorized")
            assert response.headers["Access-Control-Allow-Origin"] == "*"


def test_a_page_of_another_origin_ranks_rewards_and_reads_errors(service, browser, sql):
    site = Flask(__name__)
    site.add_url_rule("/", "page", lambda: "<title>Cafe</title>")
    servers = [make_server("127.0.0.1", 0, app, threaded=True) for app in (site, create_app(service))]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    script = """async ([endpoint, key, actions]) => {
        const headers = {"Content-Type": "application/json; charset=utf-8", "Ocp-Apim-Subscription-Key": key};
        const send = (method, path, body) => fetch(endpoint + path, {method, headers, body: JSON.stringify(body)});
        const {eventId} = await (await send("POST", "rank", {actions})).json();
        await send("POST", `events/${eventId}/reward`, {value: -1});
        return (await (await send("DELETE", "model")).json()).error.code;
    }"""
    home, api = (f"http://127.0.0.1:{server.server_port}/" for server in servers)
    with browser.new_context() as context:
        (page := context.new_page()).goto(home)
        code = page.evaluate(script, [f"{api}personalizer/v1.0/", service.keys.create("serve"), ACTIONS])
    for server in servers:
        server.shutdown()
    assert (code, sql("SELECT reward FROM impression_log")) == ("OperationNotAllowed", [(-1,)])

import gzip
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from recommender import InvalidInput
from recommender.runtime.validation import convert
from recommender.serving.personalizer import MultiSlotRank, Rank
from tests.helpers import as_json, sqlite_only

ACTIONS = [
    {"id": name, "features": [{"kind": kind, "about": {"price": price}}, {"tags": "a"}, {"tags": "b"}]}
    for name, kind, price in (("Tea", "hot", 2.5), ("Juice", "cold", 3), ("Soup", "hot", 4))
]
MULTI = [{"_tag": one["id"], "i": {"constant": 1, "id": one["id"]}, "j": one["features"]} for one in ACTIONS]
CONTEXT = [{"weather": "Rain", "user": {"visits": 3, "_secret": 1}}]


def event(number, index=0, reward=0, context=CONTEXT, chance=0.5, **more):
    time = datetime(2023, 5, 1, tzinfo=UTC) + timedelta(seconds=90 * number)
    return {
        "_label_cost": -reward,
        "_label_probability": chance,
        "_label_Action": index + 1,
        "_labelIndex": index,
        "Timestamp": f"{time:%Y-%m-%dT%H:%M:%S}.2460000Z",
        "Version": "1",
        "EventId": f"e{number}",
        "a": [index + 1, *(one + 1 for one in range(3) if one != index)],
        "c": {"FromUrl": context, "_multi": MULTI},
        "p": [chance, (1 - chance) / 2, (1 - chance) / 2],
        **more,
    }


def save(lines, name="log.json"):
    content = "".join(f"{one if isinstance(one, str) else json.dumps(one)}\n" for one in lines).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def test_an_old_log_starts_the_live_model_and_can_be_evaluated(service):
    rng, means = np.random.default_rng(0), {"rain": [0.6, -0.4, 0.1], "sun": [-0.2, 0.5, 0.1]}
    chances, lines = [0.5, 0.25, 0.25], []
    for number in range(1200):
        weather, index = list(means)[number % 2], int(rng.choice(3, p=chances))
        reward = round(means[weather][index] + rng.uniform(-0.3, 0.3), 2)
        lines.append(event(number, index, reward, [{"weather": weather}], chances[index]))
    assert service.import_log(save(lines, "log.dsjson.gz")).impressions == 1200
    service.refresh()
    for weather, best in (("rain", "Tea"), ("sun", "Juice")):
        call = convert({"actions": ACTIONS, "contextFeatures": [{"weather": weather}]}, Rank)
        assert {one["id"]: one["probability"] for one in service.personalizer.rank(call)["ranking"]}[best] > 0.9
    for policy, truth in (("uniform", 0.7 / 6), ("exploit", 0.55)):
        found = service.evaluate(policy, until=datetime(2024, 1, 1, tzinfo=UTC), periods=6)
        assert found.estimates["dr"].value == pytest.approx(truth, abs=0.05)


@sqlite_only
def test_lines_are_stored_as_the_live_calls_store_them(service, sql):
    slots = [
        {"id": "top", "baselineAction": "Tea", "features": [{"size": "big"}], "excludedActions": ["Juice", "Soup"]},
        {"id": "side", "baselineAction": "Soup"},
    ]
    service.personalizer.rank(convert({"actions": ACTIONS, "contextFeatures": CONTEXT, "eventId": "e1"}, Rank))
    call = {"actions": ACTIONS, "contextFeatures": CONTEXT, "eventId": "e2", "slots": slots}
    service.personalizer.rank_slots(convert(call, MultiSlotRank))
    shared = [sql.count(table) for table in ("profiles", "article_versions", "eligible_sets")]
    several = {
        "Timestamp": "2023-05-02T00:00:00Z",
        "EventId": "e2",
        "c": {
            "FromUrl": CONTEXT,
            "_multi": MULTI,
            "_slots": [{"_id": "top", "_inc": [0], "sj": [{"size": "big"}]}, {"_id": "side"}],
        },
        "_outcomes": [{"_label_cost": -1, "_a": 0, "_p": 1}, {"_label_cost": 0.5, "_a": [2, 1], "_p": [0.8, 0.2]}],
    }
    done = service.import_log(save([event(1, 1, 0.25), several]))
    assert (done.impressions, done.clicks, done.attributes[-1]) == (3, 2, "weather")
    assert [sql.count(table) for table in ("profiles", "article_versions", "eligible_sets")] == shared
    alike = "SELECT request_id, user_id, profile, eligible_set, eligible_count, position FROM impressions WHERE policy"
    assert sorted(sql(f"{alike} = 'imported'")) == sorted(sql(f"{alike} <> 'imported'"))
    found = sql("SELECT article_id, reward, propensity FROM impression_log WHERE policy = 'imported' ORDER BY 1")
    assert found == [("Juice", 0.25, 0.5), ("Soup", -0.5, 0.8), ("Tea", 1, 1)]


def test_lines_that_are_no_evidence_are_counted_and_a_second_import_adds_nothing(service, sql):
    lines = [
        '[{"checkpoint": 1}]',
        {"RewardValue": 1.0, "EnqueuedTimeUtc": "2023-05-01T00:00:00Z", "EventId": "e1"},
        event(1, pdrop=0.5, _labelIndex=0.0, _skipLearn=None),
        "",
        event(2, DeferredAction=True, o=[{"ActionTaken": True}]),
        event(3, DeferredAction=True),
        event(4, _skipLearn=True),
        event(5, pdrop=1),
        event(6, _label_cost=None),
        event(7, reward=1),
        event(7),
        event(8, Timestamp="2023-05-01T00:11:58Z"),
        event(8, index=2),
        event(9, EventId="e1"),
        *[event(10, EventId=None)] * 2,
    ]
    assert service.import_log(save(lines[:2])).rows == 0
    done = service.import_log(save(lines))
    assert done.left_out == {
        "checkpoints": 1,
        "rewards without their event": 1,
        "deferred events that were never activated": 1,
        "events marked not to be learnt from": 2,
        "events without a label": 1,
        "repeats of an event": 2,
    }
    query = "SELECT request_id, article_id, reward FROM impression_log ORDER BY shown_at"
    kept = [("e2", "Tea", 0), ("e7", "Tea", 1), ("e8", "Soup", 0), ("e1", "Tea", 0), *[(None, "Tea", 0)] * 2]
    assert sql(query) == [("e1", "Tea", 0), *kept]
    assert service.import_log("log.json").impressions == 0
    assert service.import_log(save([event(1, reward=-0.5), *lines[3:]], "later.txt")).impressions == 0
    assert sql(query) == [("e1", "Tea", -0.5), *kept]


@sqlite_only
def test_vowpal_wabbits_own_namespaces(service, sql):
    context = {"User": {"id": "mk", "ip": "x", "_ua": "y"}, "_multi": [{"T": {"topic": name}} for name in "ab"]}
    lines = [{"_label_cost": 0, "Timestamp": f"2023-05-0{n} 02:00", "a": [n], "p": [0.5], "c": context} for n in (1, 2)]
    service.import_log(save(lines), ignore=["*.IP"], timezone="Europe/Paris")
    first, second = sql("SELECT article_id, shown_at, propensity, attributes FROM impression_log ORDER BY 2")
    assert first[0] != second[0]
    assert second[1:3] == ("2023-05-02 00:00:00.000", 0.5)
    assert as_json(second[3]) == {"visitor": {"user.id": "mk"}, "article": {"t.topic": "b", "ID": second[0]}}


@sqlite_only
def test_a_bad_line_is_named_and_nothing_is_stored(service, sql):
    for line, message in [
        (json.dumps(event(2))[:-40], "is not a whole JSON object"),
        ('{"a": [1,]}', "is not valid JSON"),
        (json.dumps([event(2)]), "each line must hold one"),
        ({"shown_at": 1}, "has no actions"),
        (event(2, reward=5), "_label_cost: must be at least -1"),
        (event(2, _label_cost="much"), "_label_cost"),
        (event(2, chance=0), "probability 0"),
        (event(2, chance=1.5), "_label_probability"),
        (event(2, _labelIndex=3), "_labelIndex: the chosen action is not one of the 3"),
        (event(2, Timestamp=None), "Timestamp: is required"),
        (event(2, Timestamp="2062-01-01"), "in the future"),
        (event(2, EventId="a\0"), "EventId: holds a NUL"),
        (event(2, context=[{"town": "a\0"}]), "c.town: holds a NUL"),
        (event(2, c={"_multi": [{"_tag": ["x"]}]}), r"c._multi\[0\].id"),
        (event(2, _outcomes=[{"_label_cost": 0, "_a": [0]}]), "_outcomes: has 1 entries, and c._slots 0"),
        (event(2, _outcomes=[{"_label_cost": 0, "_a": [7]}], c={"_multi": MULTI, "_slots": [{}]}), "_outcomes._a"),
    ]:
        with pytest.raises(InvalidInput, match=f"^log.json: line 3: .*{message}"):
            service.import_log(save([event(1), "", line]))
    assert not any(sql.count(name) for name in ("impressions", "profiles", "article_versions", "eligible_sets"))

"""Lines that Vowpal Wabbit reads give the decision that it learns from."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import vowpalwabbit

from recommender import InvalidInput
from recommender.files.dsjson import DsjsonReader
from recommender.files.options import LogOptions
from tests.helpers import as_time, sqlite_only

TEA, SOUP = {"_tag": "tea", "f": "hot"}, {"_tag": "soup", "f": "thick"}
BARE = {"Timestamp": "2026-01-02T03:04:05Z", "a": [2, 1], "p": [0.75, 0.25], "c": {"_multi": [TEA, SOUP]}}
LABEL = {"_label_cost": -1, "_label_probability": 0.75, "_label_Action": 2, "_labelIndex": 1}
OBJECT = {"Cost": -1, "Probability": 0.75, "Action": 2}


def save(*lines):
    Path("log.dsjson").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return "log.dsjson"


def decisions(line, learner="--cb_explore_adf"):
    """Return our decisions for a line, having checked that Vowpal Wabbit reads it."""
    workspace = vowpalwabbit.Workspace(f"{learner} --dsjson --strict_parse --quiet -d {save(line)}")
    assert workspace.get_weighted_examples() == 1
    workspace.finish()
    return list(DsjsonReader(Path("log.dsjson"), LogOptions(), 2e9).decisions())


def chosen(decision):
    return decision.actions[decision.chosen].article.id, decision.propensity, decision.reward


def with_actions(*actions):
    return BARE | LABEL | {"c": {"_multi": actions}}


@pytest.mark.parametrize(
    "fields",
    [
        {"_label_Cost": -1, "_label_Probability": 0.75, "_label_action": 2, "_labelindex": 1},
        {"_label": OBJECT, "_labelIndex": 1},
        {"c": BARE["c"] | LABEL},
        {"c": {"_multi": [TEA, SOUP | {"_label": "2:-1:0.75"}]}},
        {"c": {"_multi": [TEA, SOUP | {"_label": OBJECT}]}},
        LABEL | {"a": 2, "p": 0.75},
        LABEL | {"p": ["NaN", "NaN"]},
        LABEL | {"o": [0]},
        LABEL | {"o": 1, "DeferredAction": False},
    ],
    ids=lambda fields: json.dumps(fields)[-40:],
)
def test_each_spelling_of_a_label(fields):
    assert list(map(chosen, decisions(BARE | fields))) == [("soup", 0.75, 1)]


def test_actions_with_one_id_stay_apart():
    [decision] = decisions(with_actions(TEA, TEA | {"f": "iced"}, TEA, {"_tag": "tea#2"}))
    assert [one.article.id for one in decision.actions] == ["tea", "tea#2", "tea#3", "tea#2#2"]
    assert chosen(decision) == ("tea#2", 0.75, 1)
    [decision] = decisions(with_actions({"_tag": "x" * 300}, {"_tag": "x" * 301}))
    assert len({one.article.id for one in decision.actions}) == 2


def test_text_becomes_its_words():
    [decision] = decisions(with_actions({"_text": "green tea"}, {"about": {"_text": "pea soup pea"}}))
    assert [one.article.attributes for one in decision.actions] == [
        {"text": ["green", "tea"]},
        {"about.text": ["pea", "soup"]},
    ]


def test_actions_without_features_are_known_by_their_numbers():
    line = BARE | {"_label_cost": -1, "_label_probability": 0.75, "_label_Action": 2, "c": {"hour": 3}}
    [decision] = decisions(line, "--cb_explore 2")
    assert (chosen(decision), len(decision.actions)) == (("2", 0.75, 1), 2)


def test_slots_with_any_outcomes():
    outcomes = [{"_label_cost": -1, "_a": [1, 0], "_p": [0.75, 0.25], "_o": [0]}, {"_label_cost": 0, "_a": 0, "_p": 1}]
    line = {"Timestamp": BARE["Timestamp"], "c": BARE["c"] | {"_slots": [{"s": 1}, {"s": 2}]}, "_outcomes": outcomes}
    assert list(map(chosen, decisions(line, "--ccb_explore_adf"))) == [("soup", 0.75, 1), ("tea", 1, 0)]


def test_the_slots_of_a_slate_have_their_own_actions_and_share_its_cost():
    actions = [{"_tag": name, "_slot_id": slot} for name, slot in (("red", 0), ("blue", 0), ("big", 1), ("small", 1))]
    line = {
        "Timestamp": BARE["Timestamp"],
        "_label_cost": -0.5,
        "_outcomes": [{"_a": [1, 0], "_p": [0.75, 0.25]}, {"_a": 0, "_p": 0.5}],
        "c": {"_multi": actions, "_slots": [{"s": 1}, {"s": 2}]},
    }
    found = decisions(line, "--slates")
    assert list(map(chosen, found)) == [("blue", 0.75, 0.5), ("big", 0.5, 0.5)]
    assert [one.exclude for one in found] == [("big", "small"), ("blue", "red")]


@sqlite_only
def test_undated_lines_take_the_time_that_an_option_gives(service, sql):
    line = {name: one for name, one in with_actions(TEA, TEA).items() if name != "Timestamp"}
    save(line, line | {"_label_cost": 0}, line | {"_label_cost": "NaN"}, line | {"c": {"_multi": []}})
    with pytest.raises(InvalidInput, match="line 1: Timestamp: is required, unless --undated"):
        service.import_log("log.dsjson")
    start = datetime(2026, 1, 2, tzinfo=UTC)
    done = service.import_log("log.dsjson", undated=start)
    assert (done.impressions, done.clicks) == (2, 1)
    assert done.left_out == {"events without a label": 1, "events without actions": 1}
    assert as_time(sql.one("SELECT shown_at FROM impression_log WHERE clicked = 1")) == start
    assert service.import_log("log.dsjson", undated=start).impressions == 0


@sqlite_only
def test_continuous_actions_are_named(service):
    with pytest.raises(InvalidInput, match="line 1: has a continuous action"):
        service.import_log(save({"_label_ca": {"cost": 0, "pdf_value": 1, "action": 2.5}, "c": {}}))

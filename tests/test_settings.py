from datetime import datetime
from pathlib import Path

import pytest

from recommender import InvalidInput, Recommender
from recommender.settings import load_settings


def test_arguments_beat_the_environment_which_beats_the_file(monkeypatch):
    Path("recommender.toml").write_text(
        "refit_hour = 1\nkeep_versions = 1\nrecent_clicks = 1\n[policy_options]\nspread = 0.5"
    )
    monkeypatch.setenv("RECOMMENDER_KEEP_VERSIONS", "2")
    monkeypatch.setenv("RECOMMENDER_RECENT_CLICKS", "2")
    settings = load_settings(recent_clicks=3)
    assert (settings.refit_hour, settings.keep_versions, settings.recent_clicks) == (1, 2, 3)
    assert (settings.policy_options, settings.uniform_share, settings.click_window_seconds) == (
        {"spread": 0.5},
        0.01,
        600,
    )


@pytest.mark.parametrize(
    ("toml", "arguments", "message"),
    [
        ("", {"uniform_share": 2}, "uniform_share"),
        ("", {"half_life_days": float("nan")}, "half_life_days"),
        ("", {"objective": {}}, "objective: .*one must be above 0"),
        ("", {"objective": {"click": 0}}, "objective: .*one must be above 0"),
        ("", {"objective": {"click": 1, "left": -1}}, "objective: .*at least 0"),
        ("", {"objective": {"click": float("inf")}}, "objective.click: .*finite"),
        ("", {"objective": {"read seconds": 1}}, "objective: .*each name"),
        ("", {"polcy": "x"}, "polcy: is unknown"),
        ("polcy = 'x'", {}, "polcy: is unknown"),
        ("policy = ", {}, "recommender.toml"),
    ],
)
def test_a_bad_setting_is_named(toml, arguments, message):
    Path("recommender.toml").write_text(toml)
    with pytest.raises(InvalidInput, match=message):
        Recommender(**arguments)
    assert not Path("recommender.db").exists()


def test_a_clock_without_a_time_zone_is_refused():
    with Recommender(clock=datetime.now) as service, pytest.raises(InvalidInput, match="clock"):
        service.recommend("u")


def test_a_misspelt_variable_is_refused_and_a_foreign_one_is_not(monkeypatch):
    monkeypatch.setenv("RECOMMENDER_SERVICE_HOST", "set by Kubernetes")
    assert load_settings().policy == "thompson"
    monkeypatch.setenv("RECOMMENDER_POLICEY", "linucb")
    with pytest.raises(InvalidInput, match="did you mean RECOMMENDER_POLICY"):
        load_settings()

"""A rollback covers every lineage that serves, and is in the audit trail."""

import pytest

from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import RULES, admin

ARMS = [{"name": "a", "policy": "ucb1"}, {"name": "b", "policy": "epsilon_greedy"}]


@pytest.fixture
def service(open_service):
    (service := open_service(policy="ucb1")).put_articles(articles(3))
    return service


def active(service):
    return {one.line: one.version for one in service.model_versions() if one.active}


def held(service):
    return {one.line for one in service.model_versions() if one.held}


def learn(service, clock):
    traffic(service, clock, lambda *_: 0.3, 40)
    service.refresh()
    return active(service)


def test_any_lineages_version_takes_them_all_back_to_its_run(service, clock):
    learn(service, clock)
    service.experiments.start("e", ARMS)
    _, then, _ = (learn(service, clock) for _ in range(3))
    for version in then.values():
        service.activate_model(version)
        assert learn(service, clock) == then
        assert {service.recommend(f"u{n}").model_version for n in range(8)} == {then["e/a"], then["e/b"]}
        service.resume_models()
        newest = {one.line: one.version for one in reversed(service.model_versions())}
        assert (active(service), held(service)) == (newest, set())
    service.activate_model(then["e/a"])
    service.experiments.stop()
    assert service.recommend("u").model_version == then["ucb1"]


@sqlite_only
def test_an_arm_with_no_sound_version_so_old_gets_its_oldest(service, clock, sql):
    early = learn(service, clock)["ucb1"]
    service.experiments.start("e", ARMS)
    first, second, _ = active(service), learn(service, clock), learn(service, clock)
    sql("UPDATE models SET format = 0 WHERE id = :id", id=first["e/b"])
    service.activate_model(early)
    assert active(service) == {"ucb1": early, "e/a": first["e/a"], "e/b": second["e/b"]}
    assert service.status().problems == []


@sqlite_only
def test_an_experiment_that_begins_during_a_rollback_is_not_said_to_be_held(service, clock):
    service.activate_model(learn(service, clock)["ucb1"])
    service.experiments.start("e", ARMS)
    assert (service.status().rolled_back, [one.held for one in service.status().serving]) == (True, [False, False])
    assert "so they serve their newest" in admin(service).read("/")


@sqlite_only
def test_a_policy_that_does_not_serve_is_held_alone_and_resumed_too(service, open_service, clock):
    learn(service, clock)
    service.activate_model(open_service(policy="linucb").refit().version)
    assert held(service) == {"linucb"}
    assert (service.resume_models().line, held(service)) == ("ucb1", set())


@sqlite_only
def test_the_audit_trail_says_who_rolled_back_and_who_resumed(service, clock, sql, url, command_line, monkeypatch):
    for name, value in {"RECOMMENDER_DATABASE_URL": url, "RECOMMENDER_POLICY": "ucb1", "LOGNAME": "ops"}.items():
        monkeypatch.setenv(name, value)
    old, new = (learn(service, clock)["ucb1"] for _ in range(2))
    rules, visitor = service.editorial.block("a0"), admin(service)
    service.resume_models()  # which has nothing to end
    visitor.post("/dashboard/health/activate", version=old)
    command_line("models resume")
    assert f"Readers get ucb1, version {old}" in command_line(f"models activate {old} --who Ada")
    service.resume_models("Bo")
    back, on = f"rolled back to version {old} of ucb1", f"ended the rollback, and resumed with version {new} of ucb1"
    expected = [(service.keys.every()[0].label, back), ("ops (command line)", on), ("Ada", back), ("Bo", on)]
    assert sql("SELECT who, action FROM editorial_log ORDER BY change_id")[1:] == expected
    assert f"Ada {back}" in visitor.read(RULES)
    assert service.editorial.rules() == rules

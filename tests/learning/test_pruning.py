"""The versions of lineages that no longer serve are deleted, and no others."""

import pytest

from recommender.bandit.training import learning_step
from tests.helpers import articles, sqlite_only, traffic


def lineages(service):
    return {one.line for one in service.model_versions()}


@pytest.fixture
def old(open_service, clock):
    """A host with the policy that the site had first."""
    service = open_service(policy="ucb1")
    service.put_articles(articles(3))
    traffic(service, clock, lambda *_: 0.3, requests=20)
    service.refresh()
    return service


@pytest.mark.parametrize("sign_of_life", [lambda old: old.recommend("u1"), lambda old: old.run_job("refresh")])
def test_a_former_policy_goes_a_day_after_its_last_host(open_service, old, clock, sql, sign_of_life):
    new = open_service(policy="linucb")
    new.refresh()
    assert lineages(new) == {"ucb1", "linucb"}
    clock.advance(days=2)
    sign_of_life(old)
    clock.advance(hours=23)
    new.refresh()
    assert lineages(new) == {"ucb1", "linucb"}
    clock.advance(hours=2)
    new.refresh()
    assert lineages(new) == {"linucb"}
    assert sql("SELECT policy FROM active_models") == [("linucb",)]


@sqlite_only
def test_a_version_stays_while_another_policy_borrows_it(open_service, old, clock):
    borrower, other = open_service(policy="epsilon_greedy"), open_service(policy="linucb")
    clock.advance(days=2)
    borrowed = borrower.recommend("u1").model_version
    other.refresh()
    assert open_service(policy="epsilon_greedy").ready() == borrowed == old.ready()


def test_an_experiments_versions_last_while_it_runs(old, clock, monkeypatch):
    old.experiments.start("trial", ["ucb1", "linucb"])
    clock.advance(days=2)
    old.refresh()
    assert lineages(old) == {"ucb1", "trial/ucb1", "trial/linucb"}
    train = learning_step.train

    def stop_meanwhile(*arguments):
        monkeypatch.setattr(learning_step, "train", train)
        old.experiments.stop()
        assert lineages(old) == {"ucb1"}
        return train(*arguments)

    monkeypatch.setattr(learning_step, "train", stop_meanwhile)
    old.refit()
    assert lineages(old) == {"ucb1"}

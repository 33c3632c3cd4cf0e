"""The service and the in-memory trainer take the same learning step."""

import gc
import weakref

import numpy as np
import pytest

from recommender.bandit.features.attributes import canonical
from recommender.bandit.features.counts import Events
from recommender.bandit.policies import make_policy
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.runtime.clock import DAY
from tests.helpers import pool_of, sqlite_only

USERS, NAMES = [{"gender": "f"}, {"gender": "m"}], ["a0", "a1", "a2", "a3"]


class Pair:
    """A service and an in-memory trainer are given the same events at the same times."""

    def __init__(self, open_service, clock, policy):
        self.service = open_service(policy=policy, uniform_share=1, half_life_days=2, learn_click_delays=False)
        self.trainer = InMemoryTrainer(make_policy(policy), self, half_life=2)
        self.clock, self.rng, self.born = clock, np.random.default_rng(0), clock.now
        self.service.put_articles([{"id": name} for name in NAMES])
        clock.advance(seconds=59.999)  # the stored log fades events by the end of their minute

    def profiles(self, ids):
        return [canonical(USERS[one]) for one in ids]

    def articles(self, versions):
        return [(NAMES[one], {}) for one in versions]

    def age(self):
        return (self.clock.now - self.born).total_seconds()

    def serve(self, requests, favourite):
        """Serve random slates, and return their events and their time in days."""
        profile, ones = np.arange(requests) % 2, np.ones(requests)
        answers = self.service.recommend_many(
            [{"user_id": f"{self.age()}-{n}", "user": USERS[one]} for n, one in enumerate(profile)]
        )
        article = np.array([NAMES.index(answer.items[0].article_id) for answer in answers])
        clicked = self.rng.random(requests) < np.where(article == favourite + profile, 0.5, 0.05)
        self.service.click([answers[index].items[0].impression_id for index in np.flatnonzero(clicked)])
        events = Events(profile, article, ones, self.age() * ones, ones, clicked * ones)
        time = self.clock.now.timestamp() / DAY
        self.clock.advance(hours=7)
        return events, time

    def assert_alike(self):
        stored, state = self.service.model_versions()[0], self.trainer.state
        assert (stored.impressions, stored.clicks) == (state.impressions, state.clicks)
        pool = pool_of({name: {} for name in NAMES})
        pool.age_seconds[:] = self.age()
        scorer = self.trainer.policy.scorer(state.model, pool)
        for user in USERS:
            rates = scorer.click_rates(state.model.space.context.encode(canonical(user)))
            assert self.service.predict(user) == pytest.approx(dict(zip(NAMES, rates, strict=True)), rel=1e-4)


@sqlite_only
@pytest.mark.parametrize("policy", ["thompson", "linucb", "ucb1"])
def test_the_same_events_at_the_same_times_give_the_same_predictions(open_service, clock, policy):
    pair, kinds = Pair(open_service, clock, policy), []
    for turn in range(9):
        nightly = turn == 6
        pair.trainer.learn(*pair.serve(300, favourite=0 if turn < 4 else 2), seed=0, nightly=nightly)
        kinds.append((pair.service.refit() if nightly else pair.service.refresh()).kind)
        pair.assert_alike()
    assert kinds == [ancestor.kind for ancestor in reversed(pair.trainer.ancestors())]
    assert kinds == ["refit", "refit", "refresh", "refit", "refresh", "refresh", "refit", "refresh", "refresh"]


@sqlite_only
def test_both_try_a_refit_on_the_same_events_and_refresh_after_a_rejection(open_service, clock, monkeypatch):
    pair, trials = Pair(open_service, clock, "thompson"), []

    def reject(policy, new, old, known, events, lookups):
        trials.append((events.impressions.sum(), events.rewards.sum()))
        return "it is worse"

    monkeypatch.setattr("recommender.bandit.training.gate.worse", reject)
    for _ in range(4):
        pair.trainer.learn(*pair.serve(300, favourite=0), seed=0)
        pair.service.refresh()
    pair.trainer.learn(*pair.serve(300, favourite=0), seed=0, nightly=True)
    assert pair.service.refit().rejected
    assert pair.service.refresh().kind == pair.trainer.ancestors()[0].kind == "refresh"
    in_memory, stored = trials
    assert in_memory == stored
    pair.assert_alike()


@sqlite_only
def test_the_trainer_lets_go_of_a_model_that_the_gate_can_still_read(open_service, clock):
    pair = Pair(open_service, clock, "thompson")
    trainer = pair.trainer
    trainer.learn(*pair.serve(100, favourite=0), seed=0)
    first, summary = weakref.ref(trainer.model), trainer.model.summary()
    trainer.learn(*pair.serve(100, favourite=0), seed=0)
    gc.collect()
    assert first() is None
    assert trainer.model_of(trainer.ancestors()[-1].version).summary() == summary

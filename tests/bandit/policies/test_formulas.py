"""Each rule against its published formula."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from recommender.bandit.models import codec
from recommender.bandit.models.base import Ageing
from recommender.bandit.models.drawn_utilities import DrawnUtilities
from recommender.bandit.models.exposure import Exposure
from recommender.bandit.models.linucb import RidgeEstimates
from recommender.bandit.models.logistic import OFFSET
from recommender.bandit.models.trees import leaf_rates
from recommender.bandit.models.weights import percentile
from recommender.bandit.policies import make_policy
from recommender.bandit.slates.candidate_sets import TieGroups, TopK
from recommender.bandit.slates.chooser import Chooser
from tests.helpers import counts_of, pool_of

ARMS = {"a": {"category": "x"}, "b": {"category": "x"}, "c": {"category": "y"}}
ROWS = [({}, "a", 100, 20), ({}, "b", 25, 10)]


def learnt(policy, *batches, catalogue=ARMS):
    model = policy.empty()
    for rows in batches:
        model = policy.refresh(model, counts_of(rows, catalogue, model.space.copy()), Ageing(), seed=1)
    return model


def chooser_of(name, options, *batches):
    policy = make_policy(name, options)
    return Chooser(policy, learnt(policy, *batches), pool_of(ARMS), 0)


def scores(name, options, *batches):
    return chooser_of(name, options, *batches).everything.ranker.scores(())[0]


def test_ucb1():
    a, b, unplayed = scores("ucb1", {"scale": 1}, ROWS)
    assert (a, b) == pytest.approx((0.2 + math.sqrt(2 * math.log(125) / 100), 0.4 + math.sqrt(2 * math.log(125) / 25)))
    assert unplayed > b


def test_beta_ucb():
    log = math.log(4 * 3 * 100 * 101 / 0.1)
    assert scores("beta_ucb", {"scale": 1, "beta": 0.1}, ROWS)[0] == pytest.approx(
        0.2 + math.sqrt(2 * 0.16 * log / 100) + 16 * log / 300
    )


def test_sliding_ucb_holds_the_last_plays_alone():
    a, b, c = scores("sliding_ucb", {"scale": 1, "window": 100}, [({}, "c", 70, 70)], ROWS[:1], ROWS[1:])
    assert (a, b) == pytest.approx((0.2 + math.sqrt(2 * math.log(100) / 75), 0.4 + math.sqrt(2 * math.log(100) / 25)))
    assert c > 100


@pytest.mark.parametrize(
    ("name", "options", "epsilon"), [("epsilon_greedy", {"epsilon": 0.3}, 0.3), ("epsilon_decay", {"a": 25}, 0.2)]
)
def test_epsilon(name, options, epsilon):
    chooser, rng = chooser_of(name, options, ROWS), np.random.default_rng(0)
    slates = [chooser.choose(chooser.candidate_set(np.arange(2)), (), 1, rng) for _ in range(100)]
    assert {slate.columns[0]: slate.propensities[0] for slate in slates} == pytest.approx(
        {0: epsilon / 2, 1: 1 - epsilon / 2}
    )
    assert not any(slate.is_uniform for slate in slates)


@pytest.mark.parametrize("name", ["ucb1", "linucb", "linucb_hybrid"])
def test_arms_can_be_groups_of_articles(name):
    chooser = chooser_of(name, {"arms": "Category"}, ROWS)
    a, b, _ = chooser.scorer.click_rates(())
    assert a == b == pytest.approx(30 / 125, abs=0.01)
    assert chooser.choose(chooser.candidate_set(np.arange(2)), (), 1, np.random.default_rng(0)).propensities == [0.5]


def test_positions_are_weighed_without_favouring_the_articles_on_top():
    rows = [({}, "a", 9e4, 9e3, 1), ({}, "a", 1e4, 500, 2), ({}, "b", 1e4, 400, 1), ({}, "b", 9e4, 1800, 2)]
    assert Exposure().updated(counts_of(rows), 1).factors[1] == pytest.approx(0.5, abs=0.005)
    assert scores("epsilon_greedy", {}, rows)[:2] == pytest.approx([0.1, 0.04], rel=0.01)


def test_hybrid_linucb_is_one_ridge_regression():
    rng, policy = np.random.default_rng(0), make_policy("linucb_hybrid", {"ridge": 1})
    rows = [({"gender": "fm"[rng.integers(2)]}, "abc"[rng.integers(3)], 1, rng.random() < 0.4) for _ in range(30)]
    model = learnt(policy, rows[:10], rows[10:])

    def features(user, name):
        x = np.array([1, user["gender"] == "f", user["gender"] == "m"], float)
        return np.kron([1, name != "c", name == "c", *(name == one for one in ARMS)], x)

    design = np.array([features(*row[:2]) for row in rows])
    inverse = np.linalg.inv(np.eye(18) + design.T @ design)
    wanted = np.array([features({"gender": "f"}, name) for name in ARMS])
    estimate, width = RidgeEstimates(policy.scorer(model, pool_of(ARMS)), np.arange(3), 1)(
        model.space.context.encode({"gender": "f"})
    )
    np.testing.assert_allclose(estimate, wanted @ inverse @ design.T @ [row[3] for row in rows], atol=1e-5)
    np.testing.assert_allclose(width, np.sqrt(np.diag(wanted @ inverse @ wanted.T)), rtol=0.05)


def test_a_sampled_belief_is_reweighted_by_bayes_rule_and_redrawn_when_it_collapses():
    policy, user = make_policy("sampled_belief", {"rule": "thompson"}), {"gender": "f"}
    old = [(user, "a", 300, 30), ({"gender": "m"}, "b", 300, 30)]
    model = policy.refit(counts_of(old, ARMS), seed=1)
    catalogue, visitor = ARMS | {"d": {"category": "x", "new": 1}}, model.space.context.encode(user)
    utilities = DrawnUtilities(policy.scorer(model, pool_of(catalogue)).candidates, np.arange(4), 20)
    rates = expit(utilities.of(visitor).drawn() + OFFSET)

    rows = [(user, "a", 20, 3), (user, "c", 2, 0), (user | {"new": 1}, "d", 1, 1)]
    later = policy.refresh(model, counts_of(rows, catalogue, model.space.copy()), Ageing(), seed=2)
    likelihood = np.log(rates[:, [0, 2, 3]]) @ [3, 0, 1] + np.log(1 - rates[:, [0, 2, 3]]) @ [17, 2, 0]
    np.testing.assert_allclose(later.weights, softmax(likelihood), rtol=1e-3)
    chooser = Chooser(policy, codec.load(codec.dump(later), type(later)), pool_of(catalogue), 0)
    slate = chooser.choose(chooser.everything, visitor, 1, np.random.default_rng(0))
    assert slate.propensities[0] == pytest.approx(later.weights @ (rates.argmax(axis=1) == slate.columns[0]))

    redrawn = policy.refresh(later, counts_of([(user, "a", 5000, 900)], ARMS, later.space.copy()), Ageing(), seed=3)
    assert redrawn.weights == pytest.approx([1 / 20] * 20)


@given(st.lists(st.tuples(st.floats(-9, 9), st.integers(1, 9)), min_size=1, max_size=9), st.integers(1, 20))
def test_the_percentile_is_the_first_value_whose_cumulative_weight_reaches_rho(candidates, twentieths):
    values, weights = np.array(candidates).T
    repeated = np.sort(np.repeat(values, weights.astype(int)))
    expected = repeated[-(-twentieths * len(repeated) // 20) - 1]
    assert percentile(values[:, None], twentieths / 20, weights / weights.sum()) == expected
    assert percentile(repeated[:, None], twentieths / 20) == expected


@given(st.integers(0, 1000), st.integers(2, 40))
def test_the_top_k_holds_each_rankings_best(seed, count):
    drawn = np.random.default_rng(seed).normal(size=(5, 40))
    plan = TopK(drawn, np.arange(40), TieGroups(np.arange(40), np.arange(40)), count)
    assert (plan.groups == np.argsort(-drawn)[:, :count]).all()


def test_a_tree_splits_by_gini_and_smooths_toward_the_parent():
    rows, clicks = np.full(8, 100.0), np.array([1, 1, 1, 30, 30, 1, 30, 1.0])
    rates = leaf_rates(rows, clicks, np.array([0, 4]), np.array([True, False]), depth=1, smoothing=50, rate=0.1)
    first, second = (33 + 5) / 450, (62 + 5) / 450
    high, low = (60 + 50 * second) / 250, (2 + 50 * second) / 250
    assert rates == pytest.approx([*[(3 + 50 * first) / 350] * 3, (30 + 50 * first) / 150, high, low, high, low])


@pytest.mark.parametrize("combine", ["mean", "exponential", "bagging"])
def test_stumps_find_a_threshold_in_bounded_memory(combine):
    policy, rng, sizes = make_policy("stumps", {"combine": combine}), np.random.default_rng(0), []
    model = policy.empty()
    for batch in range(6):
        catalogue = {f"{batch}-{n}": {"size": rng.random(), "noise": rng.random()} for n in range(300)}
        rows = [({}, name, 10, rng.binomial(10, 0.3 if one["size"] > 0.7 else 0.05)) for name, one in catalogue.items()]
        model = policy.refresh(model, counts_of(rows, catalogue, model.space.copy()), Ageing(), seed=batch)
        sizes.append(len(codec.dump(model)))
    assert sizes[-1] < 1.01 * sizes[0]
    below, above = policy.scorer(model, pool_of({"x": {"size": 0.65}, "y": {"size": 0.75}})).click_rates(())
    assert above - below == pytest.approx(0.25 if combine == "exponential" else 0.25 / 3, rel=0.2)

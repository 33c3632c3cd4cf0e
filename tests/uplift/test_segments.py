import numpy as np
import pytest

from benchmarks.uplift_segments import TRIALS, judged, planted
from recommender.uplift import analyse
from recommender.uplift.narrowing import narrowed
from recommender.uplift.tree import Leaf
from recommender.uplift.trial import Trial


@pytest.mark.parametrize("seed", range(3))
def test_a_small_trial_names_the_one_city_that_gains(seed):
    rng = np.random.default_rng(seed)
    columns = {"city": rng.choice(["York", "Leeds", "Bath"], 200), "age": rng.integers(18, 80, 200)}
    treated = np.arange(200) % 2 == 0
    spend = rng.normal(20, 2, 200) + 10 * treated * (columns["city"] == "York")
    segments = analyse(columns, treated, spend, "linear").report.segments
    assert [one.rule for one in segments if one.finding != "unclear"] == ["city is 'York'"]
    assert sum(one.share for one in segments) == pytest.approx(1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("Three cities of eight", ["city"]),
        ("All cities but one", []),
        ("Over an age", ["age"]),
        ("A band of income", []),
        ("Two plans, over an age", ["plan"]),
        ("Two plans, over an age", ["age", "plan"]),
    ],
)
def test_a_leaf_that_is_too_wide_loses_the_groups_without_an_effect(name, named, sign):
    wrong, found = 0, []
    for seed in range(10):
        columns, treated, outcomes, effects = planted(name, seed)
        trial = Trial.of(columns, treated, sign * outcomes)
        features = enumerate(trial.encoding.features)
        # This leaves out only a category's rare values, or a number's lowest bin.
        leaf = Leaf(0, {index: np.arange(one.size) != 1 for index, one in features if one.name in named})
        parts = narrowed(trial, leaf)
        assert {part.uplift for part in parts} == {sign}
        inside = np.any([part.holds(trial.rows) for part in parts], axis=0)
        wrong += (effects[inside] == 0).any()
        found.append(inside[effects != 0].mean())
    assert wrong <= 1
    assert np.mean(found) > 0.65


def test_a_range_is_not_narrowed_where_the_effect_goes_on_across_its_end():
    columns, treated, outcomes, _ = planted("Over an age", 0)
    trial = Trial.of({"age": columns["age"]}, treated, outcomes + 2 * treated)
    allowed = np.arange(trial.encoding.features[0].size) > 24
    [part] = narrowed(trial, Leaf(0, {0: allowed}))
    assert (part.allowed[0] == allowed).all()


def test_the_rules_as_written_hold_only_affected_rows():
    names = [name for name, (rows, *_) in TRIALS.items() if rows == 4000]
    claims, wrong, found, _ = np.array([judged(name, 0, "tree") for name in names]).T
    assert (claims.min() > 0, wrong.sum()) == (True, 0)
    assert found.mean() > 0.75

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from recommender import InvalidInput
from recommender.evaluation import estimate, sequential
from recommender.evaluation.estimators import Sums
from recommender.evaluation.sequential import Moments


def logged(rng, size, sharpness, readers=None):
    """A softmax logger and target over 20 articles near 1% CTR. Returns the arrays and the truth."""
    rates, logger = 0.01 * rng.lognormal(-0.2, 0.6, 20), 0.02 / 20 + 0.98 * softmax(sharpness * rng.normal(size=20))
    target, shown = softmax(rates / 0.01), rng.choice(20, size, p=logger)
    guesses, who = rates * rng.lognormal(0, 0.3, 20), rng.integers(readers or size, size=size)
    eagerness = rng.gamma(0.3, 1 / 0.3, readers)[who] if readers else 1
    clicks = rng.random(size) < rates[shown] * eagerness
    return (clicks, logger[shown], target[shown], guesses[shown], np.full(size, target @ guesses), who), target @ rates


def test_the_values_are_the_textbook_ones():
    (clicks, propensities, targets, predicted, direct, _), _ = logged(np.random.default_rng(0), 20_000, 1)
    found, weights = estimate(clicks, propensities, targets, predicted, direct), targets / propensities
    assert {name: one.value for name, one in found.estimates.items()} == pytest.approx(
        {
            "ips": np.mean(weights * clicks),
            "snips": np.average(clicks, weights=weights),
            "dm": direct.mean(),
            "dr": direct.mean() + np.mean(weights * (clicks - predicted)),
        }
    )
    assert found.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))


@pytest.mark.parametrize(("sharpness", "readers"), [(0, None), (1.5, None), (0.5, 300)])
def test_intervals_cover_the_truth_and_are_of_use(sharpness, readers):
    rng, covered, widths = np.random.default_rng(1), [], []
    for _ in range(500):
        arrays, truth = logged(rng, 10_000, sharpness, readers)
        if all((found := estimate(*arrays)).estimates.values()):
            covered.append([one.low <= truth <= one.high for one in found.estimates.values()])
            widths.append((found.estimates["dr"].high - found.estimates["dr"].low) / truth)
    assert len(covered) > 450
    assert np.mean(covered, axis=0).min() >= 0.93
    assert np.median(widths) < (3 if sharpness > 1 else 1)


@given(st.integers(0, 10**6), st.integers(1, 2999))
def test_snips_of_a_constant_is_that_constant_and_sums_merge(seed, cut):
    rng = np.random.default_rng(seed)
    weights, ones, cluster = rng.uniform(0.1, 1.9, 3000), np.ones(3000), rng.integers(1024, size=3000)
    parts = [
        Sums.of(cluster[part], ones[part], weights[part], None, None, None) for part in (slice(cut), slice(cut, None))
    ]
    merged, whole = (
        one.estimates(("ips", "snips"))
        for one in (parts[0] + parts[1], Sums.of(cluster, ones, weights, None, None, None))
    )
    assert merged.estimates["snips"].value == pytest.approx(1)
    assert vars(merged.estimates["ips"]) == pytest.approx(vars(whole.estimates["ips"]))


@pytest.mark.parametrize(
    ("size", "propensity", "target", "reason"),
    [
        (5000, 1, 0.1, "overlap"),
        (5000, 0.5, 0, "overlap"),
        (20, 0.5, 0.5, "effective"),
        (5000, 0.1, 0.5, "too low"),
        (0, 1, 1, "no settled"),
    ],
)
def test_no_number_without_support(size, propensity, target, reason):
    found = estimate(np.arange(size) % 2, np.full(size, propensity), np.full(size, target))
    assert found.estimates == {"ips": None, "snips": None}
    assert reason in found.reasons["ips"]


@pytest.mark.parametrize(
    ("arrays", "field"),
    [(([1], [0], [1]), "propensities"), (([1], [1], [1, 1]), "targets"), (([np.nan], [1], [1]), "rewards")],
)
def test_bad_arrays_are_refused(arrays, field):
    with pytest.raises(InvalidInput, match=field):
        estimate(*arrays)


def daily_looks(rng, shares, lift=0.0, days=30, readers=3000):
    """Readers differ, arrive over time and return. Yields each day's comparisons."""
    arm, arrival = rng.choice(len(shares), readers, p=shares), rng.integers(days, size=readers)
    appetite, clicks = rng.gamma(0.5, 0.1, readers) * (1 + lift * (arm > 0)), np.zeros(readers)
    for day in range(days):
        clicks += rng.poisson(appetite) * (arrival <= day)
        first, *others = moments = [Moments.of(clicks[(arm == one) & (arrival <= day)]) for one in range(len(shares))]
        chance = sequential.mismatch(np.array([one.readers for one in moments]), np.array(shares))
        yield [sequential.compare(one, first, len(others)) for one in others], chance


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.05, 0.95), (0.2, 0.4, 0.4)])
def test_equal_arms_seldom_raise_an_alarm_at_any_look(shares):
    rng = np.random.default_rng(0)
    alarms = [
        any(
            chance < sequential.MISMATCH_ALPHA or any(gap and not gap.low <= 0 <= gap.high for gap, _ in compared)
            for compared, chance in daily_looks(rng, shares)
        )
        for _ in range(150)
    ]
    assert np.mean(alarms) <= 0.05


def test_a_real_lift_and_a_real_mismatch_are_found():
    *_, ([(gap, lift)], _) = daily_looks(np.random.default_rng(0), (0.5, 0.5), lift=0.3, readers=20_000)
    assert gap.low > 0
    assert 0.1 < lift.low < 0.3 < lift.high < 0.5
    assert sequential.mismatch(np.array([50_000, 48_000]), np.array([0.5, 0.5])) < sequential.MISMATCH_ALPHA

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, lambertw, log_expit, softmax

from recommender.bidding import Bidder, posterior
from recommender.bidding.curves import Curves
from recommender.bidding.posterior import Cells, Prior
from recommender.bidding.strategy import Strategy

CURVES = [(-5.0, 1.0), (-3.0, 1.5), (-12.0, 2.0)]


def belief(curves, weights):
    return Curves(*np.array(curves).T, np.log(np.array(weights) / sum(weights)))


mixtures = st.lists(st.tuples(st.floats(-2, 12), st.floats(0, 60), st.floats(0.01, 1)), min_size=1, max_size=5).map(
    lambda rows: belief([(-middle * slope, slope) for middle, slope, _ in rows], [row[2] for row in rows])
)


@given(st.sampled_from([0.01, 1, 1000]), st.floats(0, 12), st.floats(0.05, 20), st.floats(0, 25), st.floats(0, 4))
def test_the_exploit_bid_for_one_curve_is_the_oracles(unit, midpoint, slope, revenue, low):
    c, b, revenue, low, high = -midpoint * slope, slope / unit, revenue * unit, low * unit, 10 * unit
    oracle = revenue - (1 + lambertw(np.exp(c + b * revenue - 1)).real) / b
    bid = Bidder([(c, b)], revenue, low, high, "exploit").bid()
    assert bid == pytest.approx(np.clip(oracle, low, high), abs=1e-6)


@given(mixtures, st.floats(0, 15))
def test_the_best_bid_is_the_highest_of_several_peaks(mixture, revenue):
    best = mixture.profits(np.array([mixture.best_bid(revenue, 0, 10)]), revenue)[0]
    assert best >= mixture.profits(np.linspace(0, 10, 5001), revenue).max() - 1e-9


@given(mixtures, st.integers(1, 4))
def test_value_of_information_is_the_sum_over_all_outcomes_and_never_below_acting_now(mixture, auctions):
    bids = np.linspace(0, 10, 11)
    choices = np.append(bids, mixture.best_bid(10, 0, 10))
    expected = np.zeros(len(bids))
    for (index, rates), clicks in product(enumerate(expit(mixture.logits(bids)).T), product((0, 1), repeat=auctions)):
        joint = mixture.weights * np.prod([rates if click else 1 - rates for click in clicks], axis=0)
        if joint.sum() > 0:
            expected[index] += joint.sum() * max(
                (10 - choices) * (joint / joint.sum() @ expit(mixture.logits(choices)))
            )
    values = mixture.value_of_information(bids, 10, choices, auctions)
    assert values == pytest.approx(expected, abs=1e-9)
    assert values.min() >= mixture.profits(choices, 10).max() - 1e-9


@pytest.mark.parametrize("auctions", [1, 20])
def test_the_information_policy_bids_where_most_is_learnt(auctions):
    grid, prior = np.linspace(0, 10, 501), belief(CURVES, [1, 1, 1])
    bid = Bidder(CURVES, policy="value_of_information", auctions=auctions).bid()
    values = prior.value_of_information(np.append(grid, bid), 10, grid, auctions)
    assert values[-1] == pytest.approx(values.max(), abs=1e-3)


def test_with_nothing_to_learn_or_no_auction_left_the_best_bid_is_made():
    assert Bidder(CURVES[:1], policy="value_of_information").bid() == Bidder(CURVES[:1], policy="exploit").bid()
    assert Bidder(CURVES, horizon=0).bid() == Bidder(CURVES, policy="exploit").bid() != Bidder(CURVES).bid()


@pytest.mark.parametrize("location", [None, "leeds"])
def test_weights_over_given_curves_are_bayes_rule(location):
    bidder, rng, expected = Bidder(CURVES), np.random.default_rng(1), np.ones(3)
    for bid, clicked in zip(rng.uniform(0, 10, 30), rng.random(30) < 0.5, strict=True):
        bidder.observe(bid, clicked, location=location)
        rates = np.array([expit(c + b * bid) for c, b in CURVES])
        expected *= rates if clicked else 1 - rates
        assert bidder.weights == pytest.approx(expected / expected.sum(), rel=1e-9)
    assert bidder.curves == CURVES


@pytest.mark.parametrize(
    ("trials", "clicks"), [([30, 30], [6, 21]), ([5000, 20], [1500, 15]), ([4e5, 4e5], [1e5, 3e5])]
)
def test_candidates_are_drawn_from_the_posterior(trials, clicks):
    prior, bids = Prior.of_range(Strategy(10, 10)), np.array([4.0, 6.0])
    trials, clicks = np.array(trials, float), np.array(clicks, float)
    drawn, _ = posterior.draw(
        prior, Cells(bids, trials, clicks, np.array([0]), np.zeros(1)), 1, np.random.default_rng(1)
    )
    logits = drawn.logits(bids)

    # The exact posterior, on a grid of the log odds at the two bids.
    low, high = np.meshgrid(*(one.mean() + one.std() * np.linspace(-6, 6, 201) for one in logits.T))
    low, high = low[high > low], high[high > low]
    slope = (high - low) / 2
    variance = prior.level_variance + prior.midpoint_variance * slope**2
    density = -3 * np.log1p(((np.log(slope) - prior.log_slope) / prior.log_slope_scale) ** 2 / 5) - np.log(slope)
    density -= (((low + high) / 2) ** 2 / variance + np.log(variance)) / 2
    both = np.array([low, high]).T
    weights = softmax(density + log_expit(both) @ clicks + log_expit(-both) @ (trials - clicks))
    means = weights @ both
    deviations = np.sqrt(weights @ (both - means) ** 2)
    assert np.abs((logits.mean(axis=0) - means) / deviations).max() < 0.2
    assert logits.std(axis=0) == pytest.approx(deviations, rel=0.15)

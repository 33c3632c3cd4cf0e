import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from recommender import InvalidInput
from recommender.bidding import Bidder, knowledge
from recommender.bidding.market import Market, play, share_of_oracle
from recommender.bidding.strategy import POLICIES
from recommender.cli import recommender

CURVES = [(-5.0, 1.0), (-3.0, 1.5), (-12.0, 2.0)]


def oracle(curve, revenue=10.0):
    return Bidder([curve], revenue, policy="exploit").bid()


def teach(bidder, curve, count, location=None, around=(0, 10), seed=0):
    rng = np.random.default_rng(seed)
    bids = rng.uniform(*around, count)
    for bid, clicked in zip(
        bids.tolist(), (rng.random(count) < expit(curve[0] + curve[1] * bids)).tolist(), strict=True
    ):
        bidder.observe(bid, clicked, location=location)


def test_the_defaults_earn_nearly_all_that_the_oracle_does():
    market = Market()
    ours, greedy = (
        share_of_oracle([play(market, market.strategy(options), 1, number) for number in range(8)])
        for options in ({}, {"policy": "exploit"})
    )
    assert 0.95 < ours < 1
    assert ours > greedy - 0.005


def test_the_unit_of_money_makes_no_difference():
    markets = [Market(auctions=300, revenue=unit, max_bid=unit) for unit in (2**-5, 2**12)]
    cents, thousands = (share_of_oracle([play(one, one.strategy({}), 1, 1)]) for one in markets)
    assert cents == pytest.approx(thousands, abs=0.01)


def test_weights_stay_finite_long_after_the_likelihoods_would_underflow():
    bidder = Bidder(CURVES)
    teach(bidder, CURVES[1], 10**5)
    assert bidder.weights == [0, 1, 0]
    assert bidder.bid() == pytest.approx(oracle(CURVES[1]))


def test_drawn_candidates_stay_finite_after_a_billion_outcomes():
    known = knowledge.Knowledge(Bidder().strategy, np.random.default_rng(1))
    for bid in (2.5, 5.0, 7.5):
        known.add("", bid, 10**9, int(10**9 * expit(bid - 5)))
    assert known.shared().weights.sum() == pytest.approx(1)
    assert known.plan("").best == pytest.approx(oracle(CURVES[0]), abs=1e-3)


@pytest.mark.parametrize("curve", [(-190.0, 25.0), (-4.0, 0.2)])
def test_a_curve_far_from_the_first_candidates_is_found(curve):
    bidder = Bidder(policy="exploit", seed=1)
    assert min(abs(c - curve[0]) / -curve[0] + abs(b - curve[1]) / curve[1] for c, b in bidder.curves) > 0.3
    teach(bidder, curve, 40_000)
    assert bidder.bid() == pytest.approx(oracle(curve), abs=0.3)


@pytest.mark.parametrize("form", ["separate", "shift"])
@pytest.mark.parametrize("location", [None, "a"])
def test_after_nothing_but_misses_no_candidate_expects_clicks(form, location):
    bidder = Bidder(seed=1, locations=form)
    for _ in range(5000):
        bidder.observe(5.0, False, location=location)
    assert expit(bidder.belief(location).logits(np.array([5.0]))).max() < 0.005


def test_revenue_is_smoothed_over_clicks_alone():
    bidder = Bidder(CURVES[:1], policy="exploit", smoothing=0.5)
    bidder.bid()
    for clicked, revenue in [(True, 6), (False, 100.0), (True, None)]:
        bidder.observe(3, clicked, revenue)
    assert (bidder.revenue, bidder.bid()) == (8, oracle(CURVES[0], 8))


def test_excitation_adds_noise_of_size_rho():
    bidder = Bidder(CURVES[:1], policy="excitation", rho=0.5, seed=1)
    bids = [bidder.bid() for _ in range(2000)]
    assert (np.mean(bids), np.std(bids)) == pytest.approx((oracle(CURVES[0]), 0.5), abs=0.03)


def test_a_trial_bid_is_not_repeated_for_ever_while_outcomes_are_awaited():
    bidder = Bidder(CURVES)
    bids = [bidder.bid() for _ in range(100)]
    assert bids[0] != bids[-1]
    assert bids[10:] == [Bidder(CURVES, policy="exploit").bid()] * 90


@pytest.mark.parametrize("curves", [None, [(-3.0, 1.5), (-9.0, 1.5)]])
@pytest.mark.parametrize("form", ["separate", "shift"])
def test_each_location_gets_its_own_bid(form, curves):
    bidder, truths = Bidder(curves, policy="exploit", seed=1, locations=form), {"cheap": (-3, 1.5), "dear": (-9, 1.5)}
    for name, curve in truths.items():
        teach(bidder, curve, 2000, name)
    assert [bidder.bid(name) for name in truths] == pytest.approx([oracle(one) for one in truths.values()], abs=0.15)


def test_only_separate_locations_differ_in_slope():
    slopes = {}
    for form in ("separate", "shift"):
        bidder = Bidder(seed=1, locations=form)
        teach(bidder, (-2.5, 0.5), 3000, "flat")
        teach(bidder, (-10, 2), 3000, "steep")
        slopes[form] = [bidder.belief(name).slopes.mean() for name in ("flat", "steep")]
    assert slopes["separate"] == pytest.approx([0.5, 2], rel=0.15)
    assert slopes["shift"][0] == slopes["shift"][1]


@pytest.mark.parametrize("form", ["separate", "shift"])
def test_among_a_thousand_locations_a_new_one_starts_from_the_shared_curve(form):
    bidder = Bidder(seed=1, locations=form)
    for number, shift in enumerate(np.random.default_rng(1).normal(0, 1, 1000)):
        # Cheap locations get low bids, which would flatten a curve that pooled them.
        teach(bidder, (shift - 4.5, 1.5), 20, number, (2 - shift / 2, 4 - shift / 2), seed=number)
    assert bidder.bid("new") == bidder.bid() == pytest.approx(oracle((-4.5, 1.5)), abs=0.2)
    bidder.observe(4.0, True, location="new")
    assert bidder.belief("new").click_rates(np.array([3.0])) == pytest.approx(0.55, abs=0.1)


def test_locations_past_the_limit_share_one_curve(monkeypatch):
    monkeypatch.setattr(knowledge, "MOST_LOCATIONS", 2)
    bidder = Bidder(seed=1)
    for name in "abc":
        bidder.observe(5.0, True, location=name)
    assert [bidder.belief(name) is bidder.belief() for name in "abc"] == [False, False, True]


@settings(max_examples=40)
@given(
    st.sampled_from(POLICIES),
    st.sampled_from(["separate", "shift"]),
    st.sampled_from([None, CURVES, [(0, 0), (-1e6, 1e6)]]),
    st.tuples(st.floats(0, 1e8), st.floats(0, 1e4), st.floats(1e-4, 1e6)),
    st.lists(st.tuples(st.floats(0, 1e6), st.booleans(), st.floats(0, 1e9), st.sampled_from([None, "a"])), max_size=6),
)
def test_a_bid_is_never_outside_its_range(policy, form, curves, amounts, outcomes):
    revenue, low, width = amounts
    bidder = Bidder(curves, revenue, low, low + width, policy, 1, locations=form)
    for outcome in outcomes:
        bidder.observe(*outcome)
        assert low <= bidder.bid(outcome[-1]) <= low + width
    assert sum(bidder.weights) == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        *({"revenue": bad} for bad in (-1, np.nan, np.inf, "10", None)),
        *({"curves": bad} for bad in ([], [(1,)], [(0, -1)], [(np.nan, 1)], 3)),
        *({"max_bid": bad} for bad in (0, np.inf)),
        *({name: -1} for name in ("min_bid", "rho", "auctions", "horizon", "smoothing", "seed")),
        {"policy": "greedy"},
        {"locations": "both"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidInput, match=f"^{next(iter(options))}"):
        Bidder(**options)


@pytest.mark.parametrize("bad", [{"bid": np.nan}, {"bid": -1}, {"clicked": "no"}, {"revenue": -1.0}, {"location": ""}])
def test_a_bad_outcome_is_named_and_teaches_nothing(bad):
    bidder = Bidder(CURVES)
    with pytest.raises(InvalidInput, match=f"^{next(iter(bad))}"):
        bidder.observe(**{"bid": 1, "clicked": True, **bad})
    assert bidder.weights == Bidder(CURVES).weights


def test_the_simulator_reports_each_policy_tunes_rho_and_draws(tmp_path):
    command = "simulate --scenario bidding --seeds 1 --workers 1 --set auctions=60 --set truths=2 --json --plot b.svg"
    results = {one["policy"]: one for one in json.loads(CliRunner().invoke(recommender, command).stdout)["results"]}
    assert results.keys() == set(POLICIES)
    assert all(one["profit"] < one["oracle_profit"] for one in results.values())
    tuning = results["excitation"]["share_by_rho"]
    assert results["excitation"]["rho"] == float(max(tuning, key=tuning.get))
    assert "true curve" in (tmp_path / "b.svg").read_text()

"""Bidding follows a market that changes, and is not unsettled by one that does not."""

import asyncio
import heapq
import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import expit

from recommender.bandit.models import codec
from recommender.bidding import Bidder
from recommender.bidding.campaigns import beliefs
from recommender.bidding.campaigns.records import BidRequest, CampaignOptions, Outcome
from recommender.bidding.curves import Curves
from recommender.bidding.history import History
from recommender.bidding.knowledge import Knowledge, Memory
from recommender.cli import recommender
from recommender.store.bids import PendingOutcome
from tests.helpers import sqlite_only


def rate(curve, bid):
    """A curve is a midpoint and a slope."""
    return expit(curve[1] * (bid - curve[0]))


def share(auctions):
    """Return the share of the oracle's profit that these pairs of a curve and a bid earn."""
    midpoints, slopes, bids = np.array([(*curve, bid) for curve, bid in auctions]).T
    best = Curves.equally_likely(-slopes * midpoints, slopes).peaks(10, 0, 10)
    ours, oracle = (((10 - one) * rate((midpoints, slopes), one)).sum() for one in (bids, best))
    return ours / oracle


def play(bidder, curves, locations=(None,), click_delay=0, miss_delay=0):
    """Bid once on each curve, with the locations in turn, and return each curve with its bid."""
    rng, untold, auctions = np.random.default_rng(1), [], []
    for turn, curve in enumerate(curves):
        bid = bidder.bid(location := locations[turn % len(locations)])
        clicked = rng.random() < rate(curve, bid)
        heapq.heappush(untold, (turn + (click_delay if clicked else miss_delay), turn, bid, clicked, None, location))
        while untold and untold[0][0] <= turn:
            bidder.observe(*heapq.heappop(untold)[2:])
        auctions.append((curve, bid))
    return auctions


def teach(known, midpoint, times):
    """Add 100 outcomes, around the midpoint 5, at each of these times."""
    for at in times:
        for bid in (4.0, 6.0):
            known.add("", bid, 50, round(50 * rate((midpoint, 1), bid)), at)
        known.follow_market()


@pytest.mark.parametrize(
    ("before", "after"),
    [((3, 1), (7, 1)), ((7, 4), (3, 4)), ((0, 2), (10, 2)), ((7, 20), (3, 20)), ((5, 0.4), (4.5, 4))],
)
def test_after_a_shift_the_bidder_earns_most_of_what_the_oracle_does(before, after):
    assert share(play(Bidder(seed=1), [before] * 2000 + [after] * 4000)[2000:]) > 0.88


def test_the_bidder_follows_a_gradual_drift():
    curves = [(3, 2)] * 1000 + [(midpoint, 2) for midpoint in np.linspace(3, 7, 4000)]
    assert share(play(Bidder(seed=1), curves)[1000:]) > 0.88


def test_the_bidder_recovers_from_a_spell_in_which_no_click_is_reported():
    assert share(play(Bidder(seed=1), [(4, 2)] * 1000 + [(1000, 2)] * 1500 + [(4, 2)] * 2000)[2500:]) > 0.88


def test_given_curves_are_weighed_by_the_outcomes_since_the_shift():
    bidder = Bidder([(-3, 1), (-7, 1)])
    play(bidder, [(3, 1)] * 2000 + [(7, 1)] * 200)
    assert bidder.weights == pytest.approx([0, 1], abs=1e-3)


@pytest.mark.parametrize("delays", [(0, 0), (10, 200), (200, 0)])
def test_a_still_market_is_not_mistaken_for_a_changing_one_whichever_outcomes_come_first(delays):
    assert share(play(Bidder(seed=1), [(5, 2)] * 5000, (None,), *delays)[1500:]) > 0.975


def test_bids_are_spread_after_a_shift_while_many_outcomes_are_awaited():
    auctions = play(Bidder(seed=1), [(2, 4)] * 1500 + [(8, 4)] * 700, (None,), 300, 300)
    assert np.ptp(np.quantile([bid for _, bid in auctions[-200:-150]], [0.2, 0.8])) > 1.5


def test_a_shift_in_one_location_leaves_what_is_known_of_the_others():
    bidder = Bidder(seed=1)
    auctions = play(bidder, [(3, 2), (5, 2)] * 600 + [(7, 2), (5, 2)] * 1000, "ab")
    assert share(auctions[1200::2]) > 0.8
    assert bidder._knowledge.memory.lessons["b"] == 1600


def test_a_shift_in_all_locations_is_found_before_any_one_of_them_shows_it():
    bidder, names = Bidder(seed=1), range(15)
    play(bidder, [(3, 2)] * 150 + [(7, 2)] * 75, names)
    assert bidder._knowledge.memory.kept <= 75


def test_a_late_click_on_a_bid_from_before_the_shift_is_not_learnt():
    known = Knowledge(Bidder().strategy, np.random.default_rng(1))
    teach(known, 3, range(10))
    teach(known, 7, range(10, 15))
    counts = dict(known.memory.counts[""])
    known.add("", 4.0, 0, 1, at=5)
    assert (known.memory.counts[""], known.memory.total) == (counts, 1501)


def test_the_history_stays_small_and_loses_no_outcome():
    history = History()
    for at in range(3000):
        history.add("", 1.0, 100, 30, at)
        history.merge()
    assert len(history.blocks) < 40
    assert history.totals() == {"": {1.0: (300_000, 90_000)}}


@pytest.mark.parametrize("trouble", ["stored without a history", "the clock ran ahead"])
def test_a_stored_campaign_follows_a_shift(trouble):
    rng = np.random.default_rng(1)

    def learn(stored, midpoint, times):
        for at in times:
            clicks = {bid: round(50 * rate((midpoint, 1), bid)) for bid in (4.0, 8.0)}
            outcomes = [PendingOutcome("", bid, at, 50, clicks[bid], None) for bid in clicks]
            stored = beliefs.with_outcomes(stored, outcomes, 100, at, rng)
        return stored

    stored = learn(beliefs.with_options(None, CampaignOptions(10, 10), rng), 3, range(10**6, 10**6 + 10))
    if trouble == "stored without a history":
        memory = codec.load_plain(stored.memory)
        for name in ("history", "forgotten", "unlearnt", "former_slope"):
            del memory[name]
        stored = stored._replace(memory=codec.dump(memory))
    stored = learn(stored, 7, range(100, 105))
    assert codec.load(stored.memory, Memory).total == 1500
    assert codec.load(stored.outlook, beliefs.CampaignOutlook).best_bid == pytest.approx(7.44, abs=0.3)


@pytest.mark.parametrize("misses_reported", [False, True])
@sqlite_only
def test_a_campaign_follows_a_shift_when_clicks_come_late(service, clock, misses_reported):
    """Where misses are reported, every bid is first reported as one, and its click corrects that."""
    campaigns, rng, auctions, clicked = service.campaigns, np.random.default_rng(1), [], []
    campaigns.put("c", revenue=10, max_bid=10, window_seconds=1500)

    async def together(calls):
        return await asyncio.gather(*(call.wait_async() for call in calls))

    for curve in [(3, 2)] * 15 + [(7, 2)] * (25 if misses_reported else 15):
        made = asyncio.run(together(campaigns.prepare_bid("c", BidRequest()) for _ in range(50)))
        told = [(bid, False) for bid in made if misses_reported] + [(bid, True) for bid in clicked]
        asyncio.run(together(campaigns.prepare_outcome(bid.bid_id, Outcome(click)) for bid, click in told))
        clicked = [bid for bid in made if rng.random() < rate(curve, bid.bid)]
        auctions += [(curve, bid.bid) for bid in made]
        clock.advance(minutes=10)
        campaigns.learn()
    assert share(auctions[-300:]) > 0.85


def test_the_simulator_scores_the_auctions_after_a_shift():
    options = ["auctions_before=500", "midpoint_before=3", "midpoint=7", "auctions=2000", "delay=20", "truths=1"]
    command = "simulate --scenario bidding --policy knowledge_gradient --seeds 1 --workers 1 --json"
    [result] = json.loads(CliRunner().invoke(recommender, " --set ".join([command, *options])).stdout)["results"]
    assert 0.85 < result["profit"] / result["oracle_profit"] < 0.99

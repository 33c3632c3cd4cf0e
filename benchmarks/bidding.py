"""Profit against the oracle, on still markets and after shifts, and durably logged bids a second."""

import asyncio
import tempfile
import time
from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.special import expit

from benchmarks.common import RECOMMENDER, Archive, header, rate, row, server
from recommender import Conflict, Recommender
from recommender.bidding import Bidder
from recommender.bidding.campaigns.records import BidRequest, Outcome
from recommender.bidding.curves import Curves
from recommender.bidding.market import Market, play, share_of_oracle
from recommender.simulation.comparing import MeanOverSeeds

MARKETS = {
    "Bids 0 to 10, revenue 10": Market(truths=200),
    "Bids 0.01 to 0.08, revenue 0.1": Market(truths=40, min_bid=0.01, max_bid=0.08, revenue=0.1),
    "Bids 500 to 3,000, revenue 8,000": Market(truths=40, min_bid=500, max_bid=3000, revenue=8000),
    "Bids 0 to 10, revenue 4": Market(truths=40, revenue=4),
    "Steepness 40 to 400": Market(truths=40, least_steepness=40, most_steepness=400),
    "Steepness 1 to 4": Market(truths=40, least_steepness=1, most_steepness=4),
    "Midpoint 25, steepness 2 to 3": Market(truths=40, midpoint=25, least_steepness=2, most_steepness=3),
    "Outcomes in batches of 200": Market(truths=40, batch=200),
}
SHIFTS = {
    "Any curve to any other": {"truths": 100},
    "Midpoint 3 to 7": {"midpoint_before": 3, "midpoint": 7},
    "Midpoint 7 to 3": {"midpoint_before": 7, "midpoint": 3},
    "Midpoint 0 to 10": {"midpoint_before": 0, "midpoint": 10},
    "Midpoint 10 to 0": {"midpoint_before": 10, "midpoint": 0},
    "Midpoint 5 to 5.5": {"midpoint_before": 5, "midpoint": 5.5},
    "Steepness alone": {"midpoint_before": 5, "midpoint": 5},
    "After 100 auctions": {"auctions_before": 100},
    "After 100,000 auctions": {"auctions_before": 100_000, "truths": 5},
    "Revenue 30": {"revenue": 30},
    "Revenue 6": {"revenue": 6},
    "Steepness 40 to 400": {"least_steepness": 40, "most_steepness": 400},
    "Outcomes in batches of 200": {"batch": 200},
    "Outcomes 250 auctions late": {"delay": 250},
    "Outcomes 1,000 auctions late": {"delay": 1000},
}
BEFORE, AFTER = 3000, 6000  # auctions


def bidding(arguments):
    profits()
    print()
    shifts()
    print()
    campaign_shifts()
    print()
    locations()
    print()
    rates(arguments.postgresql)


def profits():
    header("Market", "Curves", "Default", "Mean by curve", "Worst", "`exploit`", "Lead, in points", "µs an auction")
    for seed, (name, market) in enumerate(MARKETS.items(), 100):
        started = time.process_time()
        ours = [play(market, market.strategy({}), seed, number) for number in range(market.truths)]
        cost = (time.process_time() - started) / market.truths / market.auctions
        greedy = [play(market, market.strategy({"policy": "exploit"}), seed, n) for n in range(market.truths)]
        oracle = np.array([one.oracle_profit for one in ours])
        earned, other = (np.array([one.profit for one in trials]) for trials in (ours, greedy))
        each = (earned / oracle)[oracle > 0]
        shares = (f"{one:.1%}" for one in (share_of_oracle(ours), each.mean(), each.min(), share_of_oracle(greedy)))
        lead = MeanOverSeeds.of(100 * (earned - other) / oracle.mean()).shown(".1f")
        row(name, market.truths, *shares, lead, f"{cost * 1e6:.0f}")


def shifts():
    header("Shift", "Runs", "Mean", "Worst")
    for seed, (name, options) in enumerate(SHIFTS.items(), 500):
        market = Market(**{"auctions": AFTER, "auctions_before": BEFORE, "truths": 20, **options})
        runs = [play(market, market.strategy({}), seed, number) for number in range(market.truths)]
        shares_row(name, [share_of_oracle([one]) for one in runs])
    for name, runs, moves, places in [
        ("A drift over all 6,000 auctions", 20, lambda turn: turn / AFTER, 1),
        ("There and back after 1,000 auctions", 20, lambda turn: turn < 1000, 1),
        ("20 locations", 8, lambda turn: 1, 20),
    ]:
        shares_row(name, [followed(moves, places, number) for number in range(runs)])


def shares_row(name, shares):
    row(name, len(shares), f"{np.mean(shares):.1%}", f"{min(shares):.1%}")


def oracle_profit(midpoints, slopes):
    peaks = Curves.equally_likely(-slopes * midpoints, slopes).peaks(10, 0, 10)
    return (10 - peaks) * expit(slopes * (peaks - midpoints))


def followed(moves, places, number):
    """`moves` says how far the midpoint has gone, so many auctions into the change. Locations lie around it."""
    rng, bidder = np.random.default_rng([600, places, number]), Bidder(seed=number)
    (start, end), slope = rng.uniform(1, 9, 2), np.exp(rng.uniform(np.log(0.4), np.log(4)))
    gone = np.array([0.0] * BEFORE + [moves(turn) for turn in range(AFTER)])
    place = rng.integers(places, size=len(gone))
    midpoints = start + (end - start) * gone + rng.normal(0, places > 1, places)[place]
    profits = []
    for midpoint, location in zip(midpoints, place if places > 1 else [None] * len(gone), strict=True):
        bid = bidder.bid(location)
        chance = expit(slope * (bid - midpoint))
        bidder.observe(bid, rng.random() < chance, location=location)
        profits.append((10 - bid) * chance)
    return sum(profits[BEFORE:]) / oracle_profit(midpoints[BEFORE:], np.full(AFTER, slope)).sum()


def campaign_shifts():
    """The midpoint moves between 3 and 7, each way, at a steepness of 10 and of 30."""
    header("Campaign", "Runs", "Mean", "Worst")
    cases = [(before, 10 - before, slope) for before in (3, 7) for slope in (1, 3)]
    for name, each_turn, misses, budget in [
        ("All outcomes reported; 2 auctions a minute", 20, True, None),
        ("The same, with a budget of 3,000", 20, True, 3000),
        ("Only clicks reported; 2 auctions a minute", 20, False, None),
        ("The same, with a budget of 3,000", 20, False, 3000),
        ("Only clicks reported; 5 auctions a minute", 50, False, None),
    ]:
        shares = []
        for before, after, slope in cases:
            ours = campaign_profit(before, after, slope, each_turn, misses, budget, knows=False)
            shares.append(ours / campaign_profit(before, after, slope, each_turn, misses, budget, knows=True))
        shares_row(name, shares)


def campaign_profit(before, after, slope, each_turn, misses, budget, knows):
    """Every ten minutes, the last turn's outcomes are reported, the job runs, and new bids are made.

    A campaign that `knows` is told each true curve, and is the oracle with the same budget.
    """

    async def together(calls):
        return await asyncio.gather(*(call.wait_async() for call in calls), return_exceptions=True)

    now, rng, told, profit = datetime(2026, 1, 1, tzinfo=UTC), np.random.default_rng(400), [], 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        Recommender(f"sqlite:///{folder}/bids.db", clock=lambda: now, seed=1) as service,
    ):
        campaigns = service.campaigns
        for turn in range(0, BEFORE + AFTER, each_turn):
            midpoint = before if turn < BEFORE else after
            if turn in (0, BEFORE):
                curves = [(-slope * midpoint, slope)] if knows else None
                campaigns.put("c", revenue=10, max_bid=10, daily_budget=budget, curves=curves)
            asyncio.run(together(campaigns.prepare_outcome(bid_id, Outcome(clicked)) for bid_id, clicked in told))
            if not knows:
                campaigns.learn()
            answers = asyncio.run(together(campaigns.prepare_bid("c", BidRequest()) for _ in range(each_turn)))
            told = []
            for bid in (one for one in answers if not isinstance(one, Conflict)):
                chance = expit(slope * (bid.bid - midpoint))
                profit += (turn >= BEFORE) * (10 - bid.bid) * chance
                if (clicked := bool(rng.random() < chance)) or misses:
                    told.append((bid.bid_id, clicked))
            now += timedelta(minutes=10)
    return profit


def locations(auctions=20_000):
    """Midpoints have a standard deviation of 1.5 around 4.5, and slopes one of 30% around 1.2."""
    header("Locations", "Form", "Share of the oracle", "µs an auction")
    for count in (20, 1000):
        for form in ("separate", "shift", None):
            rng, bidder = np.random.default_rng(count), Bidder(seed=1, locations=form or "shift")
            slopes = 1.2 * rng.lognormal(0, 0.3, count)
            truths = Curves.equally_likely(-slopes * rng.normal(4.5, 1.5, count), slopes)
            peaks, places = truths.peaks(10, 0, 10), rng.integers(count, size=auctions)
            best, earned, started = (10 - peaks) * expit(truths.intercepts + slopes * peaks), 0, time.process_time()
            for place in places:
                bid = bidder.bid(place if form else None)
                chance = expit(truths.intercepts[place] + slopes[place] * bid)
                bidder.observe(bid, rng.random() < chance, location=place if form else None)
                earned += (10 - bid) * chance
            cost = (time.process_time() - started) / auctions
            row(f"{count:,}", form or "ignored", f"{earned / best[places].sum():.1%}", f"{cost * 1e6:.0f}")


def rates(postgresql):
    header("Database", "Recommendations a second", "Bids", "Ratio", "Bids and outcomes", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        archive = Archive(folder, 1000)
        for name, url in {"SQLite": f"sqlite:///{folder}/ours.db", "PostgreSQL": postgresql}.items():
            if url is None:
                continue
            key = archive.state(url, 50_000)
            with Recommender(url) as service:
                service.campaigns.put("c", revenue=10, max_bid=10, daily_budget=1e9)
            with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, _):
                base = rate(port, key)
                ours = [rate(port, key, calls, path="/v1/campaigns/c/bids", script="bids.lua") for calls in (1, 2)]
            row(name, f"{base:,.0f}", *(cell for one in ours for cell in (f"{one:,.0f}", f"{one / base:.2f}")))

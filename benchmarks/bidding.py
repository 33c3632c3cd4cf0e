"""Profit against the oracle, and durably logged bids a second."""

import tempfile
import time

import numpy as np
from scipy.special import expit

from benchmarks.common import RECOMMENDER, Archive, header, rate, row, server
from recommender import Recommender
from recommender.bidding import Bidder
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


def bidding(arguments):
    profits()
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

"""The budget when only clicks are reported, and late: first the rule alone, then campaigns in a database."""

import heapq
from contextlib import suppress
from itertools import cycle

import numpy as np
import pytest
from scipy.special import expit

from recommender import Conflict
from recommender.bandit.models import codec
from recommender.bidding import Bidder
from recommender.bidding.budget import WINDOW, Allowance, OpenBids
from recommender.runtime.clock import DAY
from recommender.simulation.budget_day import share_spent
from tests.fixtures.test_upgrade import restore
from tests.helpers import sqlite_only

HOUR = 3600
PLENTY = [(now, 10**6) for now in range(0, DAY, 900)]
BURSTS = PLENTY[::12]
TRICKLE = [(now, 20) for now in range(0, DAY, 600)]
DELAYS = {
    "a minute": lambda now, rng: 60,
    "two hours": lambda now, rng: 2 * HOUR,
    "spread": lambda now, rng: rng.uniform(60, 2 * HOUR),
    "growing": lambda now, rng: 60 if now < 10 * HOUR else 2 * HOUR,
}
BIDS_TWO = {"curves": [(0, 0)], "revenue": 10, "min_bid": 2, "max_bid": 10}


@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize(
    ("rate", "budget", "traffic"),
    [(0.7, 30, TRICKLE), (0.2, 2000, PLENTY), (0.04, 50, TRICKLE), (0.03, 150, BURSTS), (0.008, 60, PLENTY)],
)
def test_a_first_day_spends_most_of_the_budget_and_no_more(rate, budget, traffic, delay):
    assert 0.8 <= share_spent(budget, traffic, lambda *_: rate, DELAYS[delay], np.random.default_rng(1)) <= 1.02


@pytest.mark.parametrize("hour", [5, 13])
@pytest.mark.parametrize(
    ("before", "after", "delay"), [(0.4, 1, "two hours"), (0.04, 0.12, "two hours"), (0.04, 0.3, "a minute")]
)
def test_the_budget_holds_when_the_click_rate_jumps(before, after, delay, hour):
    def rate(now, price):
        return before if now < hour * HOUR else after

    assert 0.8 <= share_spent(300, PLENTY, rate, DELAYS[delay], np.random.default_rng(1)) <= 1.02


@pytest.mark.parametrize("threshold", [7.6, 8.7, 9.2])
def test_misses_below_a_step_in_the_click_curve_do_not_vouch_for_bids_above_it(threshold):
    def rate(now, price):
        return float(price > threshold)

    assert 0.8 <= share_spent(1500, PLENTY, rate, DELAYS["two hours"], np.random.default_rng(1), Bidder(seed=1)) <= 1


def test_where_misses_are_reported_the_open_bids_are_held_in_full():
    exposure, spent = OpenBids.begin(0), 0
    for now in range(0, DAY, 3 * HOUR):
        allowance, made, clicks = Allowance(exposure, 100, spent, now, WINDOW, 0), 0, 0
        while allowance.admit(1):
            made += 1
        assert made == 100 - spent
        for number in range(made):
            exposure.report(1, now, clicked := number % 20 == 0)
            clicks += clicked
        spent += clicks


def test_the_schedule_ends_when_auctions_stopped_the_day_before():
    yesterday = OpenBids.begin(9 * HOUR)
    Allowance(yesterday, 1, 0, 17.5 * HOUR, WINDOW, 0)
    assert yesterday.ends == DAY
    assert [OpenBids.begin(DAY + hour * HOUR, yesterday).ends / HOUR - 24 for hour in (9, 12, 20)] == [18, 20, 24]


def test_the_summary_does_not_grow_with_the_open_bids():
    def size(count):
        exposure = OpenBids.begin(0)
        for number in range(count):
            exposure.add(1 + number % 10, number / count * WINDOW, WINDOW)
        return len(codec.dump(exposure))

    assert size(20_000) <= 1.05 * size(1000)


def play(services, clock, rate, delay, auctions, hours=24, job=True):
    """Ask for bids every 20 minutes from midnight, through each service in turn. Returns each day's true cost."""
    clock.now = clock.now.replace(hour=0)
    rng, turns, reports, costs = np.random.default_rng(1), cycle(services), [], [0.0] * -(-hours // 24)
    for minute in range(0, hours * 60, 20):
        clock.advance(minutes=20 * bool(minute))
        while reports and reports[0][0] <= minute:
            next(turns).outcome(heapq.heappop(reports)[1], True)
        if job and minute % 60 == 0:
            next(turns).learn()
        with suppress(Conflict):
            for _ in range(auctions):
                bid = next(turns).bid("c")
                if rng.random() < rate(bid.bid):
                    costs[minute // 1440] += bid.bid
                    heapq.heappush(reports, (minute + delay, bid.bid_id))
    for _, bid_id in reports:
        next(turns).outcome(bid_id, True)
    return costs


@pytest.mark.parametrize("delay", [20, 120])
@sqlite_only
def test_late_clicks_neither_overspend_nor_mislead_the_bidder(service, clock, delay):
    service.campaigns.put("c", revenue=10, max_bid=10, daily_budget=300)
    costs = play([service.campaigns], clock, lambda bid: expit(bid - 5), delay, 3, hours=40)
    assert all(240 <= cost <= 300 for cost in costs)
    campaign = service.campaigns.get("c")
    assert campaign.spent_today == pytest.approx(costs[1])
    assert campaign.best_bid == pytest.approx(6.07, abs=0.8)


def test_two_processes_with_no_job_spend_the_budget_on_rare_clicks(open_service, clock):
    services = [open_service().campaigns for _ in range(2)]
    services[0].put("c", BIDS_TWO, daily_budget=72)
    [cost] = play(services, clock, lambda bid: 0.08, 120, 30, job=False)
    assert 0.8 * 72 <= cost == services[1].get("c").spent_today <= 72


@pytest.mark.no_schema
def test_an_upgrade_moves_clicks_back_to_their_day_and_holds_the_unreported_bids(url, open_service, clock, sql):
    restore("schema-0007-model-1", url)
    now, today = clock.now.timestamp(), int(clock.now.timestamp() // DAY)
    for number, (day, clicked) in enumerate([(today, 1), (today + 1, 1), (today, 0)]):
        at = now - 1800 + number
        sql(
            """INSERT INTO bids (id, campaign, location, policy, bid, bid_at, settles_at, day, settled, reserved,
                clicked, outcome_at, revenue) VALUES (:id, 'shoes', '', 'exploit', 2, :at, :end, :day, 1, 0,
                :clicked, :told, :revenue)""",
            id=f"{int(at * 1000):012x}{number:020x}",
            at=at,
            end=at + 600,
            day=day,
            clicked=clicked,
            told=now if clicked else None,
            revenue=3 if clicked else None,
        )
    sql("DELETE FROM campaign_days")
    for day, bids in ((today, 3), (today + 1, 0)):
        sql("INSERT INTO campaign_days VALUES ('shoes', :day, :bids, 1, 2e6, 0, 3)", day=day, bids=bids)

    campaigns = open_service().campaigns
    campaign = campaigns.put("shoes", BIDS_TWO, daily_budget=9)
    assert (campaign.spent_today, campaign.spend, campaign.clicks, campaign.revenue) == (4, 4, 2, 6)
    campaigns.bid("shoes")
    with pytest.raises(Conflict, match="daily_budget"):
        campaigns.bid("shoes")
    clock.advance(days=1)
    assert campaigns.get("shoes").spent_today == 0

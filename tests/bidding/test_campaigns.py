from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from scipy.special import expit

from recommender import Conflict
from recommender.bidding import Bidder
from recommender.bidding.campaigns import learning
from tests.helpers import ROOT, postgresql_only, sqlite_only

CURVES = [(-5.0, 1.0), (-3.0, 1.5)]
BIDS_TWO = {"curves": [(0, 0)], "revenue": 10, "min_bid": 2, "max_bid": 10}  # a higher bid would bring no more clicks
SPEND_BY_DAY = "SELECT sum(cost) FROM bid_log GROUP BY budget_day ORDER BY budget_day"


@pytest.fixture
def campaigns(service):
    return service.campaigns


def until_refused(campaigns):
    made = []
    with suppress(Conflict):
        while len(made) < 100:
            made.append(campaigns.bid("c").bid_id)
    return made


def test_a_bids_life(campaigns, sql):
    campaigns.put("c", BIDS_TWO, smoothing=0.5)
    won, lost, _ = (campaigns.bid("c", location) for location in ("leeds", None, None))
    for _ in range(2):
        campaigns.outcome(won.bid_id, True, 6)
        campaigns.outcome(won.bid_id, True)
        campaigns.outcome(lost.bid_id, False)
    assert sql(
        "SELECT location, bid, clicked, cost, revenue, profit FROM bid_log WHERE bid_id = :id", id=won.bid_id
    ) == [("leeds", 2, 1, 2, 6, 4)]
    [one] = campaigns.every()
    assert (one.bids, one.clicks, one.spend, one.revenue, one.profit, one.reserved_today) == (3, 1, 2, 6, 4, 2)
    assert sql("SELECT count(*), sum(clicked), sum(reserved) FROM bid_log") == [(3, 1, 2)]


def test_an_outcome_that_contradicts_a_click_is_refused(campaigns, sql):
    campaigns.put("c", BIDS_TWO)
    bid_id = campaigns.bid("c").bid_id
    campaigns.outcome(bid_id, False)
    campaigns.outcome(bid_id, True, 6)
    for outcome, field in [((False,), "clicked"), ((True, 7), "revenue"), ((True, 0), "revenue")]:
        with pytest.raises(Conflict) as refusal:
            campaigns.outcome(bid_id, *outcome)
        assert refusal.value.field == field
    assert sql("SELECT clicked, cost, revenue FROM bid_log") == [(1, 2, 6)]


def test_of_racing_outcomes_only_the_one_that_is_kept_succeeds(open_service, sql):
    services = [open_service().campaigns for _ in range(2)]
    services[0].put("c", BIDS_TWO)

    def report(bid_id, turn):
        with suppress(Conflict):
            services[turn % 2].outcome(bid_id, True, turn % 3)
            return turn % 3

    with ThreadPoolExecutor(6) as pool:
        for bid_id in [services[0].bid("c").bid_id for _ in range(5)]:
            accepted = [revenue for revenue in pool.map(report, [bid_id] * 6, range(6)) if revenue is not None]
            assert accepted == [sql.one("SELECT revenue FROM bid_log WHERE bid_id = :id", id=bid_id)] * 2
    assert services[1].get("c").clicks == 5


def test_a_retry_gets_the_first_bid_from_any_process(open_service, sql):
    services = [open_service() for _ in range(3)]
    services[0].campaigns.put("c", revenue=10, max_bid=10, policy="excitation")
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda one: one.campaigns.bid("c", request_id="r"), services * 4))) == 1
    with pytest.raises(Conflict, match="request_id"):
        services[0].campaigns.bid("c", "leeds", "r")
    assert sql.count("bid_log") == 1


def test_late_and_missing_outcomes_teach_what_prompt_ones_would(campaigns, clock):
    campaigns.put("c", curves=CURVES, revenue=10, max_bid=10, policy="exploit")
    early, late, corrected, missing = (campaigns.bid("c") for _ in range(4))
    campaigns.outcome(early.bid_id, True, 8)
    assert campaigns.learn().outcomes == 0  # alone, the quick click would make the curve look too good
    campaigns.outcome(corrected.bid_id, False)
    clock.advance(hours=2)
    assert campaigns.learn().outcomes == 0  # silence is not yet a miss
    clock.advance(minutes=6)
    assert campaigns.learn().outcomes == 4
    for bid in (late, corrected, late):
        campaigns.outcome(bid.bid_id, True)
    assert [campaigns.learn().outcomes for _ in range(2)] == [2, 0]

    bidder = Bidder(CURVES, policy="exploit")
    for bid in (early, late, corrected, missing):
        bidder.observe(bid.bid, bid is not missing, 8 if bid is early else None)
    assert campaigns.bid("c").bid == pytest.approx(bidder.bid(), abs=1e-6)


def test_overlapping_jobs_count_each_outcome_once(open_service, monkeypatch):
    monkeypatch.setattr(learning, "OUTCOMES_AT_ONCE", 3)
    services = [open_service() for _ in range(3)]
    services[0].campaigns.put("c", BIDS_TWO)

    def work(service):
        learnt = 0
        for turn in range(12):
            service.campaigns.outcome(service.campaigns.bid("c").bid_id, True)
            learnt += service.campaigns.learn().outcomes
            service.campaigns.put("c", BIDS_TWO, daily_budget=1000 + turn)
        return learnt

    with ThreadPoolExecutor(3) as pool:
        learnt = sum(pool.map(work, services)) + services[0].run_job("bidding").outcomes
    assert learnt == services[0].campaigns.get("c").outcomes_learnt == 36


@sqlite_only
def test_the_job_finds_the_curve_of_each_location_and_a_put_keeps_it(open_service):
    campaigns, rng = open_service().campaigns, np.random.default_rng(1)
    truths = {"cheap": (-6.0, 3.0), "dear": (-19.5, 3.0)}
    campaigns.put("c", revenue=10, max_bid=10)
    for _ in range(20):
        for name, (c, b) in list(truths.items()) * 10:
            bid = campaigns.bid("c", name)
            campaigns.outcome(bid.bid_id, rng.random() < expit(c + b * bid.bid))
        campaigns.learn()
    one = campaigns.put("c", revenue=12, max_bid=9, policy="exploit")
    assert (one.outcomes_learnt, one.locations, one.revenue_per_click) == (400, 2, 12)
    assert np.all(np.array(one.curve.low) <= one.curve.high)
    elsewhere = open_service().campaigns
    for name, curve in truths.items():
        assert elsewhere.bid("c", name).bid == pytest.approx(Bidder([curve], 12).bid(), abs=0.4)
    assert elsewhere.bid("c", "new").bid == pytest.approx(one.best_bid, abs=1e-6)


def test_an_open_bid_reserves_its_amount_until_it_is_lost_or_lapses(campaigns, clock):
    campaigns.put("c", BIDS_TWO, daily_budget=7, window_seconds=30)
    won, lost, _ = until_refused(campaigns)
    campaigns.outcome(won, True)
    campaigns.outcome(lost, False)
    assert len(until_refused(campaigns)) == 1
    clock.advance(seconds=31)
    assert len(until_refused(campaigns)) == 2


@pytest.mark.parametrize(("setting", "minutes"), [(600, 125), (3 * 3600, 180)])
def test_by_default_a_bid_stays_open_for_over_two_hours(open_service, clock, setting, minutes):
    campaigns = open_service(click_window_seconds=setting).campaigns
    campaigns.put("c", BIDS_TWO, daily_budget=6)
    until_refused(campaigns)
    clock.advance(minutes=minutes - 1)
    assert (until_refused(campaigns), campaigns.get("c").reserved_today) == ([], 6)
    clock.advance(minutes=1)
    assert (campaigns.get("c").reserved_today, len(until_refused(campaigns))) == (0, 3)


def test_a_click_after_its_window_is_still_charged_to_the_day_of_its_bid(campaigns, clock, sql):
    campaigns.put("c", BIDS_TWO, daily_budget=6, window_seconds=600)
    lapsed = until_refused(campaigns)[:2]
    clock.advance(minutes=11)
    for bid_id in until_refused(campaigns)[:2] + lapsed:
        campaigns.outcome(bid_id, True)
    assert (sql(SPEND_BY_DAY), campaigns.get("c").spent_today, until_refused(campaigns)) == ([(8,)], 8, [])
    clock.advance(days=1)
    assert (campaigns.get("c").spent_today, len(until_refused(campaigns))) == (0, 3)


def test_a_campaign_that_holds_unreported_bids_releases_none_of_them(campaigns, clock, sql):
    campaigns.put("c", BIDS_TWO, daily_budget=6, hold_unreported=True)
    made = until_refused(campaigns)
    clock.advance(hours=3)
    assert (campaigns.learn().outcomes, until_refused(campaigns)) == (3, [])
    clock.advance(days=1)
    for bid_id in made:
        campaigns.outcome(bid_id, True)
    assert (sql(SPEND_BY_DAY), len(until_refused(campaigns))) == ([(6,)], 3)


def test_a_click_after_midnight_is_paid_by_the_day_of_its_bid(campaigns, clock, sql):
    campaigns.put("c", BIDS_TWO, daily_budget=6)
    clock.now = clock.now.replace(hour=23, minute=59)
    made = until_refused(campaigns)
    clock.advance(minutes=2)
    for bid_id in made + until_refused(campaigns):
        campaigns.outcome(bid_id, True)
    assert sql(SPEND_BY_DAY) == [(6,), (6,)]


@sqlite_only
@pytest.mark.parametrize(("bid", "budget", "count"), [(0.1, 0.3, 3), (0.07, 0.7, 10), (0, 0, 0)])
def test_fractions_of_money_add_up_and_a_budget_of_0_pauses(campaigns, bid, budget, count):
    campaigns.put("c", BIDS_TWO, min_bid=bid, daily_budget=budget)
    assert len(until_refused(campaigns)) == count


@postgresql_only
def test_the_books_balance_whatever_happens(campaigns, clock, sql):
    campaigns.put("c", revenue=10, max_bid=10, policy="excitation", rho=2, daily_budget=30)
    rng, made = np.random.default_rng(1), []
    for _ in range(40):
        made += until_refused(campaigns)
        for bid_id in rng.choice(made[-30:], 3):
            with suppress(Conflict):
                campaigns.outcome(bid_id, rng.random() < 0.6)
        clock.advance(minutes=int(rng.choice([1, 20, 400])))
        campaigns.learn()
    assert sql("SELECT count(*) FROM bids WHERE day <> floor(bid_at / 86400)") == [(0,)]
    assert sql("SELECT sum(reserved) / 1e6 FROM campaign_days")[0] == pytest.approx(
        sql("SELECT sum(reserved) FROM bid_log")[0]
    )
    one = campaigns.get("c")
    assert sql("SELECT count(*), sum(clicked), sum(cost), sum(profit) FROM bid_log")[0] == pytest.approx(
        (one.bids, one.clicks, one.spend, one.profit)
    )


@sqlite_only
def test_the_manual_names_every_option_and_column(campaigns, sql):
    page = (ROOT / "docs/bidding.md").read_text()
    one = campaigns.put("c", BIDS_TWO)
    with sql.engine.connect() as connection:
        columns = list(connection.exec_driver_sql("SELECT * FROM bid_log").keys())
    assert [
        name for name in (*columns, *one.__struct_fields__, *one.options.__struct_fields__) if f"`{name}`" not in page
    ] == []

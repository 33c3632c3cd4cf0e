import pytest

from recommender.errors import Conflict
from tests.helpers import sqlite_only
from tests.web.dashboard.visitor import admin


@sqlite_only
@pytest.mark.parametrize("hold", [False, True])
def test_the_page_has_todays_true_cost_and_says_why_bids_are_refused(service, clock, sql, hold):
    campaigns, visitor = service.campaigns, admin(service)
    options = {"revenue": 5, "min_bid": 0.99, "max_bid": 1, "hold_unreported": hold}

    def check(state, mark):
        page, cost = visitor.read("/dashboard/bidding"), sql.one("SELECT coalesce(sum(cost), 0) FROM bid_log")
        assert campaigns.get("c").budget_state == state
        assert f"Bidding c {mark}".strip() + " Today's" in page
        assert f"Spent today {cost:.2f} " in page

    campaigns.put("c", daily_budget=3.5, **options)
    check("available", "")
    bids = [campaigns.bid("c") for _ in range(3)]
    with pytest.raises(Conflict):
        campaigns.bid("c")
    check("reserved", "Budget held by open bids")
    clock.advance(hours=3)
    campaigns.learn()  # the bids lapse, and their clicks come late
    check(*(("reserved", "Budget held by open bids") if hold else ("available", "")))
    for bid in bids:
        campaigns.outcome(bid.bid_id, clicked=True)
    check("spent", "Budget spent")
    for budget, state, mark in ((2, "overspent", "Over budget"), (0, "paused", "Paused"), (None, "available", "")):
        campaigns.put("c", daily_budget=budget, **options)
        check(state, mark)
    campaigns.put("c", daily_budget=2, **options)
    clock.advance(days=1)
    assert (campaigns.get("c").spent_today, campaigns.get("c").budget_state) == (0, "available")

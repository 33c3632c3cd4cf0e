"""Defines what callers of `Campaigns` send and receive. The classes' docstrings appear in the OpenAPI document."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from recommender.bidding.budget import WINDOW
from recommender.bidding.strategy import Money, Strategy
from recommender.records import Id
from recommender.runtime.clock import DAY

BudgetState = Literal["available", "reserved", "spent", "overspent", "paused"]


class CampaignOptions(Strategy, frozen=True, forbid_unknown_fields=True):
    """How a campaign bids. Without `window_seconds` it waits a little over two hours for a click."""

    daily_budget: Money | None = None
    window_seconds: Annotated[float, Meta(ge=0, le=30 * DAY)] | None = None
    hold_unreported: bool = False

    def window(self, click_window: float) -> float:
        """Return how many seconds a bid stays open. The site's click window can only lengthen the default."""
        return max(WINDOW, click_window) if self.window_seconds is None else self.window_seconds


class BidRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An auction to bid in. A repeated `request_id` gets the first answer again."""

    location: Id | None = None
    request_id: Id | None = None


class Bid(Struct, frozen=True):
    """A bid that is already in the log, and counted against the budget."""

    bid_id: str
    bid: float


class Outcome(Struct, frozen=True, forbid_unknown_fields=True):
    """How a bid ended. `revenue` is what the click earned."""

    clicked: bool
    revenue: Money | None = None


class ClickCurve(Struct, frozen=True):
    """The believed click rate at each of `bids`, and a 90% band around it."""

    bids: list[float]
    rates: list[float]
    low: list[float]
    high: list[float]


class Campaign(Struct, frozen=True):
    """A campaign's options, its totals, and what it believes about an auction without a location."""

    id: str
    options: CampaignOptions
    bids: int
    clicks: int
    spend: float
    revenue: float
    profit: float
    spent_today: float
    reserved_today: float
    budget_state: BudgetState
    best_bid: float
    revenue_per_click: float
    outcomes_learnt: int
    locations: int
    curve: ClickCurve

"""`Recommender.campaigns`: campaigns and their bids, for the web app, the jobs and Python."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from recommender.bandit.models import codec
from recommender.bidding.campaigns import beliefs, learning
from recommender.bidding.campaigns.handler import BidCall, BidHandler, OutcomeCall, no_campaign
from recommender.bidding.campaigns.ledger import MILLION, budget_state, reserved
from recommender.bidding.campaigns.records import Bid, BidRequest, Campaign, CampaignOptions, Outcome
from recommender.bidding.strategy import checked
from recommender.errors import InvalidInput
from recommender.records import check_id
from recommender.runtime.clock import DAY
from recommender.runtime.group_commit import GroupCommit
from recommender.runtime.pending import Pending
from recommender.runtime.validation import convert
from recommender.settings import Settings
from recommender.store import campaigns
from recommender.store.engine.database import Database


class Campaigns:
    """Bids for clicks within a budget, logs bids and outcomes, and learns from them. Safe to share among threads."""

    def __init__(self, database: Database, settings: Settings, now: Callable[[], float]) -> None:
        self._database, self._now, self._seed = database, now, settings.seed
        self._click_window = settings.click_window_seconds
        handler = BidHandler(database, self._click_window, now, np.random.default_rng(settings.seed))
        self._writer = GroupCommit(handler.commit)

    def close(self) -> None:
        """Commit the work that has queued, and stop the writer."""
        self._writer.close()

    def put(
        self, campaign_id: str, options: CampaignOptions | Mapping[str, Any] | None = None, **more: Any
    ) -> Campaign:
        """Create a campaign, or replace its options whole, keeping its outcomes. Options may be keywords."""
        campaign_id = check_id(campaign_id, "id")
        sent = msgspec.structs.asdict(options) if isinstance(options, CampaignOptions) else options or {}
        wanted = checked({**convert(sent, dict[str, Any]), **more}, CampaignOptions)
        if wanted.daily_budget and wanted.daily_budget < wanted.min_bid:
            raise InvalidInput("must cover min_bid, or be 0 to pause the campaign", "daily_budget")
        saved = False
        while not saved:  # the job or another PUT may get in between
            with self._database.read() as session:
                version, stored = campaigns.get(session, campaign_id) or (0, None)
            stored = beliefs.with_options(stored, wanted, np.random.default_rng(self._seed))
            with self._database.write() as session:
                saved = campaigns.save(session, campaign_id, version, stored)
        return self.get(campaign_id)

    def get(self, campaign_id: str) -> Campaign:
        """Return a campaign's options, totals and believed click curve. Raise `NotFound` if there is none."""
        if not (found := self._described(check_id(campaign_id, "id"))):
            raise no_campaign(campaign_id)
        return found[0]

    def every(self) -> list[Campaign]:
        """List the campaigns in order of id. This reads totals by day, and never the log of bids."""
        return self._described(None)

    def bid(self, campaign_id: str, location: str | None = None, request_id: str | None = None) -> Bid:
        """Return a bid, once it is in the log. Raise `Conflict` if today's budget has no room for it."""
        return self.prepare_bid(
            campaign_id, convert({"location": location, "request_id": request_id}, BidRequest)
        ).wait()

    def prepare_bid(self, campaign_id: str, request: BidRequest) -> Pending[Bid]:
        """Check a request that has the right types, and return the work of answering it."""
        for field in request.__struct_fields__:
            if (text := getattr(request, field)) is not None:
                check_id(text, field)
        return Pending(self._writer, BidCall(check_id(campaign_id, "id"), request))

    def outcome(self, bid_id: str, clicked: bool, revenue: float | None = None) -> None:
        """Record how a bid ended. A repeat counts once, and contradicting a click raises `Conflict`."""
        self.prepare_outcome(bid_id, convert({"clicked": clicked, "revenue": revenue}, Outcome)).wait()

    def prepare_outcome(self, bid_id: str, outcome: Outcome) -> Pending[None]:
        """Return the work of recording an outcome that has the right types."""
        return Pending(self._writer, OutcomeCall(check_id(bid_id, "id"), outcome))

    def learn(self) -> learning.BidsLearnt:
        """Learn from the outcomes that have come. The next bid, in any process, uses the result."""
        return learning.learn(self._database, self._click_window, self._now, np.random.default_rng(self._seed))

    def _described(self, campaign_id: str | None) -> list[Campaign]:
        now = self._now()
        with self._database.read() as session:
            listings = campaigns.listings(session, int(now // DAY), campaign_id)
        return [_campaign(one, self._click_window, now) for one in listings]


def _campaign(listing: campaigns.CampaignSummary, click_window: float, now: float) -> Campaign:
    outlook, total, today = codec.load(listing.outlook, beliefs.CampaignOutlook), listing.total, listing.today
    options = beliefs.options_of(listing.options)
    return Campaign(
        id=listing.id,
        options=options,
        bids=total.bids,
        clicks=total.clicks,
        spend=total.spent / MILLION,
        revenue=total.revenue,
        profit=total.revenue - total.spent / MILLION,
        spent_today=today.spent / MILLION,
        reserved_today=reserved(today, options, click_window, now) / MILLION,
        budget_state=budget_state(today, options, outlook.best_bid, outlook.steepest, click_window, now),
        best_bid=outlook.best_bid,
        revenue_per_click=outlook.revenue,
        outcomes_learnt=outlook.outcomes,
        locations=outlook.locations,
        curve=outlook.curve,
    )

"""Answers a group of bids and outcomes with one transaction. Only one thread at a time comes here."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recommender.bandit.models import codec
from recommender.bidding.campaigns.beliefs import CampaignOutlook, options_of
from recommender.bidding.campaigns.ledger import Ledger, affordable
from recommender.bidding.campaigns.records import Bid, BidRequest, CampaignOptions, Outcome
from recommender.bidding.knowledge import SHARED
from recommender.bidding.policies import BidPlan
from recommender.errors import Conflict, NotFound, quoted
from recommender.store import bids, campaigns
from recommender.store.bids import BidRow
from recommender.store.engine.database import Database, Session
from recommender.store.log import impression_log


class BidCall(NamedTuple):
    """Asks for a bid in a campaign."""

    campaign: str
    request: BidRequest


class OutcomeCall(NamedTuple):
    """Reports how a bid ended."""

    bid_id: str
    outcome: Outcome


class _Loaded(NamedTuple):
    version: int
    options: CampaignOptions
    outlook: CampaignOutlook
    plans: dict[str, BidPlan]


def no_campaign(campaign: str) -> NotFound:
    """Return the error for a campaign that does not exist."""
    return NotFound(f"there is no campaign {quoted(campaign)}")


class BidHandler:
    """Makes bids and books outcomes, and keeps each campaign's plans in memory until its version changes."""

    def __init__(self, database: Database, window: float, now: Callable[[], float], rng: np.random.Generator) -> None:
        self._database, self._window, self._now, self._rng = database, window, now, rng
        self._loaded: dict[str, _Loaded] = {}

    def commit(self, group: Sequence[BidCall | OutcomeCall]) -> list[Any]:
        """Answer a group of calls in one transaction, with a `Bid`, None or an error for each."""
        try:
            with self._database.write() as session:
                bids.use_indexes(session)
                return self._results(session, group)
        except BaseException:
            self._loaded.clear()  # the database that comes back may be a restored one
            raise

    def _results(self, session: Session, group: Sequence[BidCall | OutcomeCall]) -> list[Any]:
        results = dict[int, Any]()
        asked, told = defaultdict[str, dict[int, BidRequest]](dict), defaultdict[str, dict[int, OutcomeCall]](dict)
        owners = bids.campaigns_of(session, [call.bid_id for call in group if isinstance(call, OutcomeCall)])
        for index, call in enumerate(group):
            if isinstance(call, BidCall):
                asked[call.campaign][index] = call.request
            elif call.bid_id in owners:
                told[owners[call.bid_id]][index] = call
            else:
                results[index] = NotFound(f"the bid {quoted(call.bid_id)} was never issued")
        versions = campaigns.lock(session, list({*asked, *told}))
        now = self._now()  # only now, as midnight may have passed while we waited for the locks
        for campaign, version in versions.items():
            loaded = self._load(session, campaign, version)
            ledger = Ledger(session, campaign, loaded.options, self._window, now)
            results |= _record(session, ledger, told[campaign], loaded.outlook.revenue)
            answers = self._bid(session, ledger, campaign, list(asked[campaign].values()), now)
            results |= zip(asked[campaign], answers, strict=True)
            ledger.save()
        for campaign in asked.keys() - versions.keys():
            results |= {index: no_campaign(campaign) for index in asked[campaign]}
        return [results[index] for index in range(len(group))]

    def _load(self, session: Session, campaign: str, version: int) -> _Loaded:
        if campaign not in self._loaded or self._loaded[campaign].version != version:
            options, outlook, plans = campaigns.for_bidding(session, campaign)
            learnt = codec.load(outlook, CampaignOutlook), codec.load(plans, dict[str, BidPlan])
            self._loaded[campaign] = _Loaded(version, options_of(options), *learnt)
        return self._loaded[campaign]

    def _bid(
        self, session: Session, ledger: Ledger, campaign: str, requests: list[BidRequest], now: float
    ) -> list[Bid | Conflict]:
        """Answer one campaign's requests in order, and log the new bids. A repeated request gets its first bid."""
        _, options, outlook, plans = self._loaded[campaign]
        settles_at = now + ledger.window
        known = bids.by_request(session, campaign, [one.request_id for one in requests if one.request_id])
        ids = impression_log.new_ids(now)
        rows = list[BidRow]()

        def answer(request: BidRequest) -> Bid | Conflict:
            location, key = request.location or SHARED, request.request_id
            if key and (first := known.get(key)):
                if first.location != location:
                    return Conflict(f"{quoted(key)} was used before, with another location", "request_id")
                return Bid(first.id, first.bid)
            amount = affordable(options, (plans.get(location) or plans[SHARED]).next_bid(options, self._rng))
            if not ledger.reserve(amount, outlook.steepest):
                return Conflict("today's is spent, or reserved by open bids", "daily_budget")
            row = BidRow(next(ids), campaign, key, location, options.policy, amount, now, settles_at, ledger.today)
            rows.append(row)
            if key:
                known[key] = row
            return Bid(row.id, amount)

        answers = [answer(request) for request in requests]
        bids.add(session, rows)
        return answers


def _record(
    session: Session, ledger: Ledger, told: dict[int, OutcomeCall], usual_revenue: float
) -> dict[int, Conflict | None]:
    """Book outcomes in order. The bids are read under the campaign's lock, so no other process can come between."""
    before = bids.find(session, [one.bid_id for one in told.values()])
    rows, results = dict(before), dict[int, Conflict | None].fromkeys(told)
    for index, (bid_id, outcome) in told.items():
        try:
            rows[bid_id] = ledger.report(rows[bid_id], outcome, usual_revenue)
        except Conflict as refusal:
            results[index] = refusal
    bids.settle(session, [row for row in rows.values() if row is not before[row.id]])
    return results

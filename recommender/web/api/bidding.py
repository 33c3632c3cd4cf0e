"""The routes for campaigns, bids and their outcomes."""

from recommender.bidding.campaigns.records import Bid, BidRequest, Campaign, CampaignOptions, Outcome
from recommender.runtime.pending import Pending
from recommender.web.routes import Call, route


@route("PUT", "/v1/campaigns/{id}", "admin")
def put_campaign(call: Call, body: CampaignOptions, id: str) -> Campaign:
    """Create a campaign, or replace its options

    It keeps its bids, and what they taught.
    """
    return call.service.campaigns.put(id, body)


@route("GET", "/v1/campaigns/{id}", "serve", errors=[400, 404])
def get_campaign(call: Call, id: str) -> Campaign:
    """Read a campaign's options, totals and believed click curve"""
    return call.service.campaigns.get(id)


@route("POST", "/v1/campaigns/{id}/bids", "serve", errors=[404, 409])
def bid(call: Call, body: BidRequest, id: str) -> Pending[Bid]:
    """Get a bid for one auction

    The answer is sent once the bid is committed. 409 with the field `daily_budget` means that today's budget has no
    room for it now; there may be room later, as open bids close.
    """
    return call.service.campaigns.prepare_bid(id, body)


@route("POST", "/v1/bids/{id}/outcome", "serve", errors=[404, 409])
def outcome(call: Call, body: Outcome, id: str) -> Pending[None]:
    """Record how a bid ended

    A repeated outcome succeeds and counts once. A late one is still learnt from. A click replaces a miss. After a
    click, a miss or another revenue gets 409.
    """
    return call.service.campaigns.prepare_outcome(id, body)

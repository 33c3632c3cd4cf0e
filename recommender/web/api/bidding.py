from dataclasses import replace

from flask import Blueprint

from recommender.bidding.campaigns.records import Bid, BidRequest, Campaign, CampaignOptions, Outcome
from recommender.runtime.validation import decode
from recommender.service import Recommender
from recommender.web.routes import endpoint, read_body

blueprint = Blueprint("bidding", __name__, url_prefix="/v1")


def bid_request(body: bytes) -> BidRequest:
    return decode(body or b"{}", BidRequest)


@blueprint.put("/campaigns/<text:id>")
@endpoint("admin", CampaignOptions, Campaign)
def put_campaign(service: Recommender, options: CampaignOptions, id: str) -> Campaign:
    """Create a campaign, or replace its options

    It keeps its bids, and what they taught.
    """
    return service.campaigns.put(id, options)


@blueprint.get("/campaigns/<text:id>")
@endpoint("serve", answer=Campaign, errors=[400, 404])
def get_campaign(service: Recommender, id: str) -> Campaign:
    """Read a campaign's options, totals and believed click curve"""
    return service.campaigns.get(id)


@blueprint.post("/campaigns/<text:id>/bids")
@endpoint("serve", answer=Bid, errors=[404, 409])
def bid(service: Recommender, id: str) -> Bid:
    """Get a bid for one auction

    The answer is sent once the bid is committed. 409 with the field `daily_budget` means that today's budget has no
    room for it now; there may be room later, as open bids close.
    """
    request = bid_request(read_body())
    return service.campaigns.bid(id, request.location, request.request_id)


bid.contract = replace(bid.contract, body=BidRequest)  # type: ignore[attr-defined]  # `endpoint` refuses an empty body


@blueprint.post("/bids/<text:id>/outcome")
@endpoint("serve", Outcome, errors=[404, 409])
def outcome(service: Recommender, body: Outcome, id: str) -> None:
    """Record how a bid ended

    A repeated outcome succeeds and counts once. A late one is still learnt from. A click replaces a miss. After a
    click, a miss or another revenue gets 409.
    """
    service.campaigns.outcome(id, body.clicked, body.revenue)

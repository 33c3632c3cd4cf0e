"""Bidding as a service."""

from recommender.bidding.campaigns.records import Bid, Campaign, CampaignOptions
from recommender.bidding.campaigns.service import Campaigns

__all__ = ["Bid", "Campaign", "CampaignOptions", "Campaigns"]

"""Bidding as a service."""

from recommender.campaigns.records import Bid, Campaign, CampaignOptions
from recommender.campaigns.service import Campaigns

__all__ = ["Bid", "Campaign", "CampaignOptions", "Campaigns"]

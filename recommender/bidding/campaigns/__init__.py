"""Runs bidding as a service, with campaigns, budgets and a log in the database."""

from recommender.bidding.campaigns.records import Bid, Campaign, CampaignOptions
from recommender.bidding.campaigns.service import Campaigns

__all__ = ["Bid", "Campaign", "CampaignOptions", "Campaigns"]

"""Learns what to bid for a click."""

from recommender.bidding.bidder import Bidder

__all__ = ["Bidder"]

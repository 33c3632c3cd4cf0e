"""A contextual-bandit service that picks articles, logs to SQL and learns on a schedule."""

from recommender.errors import BrokenModel, Conflict, Expired, InvalidInput, NotFound, RecommenderError, Unavailable
from recommender.records import Answer, Article, Item, Read, ReadsRecorded, Request
from recommender.service import Recommender

__all__ = [
    "Answer",
    "Article",
    "BrokenModel",
    "Conflict",
    "Expired",
    "InvalidInput",
    "Item",
    "NotFound",
    "Read",
    "ReadsRecorded",
    "Recommender",
    "RecommenderError",
    "Request",
    "Unavailable",
]

"""A contextual-bandit service that picks articles, logs to SQL and learns on a schedule."""

from recommender.errors import BrokenModel, Conflict, Expired, InvalidInput, NotFound, RecommenderError, Unavailable
from recommender.records import Answer, Article, Item, Module, Page, Read, ReadsRecorded, Request, Variant
from recommender.service import Recommender

__all__ = [
    "Answer",
    "Article",
    "BrokenModel",
    "Conflict",
    "Expired",
    "InvalidInput",
    "Item",
    "Module",
    "NotFound",
    "Page",
    "Read",
    "ReadsRecorded",
    "Recommender",
    "RecommenderError",
    "Request",
    "Unavailable",
    "Variant",
]

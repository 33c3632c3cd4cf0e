"""The route table: every call of the HTTP API, with a module for each resource."""

from recommender.web import metrics
from recommender.web.api import (
    anonymous,
    articles,
    bidding,
    clicks,
    editorial,
    outcomes,
    readers,
    reads,
    recommendations,
    status,
    users,
)
from recommender.web.routes import Route

_MODULES = (
    *(recommendations, clicks, outcomes, reads, articles, editorial, bidding),
    *(readers, anonymous, users, status, metrics),
)

ROUTES = [value for module in _MODULES for value in vars(module).values() if isinstance(value, Route)]

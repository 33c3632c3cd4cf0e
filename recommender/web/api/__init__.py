"""The route table: every call of the HTTP API, with a module for each resource."""

from recommender.web import metrics
from recommender.web.api import articles, bidding, clicks, editorial, readers, reads, recommendations, status, users
from recommender.web.routes import Route

ROUTES = [
    value
    for module in (recommendations, clicks, reads, articles, editorial, bidding, readers, users, status, metrics)
    for value in vars(module).values()
    if isinstance(value, Route)
]

"""`Recommender`, through which the web app, the commands and the jobs all reach the rest."""

from recommender.service.articles import ArticleCalls
from recommender.service.log import LogCalls
from recommender.service.models import ModelCalls
from recommender.service.outcomes import OutcomeCalls
from recommender.service.serving import ServingCalls


class Recommender(ArticleCalls, ServingCalls, OutcomeCalls, ModelCalls, LogCalls):
    """Picks articles, logs what it showed and what was clicked, and learns from that log. Safe to share among threads.

    Opening migrates the database, and creates it unless `create` is false. `clock` returns an aware datetime. Any
    setting is a keyword.
    """

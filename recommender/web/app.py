"""The Flask app factory."""

from flask import Flask

from recommender.service import Recommender
from recommender.web import dashboard, metrics, openapi, personalizer, problems
from recommender.web.api import articles, bidding, clicks, editorial, readers, recommendations, status, users


def create_app(service: Recommender) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = False  # an article id may be a URL
    app.extensions["recommender"] = service
    for module in (
        recommendations,
        clicks,
        articles,
        editorial,
        personalizer,
        bidding,
        readers,
        users,
        dashboard,
        status,
        metrics,
        openapi,
    ):
        app.register_blueprint(module.blueprint)
    openapi.add_docs_page(app)
    app.register_error_handler(Exception, problems.as_problem)
    metrics.observe(app, service.settings.access_log)
    return app

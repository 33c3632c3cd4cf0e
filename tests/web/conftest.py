"""Test clients for both ways in which the API is served."""

import pytest
from a2wsgi import ASGIMiddleware
from flask import Flask

from recommender.web.app import create_app
from recommender.web.fast_path import FastPath


@pytest.fixture(params=["flask", "fast path"])
def client_of(request):
    """Gives a function that makes a test client for a service: on Flask alone, and as the real server has it."""

    def make(service):
        if request.param == "flask":
            return create_app(service).test_client()
        app = Flask(__name__)
        app.wsgi_app = ASGIMiddleware(FastPath(service))
        return app.test_client()

    return make

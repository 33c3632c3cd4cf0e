"""Test clients for both ways in which the API is served, and a second browser."""

import os

import pytest
from a2wsgi import ASGIMiddleware
from flask import Flask
from playwright.sync_api import expect

from recommender.web.app import create_app
from recommender.web.fast_path import FastPath
from tests.helpers import free_port
from tests.programs import installed

# Marionette switches off updates, telemetry and safe browsing. These stop what is left, so that Firefox reaches only
# the tests' servers, which it knows by their addresses.
OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
}

expect.set_options(timeout=60_000)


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


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """The system's Firefox under Mozilla's own driver, because Playwright needs a build of its own."""
    from marionette_driver.marionette import Marionette

    program, folder = os.path.realpath(installed("firefox-esr", "firefox")), str(tmp_path_factory.mktemp("firefox"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOZ_REMOTE_SETTINGS_DEVTOOLS", "1")  # or it ignores that Marionette has switched those off
        options = {"prefs": OFFLINE, "workspace": folder, "gecko_log": folder, "startup_timeout": 300}
        driver = Marionette(port=free_port(), bin=program, app="fxdesktop", headless=True, **options)
    try:
        driver.start_session()
        driver.timeout.implicit = 120  # the seconds for which it waits for an element to appear
        driver.set_window_rect(width=1100, height=800)
        yield driver
    finally:
        driver.cleanup()

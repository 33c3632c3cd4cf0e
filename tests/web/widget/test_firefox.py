"""The widget in Firefox."""

import select
import threading
from contextlib import contextmanager

import httpx
import pytest
from flask import Request, Response
from marionette_driver import By
from werkzeug.serving import make_server

from tests.helpers import eventually
from tests.web.widget.browsing import logged, publish, widget
from tests.web.widget.signing import token

pytestmark = pytest.mark.slow


@contextmanager
def slow_network(address, released):
    """Give an address that holds clicks until they are released, and loses those whose browser has hung up by then."""

    @Request.application
    def relay(request):
        body = request.get_data()
        if request.path.endswith("/clicks"):
            released.wait(300)
            if select.select([request.environ["werkzeug.socket"]], [], [], 0)[0]:  # it can only have been closed
                return Response(status=499)
        sent = {"content": body, "headers": dict(request.headers), "trust_env": False, "timeout": 120}
        answer = httpx.request(request.method, address + request.path, **sent)
        return Response(answer.content, answer.status_code, dict(answer.headers))

    server = make_server("127.0.0.1", 0, relay, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        released.set()
        server.shutdown()


def test_a_click_is_logged_though_its_page_has_gone(world, firefox):
    with slow_network(world.address, released := threading.Event()) as address:
        firefox.navigate(world.site + publish(world, widget(token("fox")), service=address))
        link = firefox.find_element(By.CSS_SELECTOR, "li:nth-child(2) a.recommender-link")
        target = link.get_property("href")
        link.click()
        firefox.find_element(By.CSS_SELECTOR, "article h1")
        assert (firefox.get_url(), logged(world, "fox")) == (target, {1: 0, 2: 0, 3: 0})
        released.set()
        eventually(lambda: logged(world, "fox") == {1: 0, 2: 1, 3: 0})


def test_only_deferred_cards_that_can_be_seen_count(world, firefox):
    style = "<style>li { display: contents } div { height: 300px; overflow: hidden }</style>"
    wall = "<p style='position: fixed; inset: 300px 0 0; margin: 0; background: white'></p>"
    boxes = widget("", "id=seen data-defer") + widget(token("walled fox"), "data-defer")
    firefox.navigate(world.site + publish(world, style + boxes + wall))
    firefox.find_element(By.CSS_SELECTOR, "[data-recommender-state=filled]")  # so the covered cards have longer
    fill = "seen.dataset.recommender = arguments[0]; recommender.fill(seen)"
    firefox.execute_script(fill, [token("open fox")], sandbox=None)
    eventually(lambda: logged(world, "open fox") == {1: 0, 2: 0, 3: 0})
    assert logged(world, "walled fox") == {}

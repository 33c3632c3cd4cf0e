"""Serve the demo's news site, which signs a token for its reader and includes the widget, as a real one would."""

import secrets
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from flask import Flask, Response, redirect, render_template, request
from werkzeug import Response as AnyResponse

from recommender.bandit.features.attributes import fingerprint
from recommender.cli.demo_stories import catalogue, stories
from recommender.cli.demo_topics import TOPICS
from recommender.service import Recommender
from recommender.web.tokens import Tokens

FEATURED = "cycling"  # the front page always links to this topic, so that there is one to try
FEATURED_LINKS = 3


class Persona(NamedTuple):
    """A persona is a reader as whom the user can browse the site."""

    label: str
    attributes: dict[str, Any]


PERSONAS = {
    "woman-26": Persona("Woman, 26, on a phone", {"gender": "female", "age": 26, "device": "smartphone"}),
    "man-34": Persona("Man, 34, on a laptop", {"gender": "male", "age": 34, "device": "laptop"}),
    "woman-58": Persona("Woman, 58, on a tablet", {"gender": "female", "age": 58, "device": "tablet"}),
    "man-66": Persona("Man, 66, on a phone", {"gender": "male", "age": 66, "device": "smartphone"}),
}


def news_site(service_url: str, secret: str, service: Recommender) -> Flask:
    """Return the site as a Flask app.

    The service needs `secret` as its `token_secret`, this site's origin in `cors_origins`, and the demo's stories.
    `service` tells from the database which of those are live and not blocked, even while the server is stopped.
    """
    app = Flask("recommender.web", static_folder=None)
    tokens, known = Tokens(secret), catalogue()
    opened: dict[str, set[str]] = {}  # by reader; the widget reports the same page views to the service

    @app.get("/")
    @app.get("/articles/<path:id>")
    def page(id: str | None = None) -> Response:
        name = request.args.get("reader") or request.cookies.get("demo_reader", "")
        name = name if name in PERSONAS else next(iter(PERSONAS))
        visit = request.cookies.get("demo_visit") or secrets.token_hex(4)
        read = opened.setdefault(user_id := f"{name}-{visit}", set())
        if id in known:
            read.add(id)
        offered = service.predict().keys() - read
        unread = [story for story in known.values() if story.id in offered]
        html = render_template(
            "demo_site.html",
            service_url=service_url.rstrip("/"),
            personas=PERSONAS,
            reader=name,
            history=_in_words([known[one].topic for one in sorted(read)]),
            token=tokens.sign(user_id, PERSONAS[name].attributes),
            story=known.get(id, {"id": id, "title": id}) if id else None,
            topic=FEATURED,
            featured=[story for story in unread if story.topic == FEATURED][:FEATURED_LINKS],
            fallback=unread[-4:],
        )
        response = Response(html, headers={"Cache-Control": "no-store"})
        response.set_cookie("demo_reader", name, httponly=True, samesite="Lax")
        response.set_cookie("demo_visit", visit, httponly=True, samesite="Lax")
        return response

    @app.post("/start-again")
    def start_again() -> AnyResponse:
        """Go to the front page with a user id that the service has never seen."""
        response = redirect("/", 303)
        response.delete_cookie("demo_visit")
        return response

    @app.get("/feed.json")
    def feed() -> dict[str, Any]:
        """List the stories as a JSON Feed, which the service polls."""
        listed = stories(request.host_url.rstrip("/"))
        items = [{"id": one["id"], "title": one["title"], "url": one["url"], "summary": one["text"]} for one in listed]
        return {"version": "https://jsonfeed.org/version/1.1", "title": "The Daily Draw", "items": items}

    @app.get("/pictures/<path:id>")
    def picture(id: str) -> Response:
        """Draw hills under a sun, in the colour of the article's topic."""
        rng = np.random.default_rng(abs(fingerprint([id, *request.args])[0]))
        hue = TOPICS[known[id].topic].hue if id in known else 0
        hills = [rng.integers(top, top + 30, 4) for top in (30, 48, 64)]
        svg = render_template("demo_picture.svg", hue=hue, sun=rng.integers((20, 18), (140, 36)), hills=hills)
        return Response(svg, mimetype="image/svg+xml", headers={"Cache-Control": "max-age=3600"})

    return app


def _in_words(topics: Collection[str]) -> str:
    """Say what a reader has read, given the topic of each story."""
    if not topics:
        return "has read nothing yet"
    counts = ", ".join(f"{topic}: {count}" for topic, count in Counter(topics).most_common())
    return f"has read {len(topics)} {'story' if len(topics) == 1 else 'stories'} ({counts})"

"""Serve the demo's news site, which signs a token for its reader and includes the widget, as a real one would."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flask import Flask, Response, render_template, request

from recommender.bandit.features.attributes import fingerprint
from recommender.simulation import news
from recommender.web.tokens import Tokens

ARTICLES = 60


class Persona(NamedTuple):
    """A persona is a reader as whom the user can browse the site."""

    label: str
    attributes: dict[str, Any]


PERSONAS = {
    "maya": Persona("Maya, 26, on a phone", {"gender": "female", "age": 26, "device": "smartphone"}),
    "tom": Persona("Tom, 34, on a laptop", {"gender": "male", "age": 34, "device": "laptop"}),
    "ruth": Persona("Ruth, 58, on a tablet", {"gender": "female", "age": 58, "device": "tablet"}),
    "omar": Persona("Omar, 66, on a phone", {"gender": "male", "age": 66, "device": "smartphone"}),
}
HUES = {"news": 215, "sports": 145, "arts": 290, "business": 190, "cooking": 25, "real estate": 345}
HEADLINES = {
    "news": [
        "Harbour bridge reopens a month early",
        "Night buses return to the east side",
        "Council votes to plant 10,000 trees",
        "The river is clean enough to swim in",
        "Libraries will open on Sundays",
        "Storm leaves the coast road under sand",
        "A new school for the old tram depot",
        "Turnout rises in the city election",
        "The town hall clock strikes again",
    ],
    "sports": [
        "Late header settles the cup final",
        "Marathon record falls in the rain",
        "Rowers take the title by half a length",
        "A teenager in goal, and a clean sheet",
        "The hill that decides every cycle race",
        "Derby ends level after six goals",
        "Swimmers cross the bay at dawn",
        "A qualifier reaches the tennis semi-final",
        "The coach who never raises her voice",
        "Climbing wall opens in a grain silo",
        "Hockey club ends a ten-year wait",
        "Why sprinters are training on sand",
        "Sailors race home ahead of the gale",
    ],
    "arts": [
        "Lost sketches go on show at last",
        "A string quartet in a swimming pool",
        "The first novel that everyone is lending",
        "Open-air cinema announces its summer",
        "Inside the puppet makers' workshop",
        "Murals brighten the railway arches",
        "The choir that takes all comers",
        "A night at the museum of small things",
        "Dancers take over the fish market",
        "Forty years of one photographer's street",
    ],
    "business": [
        "Shipyard wins an order for electric ferries",
        "Interest rates hold for a third month",
        "What a four-day week did for one factory",
        "Market traders go into wholesale",
        "Bicycle maker doubles its exports",
        "Corner shops are making a comeback",
        "The port has its busiest quarter",
        "Apprentices are in demand again",
    ],
    "cooking": [
        "Rye bread for impatient bakers",
        "Five suppers from one tin of beans",
        "The secret of a crisp potato",
        "Plum cake, before the season ends",
        "A noodle soup for cold evenings",
        "How to pickle almost anything",
        "Dumplings, folded three ways",
        "What to do with too many tomatoes",
        "A curry that improves overnight",
        "Pancakes without a recipe",
        "In praise of the humble leek",
        "Lemon tart for a crowd",
    ],
    "real estate": [
        "A lighthouse is for sale, stairs included",
        "Rents level off in the old town",
        "Living well in thirty square metres",
        "Warehouse flats draw long queues",
        "What a garden adds to the price",
        "The street that built its own houses",
        "Houseboats run out of moorings",
        "Old offices become new homes",
    ],
}


def newsroom() -> news.Newsroom:
    """Return the site's articles and what simulated readers make of them. Article number n has the id `a{n}`."""
    return news.Newsroom(np.random.default_rng(1), ARTICLES, ctr=0.04)


def stories(site_url: str = "") -> list[dict[str, Any]]:
    """Return the newsroom's articles for `put_articles`, with headlines, and with links and pictures on this site."""
    attributes: Sequence[Mapping[str, Any]] = newsroom().attributes
    written, articles = Counter[str](), []
    for number, features in enumerate(attributes):
        headlines = HEADLINES[category := features["category"]]
        title = headlines[written[category] % len(headlines)]
        written[category] += 1
        articles.append(
            {
                "id": f"a{number}",
                "title": title,
                "url": f"{site_url}/articles/a{number}",
                "attributes": features,
                "metadata": {"image": f"{site_url}/pictures/a{number}", "teaser": category.capitalize()},
            }
        )
    return articles


def news_site(service_url: str, secret: str) -> Flask:
    """Return the site as a Flask app.

    The service needs `secret` as its `token_secret`, this site's origin in `cors_origins`, and the `stories`.
    """
    app = Flask("recommender.web", static_folder=None)
    tokens, known = Tokens(secret), {story["id"]: story for story in stories()}

    @app.get("/")
    @app.get("/articles/<path:id>")
    def page(id: str | None = None) -> Response:
        name = request.args.get("reader") or request.cookies.get("demo_reader", "")
        name = name if name in PERSONAS else next(iter(PERSONAS))
        html = render_template(
            "demo_site.html",
            service_url=service_url.rstrip("/"),
            personas=PERSONAS,
            reader=name,
            token=tokens.sign(name, PERSONAS[name].attributes),
            story=known.get(id, {"id": id, "title": id}) if id else None,
            fallback=[story for story in known.values() if story["id"] != id][:4],
        )
        response = Response(html, headers={"Cache-Control": "no-store"})
        response.set_cookie("demo_reader", name, httponly=True, samesite="Lax")
        return response

    @app.get("/pictures/<path:id>")
    def picture(id: str) -> Response:
        """Draw hills under a sun, in the colour of the article's category."""
        rng = np.random.default_rng(abs(fingerprint(id)[0]))
        hue = HUES[known[id]["attributes"]["category"]] if id in known else 0
        hills = [rng.integers(top, top + 30, 4) for top in (30, 48, 64)]
        svg = render_template("demo_picture.svg", hue=hue, sun=rng.integers((20, 18), (140, 36)), hills=hills)
        return Response(svg, mimetype="image/svg+xml", headers={"Cache-Control": "max-age=3600"})

    return app

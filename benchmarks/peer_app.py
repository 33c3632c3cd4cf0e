"""The peer for serving: a Flask view that asks Vowpal Wabbit, and commits one row for each request."""

import csv
import json
import os
import secrets
import sqlite3
import time

import numpy as np
from flask import Flask, request
from vowpalwabbit import Workspace

from benchmarks.common import words


def create_app():
    app, rng, workspace = Flask(__name__), np.random.default_rng(), Workspace("--cb_explore_adf --quadratic va --quiet")
    with open(f"{os.environ['FOLDER']}/articles.csv") as file:
        articles = list(csv.DictReader(file))
    lines = [f"|a {words(article)}" for article in articles]
    database = sqlite3.connect(f"{os.environ['FOLDER']}/peer.db", check_same_thread=False)
    for statement in (
        "PRAGMA journal_mode = WAL",
        "PRAGMA synchronous = FULL",
        "CREATE TABLE IF NOT EXISTS shown (id PRIMARY KEY, at, body, article, p)",
    ):
        database.execute(statement)

    @app.post("/v1/recommendations")
    def recommend():
        body = json.loads(request.data)
        chances = workspace.predict([f"shared |v {words(body['user'])}", *lines])
        choice = min(int(np.cumsum(chances).searchsorted(rng.random())), len(lines) - 1)
        item = {
            "impression_id": secrets.token_hex(16),
            "article_id": articles[choice]["id"],
            "propensity": chances[choice],
        }
        with database:
            database.execute(
                "INSERT INTO shown VALUES (?, ?, ?, ?, ?)",
                (item["impression_id"], time.time(), request.data, item["article_id"], item["propensity"]),
            )
        return {"items": [item]}

    app.add_url_rule("/readyz", view_func=lambda: "")
    return app

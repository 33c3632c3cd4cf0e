"""The peer for returning readers: a Flask view that reads a history from SQL, asks `implicit`'s ALS, and commits."""

import os
import secrets
import sqlite3
import time
from contextlib import closing

import numpy as np
import scipy.sparse as sp
from flask import Flask, request
from implicit.cpu.als import AlternatingLeastSquares

FACTORS = 32


def prepare(folder, ours):
    """Copy the reads of our database into the peer's, and fit its model to them. Ids are a letter and a number."""
    with closing(sqlite3.connect(f"{folder}/als.db")) as database:
        database.executescript(f"""PRAGMA journal_mode = WAL; ATTACH '{ours}' AS ours;
            CREATE TABLE reads (user_id, article INTEGER, PRIMARY KEY (user_id, article)) WITHOUT ROWID;
            INSERT INTO reads SELECT user_id, substr(article_id, 2) FROM ours.read_log;
            CREATE TABLE shown (id PRIMARY KEY, at, body, article, score);""")
        pairs = np.array(database.execute("SELECT substr(user_id, 2) + 0, article FROM main.reads").fetchall())
    model = AlternatingLeastSquares(FACTORS, iterations=5, random_state=0)
    model.fit(sp.csr_matrix((np.ones(len(pairs), np.float32), pairs.T)), show_progress=False)
    model.save(f"{folder}/als.npz")


def create_app():
    app, model = Flask(__name__), AlternatingLeastSquares.load(f"{os.environ['FOLDER']}/als.npz")
    database = sqlite3.connect(f"{os.environ['FOLDER']}/als.db", check_same_thread=False)
    database.execute("PRAGMA synchronous = FULL")

    @app.post("/v1/recommendations")
    def recommend():
        user_id = request.get_json(force=True)["user_id"]
        read = [one for (one,) in database.execute("SELECT article FROM reads WHERE user_id = ?", (user_id,))]
        history = sp.csr_matrix((np.ones(len(read), np.float32), read, [0, len(read)]), (1, len(model.item_factors)))
        # The reader's factors are solved for afresh, so that their latest reads count, as they do for us.
        (article,), (score,) = model.recommend(0, history, N=1, recalculate_user=True)
        item = {"impression_id": secrets.token_hex(16), "article_id": f"a{article}"}
        with database:
            row = item["impression_id"], time.time(), request.data, item["article_id"], float(score)
            database.execute("INSERT INTO shown VALUES (?, ?, ?, ?, ?)", row)
        return {"items": [item]}

    app.add_url_rule("/readyz", view_func=lambda: "")
    return app

"""Requests that each have a filter of their own, beside plain ones and those that share a filter."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import RECOMMENDER, Archive, header, rate, row, server, timed
from recommender import Recommender
from recommender.simulation import news

ARTICLES, CALLS, ROUNDS = 10_000, 20_000, 3


def filters(arguments):
    header("Filter", "Over HTTP, a second", "Ratio", "`recommend_many`, a second", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        site, url, profiles = Archive(folder, ARTICLES), f"sqlite:///{folder}/site.db", news.profile_attributes()
        key = site.state(url, 50_000)
        plain = [{"user_id": f"v{n}", "user": profiles[one]} for n, one in enumerate(site.sample(CALLS)[0])]

        def topics(count):
            return {"subcategory": site.rng.choice(news.ARTICLES["subcategory"], count, replace=False).tolist()}

        cases = {
            "None": plain,
            "The same category": [one | {"where": {"category": "sports"}} for one in plain],
            "Another 3 of 500 topics": [one | {"where": topics(3)} for one in plain],
            "Another 30 of 500 topics": [one | {"where": topics(30)} for one in plain],
        }
        with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, _):
            over_http = _medians(cases, lambda requests: _over_http(port, key, requests, Path(folder, "bodies")))
        with Recommender(url) as service:
            in_python = _medians(cases, lambda requests: 5000 / timed(lambda: service.recommend_many(requests[:5000])))
        for name, http, python in zip(cases, over_http, in_python, strict=True):
            row(name, f"{http:,.0f}", f"{http / over_http[0]:.2f}", f"{python:,.0f}", f"{python / in_python[0]:.2f}")


def _medians(cases, measure):
    """The cases take turns, since a shared machine's speed wanders."""
    return np.median([[measure(requests) for requests in cases.values()] for _ in range(ROUNDS)], axis=0)


def _over_http(port, key, requests, path):
    path.write_text("\n".join(map(json.dumps, requests)))
    return rate(port, path, key, seconds=3, script="bodies.lua")

"""Durably logged recommendations a second, from one core."""

import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks.common import Archive, header, our_rate, rate, row, server, timed
from recommender import Recommender
from recommender.simulation.news import profile_attributes

PEER = [
    sys.executable,
    "-m",
    "granian",
    "--interface",
    "wsgi",
    "--blocking-threads",
    "1",
    "--factory",
]
ROUNDS = 3


def serving(arguments):
    header("Case", "Requests a second", "Ratio", "To")
    for size in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            archive, url = Archive(folder, size), f"sqlite:///{folder}/ours.db"
            key = archive.state(url, 50_000)
            cases = {"peer": partial(peer_rate, folder), "ours": partial(our_rate, url, key)}
            if size > 100:
                cases["slates of 10"] = partial(our_rate, url, key, count=10)
                if postgresql := arguments.postgresql:
                    cases["PostgreSQL"] = partial(our_rate, postgresql, archive.state(postgresql, 50_000))
            # In turns, since a shared machine's speed wanders.
            rounds = [[measure() for measure in cases.values()] for _ in range(ROUNDS)]
            others = dict(zip(cases, np.median(rounds, axis=0), strict=True))
            theirs, ours = others.pop("peer"), others.pop("ours")
            row(f"{size:,} articles", f"{ours:,.0f}", f"{ours / theirs:.1f}", f"the peer's {theirs:,.0f}")
            if size > 100:
                others |= _from_python(url)
            for name, other in others.items():
                row(f"{size:,} articles, {name}", f"{other:,.0f}", f"{other / ours:.2f}", "the row for 1,000")


def peer_rate(folder, app="peer_app", readers=10**6):
    with server([*PEER, f"benchmarks.{app}:create_app"], {"FOLDER": folder, "OPENBLAS_NUM_THREADS": "1"}) as (port, _):
        return rate(port, readers=readers)


def _from_python(url):
    requests = [{"user_id": f"p{number}", "user": user} for number, user in enumerate(profile_attributes()[::5] * 10)]
    with Recommender(url) as service:
        return {
            "Python's `recommend_many`": len(requests) / timed(lambda: service.recommend_many(requests)),
            "Python's `recommend`, one thread": 2000
            / timed(lambda: [service.recommend(**one) for one in requests[:2000]]),
        }

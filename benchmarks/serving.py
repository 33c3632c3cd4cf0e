"""Durably logged recommendations a second, from one core."""

import sys
import tempfile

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
    "benchmarks.peer_app:create_app",
]


def serving(arguments):
    header("Case", "Requests a second", "Ratio", "To")
    for size in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            archive, url = Archive(folder, size), f"sqlite:///{folder}/ours.db"
            key = archive.stock(url, 50_000)
            with server(PEER, {"FOLDER": folder}) as (port, _):
                theirs = rate(port)
            ours = our_rate(url, key)
            row(f"{size:,} articles", f"{ours:,.0f}", f"{ours / theirs:.1f}", f"the peer's {theirs:,.0f}")
            if size == 100:
                continue
            others = {"slates of 10": our_rate(url, key, count=10)}
            if arguments.postgresql:
                others["PostgreSQL"] = our_rate(arguments.postgresql, archive.stock(arguments.postgresql, 50_000))
            others |= _from_python(url)
            for name, other in others.items():
                row(f"{size:,} articles, {name}", f"{other:,.0f}", f"{other / ours:.2f}", "the row for 1,000")


def _from_python(url):
    requests = [{"user_id": f"p{number}", "user": user} for number, user in enumerate(profile_attributes()[::5] * 10)]
    with Recommender(url) as service:
        return {
            "Python's `recommend_many`": len(requests) / timed(lambda: service.recommend_many(requests)),
            "Python's `recommend`, one thread": 2000
            / timed(lambda: [service.recommend(**one) for one in requests[:2000]]),
        }

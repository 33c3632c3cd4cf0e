"""This times a page of four modules against four calls for the same slates."""

import itertools
import tempfile
import time

import numpy as np

from benchmarks.common import header, row
from recommender import Recommender

CATEGORIES = ["news", "sports", "arts", "science", "money"]
MODULES = [
    {"placement": "top", "count": 5},
    {"placement": "sports", "count": 4, "where": {"category": "sports"}},
    {"placement": "latest", "count": 4, "max_age_hours": 24},
    {"placement": "more", "count": 6, "where_not": {"category": "money"}},
]
READERS, ROUNDS = 100, 5


def _page(service, reader):
    service.recommend_page(reader, {"device": "phone"}, MODULES)


def _calls(service, reader):
    for module in MODULES:
        filters = {name: value for name, value in module.items() if name != "placement"}
        service.recommend(reader, {"device": "phone", "placement": module["placement"]}, **filters)


def _site(folder, size, rng):
    service = Recommender(f"sqlite:///{folder}/{size}.db", click_window_seconds=0)
    service.put_articles({"id": f"a{one}", "attributes": {"category": CATEGORIES[one % 5]}} for one in range(size))
    service.record_reads(
        {"user_id": f"regular{one}", "article_id": f"a{article}"}
        for one in range(READERS)
        for article in rng.choice(size, 20, replace=False)
    )
    answers = service.recommend_many({"user_id": f"past{one}", "count": 5} for one in range(2000))
    service.click(item.impression_id for answer in answers for item in answer.items if rng.random() < 0.05)
    service.refit()
    return service


def pages(arguments):
    """Print the milliseconds that a page takes from Python, on SQLite."""
    header("Articles", "Readers", "A page, ms", "Four calls, ms", "Ratio")
    strangers = (f"stranger{one}" for one in itertools.count())
    regulars = itertools.cycle([f"regular{one}" for one in range(READERS)])
    with tempfile.TemporaryDirectory() as folder:
        for size in (100, 1000, 10_000):
            with _site(folder, size, np.random.default_rng(0)) as service:
                for kind, readers in (("New", strangers), ("With 20 reads", regulars)):
                    taken = {_page: [], _calls: []}
                    for _, way in itertools.product(range(ROUNDS), taken):
                        started = time.perf_counter()
                        for reader in itertools.islice(readers, READERS):
                            way(service, reader)
                        taken[way].append((time.perf_counter() - started) * 1000 / READERS)
                    page, calls = map(np.median, taken.values())
                    row(f"{size:,}", kind, f"{page:.1f}", f"{calls:.1f}", f"{page / calls:.2f}")

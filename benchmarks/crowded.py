"""Serving beside millions of retired articles and logged impressions, and with none."""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from statistics import median

from benchmarks.commands import command
from benchmarks.common import Archive, header, our_rate, row, timed
from recommender import Recommender

RETIRED, ROUNDS = 6_000_000, 5


def crowded(arguments):
    size = arguments.impressions or 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        site, urls = Archive(folder, 1000), [f"sqlite:///{folder}/{name}.db" for name in ("bare", "full")]
        key = site.state(urls[0], 50_000)
        with closing(sqlite3.connect(f"{folder}/bare.db", isolation_level=None)) as bare:
            bare.executescript("DELETE FROM impressions; DELETE FROM outcomes; VACUUM")  # the model stays
        shutil.copy(f"{folder}/bare.db", f"{folder}/full.db")
        command(urls[1], "log", "import", site.log(size))
        retire(f"{folder}/full.db", RETIRED * size // 10_000_000)
        compare(urls, key)


def compare(urls, key):
    rates = [[our_rate(url, key, seconds=4) for url in urls] for _ in range(ROUNDS)]
    header("Database", "Requests a second", "Ratio, and its range over the rounds", "Seconds to the first answer")
    for index, name in enumerate(("Nothing logged or retired", "Crowded")):
        ratios = [one[index] / one[0] for one in rates]
        with Recommender(urls[index]) as service:
            start = timed(lambda service=service: service.recommend("u"))
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if index else ""
        row(name, f"{median(one[index] for one in rates):,.0f}", spread, f"{start:.2f}")


def retire(path, count):
    """The rows that putting and retiring so many articles would leave, written in bulk."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -1000000")
        [(revision,)] = database.execute("SELECT max(revision) FROM catalogue_changes")
        for status, ended in (("listed", revision + 2), ("retired", None)):
            revision += 1
            sql = "INSERT INTO catalogue_changes (revision, stored_at) VALUES (?, ?)"
            change = database.execute(sql, (revision, time.time())).lastrowid
            sql = """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
                INSERT INTO article_versions
                    (change, status, ended, article_id, title, value, first_seen, attributes, sent_attributes, metadata)
                SELECT ?, ?, ?, printf('old%08d', n), 'Old story ' || n, 1, 1e9 + n, '{}', '{}', '{}' FROM numbers"""
            database.execute(sql, (count, change, status, ended))

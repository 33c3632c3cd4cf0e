"""What readers' histories cost: the serving rate, and the jobs' and a worker's needs on a very large site."""

import re
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from benchmarks import als_app
from benchmarks.commands import command
from benchmarks.common import RECOMMENDER, Archive, header, our_rate, rate, row, server, timed
from benchmarks.serving import ROUNDS, peer_rate
from recommender import Recommender
from recommender.simulation import news

READERS, READS, ARTICLES = 1_000_000, 20, 50_000
TOPICS, WORDS, VOCABULARY = 500, 300, 40_000
PROFILES = news.profile_attributes()


def histories(arguments):
    _rates()
    print()
    _large_sites()


def _rates():
    header("Readers", "Requests a second among 1,000 articles", "Ratio to Vowpal Wabbit", "Ratio to ALS")
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/ours.db"
        Archive(folder, 1000)  # the peer's articles
        site = Site(url, 1000, 20_000)
        site.fill(reads=50, requests=50_000)
        key = site.key()
        als_app.prepare(folder, f"{folder}/ours.db")
        rounds = [
            (
                peer_rate(folder),
                peer_rate(folder, "als_app", site.readers),
                our_rate(url, key, readers=10**12),
                our_rate(url, key, readers=site.readers),
            )
            for _ in range(ROUNDS)
        ]
        peer, als, *ours = np.median(rounds, axis=0)
        for name, one in zip(("Strangers", "With 50 reads each"), ours, strict=True):
            row(name, f"{one:,.0f}", f"{one / peer:.1f}", f"{one / als:.1f}")


def _large_sites():
    header("Readers", "Reads", "Live articles", "Reads stored a second", "`refit`", "`refresh`", "A worker")
    for share in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            site = Site(f"sqlite:///{folder}/ours.db", ARTICLES // share, READERS // share)
            stored = site.fill(READS, requests=50_000)
            row(f"{site.readers:,}", f"{site.readers * READS:,}", f"{site.articles:,}", f"{stored:,.0f}", *site.needs())


class Site:
    """Readers who each follow a few topics, and articles of a few hundred words that tell their topic."""

    def __init__(self, url, articles, readers):
        self.url, self.articles, self.readers, self.rng = url, articles, readers, np.random.default_rng(0)
        self.now = datetime.now(UTC) - timedelta(hours=2)

    def open(self):
        return Recommender(self.url, clock=lambda: self.now)

    def key(self):
        with self.open() as service:
            return service.keys.create("serve")

    def fill(self, reads, requests):
        """Returns how many reads were stored a second."""
        newsroom = news.Newsroom(self.rng, self.articles, ctr=0.03)
        with self.open() as service:
            service.put_articles(self._article(number, one) for number, one in enumerate(newsroom.attributes))
            seconds = sum(self._read(service, some, reads) for some in np.arange(self.readers).reshape(-1, 1000))
            service.refit()
            self._serve(service, requests)
            service.refit()
        return self.readers * reads / seconds

    def needs(self):
        """The refresh follows a minute of 100 requests and 1,000 page views a second, and 20 new stories."""
        refit = command(self.url, "refit")
        with self.open() as service:
            service.put_articles(self._article(self.articles + number, {}) for number in range(20))
            self._read(service, self.rng.integers(self.readers, size=60_000), 1)
            self._serve(service, 6000)
            service.predict()  # the process that runs the jobs has a snapshot too
            refresh = timed(service.refresh)
        with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": self.url}) as (port, process):
            served = rate(port, self.key(), count=4, seconds=30, readers=self.readers)
            family = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            peak = max(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{one}/status").read_text())[1]) for one in family)
        return (
            "{:.0f} s, {:,.0f} MB".format(*refit),
            f"{refresh:.1f} s",
            f"{peak / 1024:,.0f} MB, {served:,.0f} a second",
        )

    def _article(self, number, attributes):
        common = (VOCABULARY ** self.rng.random(WORDS)).astype(int)
        words = np.where(self.rng.random(WORDS) < 0.3, VOCABULARY + number % TOPICS * 40 + common % 40, common)
        text = " ".join(f"{word:x}" for word in words.tolist())
        return {"id": f"a{number}", "title": text[:60], "text": text, "attributes": attributes}

    def _read(self, service, readers, reads):
        """Returns the seconds that storing them took."""
        reader = np.repeat(readers, reads)
        topic = (reader + 7 * self.rng.integers(25, size=len(reader))) % TOPICS
        article = topic + TOPICS * self.rng.integers(self.articles // TOPICS, size=len(reader))
        sent = [
            {"user_id": f"u{u}", "article_id": f"a{a}"} for u, a in zip(reader.tolist(), article.tolist(), strict=True)
        ]
        self.now += timedelta(seconds=1)
        return timed(lambda: service.record_reads(sent))

    def _serve(self, service, requests):
        for readers in self.rng.integers(self.readers, size=(requests // 1000, 1000)).tolist():
            asked = ({"user_id": f"u{one}", "user": PROFILES[one % len(PROFILES)], "count": 4} for one in readers)
            items = [item for answer in service.recommend_many(asked) for item in answer.items]
            service.click([item.impression_id for item in items if self.rng.random() < 0.04])
        self.now += timedelta(minutes=11)

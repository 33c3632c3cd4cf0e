"""This measures the cost of a fit when readers and articles have many features, and whether a taste is found."""

import tempfile
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.commands import command
from benchmarks.common import header, row
from recommender import Recommender

CATALOGUE, HELD_OUT, BATCH = 300, 300, 100


class Case(NamedTuple):
    """Readers with one tag, or one value, like the articles that have it too."""

    reader: int
    article: int
    vocabulary: int  # of tags; 0 for single-valued attributes, of four values each
    inline: bool  # does each request bring a new article?

    def __str__(self):
        what = f"tags of {self.vocabulary:,}" if self.vocabulary else "attributes"
        return f"{self.reader} and {self.article} {what}; {'inline articles' if self.inline else 'catalogue'}"

    def attributes(self, rng, count):
        """Return random attributes, and whether they have the value that matters."""
        if not self.vocabulary:
            values = rng.integers(4, size=count).tolist()
            return {f"k{index}": f"v{value}" for index, value in enumerate(values)}, values[-1] == 0
        marked = rng.random() < 0.2
        tags = [0] * marked + (1 + rng.choice(self.vocabulary - 1, count - marked, replace=False)).tolist()
        return {"tags": [f"t{tag}" for tag in tags]}, marked


CASES = [Case(*sizes, inline) for sizes in ((50, 20, 200), (50, 20, 20_000), (256, 256, 0)) for inline in (False, True)]


class Site:
    """Serves random articles to random readers, in the past, so that every event has settled."""

    def __init__(self, url, case):
        self.url, self.case, self.rng = url, case, np.random.default_rng(0)
        self.now, self.liked = datetime.now(UTC) - timedelta(hours=6), {}
        self.catalogue = [self.article() for _ in range(CATALOGUE)]
        with self.open() as service:
            service.put_articles(self.catalogue)

    def open(self):
        return Recommender(self.url, clock=lambda: self.now, policy="uniform")

    def article(self):
        name = f"a{len(self.liked)}"
        attributes, self.liked[name] = self.case.attributes(self.rng, self.case.article)
        return {"id": name, "attributes": attributes}

    def rate(self, fan, name):
        return expit(-3 + 2 * (fan and self.liked[name]))

    def serve(self, impressions):
        with self.open() as service:
            for _ in range(0, impressions, BATCH):
                users, fans = zip(
                    *(self.case.attributes(self.rng, self.case.reader) for _ in range(BATCH)), strict=True
                )
                requests = [
                    {
                        "user_id": f"u{self.rng.integers(2**62)}",
                        "user": user,
                        "articles": [self.article()] if self.case.inline else None,
                    }
                    for user in users
                ]
                shown = zip(fans, (answer.items[0] for answer in service.recommend_many(requests)), strict=True)
                service.click(
                    [one.impression_id for fan, one in shown if self.rng.random() < self.rate(fan, one.article_id)]
                )
        self.now += timedelta(hours=1)

    def losses(self):
        """Return the log loss of the site's average, of the model and of the truth, for new readers."""
        pairs = []
        with Recommender(self.url) as service:
            for _ in range(HELD_OUT):
                user, fan = self.case.attributes(self.rng, self.case.reader)
                rates = service.predict(user)
                pairs += [(self.rate(fan, name), rate) for name, rate in rates.items()]
        truth, ours = np.array(pairs).T
        return [-np.mean(truth * np.log(one) + (1 - truth) * np.log1p(-one)) for one in (truth.mean(), ours, truth)]


def tags(arguments, cases=CASES):
    size = arguments.impressions or 8000
    header(f"{size:,} impressions", "Refit", f"Refresh with {size // 4:,} more", "Log loss: average, model, truth")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            site, costs = Site(f"sqlite:///{folder}/ours.db", case), []
            for job, impressions in (("refit", size), ("refresh", size // 4)):
                site.serve(impressions)
                costs.append("{:.1f} s, {:,.0f} MB".format(*command(site.url, job)))
            row(case, *costs, ", ".join(f"{one:.4f}" for one in site.losses()))

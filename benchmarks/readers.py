"""This measures the clicks that the service earns from real people who come back, beside five tuned peers.

Who likes what is real. When articles appear, when readers visit, and what they notice or read elsewhere is simulated,
and is the same for every recommender.
"""

import gzip
import json
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from benchmarks.reader_peers import Factors, MostRead, Neighbours, Ranker, Words
from recommender import Recommender

CASES = {
    "Papers": {"name": "papers"},
    "Films": {"name": "films"},
    "Website": {"name": "website"},
    "Papers, clicks only": {"name": "papers", "reports_views": False},
    "Films, clicks only": {"name": "films", "reports_views": False},
    "Papers, no text": {"name": "papers", "has_text": False},
}
PEERS = {"most read": MostRead, "neighbours": Neighbours, "ALS": Factors, "TF-IDF": Words, "ranker": Ranker}
SEEDS = (1, 2, 3)

START = datetime(2026, 1, 1, tzinfo=UTC)
PAST_HOURS, HOURS, ROUND_HOURS, LIFE_HOURS = 6 * 24, 4 * 24, 4, 3 * 24
MOST_READERS = 1600
ELSEWHERE, ELSEWHERE_HOURS = 0.35, 24  # the share of likes that a reader finds unaided, and the mean delay
NOTICED = 0.8 / np.log2(np.arange(5) + 2)  # at each position


@dataclass
class Round:
    hour: int
    live: np.ndarray
    views: tuple  # the readers, articles and hours of the page views that were reported since the last round
    visitors: np.ndarray
    noticed: np.ndarray  # by visitor and position


class Site:
    """Times are hours since the first round."""

    def __init__(self, folder, seed, name, reports_views=True, has_text=True):
        data = json.loads(gzip.decompress(Path(folder, f"{name}.json.gz").read_bytes()))
        rng, self.seed = np.random.default_rng(seed), seed
        self.reports_views, self.has_text = reports_views, has_text
        self.articles = data["articles"] if has_text else [{}] * len(data["articles"])
        self.readers = [data["readers"][one] for one in rng.permutation(len(data["readers"]))[:MOST_READERS]]
        self.likes = np.zeros((len(self.readers), len(self.articles)), bool)
        for likes, reader in zip(self.likes, self.readers, strict=True):
            likes[reader["likes"]] = True
        self.published = rng.uniform(-PAST_HOURS, HOURS, len(self.articles))
        who, what = np.nonzero(self.likes & (rng.random(self.likes.shape) < ELSEWHERE))
        self.elsewhere = who, what, self.published[what] + rng.exponential(ELSEWHERE_HOURS, len(what))
        habits = rng.beta(1, 3, len(self.readers))  # the chance of a visit in each round
        self.visits = rng.random((HOURS // ROUND_HOURS, len(self.readers))) < habits
        self.noticed = rng.random((*self.visits.shape, len(NOTICED))) < NOTICED

    def clicks(self, player):
        """Play every round. A reader clicks on each article that they notice, like, and have not read."""
        read, total, (who, what, when) = np.zeros_like(self.likes), 0, self.elsewhere
        for number, visits in enumerate(self.visits):
            hour, visitors = number * ROUND_HOURS, np.flatnonzero(visits)
            viewed = (when <= hour) & ~read[who, what]
            read[who[viewed], what[viewed]] = True
            turn = Round(
                hour,
                np.flatnonzero((self.published <= hour) & (hour < self.published + LIFE_HOURS)),
                tuple(one[viewed & self.reports_views] for one in self.elsewhere),
                visitors,
                self.noticed[number, visitors],
            )
            cells = visitors[:, None], (slates := player.offer(turn))
            clicked = turn.noticed & self.likes[cells] & ~read[cells]
            read[cells] |= clicked
            player.hear(turn, slates, clicked)
            total += int(clicked.sum())
        return total


class Ours:
    """The service on its default settings. Like a peer, it learns between a round's page views and its visits."""

    def __init__(self, site):
        self.site, self.now, self.put, self.retired = site, START, set(), set()
        self.service = Recommender("sqlite://", clock=lambda: self.now, seed=site.seed)

    def offer(self, turn):
        site, service, self.now = self.site, self.service, moment(turn.hour)
        published = set(np.flatnonzero(site.published <= turn.hour).tolist())
        service.put_articles(
            {"id": f"a{one}", "published_at": moment(site.published[one]), **site.articles[one]}
            for one in sorted(published - self.put)
        )
        if site.reports_views:
            service.record_reads(
                {"user_id": f"u{reader}", "article_id": f"a{article}", "read_at": moment(hour)}
                for reader, article, hour in zip(*turn.views, strict=True)
            )
        retired = published - set(turn.live.tolist())
        service.retire_articles(f"a{one}" for one in sorted(retired - self.retired))
        self.put, self.retired = published, retired
        self.now += timedelta(minutes=15)
        if turn.hour % 24:
            service.refresh()
        else:
            service.refit()
        self.answers = service.recommend_many(
            {"user_id": f"u{one}", "user": site.readers[one]["attributes"], "count": len(NOTICED)}
            for one in turn.visitors
        )
        return np.array([[int(item.article_id[1:]) for item in answer.items] for answer in self.answers])

    def hear(self, turn, slates, clicked):
        self.now += timedelta(seconds=30)
        self.service.click(self.answers[visit].items[place].impression_id for visit, place in np.argwhere(clicked))


def moment(hour):
    return START + timedelta(hours=float(hour))


def _ours(site):
    with (player := Ours(site)).service:
        return site.clicks(player)


def _tuned(make, grid, sites, start):
    """Return a peer's setting and its clicks on each site. Options are searched one at a time, on the first site."""

    @cache
    def clicks(site, **setting):
        return site.clicks(make(site, site.seed, setting))

    setting = {name: values[0] for name, values in grid} | start
    for name, values in grid * (2 if make in PEERS.values() else 1):  # the ranker is too slow for a second pass
        setting = max((setting | {name: value} for value in values), key=lambda one: clicks(sites[0], **one))
    return setting, np.array([clicks(site, **setting) for site in sites])


def _peers(case, sites):
    """A peer's setting is the best on the first seed, which also counts in its favour."""
    settings, clicks = {}, {}
    for name, peer in PEERS.items():
        if peer is Words and not sites[0].has_text:
            continue
        make, start = (
            (partial(peer, parts=dict(settings)), {}) if peer is Ranker else (peer, settings.get(MostRead, {}))
        )
        settings[peer], clicks[name] = _tuned(make, peer.GRID, sites, start)
        print(f"{case}: {name} earns {clicks[name]} with {settings[peer]}", file=sys.stderr)
    return clicks


def readers(arguments):
    """Print our clicks, and their ratio to each peer's, as means over the seeds. Peers' settings go to stderr."""
    if not arguments.readers:
        print("Skipped: this needs `--readers FOLDER`, with papers.json.gz, films.json.gz and website.json.gz.")
        return
    cases = {case: [Site(arguments.readers, seed, **options) for seed in SEEDS] for case, options in CASES.items()}
    header("Case", "Our clicks", *(f"Ours / {peer}" for peer in PEERS), "Ours / best", "By seed")
    ratios = []
    with threadpool_limits(1):
        for case, sites in cases.items():
            ours, peers = np.array([_ours(site) for site in sites]), _peers(case, sites)
            best = max(peers.values(), key=sum)
            ratios.append([ours.sum() / best.sum(), *(ours / best)])
            each = (f"{ours.sum() / peers[peer].sum():.2f}" if peer in peers else "" for peer in PEERS)
            row(case, f"{ours.mean():,.0f}", *each, *_against_best(*ratios[-1]))
    row("Geometric mean", *[""] * (len(PEERS) + 1), *_against_best(*map(geometric_mean, zip(*ratios, strict=True))))


def _against_best(overall, *by_seed):
    return f"{overall:.2f}", ", ".join(f"{one:.2f}" for one in by_seed)

"""A small news site that is played through the real service, with readers who have ids and clicks that take time."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.special import expit, logit

from recommender import Recommender

START = datetime(2026, 1, 5, tzinfo=UTC)  # a Monday
TRAITS = {"device": ("phone", "laptop", "tablet"), "age_band": ("21-30", "41-50", "61-70")}
PROFILES = [dict(zip(TRAITS, values, strict=True)) for values in itertools.product(*TRAITS.values())]
SHARES = np.outer([0.55, 0.35, 0.1], [0.4, 0.35, 0.25]).ravel()
SECTIONS = 6


@dataclass(frozen=True)
class World:
    """Says who visits and what they like.

    swing: of the log odds over a day; traffic swings with it. weekend: added to the log odds on two days of seven.
    regulars: how many readers there are, if they come back. heavy: the share of visits that one of them makes.
    """

    visits: int = 100  # in an hour
    count: int = 3
    ctr: float = 0.03
    live: int = 30
    life_hours: float = np.inf
    swing: float = 0.0
    weekend: float = 0.0
    regulars: int = 0
    heavy: float = 0.0


class PlayedSite:
    """The service on default settings, with its clock and its readers."""

    def __init__(self, world, url, seed, hours=0):
        self.world, self.now = world, START + timedelta(hours=hours)
        self.service = Recommender(url, clock=lambda: self.now, seed=seed + hours)
        tastes, self.rng = np.random.default_rng(seed), np.random.default_rng([seed, hours])
        size = world.live + int(world.live * 24 * 40 / world.life_hours)
        self._section, self.rates = tastes.integers(SECTIONS, size=size), None
        self.redraw(tastes)
        self._own_taste = tastes.normal(0, 1, size)  # of the heavy reader
        self._live, self._ids = set(), (f"{hours}-{number}" for number in itertools.count())
        self.reported = lambda profile: True  # whether a click reaches the service
        self.alarms = set()

    def redraw(self, rng):
        by_trait = rng.normal(0, 0.35, (2, 3, SECTIONS))[..., self._section]
        appeal = logit(self.world.ctr) + rng.normal(0, 0.55, len(self._section))
        self.utilities = appeal + (by_trait[0][:, None] + by_trait[1]).reshape(len(PROFILES), -1)

    def strangers(self, number, profiles=None, **request):
        """Return the profiles and the slates of so many requests, each under a new id."""
        chosen = self.rng.choice(len(PROFILES), number, p=SHARES) if profiles is None else np.resize(profiles, number)
        return chosen, self.slates([next(self._ids) for _ in chosen], chosen, **request)

    def slates(self, user_ids, profiles, placement=None, **request):
        requests = [
            {"user_id": name, "user": PROFILES[one] | {"placement": placement}, "count": self.world.count, **request}
            for name, one in zip(user_ids, profiles, strict=True)
        ]
        return [answer.items for answer in self.service.recommend_many(requests)]

    def chances(self, profile, items, heavy=False):
        hours = (self.now - START).total_seconds() / 3600
        level = self.world.swing * np.sin(hours * np.pi / 12) + self.world.weekend * (hours // 24 % 7 >= 5)
        articles = np.array([int(item.article_id) for item in items], int)
        utilities = self.utilities[profile, articles] + level + heavy * self._own_taste[articles]
        return expit(utilities) / np.sqrt(np.arange(1, len(items) + 1))

    def play(self, hours, minutes, meanwhile=lambda site, step: None, jobs_every=1):
        """Take steps of so many minutes, with a refresh or the nightly refit. Return the expected clicks a slate."""
        expected = slates = 0
        for step in range(round(hours * 60 / minutes)):
            began, clicked = self.now, []
            self._publish()
            for profile, items, heavy in self._visits(minutes):
                chances = self.chances(profile, items, heavy)
                expected, slates = expected + chances.sum() * (not heavy), slates + (not heavy)
                if self.reported(PROFILES[profile]):
                    clicked += itertools.compress(items, self.rng.random(len(items)) < chances)
            meanwhile(self, step)
            for third, seconds in enumerate((4, 15, 55)):
                self.now = began + timedelta(seconds=seconds)
                self.service.click([item.impression_id for item in clicked[third::3]])
            self.now = began + timedelta(minutes=minutes)
            if (step + 1) % jobs_every:
                continue
            self.service.run_job("refit" if self.now.date() > began.date() else "refresh")
            self.alarms |= self.service.alarms().keys()
        return expected / slates

    def _visits(self, minutes):
        world, hours = self.world, (self.now - START).total_seconds() / 3600
        number = self.rng.poisson(world.visits * minutes / 60 * np.exp(world.swing * np.sin(hours * np.pi / 12)))
        if not world.regulars:
            return [(*one, False) for one in zip(*self.strangers(number), strict=True)]
        readers = self.rng.integers(1, world.regulars, size=number) * (self.rng.random(number) >= world.heavy)
        slates = self.slates([f"reader {one}" for one in readers], readers % len(PROFILES))
        return zip(readers % len(PROFILES), slates, readers == 0, strict=True)

    def _publish(self):
        first = int((self.now - START).total_seconds() / 3600 / self.world.life_hours * self.world.live)
        live = set(range(first, first + self.world.live))
        fields = {"expires_at": START + timedelta(days=60)}
        self.service.put_articles(
            {"id": str(one), "attributes": {"category": f"section {self._section[one]}"}, **fields}
            for one in sorted(live - self._live)
        )
        self.service.retire_articles(map(str, self._live - live))
        self._live = live

"""This is a news site at the sizes of Powell's chapter 12, whose articles arrive, fade and leave."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from scipy.special import expit, logit

from recommender.bandit.features.attributes import AGE_BANDS, Attributes
from recommender.bandit.features.pool import Pool
from recommender.simulation.site import Site, Size, Spread, Tick

VISITORS = {
    "gender": ("female", "male"),
    "age_band": AGE_BANDS,
    "device": ("smartphone", "laptop", "tablet"),
    "region": tuple(f"region {number}" for number in range(1, 201)),
}
ARTICLES = {
    "category": ("news", "sports", "arts", "business", "cooking", "real estate"),
    "subcategory": tuple(f"topic {number}" for number in range(1, 501)),
    "source": ("staff", "wire", "guest", "partner", "blog"),
    "author": tuple(f"desk {number}" for number in range(1, 2001)),
}
# Standard deviations on the log odds.
READERS = {"gender": 0.1, "age_band": 0.15, "device": 0.15, "region": 0.1}
SUBJECTS = {"category": 0.15, "subcategory": 0.2, "source": 0.1, "author": 0.15}
TASTES = {
    ("gender", "category"): 0.45,
    ("age_band", "category"): 0.4,
    ("device", "category"): 0.15,
    ("region", "category"): 0.1,
    ("age_band", "source"): 0.2,
    ("gender", "subcategory"): 0.2,
}
QUIRKS = {"gender": 0.15, "age_band": 0.1}  # with the article itself
FADE = 0.5  # over an article's life


def _zipf(size: int, power: float) -> np.ndarray:
    weights = np.arange(1.0, size + 1) ** -power
    return weights / weights.sum()


PROFILES = np.array(list(product(*(range(len(values)) for values in VISITORS.values()))))
_AGES = np.array([1, 5, 11, 12, 10, 8, 5, 3]) / 55
PROFILE_SHARES = np.einsum("g,a,d,r->gadr", [0.5, 0.5], _AGES, [0.6, 0.3, 0.1], _zipf(200, 1)).ravel()


def profile_attributes() -> list[Attributes]:
    """Return the visitor attributes of every profile, in the order of `PROFILES`."""
    return [dict(zip(VISITORS, values, strict=True)) for values in product(*VISITORS.values())]


class Newsroom:
    """A newsroom holds numbered articles, and what readers make of them."""

    def __init__(
        self, rng: np.random.Generator, articles: int, ctr: float, taste: float = 1, quality: float = 0.35
    ) -> None:
        self._base, self._taste, self._quality = logit(ctr), taste, quality
        topic = rng.choice(500, articles, p=_zipf(500, 0.9))
        author = rng.choice(2000, articles, p=_zipf(2000, 0.9))
        self._articles = dict(zip(ARTICLES, (topic % 6, topic, rng.integers(5, size=articles), author), strict=True))
        self.attributes: list[Attributes] = [
            {name: values[self._articles[name][number]] for name, values in ARTICLES.items()}
            for number in range(articles)
        ]
        self.redraw(rng)

    def redraw(self, rng: np.random.Generator) -> None:
        """Draw new tastes in the same articles."""
        count = len(self.attributes)
        self._appeal = self._base + rng.normal(0, self._quality, count)
        for name, spread in SUBJECTS.items():
            self._appeal += rng.normal(0, spread, len(ARTICLES[name]))[self._articles[name]]
        # For each visitor attribute: (its values, articles).
        self._tables = {
            name: rng.normal(0, spread, (len(VISITORS[name]), 1)) + np.zeros(count, np.float32)
            for name, spread in READERS.items()
        }
        for (visitor, article), spread in TASTES.items():
            effects = rng.normal(0, spread * self._taste, (len(VISITORS[visitor]), len(ARTICLES[article])))
            self._tables[visitor] += effects[:, self._articles[article]]
        for visitor, spread in QUIRKS.items():
            self._tables[visitor] += rng.normal(0, spread * self._taste, self._tables[visitor].shape)

    def utilities(self, profiles: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Return the log odds at position 1, for numbers of profiles and of articles that broadcast together."""
        by_attribute = (table[PROFILES[profiles, index], articles] for index, table in enumerate(self._tables.values()))
        return sum(by_attribute, self._appeal[articles])


@dataclass(frozen=True)
class Edition:
    """An edition holds the articles that are live during one tick. It is valid until the next one is made."""

    seconds: float
    requests: int
    pool: Pool
    newsroom: Newsroom
    numbers: np.ndarray  # (live,) of the articles in the newsroom
    faded: np.ndarray | float  # what age has taken from their log odds

    def utilities(self, profiles: np.ndarray) -> np.ndarray:
        """Return the (profiles, live) log odds at position 1."""
        return self.newsroom.utilities(profiles[:, None], self.numbers) - self.faded


class News(Site, frozen=True, kw_only=True):
    """On this site articles arrive at a steady rate, and each lives equally long.

    live: articles at any time. life_hours: of each; 0 is for ever. per_tick: requests in each tick of tick_minutes.
    count: the slate. ctr: a typical article's. taste: scales how readers differ. quality: how articles differ beyond
    their attributes. shifts: how many times all tastes are drawn anew.
    """

    policies: ClassVar[tuple[str, ...]] = ("thompson", "interval", "linucb", "epsilon_greedy", "uniform")

    requests: Size = 100_000
    live: Annotated[int, Meta(ge=1, le=10_000)] = 80
    life_hours: Annotated[float, Meta(ge=0, le=1e6)] = 24
    per_tick: Annotated[int, Meta(ge=1, le=100_000)] = 1000
    tick_minutes: Annotated[float, Meta(ge=0.01, le=1440)] = 30
    count: Annotated[int, Meta(ge=1, le=100)] = 3
    ctr: Annotated[float, Meta(gt=0, lt=1)] = 0.025
    taste: Spread = 1.0
    quality: Spread = 0.35
    shifts: Annotated[int, Meta(ge=0, le=1000)] = 0

    def exposures(self) -> np.ndarray:
        return np.arange(1.0, min(self.count, self.live) + 1) ** -0.7

    def profiles(self) -> list[Attributes]:
        return profile_attributes()

    def ticks(self, rng: np.random.Generator) -> Iterator[Tick]:
        for edition in self.editions(rng):
            profiles = rng.choice(len(PROFILES), edition.requests, p=PROFILE_SHARES)
            yield Tick(edition.seconds, edition.pool, profiles, expit(edition.utilities(profiles)))

    def editions(self, rng: np.random.Generator) -> Iterator[Edition]:
        """Yield the live articles of each tick."""
        sizes, life = np.diff([*range(0, self.requests, self.per_tick), self.requests]), 3600 * self.life_hours
        arrivals = min(self.live * 60 * self.tick_minutes / life, self.live) if life else 0  # in each tick
        newsroom = Newsroom(rng, self.live + int(arrivals * len(sizes)), self.ctr, self.taste, self.quality)
        born, era = np.full(len(newsroom.attributes), np.inf), 0
        for tick, size in enumerate(sizes):
            if era < (era := tick * (self.shifts + 1) // len(sizes)):
                newsroom.redraw(rng)
            now, live = 60 * self.tick_minutes * tick, np.arange(self.live) + int(arrivals * tick)
            born[live] = np.minimum(born[live], now)
            ages, attributes = now - born[live], [newsroom.attributes[one] for one in live]
            pool = Pool([f"a{one}" for one in live], attributes, np.ones(self.live), ages)
            yield Edition(now, int(size), pool, newsroom, live, FADE * ages / life if life else 0)


class Shift(News, frozen=True, kw_only=True):
    """This site has a few lasting articles, and all tastes in them change half-way."""

    policies = ("thompson", "sliding_ucb", "ucb1", "uniform")

    requests: Size = 200_000
    live: Annotated[int, Meta(ge=1, le=10_000)] = 20
    life_hours: Annotated[float, Meta(ge=0, le=1e6)] = 0
    count: Annotated[int, Meta(ge=1, le=100)] = 1
    quality: Spread = 0.6
    shifts: Annotated[int, Meta(ge=0, le=1000)] = 1

"""This is a news site whose readers come back, each with lasting tastes that only their reading reveals."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta
from scipy.special import expit, softmax

from recommender.simulation.news import PROFILE_SHARES, PROFILES, News
from recommender.simulation.site import Size, Spread, Tick

FAVOURITES = 2  # topics of each reader
FREQUENCY_SPREAD = 1.0  # the standard deviation of the log of how often a reader comes
TOPIC_WORDS, COMMON_WORDS = 12, 200  # in each topic's vocabulary, and in the one that all topics share
TITLE_TOPIC_WORDS, TITLE_COMMON_WORDS = 4, 3


def draw_frequencies(rng: np.random.Generator, readers: int) -> np.ndarray:
    """Return the (readers,) shares of visits. A few readers come often, and most come seldom."""
    return softmax(rng.normal(0, FREQUENCY_SPREAD, readers))


def draw_habits(rng: np.random.Generator, readers: int, topics: int, favourites: int = FAVOURITES) -> np.ndarray:
    """Return (readers, topics) tastes, whose mean is 0 and which are higher by 1 for each reader's favourites."""
    liked = rng.random((readers, topics)).argsort(axis=1) < favourites
    return liked - favourites / topics


def _title(rng: np.random.Generator, topic: int) -> str:
    """Draw a title of made-up words, which are short enough to be their own stems."""
    own = COMMON_WORDS + topic * TOPIC_WORDS + rng.choice(TOPIC_WORDS, TITLE_TOPIC_WORDS, replace=False)
    return " ".join(f"w{word}" for word in (*own, *rng.choice(COMMON_WORDS, TITLE_COMMON_WORDS)))


class Returning(News, frozen=True, kw_only=True):
    """On this site each article has a topic that only its title reveals, and each reader has favourite topics.

    readers: how many come back, each at most once in a tick. strangers: the share of requests from people who come
    only once. habit: what a favourite topic adds to the log odds. views: page views from elsewhere, for each request.
    """

    policies = ("thompson", "thompson:reader_history=0", "uniform")

    requests: Size = 15_000
    per_tick: Annotated[int, Meta(ge=1, le=100_000)] = 500
    readers: Annotated[int, Meta(ge=1, le=100_000)] = 1500
    strangers: Annotated[float, Meta(ge=0, le=1)] = 0.2
    topics: Annotated[int, Meta(ge=FAVOURITES, le=200)] = 12
    habit: Spread = 2.0
    views: Annotated[float, Meta(ge=0, le=10)] = 0.5

    def ticks(self, rng: np.random.Generator) -> Iterator[Tick]:
        # Page views have a generator of their own, so that the requests are the same however many there are.
        rng, elsewhere = rng.spawn(2)
        frequencies, habits = draw_frequencies(rng, self.readers), draw_habits(rng, self.readers, self.topics)
        profiles = rng.choice(len(PROFILES), self.readers, p=PROFILE_SHARES)
        written: dict[str, tuple[int, str]] = {}  # each live article's topic and title
        views, people = list[tuple[int, str]](), self.readers
        for edition in self.editions(rng):
            written = {name: written.get(name) or self._write(rng) for name in edition.pool.ids}
            topics, titles = map(list, zip(*written.values(), strict=True))

            returning = min(rng.binomial(edition.requests, 1 - self.strangers), self.readers)
            regulars = rng.choice(self.readers, returning, replace=False, p=frequencies)
            new = edition.requests - returning
            readers, people = np.append(regulars, people + np.arange(new)), people + new
            asking = np.append(profiles[regulars], rng.choice(len(PROFILES), new, p=PROFILE_SHARES))
            tastes = np.vstack([habits[regulars], draw_habits(rng, new, self.topics)])
            rates = expit(edition.utilities(asking) + self.habit * tastes[:, topics])
            yield Tick(edition.seconds, edition.pool, asking, rates, readers=readers, views=views, titles=titles)

            viewers = elsewhere.choice(self.readers, elsewhere.poisson(self.views * edition.requests), p=frequencies)
            utilities = edition.utilities(profiles[viewers]) + self.habit * habits[viewers][:, topics]
            columns = (utilities + elsewhere.gumbel(size=utilities.shape)).argmax(axis=1)  # in proportion to the odds
            views = [(one, edition.pool.ids[column]) for one, column in zip(viewers.tolist(), columns, strict=True)]

    def _write(self, rng: np.random.Generator) -> tuple[int, str]:
        topic = int(rng.integers(self.topics))
        return topic, _title(rng, topic)

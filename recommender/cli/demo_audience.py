"""Simulate the people who read the demo's site. Each has a favourite topic that their attributes do not reveal."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.special import expit

from recommender.bandit.features.attributes import Attributes
from recommender.cli.demo_stories import catalogue, newsroom
from recommender.cli.demo_topics import TOPICS
from recommender.simulation import news
from recommender.simulation.returning import draw_frequencies, draw_habits

REGULARS = 1500
STRANGERS = 0.2  # the share of visits by people who come only once
HABIT = 3.0  # what a favourite topic adds to the log odds
READS_BEFORE_LEAVING = 7  # a newcomer then takes a regular's place, because the site has no new stories


@dataclass
class Reader:
    """A reader has a true click rate for each story, which is 0 once they have read it."""

    id: str
    attributes: Attributes
    rates: np.ndarray  # (stories,) in the catalogue's order

    def read(self, story: int) -> None:
        """Remember a story, so as not to read it again."""
        self.rates[story] = 0


class Audience:
    """An audience has regulars, who come back with unequal frequency, and strangers."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._serial, self._profiles = rng, count(1), news.profile_attributes()
        self._numbers = np.array([story.number for story in catalogue().values()])
        self._topics = [list(TOPICS).index(story.topic) for story in catalogue().values()]
        self._frequencies, self._regulars = draw_frequencies(rng, REGULARS), self._newcomers(REGULARS)

    def visitors(self, visits: int) -> list[Reader]:
        """Draw the readers of some visits, none of them twice."""
        returning = min(self._rng.binomial(visits, 1 - STRANGERS), REGULARS)
        places = self._rng.choice(REGULARS, returning, replace=False, p=self._frequencies).tolist()
        leaving = [one for one in places if (self._regulars[one].rates == 0).sum() >= READS_BEFORE_LEAVING]
        for place, reader in zip(leaving, self._newcomers(len(leaving)), strict=True):
            self._regulars[place] = reader
        return [self._regulars[one] for one in places] + self._newcomers(visits - returning)

    def _newcomers(self, readers: int) -> list[Reader]:
        profiles = self._rng.choice(len(self._profiles), readers, p=news.PROFILE_SHARES)
        habits = draw_habits(self._rng, readers, len(TOPICS), favourites=1)[:, self._topics]
        rates = expit(newsroom().utilities(profiles[:, None], self._numbers) + HABIT * habits)
        return [
            Reader(f"reader-{next(self._serial)}", self._profiles[profile], own)
            for profile, own in zip(profiles, rates, strict=True)
        ]

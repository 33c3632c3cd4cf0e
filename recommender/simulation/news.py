"""A small news site, whose readers' tastes depend on their gender, age and device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

GENDERS = ("female", "male")
DEVICES = ("smartphone", "laptop", "tablet")
REGIONS = ("north", "east", "south", "west")
SOURCES = ("staff", "wire", "guest")
TOPICS = {
    "news": ("elections", "weather", "transport"),
    "sports": ("football", "tennis", "cycling"),
    "arts": ("film", "music", "books"),
    "business": ("markets", "jobs", "energy"),
    "cooking": ("baking", "soups", "grilling"),
    "real estate": ("rents", "mortgages", "gardens"),
}
HEADLINES = ("What is new in {}", "A short guide to {}", "Five questions about {}", "The year ahead in {}")


@dataclass(frozen=True)
class Reader:
    user_id: str
    attributes: dict[str, Any]
    click_rates: np.ndarray  # the truth, for each article at position 1


class NewsSite:
    def __init__(self, rng: np.random.Generator, size: int = 60) -> None:
        self._rng = rng
        topics = [(category, topic) for category, some in TOPICS.items() for topic in some]
        self.articles = []
        for number in range(size):
            category, topic = topics[number % len(topics)]
            self.articles.append(
                {
                    "id": f"a{number + 1}",
                    "title": HEADLINES[number // len(topics) % len(HEADLINES)].format(topic),
                    "url": f"https://news.example/{topic}/{number + 1}",
                    "attributes": {"category": category, "subcategory": topic, "source": str(rng.choice(SOURCES))},
                }
            )
        self._columns = {article["id"]: column for column, article in enumerate(self.articles)}
        section = np.arange(size) % len(topics) // 3
        self._quality = rng.normal(-3.2, 0.5, size)
        self._by_gender = rng.normal(0, 0.5, (len(GENDERS), len(TOPICS)))[:, section]
        self._by_device = rng.normal(0, 0.2, (len(DEVICES), len(TOPICS)))[:, section]
        self._by_age = rng.normal(0, 0.02, len(TOPICS))[section]

    def reader(self) -> Reader:
        rng = self._rng
        gender, device, age = rng.integers(len(GENDERS)), rng.choice(3, p=(0.6, 0.3, 0.1)), int(rng.integers(16, 80))
        attributes = {
            "gender": GENDERS[gender],
            "age": age,
            "device": DEVICES[device],
            "region": REGIONS[rng.integers(4)],
        }
        utilities = self._quality + self._by_gender[gender] + self._by_device[device] + (age - 45) * self._by_age
        return Reader(f"reader-{rng.integers(10**7)}", attributes, expit(utilities))

    def clicks(self, reader: Reader, article_id: str) -> bool:
        """On an article at position 1. One that the site does not know is never clicked."""
        return article_id in self._columns and self._rng.random() < reader.click_rates[self._columns[article_id]]

"""Make the demo's stories, each with a topic, a short text, and an appeal to each profile of readers."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.cli.demo_topics import TOPICS
from recommender.simulation.news import Newsroom

SENTENCES = 4  # in a story
TESTED = 5  # one story in so many has a headline test
APPEAL = {"plain": 0.75, "teasing": 1.25}  # by which a variant multiplies the click rate
_DRAFTS = 200  # articles in the newsroom, which is enough for each topic to find its own in its category


class Story(NamedTuple):
    """A story is an article of the demo's site, with the topic that the service is not told."""

    id: str
    topic: str
    title: str
    text: str
    attributes: Attributes
    number: int  # in the newsroom


@cache
def newsroom() -> Newsroom:
    """Return what readers make of the stories, as far as their visitor attributes decide it."""
    return Newsroom(np.random.default_rng(1), _DRAFTS, ctr=0.03, taste=0.7, quality=0.25)


@cache
def catalogue() -> dict[str, Story]:
    """Return the stories by id."""
    rng, drafts, written = np.random.default_rng(1), dict(enumerate(newsroom().attributes)), dict[str, Story]()
    for name, topic in TOPICS.items():
        for title in topic.headlines:
            number = next(one for one, attributes in drafts.items() if attributes["category"] == topic.category)
            id, text = f"a{len(written)}", " ".join(rng.choice(topic.sentences, SENTENCES, replace=False))
            written[id] = Story(id, name, title, text, drafts.pop(number), number)
    return written


def stories(site_url: str) -> list[dict[str, Any]]:
    """Return the stories for `put_articles`, with links and pictures on the demo's site."""
    return [
        {
            "id": story.id,
            "title": story.title,
            "text": story.text,
            "url": f"{site_url}/articles/{story.id}",
            "attributes": story.attributes,
            "metadata": {"image": f"{site_url}/pictures/{story.id}", "teaser": story.topic.capitalize()},
            "variants": _variants(story, site_url),
        }
        for story in catalogue().values()
    ]


def _variants(story: Story, site_url: str) -> list[dict[str, Any]]:
    if story.number % TESTED:
        return []
    picture = {"image": f"{site_url}/pictures/{story.id}?other"}
    return [
        {"id": "plain", "title": story.title},
        {"id": "teasing", "title": f"{story.title}: the inside story", "metadata": picture},
    ]

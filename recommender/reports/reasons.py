"""Say in plain words why a reader got an article, or why they do not."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from recommender.bandit.features.attributes import Attributes, values_of
from recommender.bandit.features.pool import Pool
from recommender.bandit.models.shares import AGE, ITSELF, LATENT, WHOLE, Share
from recommender.bandit.readers import signals
from recommender.bandit.readers.signals import SIGNALS
from recommender.errors import plural
from recommender.records import Pin
from recommender.runtime.clock import DAY, moment
from recommender.store.log.impression_log import APPRENTICE, PINNED, EligibleSet, Impression
from recommender.store.log.visits import Read

WORTH = "what a click on it is worth"
MOST_CAUSES = 3
SMALLEST = 0.05  # in log odds: a cause below that, or below a tenth of the largest, is not worth a word

Phrases = tuple[str, str]  # what a cause says when it counts for the article, and against it

_ALIKE = "it is like what they have read", "it is unlike what they have read"
_TOGETHER = "people with a similar history read it", "people with a similar history pass it by"
_OF_SIGNALS = {
    (signals.TEXT, signals.EMBEDDING): _ALIKE,
    (signals.TOGETHER, signals.AUDIENCE): _TOGETHER,
    (signals.LIKE_IGNORED,): ("it is unlike what they ignored", "it is like what they ignored"),
    (signals.IGNORED,): ("they have seen it before", "they have ignored it before"),
    (signals.POPULAR, signals.READERS): ("it has been much read lately", "it has been little read lately"),
    (signals.RISING,): ("it is popular in the last hour", "it has slowed in the last hour"),
    (signals.RELATED, signals.RELATED_TOGETHER): ("it suits the story on screen", "it is unlike the story on screen"),
}
_PHRASES = {SIGNALS[index].name: phrases for indexes, phrases in _OF_SIGNALS.items() for index in indexes} | {
    AGE: ("stories of its age are clicked more", "stories of its age are clicked less"),
    WORTH: ("a click on it is worth more than most", "a click on it is worth less than most"),
}
_NOT_LIVE = {"blocked": "an editor has blocked it", "expired": "it has expired", "retired": "it is retired"}
_STORIES = {"category": "{value} {stories}", "author": "{stories} by {value}", "source": "{stories} from {value}"}
_STORIES |= dict.fromkeys(("subcategory", "topic", "topics", "tag", "tags", "section"), _STORIES["category"])


@dataclass(frozen=True)
class Appeal:
    """An appeal holds what speaks for and against one article, for one reader."""

    advantages: Sequence[Share] | None  # None if the model has no features
    theme: str | None  # what the reader's reads have in common with it, in words

    def causes(self, sign: int) -> list[str]:
        """Return the strongest causes for the article or, with a sign of -1, against it."""
        sums = defaultdict[str, float](float)
        for one in self.advantages or ():
            if one.article != SIGNALS[signals.LENGTH].name:  # which is the same for every article
                phrases = _phrases(one)
                themed = self.theme if sign > 0 and phrases in (_ALIKE, _TOGETHER) else None
                sums[themed or phrases[sign < 0]] += sign * one.value
        least = max(SMALLEST, max(sums.values(), default=0) / 10)
        return sorted((words for words in sums if sums[words] >= least), key=lambda one: -sums[one])[:MOST_CAUSES]


def chosen(shown: Impression, eligible: EligibleSet | None, pin: Pin | None, appeal: Appeal | None) -> str:
    """Say why an impression's article had its position. There is no `appeal` if its policy no longer serves."""
    if shown.policy == PINNED:
        return f"An editor pinned it{_pinned(pin, shown.shown_at) if pin else ''}."
    if shown.policy == APPRENTICE:
        return "The site chose it itself."
    if shown.is_uniform:
        return "It was picked at random. Random slates are the baseline that recommendations are measured against."
    if shown.eligible_count == 1:
        return "It was the only article that the request allowed."
    if shown.policy == "newest":
        return "It was among the newest articles, and this reader's policy goes by age alone."
    if appeal is None:
        first = f"The policy {shown.policy} chose it. That no longer serves this reader, so its reasons are not known."
    elif appeal.advantages is None:
        first = f"The policy {shown.policy} goes by each article's clicks so far, and also tries lesser-known ones."
    elif causes := appeal.causes(1):
        first = _sentence(_listed(causes))
    else:
        first = "Nothing marks it out. Either the policy was trying it, or no better article was left."
    return " ".join([first, *_filters(shown, eligible)])


def passed_over(rank: int, among: int, appeal: Appeal, pins: Sequence[Pin], now: float) -> str:
    """Say why an article that a reader could get is not in their slate. `pins` are those of it that did not apply."""
    sides = (("for", appeal.causes(1)), ("against", appeal.causes(-1)))
    words = [f"It ranks {rank:,} of {among:,} for this reader, and is not in their next slate."]
    words += [_sentence(f"{side} it: {_listed(causes)}") for side, causes in sides if causes]
    return " ".join([*words, *(f"It is pinned{_pinned(pin, now)}, which does not apply here." for pin in pins)])


def not_live(cause: str) -> str:
    """Say why nobody gets an article, given the cause from `ArticleVersion.why_not_live`."""
    return f"Nobody is shown it, because {_NOT_LIVE.get(cause, 'it is not published yet')}."


def theme(reads: Sequence[Read], article: Attributes, live: Pool, at: float, now: float) -> str | None:
    """Describe what an article has in common with unusually many of a reader's reads, as they stood at a time."""
    week = [one for one in reads if one.read_at > at - 7 * DAY]
    for some, when in ((week, " this week" if now - at < DAY else " in the week before"), (reads, " earlier")):
        found = []
        for name, value in ((name, one) for name, values in article.items() for one in values_of(values)):
            if count := sum(value in values_of(one.attributes.get(name, [])) for one in some):
                usual = max(live.passing(None, {name: [str(value)]}).sum(), 1) / max(len(live), 1)
                found.append((count * math.log(count / len(some) / usual), count, name, str(value)))
        if found and max(found)[0] > 0:
            _, count, name, text = max(found)
            return f"they read {count:,} {_stories(name, text, count)}{when}"
    return None


def _phrases(share: Share) -> Phrases:
    if share.article in _PHRASES:
        return _PHRASES[share.article]
    name, _, value = (share.article or "").partition(" = ")
    what = "this story" if share.article in (ITSELF, LATENT, WHOLE) else _stories(name, value, 2)
    if share.visitor:
        who = f"readers with {_attribute(share.visitor)}"
        return f"{who} favour {what}", f"{who} pass over {what}"
    return f"readers often click {what}", f"readers seldom click {what}"


def _filters(shown: Impression, eligible: EligibleSet | None) -> Iterator[str]:
    if eligible and (eligible.where or eligible.where_not or eligible.candidates or eligible.born_since):
        wanted = [f"{name} {' or '.join(values)}" for name, values in eligible.where.items()]
        which = f"with {_listed(wanted)}" if wanted else "that the request's filters left"
        yield f"The choice was among {plural(shown.eligible_count or 0, 'article')} {which}."


def _pinned(pin: Pin, at: float) -> str:
    place = f" in {pin.placement}" if pin.placement else ""
    return f" at position {pin.position}{place} until {_time(pin.until, moment(at))}"


def _time(time: datetime, today: datetime) -> str:
    return f"{time:%H:%M} UTC" + ("" if time.date() == today.date() else f" on {time.day} {time:%b %Y}")


def _stories(name: str, value: str, count: int) -> str:
    form = _STORIES.get(name, "{stories} with {name} {value}")
    return form.format(name=name.replace("_", " "), value=value, stories="story" if count == 1 else "stories")


def _attribute(named: str) -> str:
    name, _, value = named.partition(" = ")
    return f"{name.replace('_', ' ')} {value}"


def _listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."

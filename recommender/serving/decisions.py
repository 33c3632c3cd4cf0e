"""The one path from checked requests to slates: for a lone request, a batch and a Personalizer event alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from recommender.bandit.features.attributes import column_values
from recommender.bandit.readers.matching import Match
from recommender.bandit.slates.chooser import Slate
from recommender.errors import Conflict, quoted
from recommender.records import Answer, Item
from recommender.runtime.clock import DAY
from recommender.serving import histories
from recommender.serving.entries import Entries, Entry
from recommender.serving.requests import CheckedRequest
from recommender.serving.selector import Selector
from recommender.serving.slots import Slot, needed_later
from recommender.serving.snapshot import Snapshot
from recommender.settings import Settings
from recommender.store import catalogue, editorial
from recommender.store.catalogue import ArticleVersion
from recommender.store.editorial import Sighting
from recommender.store.engine.database import Session
from recommender.store.log import impression_log
from recommender.store.log.impression_log import Impression, Reply, ReplyItem


class Decision(NamedTuple):
    """Holds what was chosen for one request, through all of its slots."""

    request_id: str
    reply: Reply
    versions: list[ArticleVersion]  # of the reply's items
    chances: dict[str, float]  # if the request asked for them

    def answer(self, raw_metadata: bool = False) -> Answer:
        """Return it as an answer. With `raw_metadata`, metadata stays JSON text, for a caller that only encodes it."""
        read, items = msgspec.Raw if raw_metadata else msgspec.json.decode, []
        for position, (item, one) in enumerate(zip(self.reply.items, self.versions, strict=True), 1):
            metadata: Any = {} if one.metadata == "{}" else read(one.metadata)
            items.append(
                Item(one.article_id, item.impression_id, position, item.propensity, one.title, one.url, metadata)
            )
        return Answer(self.request_id, self.reply.model_version, items)


class Decider:
    """Chooses for some requests at one moment, and collects what that adds to the log in `entries`."""

    def __init__(self, snapshot: Snapshot, now: float, settings: Settings, rng: np.random.Generator) -> None:
        self.entries = Entries(now)
        self._snapshot, self._now, self._settings, self._rng, self._ids = (
            snapshot,
            now,
            settings,
            rng,
            impression_log.new_ids(now),
        )
        self._expired, self._cap = snapshot.expired(now), snapshot.state.rules.frequency_cap
        self._pins = [(one.position, one.article_id) for one in snapshot.state.rules.at(now).pins]
        self._clicked: Mapping[str, list[str]] = {}
        self._seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._matches: Mapping[histories.Visit, Match] = {}
        self._replies: dict[str, Reply] = {}
        self._versions: dict[int, ArticleVersion] = {}

    def look_up(self, session: Session, requests: Sequence[CheckedRequest]) -> None:
        """Read what is known of the requests' readers, and the answers that any of the requests has had before."""
        readers = list({request.user_id for request in requests if not request.inline})
        if readers and self._settings.recent_clicks:
            since = self._now - self._settings.recent_click_days * DAY
            self._clicked = impression_log.recent_clicks(session, readers, since, self._settings.recent_clicks)
        asking = [(one.user_id, one.related_to) for one in requests if not one.inline]
        self._matches = histories.matches(session, self._settings, self._snapshot.selector, asking)
        if self._cap:
            self._seen = editorial.sightings(session, readers, self._cap.since(self._now))
        if keys := [request.reply_key for request in requests if request.reply_key]:
            self._replies = impression_log.replies(session, keys)
            numbers = {item.article_version for reply in self._replies.values() for item in reply.items}
            self._versions = catalogue.by_number(session, list(numbers))

    def conflict(self, requests: Sequence[CheckedRequest]) -> Conflict | None:
        """Return the error for the first request whose id has been used with another body, if any."""
        digests: dict[str, int] = {}
        for index, request in enumerate(requests):
            if key := request.reply_key:
                first = self._replies[key].digest if key in self._replies else request.digest
                if digests.setdefault(key, first) != request.digest:
                    field = f"requests[{index}].request_id" if len(requests) > 1 else "request_id"
                    return Conflict(f"{quoted(request.request_id)} was used before, with another body", field)
        return None

    def decide(self, request: CheckedRequest) -> Iterator[Decision | None]:
        """Fill a request's slots, and yield the decision. It yields None between slots, where a caller may pause."""
        request_id, key = request.request_id or next(self._ids), request.reply_key
        if key in self._replies:
            reply = self._replies[key]
            versions = [self._versions[item.article_version] for item in reply.items]
        else:
            selector, versions = self._snapshot.selector(request.user_id, request.inline), []
            reply = Reply(request.digest, selector.served.model_version, request.user_id, [])
            match = None if request.inline else self._matches.get((request.user_id, request.related_to))
            for index, slot in enumerate(request.slots):
                if index:
                    yield None
                unwanted = [*slot.exclude, *(() if request.inline else self._excluded_for(request.user_id))]
                if len(request.slots) > 1:
                    taken = {one.article_id for one in versions}
                    unwanted += [
                        *taken,
                        *needed_later(request.slots[index + 1 :], selector.candidate_pool.pool.ids, taken),
                    ]
                pins = () if request.inline else self._pins
                slate, eligible_set = selector.choose(slot, unwanted, pins, match, self._rng)
                for one in self._log(request, request_id, slot, selector, slate, eligible_set, match):
                    reply.items.append(ReplyItem(one.id, one.article_version, one.propensity or 0.0, slot.name))
                versions += [selector.candidate_pool.articles[column].version for column in slate.columns]
            self._remember(request, reply, versions)
        chances = {}
        if request.with_chances:
            selector = self._snapshot.selector(request.user_id, request.inline)
            chances = selector.chances(request.slots[0], versions[0].article_id, reply.items[0].propensity)
        yield Decision(request_id, reply, versions, chances)

    def _excluded_for(self, user_id: str) -> list[str]:
        """List the catalogue's articles that a reader has clicked or ignored too often, and any that just expired."""
        unwanted = [*self._clicked.get(user_id, ()), *self._expired]
        if self._cap:
            unwanted += [name for name, times in self._seen[user_id].items() if times >= self._cap.times]
        return unwanted

    def _log(
        self,
        request: CheckedRequest,
        request_id: str,
        slot: Slot,
        selector: Selector,
        slate: Slate,
        eligible_set: tuple[int, str],
        match: Match | None,
    ) -> list[Impression]:
        if not slate.columns:
            return []
        served, now, user_id, profile = selector.served, self._now, request.user_id, slot.profile
        policy, version = (
            served.lineage.policy_name if slot.forced is None else impression_log.APPRENTICE,
            served.model_version,
        )
        kind = int(slate.is_uniform), slate.eligible_count, eligible_set[0], int(request.learn), int(request.defer)
        impressions, codes = [], selector.signals(match, slate.columns)
        rates = served.swing.rates(slate.click_rates, now / DAY)
        places = zip(slate.columns, slate.propensities, rates, codes, self._ids, strict=False)
        for position, (column, propensity, rate, code, name) in enumerate(places, 1):
            article = selector.candidate_pool.articles[column]
            age = 0 if request.inline else impression_log.age(now, article.version.born)
            impression = Impression(
                name, request_id, now, user_id, profile.id, article.number, position, age, propensity, policy, version,
                rate, *kind, None, code or None,
            )  # fmt: skip
            if column in slate.pinned:
                impression = impression._replace(policy=impression_log.PINNED, is_uniform=0, eligible_count=1)
            impressions.append(impression)
        placement = column_values(profile.attributes, ("placement",))[0] or ""
        history = match.history.packed() if match else None
        self.entries.slates.append(
            Entry(served.lineage.arm, placement, impressions, profile, eligible_set, request.inline, history)
        )
        return impressions

    def _remember(self, request: CheckedRequest, reply: Reply, versions: list[ArticleVersion]) -> None:
        if self._cap and not request.inline and not request.defer:
            self._seen[request.user_id].update(one.article_id for one in versions)
            self.entries.sightings += [Sighting(request.user_id, one.article_id, self._now) for one in versions]
        if key := request.reply_key:
            self.entries.replies[key] = self._replies[key] = reply
            self._versions |= {item.article_version: one for item, one in zip(reply.items, versions, strict=True)}

"""Answers a group of requests, and takes their feedback, with one transaction. Only the writer's thread comes here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from recommender.clock import DAY
from recommender.errors import Conflict, quoted
from recommender.records import Answer, Item
from recommender.serving import events, feedback
from recommender.serving.entries import Entries, Stored
from recommender.serving.events import Event
from recommender.serving.feedback import Feedback
from recommender.serving.orders import Order
from recommender.serving.shelf import Shelf
from recommender.serving.stall import Wish
from recommender.serving.watcher import Watcher
from recommender.settings import Settings
from recommender.store import catalogue, editorial, log
from recommender.store.catalogue import Version
from recommender.store.database import Database, Session
from recommender.store.editorial import Sighting
from recommender.store.log import Reply

Work = list[Order] | Event | Feedback


class Desk:
    def __init__(
        self,
        database: Database,
        watcher: Watcher,
        settings: Settings,
        now: Callable[[], float],
        rng: np.random.Generator,
    ) -> None:
        self._database, self._watcher, self._settings, self._now, self._rng = database, watcher, settings, now, rng
        self._stored = Stored()

    def commit(self, group: Sequence[Work]) -> list[Any]:
        """Each piece of work succeeds or fails whole: orders give answers, an event its ranking, and feedback None."""
        entries, results, stored = Entries(now := self._now()), dict[int, Any](), list[int]()
        asked = {index: work for index, work in enumerate(group) if not isinstance(work, Feedback)}
        told = {index: work for index, work in enumerate(group) if isinstance(work, Feedback)}
        try:
            # Feedback needs no articles, so any shelf will do, and none is built for it.
            shelf = self._watcher.shelf(now) if asked else self._watcher.last_shelf(now)
            if asked:
                round_ = _Round(shelf, entries, self._settings, self._rng)
                with self._database.read() as session:
                    round_.look_up(session, [order for work in asked.values() for order in _orders(work)])
                results = {index: round_.answer(work) for index, work in asked.items()}
            if entries or told:
                window, capped = partial(self._window, shelf), bool(shelf.stock.rules.frequency_cap)
                with self._database.write() as session:
                    if entries:
                        stored += entries.write(session, self._stored, window)
                    if told:
                        results |= feedback.record(session, told, now, self._settings.attribution_days, window, capped)
        except BaseException:
            self._stored.ids.clear()  # the database that comes back may be a restored one
            raise
        self._stored.ids.update(stored)
        return [results[index] for index in range(len(group))]

    def _window(self, shelf: Shelf, arm: int | None, placement: str) -> float:
        served = next((one for one in shelf.stock.arms if one.line.arm == arm), shelf.stock.site)
        return max(self._settings.click_window_seconds, served.click_windows.get(placement, 0))


class _Round:
    """One group's requests: what is known of their readers, and their answers."""

    def __init__(self, shelf: Shelf, entries: Entries, settings: Settings, rng: np.random.Generator) -> None:
        self._shelf, self._entries, self._settings, self._rng = shelf, entries, settings, rng
        self._expired, self._cap = shelf.expired(entries.now), shelf.stock.rules.frequency_cap
        self._pins = [(one.position, one.article_id) for one in shelf.stock.rules.at(entries.now).pins]
        self._clicked: Mapping[str, list[str]] = {}
        self._seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._replies: dict[str, Reply] = {}
        self._versions: dict[int, Version] = {}

    def look_up(self, session: Session, orders: list[Order]) -> None:
        settings, now = self._settings, self._entries.now
        readers = list({order.request.user_id for order in orders if not order.offer})
        if readers and settings.recent_clicks:
            since = now - settings.recent_click_days * DAY
            self._clicked = log.recent_clicks(session, readers, since, settings.recent_clicks)
        if self._cap:
            self._seen = editorial.sightings(session, readers, self._cap.since(now))
        if keys := [key for order in orders if (key := order.reply_key)]:
            self._replies = log.replies(session, keys)
            numbers = {item[1] for reply in self._replies.values() for item in reply.items}
            self._versions = catalogue.by_number(session, list(numbers))

    def answer(self, work: list[Order] | Event) -> Any:
        if conflict := self._conflict(_orders(work)):
            return conflict
        if isinstance(work, list):
            return list(map(self._recommend, work))
        stall, key = self._shelf.stall(work.order.request.user_id, work.order.offer), str(work.order.reply_key)
        if key not in self._replies:
            reply = events.decide(work, stall, self._entries, self._rng)
            self._entries.replies[key] = self._replies[key] = reply
        return events.ranked(work, stall, self._replies[key])

    def _recommend(self, order: Order) -> Answer:
        request, entries, key = order.request, self._entries, order.reply_key
        request_id = request.request_id or next(entries.ids)
        if key in self._replies:
            reply = self._replies[key]
            return _as_answer(request_id, reply, [self._versions[item[1]] for item in reply.items])

        user_id, unwanted, cap = request.user_id, request.exclude or [], None if order.offer else self._cap
        if not order.offer:
            unwanted = [*unwanted, *self._clicked.get(user_id, ()), *self._expired]
        if cap:
            unwanted += [name for name, times in self._seen[user_id].items() if times >= cap.times]
        stall, pins = self._shelf.stall(user_id, order.offer), () if order.offer else self._pins
        wish = Wish(order.profile.attributes, request.count, order.candidates, order.where, unwanted, pins)
        slate, eligible_set = stall.choose(wish, self._rng)
        impressions = entries.add(order, request_id, order.profile, stall, slate, eligible_set)
        versions = [stall.display.listings[column].version for column in slate.columns]
        if cap and not request.defer:
            self._seen[user_id].update(one.article_id for one in versions)
            entries.sightings += [Sighting(user_id, one.article_id, entries.now) for one in versions]
        items = [(one.id, one.article_version, one.propensity) for one in impressions]
        reply = Reply(order.digest if key else 0, stall.served.model_version, user_id, items)
        if key:
            entries.replies[key] = self._replies[key] = reply
            self._versions |= {item[1]: version for item, version in zip(items, versions, strict=True)}
        return _as_answer(request_id, reply, versions)

    def _conflict(self, orders: list[Order]) -> Conflict | None:
        digests: dict[str, int] = {}
        for index, order in enumerate(orders):
            if key := order.reply_key:
                first = self._replies[key].digest if key in self._replies else order.digest
                if digests.setdefault(key, first) != order.digest:
                    field = f"requests[{index}].request_id" if len(orders) > 1 else "request_id"
                    return Conflict(f"{quoted(order.request.request_id)} was used before, with another body", field)
        return None


def _orders(work: list[Order] | Event) -> list[Order]:
    return work if isinstance(work, list) else [work.order]


def _as_answer(request_id: str, reply: Reply, versions: Sequence[Version]) -> Answer:
    items = []
    for position, (item, version) in enumerate(zip(reply.items, versions, strict=True), 1):
        metadata = {} if version.metadata == "{}" else msgspec.json.decode(version.metadata)
        items.append(Item(version.article_id, item[0], position, item[2], version.title, version.url, metadata))
    return Answer(request_id, reply.model_version, items)

"""Answers a group of requests and clicks with one transaction. Only the writer's thread comes here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from recommender.clock import DAY
from recommender.errors import Conflict, Expired, NotFound, RecommenderError, quoted
from recommender.features.attributes import Profile, column_values
from recommender.records import Answer, Item
from recommender.serving.orders import Order
from recommender.serving.shelf import Shelf, Stall
from recommender.serving.watcher import Watcher
from recommender.settings import Settings
from recommender.store import catalogue, log
from recommender.store.catalogue import Version
from recommender.store.database import Database, Session
from recommender.store.log import Impression, Reply

_REMEMBERED = 200_000  # profiles and eligible sets that need not be inserted again


@dataclass(frozen=True)
class Clicks:
    impression_ids: Sequence[str]


@dataclass
class Entries:
    """What a group has looked up, and what it is going to write."""

    now: float
    ids: Iterator[str]
    clicked: Mapping[str, list[str]] = field(default_factory=dict)
    known_replies: dict[str, Reply] = field(default_factory=dict)
    versions: dict[int, Version] = field(default_factory=dict)
    expired: Sequence[str] = ()
    impressions: defaultdict[tuple[Stall, str], list[Impression]] = field(default_factory=lambda: defaultdict(list))
    replies: dict[str, Reply] = field(default_factory=dict)
    profiles: dict[int, Profile] = field(default_factory=dict)
    eligible_sets: dict[int, str] = field(default_factory=dict)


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
        self._stored: set[int] = set()

    def commit(self, group: Sequence[list[Order] | Clicks]) -> list[Any]:
        """Each piece of work succeeds or fails whole: a list of orders gives answers, and clicks give None."""
        now = self._now()
        entries, results = Entries(now, log.new_ids(now)), dict[int, Any]()
        asked = {index: work for index, work in enumerate(group) if isinstance(work, list)}
        clicks = {index: work for index, work in enumerate(group) if isinstance(work, Clicks)}
        try:
            if asked:
                shelf = self._watcher.shelf(entries.now)
                entries.expired = shelf.expired(now)
                self._look_up([order for orders in asked.values() for order in orders], entries)
                for index, orders in asked.items():
                    results[index] = _conflict(orders, entries) or [self._answer(one, shelf, entries) for one in orders]
            if entries.impressions or entries.replies or clicks:
                with self._database.write() as session:
                    self._write(session, entries)
                    if clicks:
                        results |= self._click(session, clicks, entries.now)
        except BaseException:
            self._stored.clear()  # the database that comes back may be a restored one
            raise
        if len(self._stored) > _REMEMBERED:
            self._stored.clear()
        self._stored.update(entries.profiles, entries.eligible_sets)
        return [results[index] for index in range(len(group))]

    def _look_up(self, orders: list[Order], entries: Entries) -> None:
        settings = self._settings
        with self._database.read() as session:
            if settings.recent_clicks:
                readers, since = (
                    list({order.request.user_id for order in orders}),
                    entries.now - settings.recent_click_days * DAY,
                )
                entries.clicked = log.recent_clicks(session, readers, since, settings.recent_clicks)
            if keys := [key for order in orders if (key := order.reply_key)]:
                entries.known_replies = log.replies(session, keys)
                numbers = {item[1] for reply in entries.known_replies.values() for item in reply.items}
                entries.versions = catalogue.by_number(session, list(numbers))

    def _answer(self, order: Order, shelf: Shelf, entries: Entries) -> Answer:
        request, now, key = order.request, entries.now, order.reply_key
        request_id = request.request_id or next(entries.ids)
        if key in entries.known_replies:
            return _as_answer(request_id, entries.known_replies[key], entries.versions)

        unwanted = [*(request.exclude or ()), *entries.clicked.get(request.user_id, ()), *entries.expired]
        excluded = shelf.pool.columns_of(unwanted) if unwanted else []
        stall = shelf.stall(request.user_id)
        menu, visitor = stall.menu(order.candidates, order.where), stall.chooser.visitor(order.profile.attributes)
        slate = stall.chooser.choose(menu, visitor, request.count, self._rng, excluded)
        filtered = excluded or menu is not stall.chooser.everything
        eligible_set, definition = (
            shelf.eligible_set(order.candidates, order.where, excluded) if filtered else shelf.unfiltered
        )

        placement = column_values(order.profile.attributes, ("placement",))[0] or ""
        reply = Reply(order.digest if key else 0, stall.served.model_version, request.user_id, [])
        for position, (column, propensity, click_rate) in enumerate(zip(*slate[:3], strict=True), 1):
            number, version = shelf.listings[column][:2]
            impression = Impression(
                next(entries.ids), request_id, now, request.user_id, order.profile.id, number, position,
                log.age(now, version.born), propensity, stall.served.line.policy_name, reply.model_version, click_rate,
                int(slate.is_uniform), slate.eligible_count, eligible_set, int(request.learn),
            )  # fmt: skip
            entries.impressions[stall, placement].append(impression)
            entries.versions[number] = version
            reply.items.append((impression.id, number, propensity))
        if reply.items and order.profile.id not in self._stored:
            entries.profiles[order.profile.id] = order.profile
        if reply.items and eligible_set not in self._stored:
            entries.eligible_sets[eligible_set] = definition
        if key:
            entries.replies[key] = entries.known_replies[key] = reply
        return _as_answer(request_id, reply, entries.versions)

    def _write(self, session: Session, entries: Entries) -> None:
        log.add_profiles(session, entries.profiles.values())
        log.add_eligible_sets(session, entries.eligible_sets)
        log.add_replies(session, entries.replies)
        for (stall, placement), impressions in entries.impressions.items():
            window = max(self._settings.click_window_seconds, stall.served.click_windows.get(placement, 0))
            size, now = sum(impression.learn for impression in impressions), entries.now
            batch = log.add_batch(session, (now, now), now + window, size, placement, arm=stall.served.line.arm)
            log.add_impressions(session, batch, impressions)

    def _click(self, session: Session, clicks: Mapping[int, Clicks], now: float) -> dict[int, RecommenderError | None]:
        found = log.find_impressions(session, list({name for work in clicks.values() for name in work.impression_ids}))
        days = self._settings.attribution_days

        def fault(name: str) -> RecommenderError | None:
            if name not in found:
                return NotFound(f"{quoted(name)} was never issued", "impression_id")
            if not found[name].clicked and now - found[name].shown_at > days * DAY:
                return Expired(f"{quoted(name)} was shown more than {days:g} days ago", "impression_id")
            return None

        faults = {index: next(filter(None, map(fault, work.impression_ids)), None) for index, work in clicks.items()}
        accepted = (name for index, work in clicks.items() if not faults[index] for name in work.impression_ids)
        log.add_clicks(session, {name: found[name] for name in accepted if not found[name].clicked}, now)
        return faults


def _conflict(orders: list[Order], entries: Entries) -> Conflict | None:
    digests: dict[str, int] = {}
    for index, order in enumerate(orders):
        if key := order.reply_key:
            first = entries.known_replies[key].digest if key in entries.known_replies else order.digest
            if digests.setdefault(key, first) != order.digest:
                field = f"requests[{index}].request_id" if len(orders) > 1 else "request_id"
                return Conflict(f"{quoted(order.request.request_id)} was used before, with another body", field)
    return None


def _as_answer(request_id: str, reply: Reply, versions: Mapping[int, Version]) -> Answer:
    items = []
    for position, (impression_id, number, propensity) in enumerate(reply.items, 1):
        version = versions[number]
        metadata = {} if version.metadata == "{}" else msgspec.json.decode(version.metadata)
        items.append(
            Item(version.article_id, impression_id, position, propensity, version.title, version.url, metadata)
        )
    return Answer(request_id, reply.model_version, items)

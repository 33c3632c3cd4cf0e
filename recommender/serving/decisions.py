"""The one path from checked requests to slates: for a lone request, a page, a batch and a Personalizer event alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from recommender.bandit.readers.matching import Match
from recommender.bandit.slates.chooser import TOGETHER
from recommender.errors import Conflict, quoted
from recommender.records import Answer, Item, Page
from recommender.runtime.clock import DAY
from recommender.serving import histories
from recommender.serving.entries import Entries, Entry
from recommender.serving.frequency import FrequencyCaps
from recommender.serving.plans import place_editors_slates, place_pins
from recommender.serving.requests import CheckedRequest
from recommender.serving.selector import Choice, Selector
from recommender.serving.slots import Slot, SlotPlan, needed_later
from recommender.serving.snapshot import Snapshot
from recommender.serving.variants import VariantPicker, as_shown
from recommender.settings import Settings
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Session
from recommender.store.log import impression_log
from recommender.store.log.impression_log import Impression, Reply, ReplyItem
from recommender.store.variants import Assignment

_INLINE_AT_ONCE = 1000  # articles, since preparing them for the model keeps other calls waiting


class Decision(NamedTuple):
    """Holds what was chosen for one request, through all of its slots."""

    request_id: str
    reply: Reply
    versions: list[ArticleVersion]  # of the reply's items, with their variants' titles and metadata
    chances: dict[str, float]  # if the request asked for them

    def answer(self, raw_metadata: bool = False, slot: str | None = None) -> Answer:
        """Return one slot as an answer. With `raw_metadata`, metadata stays JSON, for a caller that only encodes it."""
        read, items = msgspec.Raw if raw_metadata else msgspec.json.decode, list[Item]()
        for item, one in zip(self.reply.items, self.versions, strict=True):
            if item.slot == slot:
                metadata: Any = {} if one.metadata == "{}" else read(one.metadata)
                shown = one.title, one.url, metadata, item.variant_id
                items.append(Item(one.article_id, item.impression_id, len(items) + 1, item.propensity, *shown))
        return Answer(self.request_id, self.reply.model_version, items)

    def page(self, slots: Sequence[Slot], raw_metadata: bool) -> Page:
        """Return it as a page, with a module for each of the request's slots."""
        return Page(self.request_id, self.reply.model_version, [self.answer(raw_metadata, one.name) for one in slots])


@dataclass(slots=True)
class _Draft:
    """Holds one request while its slots are being filled. One that has been answered before has no plans."""

    request: CheckedRequest
    request_id: str
    selector: Selector
    plans: Sequence[SlotPlan]
    reply: Reply
    versions: list[ArticleVersion]
    entries: list[Entry]


class Decider:
    """Chooses for some requests at one moment, and collects what that adds to the log in `entries`."""

    def __init__(self, snapshot: Snapshot, now: float, settings: Settings, rng: np.random.Generator) -> None:
        self.entries = Entries(now)
        self._snapshot, self._now, self._settings, self._rng = snapshot, now, settings, rng
        self._ids, self._expired = impression_log.new_ids(now), snapshot.expired(now)
        rules = snapshot.state.rules.at(now)
        self._pins, self._caps = rules.pins, FrequencyCaps(rules, now)
        self._variants = VariantPicker(snapshot.state.tests)
        self._clicked: Mapping[str, list[str]] = {}
        self._matches: Mapping[histories.Visit, Match] = {}
        self._replies: dict[str, Reply] = {}
        self._digests: dict[str, int] = {}
        self._versions: dict[int, ArticleVersion] = {}

    def look_up(self, session: Session, requests: Sequence[CheckedRequest]) -> None:
        """Read what is known of the requests' readers, and the answers that any of the requests has had before."""
        of_catalogue = [request for request in requests if not request.inline]
        readers = list({request.user_id for request in of_catalogue})
        if readers and self._settings.recent_clicks:
            since = self._now - self._settings.recent_click_days * DAY
            self._clicked = impression_log.recent_clicks(session, readers, since, self._settings.recent_clicks)
        asking = [(one.user_id, slot.related_to) for one in of_catalogue for slot in one.slots]
        self._matches = histories.matches(session, self._settings, self._snapshot.selector, asking)
        self._caps.look_up(session, readers, (slot.placement for one in of_catalogue for slot in one.slots))
        if self._snapshot.has_variants:
            self._variants.look_up(session, readers)
        if keys := [request.reply_key for request in requests if request.reply_key]:
            self._replies = impression_log.replies(session, keys)
            self._digests = {key: reply.digest for key, reply in self._replies.items()}
            numbers = {item.article_version for reply in self._replies.values() for item in reply.items}
            self._versions = catalogue.by_number(session, list(numbers)) if numbers else {}

    def conflict(self, request: CheckedRequest, field: str = "request_id") -> Conflict | None:
        """Return an error if the request's id has been used with another body, here or in the log."""
        if request.reply_key and self._digests.setdefault(request.reply_key, request.digest) != request.digest:
            return Conflict(f"{quoted(request.request_id)} was used before, with another body", field)
        return None

    def decide(self, requests: Sequence[CheckedRequest]) -> Iterator[Decision | None]:
        """Yield each request's decision in order, and None now and then, where a caller may pause.

        Several requests' first slots are filled at once, then their second slots, and so on.
        """
        for together in _independent(requests):
            drafts = list(map(self._draft, together))
            for index in range(max([len(one.plans) for one in drafts])):
                if index:
                    yield None
                self._fill([one for one in drafts if index < len(one.plans)], index)
            yield from map(self._decision, drafts)

    def _draft(self, request: CheckedRequest) -> _Draft:
        request_id = request.request_id or next(self._ids)
        selector = self._snapshot.selector(request.user_id, request.inline)
        if request.reply_key in self._replies:
            reply = self._replies[request.reply_key]
            versions = [self._versions[item.article_version] for item in reply.items]
            return _Draft(request, request_id, selector, (), reply, versions, [])
        reply = Reply(request.digest, selector.served.model_version, request.user_id, [])
        return _Draft(request, request_id, selector, self._plans(request, selector), reply, [], [])

    def _fill(self, drafts: Sequence[_Draft], index: int) -> None:
        """Fill one slot of each draft, without the articles that its other slots have or need."""
        by_selector = defaultdict[Selector, list[_Draft]](list)
        for draft in drafts:
            by_selector[draft.selector].append(draft)
            if len(plans := draft.plans) > 1:
                taken, unwanted = {one.article_id for one in draft.versions}, plans[index].unwanted
                unwanted += [*taken, *(name for later in plans[index + 1 :] for name in later.placed.values())]
                if draft.request.inline:
                    unwanted += needed_later(draft.request.slots[index + 1 :], draft.selector.pool.ids, taken)
        for selector, own in by_selector.items():
            choices = selector.choose([draft.plans[index] for draft in own], self._now, self._rng)
            for draft, choice in zip(own, choices, strict=True):
                self._log(draft, draft.plans[index], choice)

    def _decision(self, draft: _Draft) -> Decision:
        request, reply, versions, chances = draft.request, draft.reply, draft.versions, {}
        self.entries.slates += draft.entries
        if request.reply_key and draft.plans:
            self.entries.replies[request.reply_key] = self._replies[request.reply_key] = reply
            self._versions |= {item.article_version: one for item, one in zip(reply.items, versions, strict=True)}
        if request.with_chances:
            chances = draft.selector.chances(request.slots[0], versions[0].article_id, reply.items[0].propensity)
        shown = [as_shown(one, item.variant_id) for item, one in zip(reply.items, versions, strict=True)]
        return Decision(draft.request_id, reply, shown, chances)

    def _plans(self, request: CheckedRequest, selector: Selector) -> list[SlotPlan]:
        """Plan each slot, and place in it the caller's own choice, if that is to be served, and then the pins."""
        plans = [self._plan(request, slot) for slot in request.slots]
        if selector.served.lineage.serves_editors or request.slots[0].apprentice:
            place_editors_slates(plans, selector, () if request.inline else self._expired, self._now)
        if self._pins and not request.inline:
            place_pins(plans, selector, self._pins, self._now)
        return plans

    def _plan(self, request: CheckedRequest, slot: Slot) -> SlotPlan:
        """Withhold what a slot excludes, what its reader has clicked or ignored too often, and what has expired."""
        if request.inline:
            return SlotPlan(slot, [*slot.exclude], None, {})
        user_id = request.user_id
        unwanted = [*slot.exclude, *self._clicked.get(user_id, ()), *self._expired, *self._caps.reached(user_id, slot)]
        return SlotPlan(slot, unwanted, self._matches.get((user_id, slot.related_to)), {})

    def _log(self, draft: _Draft, plan: SlotPlan, choice: Choice) -> None:
        """Add a slate to its draft."""
        (slate, eligible_set, codes), request, selector = choice, draft.request, draft.selector
        if not slate.columns:
            return
        served, now, user_id, slot, match = selector.served, self._now, request.user_id, plan.slot, plan.match
        policy, profile = served.lineage.policy_name, slot.profile
        kind = int(slate.is_uniform), slate.eligible_count, eligible_set[0], int(request.learn), int(slot.defer)
        impressions, assignments = [], list[Assignment]()
        rates = served.swing.rates(slate.click_rates, now / DAY)
        places = zip(slate.columns, slate.propensities, rates, codes, self._ids, strict=False)
        for position, (column, propensity, rate, code, name) in enumerate(places, 1):
            article = selector.candidate_pool.articles[column]
            age = 0 if request.inline else impression_log.age(now, article.version.born)
            variant = self._variants.pick(user_id, article.version, assignments) if article.version.variants else ()
            impression = Impression(
                name, draft.request_id, now, user_id, profile.id, article.number, position, age, propensity, policy,
                served.model_version, rate, *kind, None, code or None, *variant,
            )  # fmt: skip
            if position <= plan.own:
                impression = impression._replace(policy=impression_log.APPRENTICE, is_uniform=0)
                # No policy shows an article that the reader has read. It matches their history perfectly, so its
                # misses would teach the model that a match is bad.
                if match and column in match.withheld:
                    impression = impression._replace(signals=selector.pool.signal_codes.item(column) or None)
            elif column in slate.pinned:
                impression = impression._replace(policy=impression_log.PINNED, is_uniform=0, eligible_count=1)
            impressions.append(impression)
            draft.versions.append(article.version)
            draft.reply.items.append(ReplyItem(name, article.number, propensity, slot.name, impression.variant_id))
        arm, history = served.lineage.arm, match.history.packed() if match else None
        draft.entries.append(
            Entry(arm, slot.placement, impressions, profile, eligible_set, request.inline, history, assignments)
        )
        if self._caps and not request.inline and not slot.defer:
            self.entries.sightings += self._caps.count(user_id, slot, [selector.pool.ids[one] for one in slate.columns])


def _independent(requests: Sequence[CheckedRequest]) -> Iterator[list[CheckedRequest]]:
    """Cut requests into runs to decide together. No run has a reader twice, as one answer can change their next."""
    run, inline = dict[str, CheckedRequest](), 0
    for request in requests:
        if request.user_id in run or len(run) == TOGETHER or inline > _INLINE_AT_ONCE:
            yield list(run.values())
            run, inline = {}, 0
        run[request.user_id] = request
        inline += len(request.inline.numbers) if request.inline else 0
    if run:
        yield list(run.values())

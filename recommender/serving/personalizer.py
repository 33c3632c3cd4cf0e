"""`Recommender.personalizer`: Azure Personalizer's calls, as requests with inline articles.

Personalizer knows no readers, so an event's id stands for both the reader and the request.
"""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from recommender import limits
from recommender.bandit.features.attributes import Profile
from recommender.bandit.features.nested import flatten, slot_context
from recommender.errors import InvalidInput, NotFound, quoted
from recommender.records import Article, Id, Ids, check_id
from recommender.runtime.clock import moment
from recommender.runtime.group_commit import GroupCommit
from recommender.runtime.pending import Pending
from recommender.serving import slots as serving
from recommender.serving.decisions import Decision
from recommender.serving.feedback import Feedback
from recommender.serving.long_calls import LongCalls
from recommender.serving.requests import (
    CheckedArticle,
    CheckedRequest,
    InlineArticles,
    check_article,
    remembering,
    reply_key,
)
from recommender.store.engine.database import Database
from recommender.store.log import impression_log
from recommender.store.log.period import logged_period

Features = list[Any] | None
ONLY_SLOT = ""


class Action(Struct, forbid_unknown_fields=True):
    """Describes an article, as Personalizer's clients send it."""

    id: Id
    features: Features = None


class RankSlot(Struct, rename="camel", forbid_unknown_fields=True):
    """Describes one slot of a multi-slot event."""

    id: Id
    baseline_action: Id
    features: Features = None
    excluded_actions: Ids | None = None


class RankingCall(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """Holds what both rank calls have."""

    actions: Annotated[list[Action], Meta(min_length=1, max_length=limits.OFFERED)]
    context_features: Features = None
    event_id: Annotated[str, Meta(max_length=limits.ID_LENGTH)] | None = None
    defer_activation: bool | None = None


class Rank(RankingCall, kw_only=True):
    """Asks for the best of some actions."""

    excluded_actions: Ids | None = None


class MultiSlotRank(RankingCall, kw_only=True):
    """Asks for a different action in each of several slots."""

    slots: Annotated[list[RankSlot], Meta(min_length=1, max_length=limits.SLOTS)]


class Personalizer:
    """Answers Personalizer's calls through the same decision path and log as any other request."""

    def __init__(self, database: Database, writer: GroupCommit, long_calls: LongCalls, apprentice: bool) -> None:
        self._database, self._writer, self._long_calls, self._apprentice = database, writer, long_calls, apprentice

    def rank(self, call: Rank) -> dict[str, Any]:
        """Choose an action, and return all of them with their probabilities, the chosen one first."""
        return self.prepare_rank(call).wait()

    def prepare_rank(self, call: Rank) -> Pending[dict[str, Any]]:
        """Check a call to `rank`, and return it as work that an event loop can wait for."""
        excluded = frozenset(call.excluded_actions or ()) & {one.id for one in call.actions}
        if not (baseline := next((one.id for one in call.actions if one.id not in excluded), None)):
            raise InvalidInput("leaves no action", "excludedActions")
        slot = self._slot(ONLY_SLOT, _profile(call.context_features, "contextFeatures"), excluded, baseline)
        request = _request(call, [slot])._replace(with_chances=True)
        return Pending(self._writer, request, lambda decision: _ranking(decision, excluded))

    def rank_slots(self, call: MultiSlotRank) -> dict[str, Any]:
        """Choose an action for each slot, in order."""
        ids, baselines, slots = {one.id for one in call.actions}, set[str](), list[serving.Slot]()
        _profile(call.context_features, "contextFeatures")
        for index, one in enumerate(call.slots):
            field, excluded = f"slots[{index}]", frozenset(one.excluded_actions or ()) & ids
            if check_id(one.id, f"{field}.id") in (slot.name for slot in slots):
                raise InvalidInput(f"{quoted(one.id)} is given twice", f"{field}.id")
            if one.baseline_action not in ids - excluded - baselines:
                reason = "must be one of the actions, not excluded from the slot, and no other slot's baseline"
                raise InvalidInput(reason, f"{field}.baselineAction")
            profile = _profile(slot_context(call.context_features, one.id, one.features), f"{field}.features")
            slots.append(self._slot(one.id, profile, excluded, one.baseline_action))
            baselines.add(one.baseline_action)
        [decision] = self._long_calls.decide([_request(call, slots)], "slots")
        chosen = zip(slots, decision.versions, strict=True)
        filled = [{"id": slot.name, "rewardActionId": version.article_id} for slot, version in chosen]
        return {"slots": filled, "eventId": decision.request_id}

    def reward(self, event_id: str, values: Mapping[str, float]) -> None:
        """Record rewards by slot. A plain one, for `ONLY_SLOT`, goes to the first slot of an event with several."""
        impressions = self._impressions(event_id)
        impressions.setdefault(ONLY_SLOT, next(iter(impressions.values())))
        if unknown := values.keys() - impressions.keys():
            raise InvalidInput(f"the event has no slot {quoted(min(unknown))}", "reward")
        rewards = {impressions[slot]: value for slot, value in values.items()}
        self._writer.submit(Feedback(set(), rewards, earliest_counts=True))

    def activate(self, event_id: str) -> None:
        """Make a deferred event count."""
        self._writer.submit(Feedback(set(self._impressions(event_id).values()), {}))

    def logged_period(self) -> tuple[datetime, datetime] | None:
        """Return the times of the log's first and last impressions, or None if it has none."""
        with self._database.read() as session:
            period = logged_period(session)
        return period and (moment(period[0]), moment(period[1]))

    def _slot(self, name: str, profile: Profile, excluded: frozenset[str], baseline: str) -> serving.Slot:
        return serving.Slot(profile, 1, serving.UNFILTERED, excluded, name, [baseline], apprentice=self._apprentice)

    def _impressions(self, event_id: str) -> dict[str, str]:
        key = reply_key(check_id(event_id, "eventId"), event_id)
        with self._database.read() as session:
            reply = impression_log.replies(session, [key]).get(key)
        items = reply.items if reply else []
        if not (found := {item.slot: item.impression_id for item in items if item.slot is not None}):
            raise NotFound(f"no event {quoted(event_id)} has been ranked", "eventId")
        return found


def _ranking(decision: Decision, excluded: frozenset[str]) -> dict[str, Any]:
    chosen, chances = decision.versions[0].article_id, decision.chances
    ranked = [chosen, *sorted([name for name in chances if name != chosen], key=excluded.__contains__)]
    ranking = [{"id": name, "probability": chances[name]} for name in ranked]
    return {"ranking": ranking, "eventId": decision.request_id, "rewardActionId": chosen}


def _request(call: RankingCall, slots: Sequence[serving.Slot]) -> CheckedRequest:
    event_id = check_id(call.event_id or uuid.uuid4().hex, "eventId")
    inline = InlineArticles.of(call.actions, _check_action, "actions")
    if call.defer_activation:
        slots = [slot._replace(defer=True) for slot in slots]
    return CheckedRequest(event_id, None, slots, inline, learn=True).repeatable(event_id)


def _profile(features: Sequence[Mapping[str, Any]] | None, field: str) -> Profile:
    try:
        return Profile.of(flatten(features or ()))
    except InvalidInput as error:
        raise error.within(field) from None


def _checked(action: Action) -> CheckedArticle:
    try:
        attributes = flatten(action.features or ())
    except InvalidInput as error:
        raise error.within("features") from None
    return check_article(Article(action.id, attributes=attributes))


_check_action = remembering(_checked, Action)

"""Reads DSJSON, the log of Azure Personalizer and of Vowpal Wabbit. `docs/files.md` says what becomes of each line."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from cachetools import FIFOCache, cached
from msgspec import Meta, Raw, Struct, field

from recommender import limits
from recommender.bandit.features.attributes import Profile, fingerprint
from recommender.bandit.features.nested import flatten, slot_context
from recommender.errors import InvalidInput, quoted
from recommender.files import formats
from recommender.files.options import FileOptions
from recommender.files.table import matches
from recommender.files.values import within
from recommender.records import Article, Reward, check_id, parse_article
from recommender.runtime.clock import DAY
from recommender.runtime.validation import convert, decode

POSITION = "Position"  # the namespace in which an export tells Vowpal Wabbit the place in the slate
_CACHED_BYTES = 2**22  # of text, in each of the three caches
T = TypeVar("T")

Probability = Annotated[float, Meta(ge=0, le=1.00001)]  # they were sums of 32-bit floats


class _Outcome(Struct):
    taken: bool | None = field(default=None, name="ActionTaken")
    deferred: bool | None = field(default=None, name="DeferredAction")


class _Slot(Struct):
    """Holds one slot's decision, in which actions count from 0."""

    cost: float | None = field(default=None, name="_label_cost")
    name: str | None = field(default=None, name="_id")
    actions: list[int] | int = field(default=[], name="_a")
    chances: list[Probability] | Probability = field(default=[], name="_p")
    outcomes: list[_Outcome] | None = field(default=None, name="_o")


class _Line(Struct):
    """Holds one line, in which actions count from 1. The last three fields are those that an export adds."""

    context: dict[str, Raw] | None = field(default=None, name="c")
    cost: float | None = field(default=None, name="_label_cost")
    chance: Probability | None = field(default=None, name="_label_probability")
    action: int | None = field(default=None, name="_label_Action")
    index: int | None = field(default=None, name="_labelIndex")
    actions: list[int] = field(default=[], name="a")
    chances: list[Probability] = field(default=[], name="p")
    outcomes: list[_Outcome] | None = field(default=None, name="o")
    slots: Annotated[list[_Slot], Meta(max_length=limits.SLOTS)] | None = field(default=None, name="_outcomes")
    time: str | None = field(default=None, name="Timestamp")
    event_id: str | int | None = field(default=None, name="EventId")
    skip: bool | None = field(default=False, name="_skipLearn")
    deferred: bool | None = field(default=False, name="DeferredAction")
    lone_reward: Any = field(default=msgspec.UNSET, name="RewardValue")
    pdrop: Probability | None = None
    position: Annotated[int, Meta(ge=1, le=limits.POSITION)] | None = field(default=None, name="_position")
    eligible_count: int = field(default=0, name="_eligible_count")
    is_uniform: bool | None = field(default=None, name="_is_uniform")


_lax = msgspec.json.Decoder(_Line, strict=False).decode


@dataclass(frozen=True, eq=False)
class LoggedAction:
    """Wraps an action's article.

    Equal text gives the same object while it is cached, so what is made of the action can be cached too.
    """

    article: Article


class LoggedDecision(NamedTuple):
    """Holds one choice. `chosen` is an index of `actions`, and `exclude` has the ids that were not allowed."""

    line: int
    event_id: str | None
    slot: str
    shown_at: float
    profile: Profile
    actions: tuple[LoggedAction, ...]
    chosen: int
    exclude: tuple[str, ...]
    position: int
    propensity: float | None
    is_uniform: bool
    reward: float


def recognised(path: Path, beginning: str) -> bool:
    """Tell from a file's name or its beginning whether it is DSJSON."""
    marks = r'"(_multi|_label_cost|EnqueuedTimeUtc)"\s*:'
    by_content = beginning.lstrip("\ufeff \t\n")[:1] in ("{", "[") and re.search(marks, beginning)
    return formats.suffix(path) == ".dsjson" or bool(by_content)


class DsjsonReader:
    """Reads and checks a DSJSON file, and counts in `left_out` the lines that hold nothing to learn from."""

    def __init__(self, options: FileOptions, now: float) -> None:
        if options.columns:
            raise InvalidInput("is DSJSON, which has no columns to rename")
        try:
            self._options, self._now, self._zone = options, now, ZoneInfo(options.timezone)
        except (KeyError, ValueError):
            raise InvalidInput(f"{quoted(options.timezone)} is not a name such as Europe/Paris", "timezone") from None
        self._action_of, self._actions_of = _remembered(self._action), _remembered(self._actions)
        self._profile_of = _remembered(lambda text: self._profile(_features(decode(text, dict[str, Any]))))
        self.left_out = Counter[str]()  # lines, by the reason

    def decisions(self, path: Path) -> Iterator[LoggedDecision]:
        """Yield the file's decisions. Raises `InvalidInput` naming the first bad line."""
        with formats.opened(path, self._options.encoding) as file:
            for number, text in enumerate(iter(partial(file.readline, limits.BODY_BYTES + 1), ""), 1):
                try:
                    parsed = self._line(number, text)
                except InvalidInput as error:
                    raise InvalidInput(f"line {number}: {error}".replace("the body is", "is")) from None
                if isinstance(parsed, str):
                    self.left_out[parsed] += 1
                else:
                    yield from parsed

    def _line(self, number: int, text: str) -> list[LoggedDecision] | str:
        """Return a line's decisions, or the reason why it is left out."""
        if len(text) > limits.BODY_BYTES:
            raise InvalidInput(f"is over {limits.BODY_BYTES:,} characters long")
        if not (text := text.strip().lstrip("\ufeff")):  # files that were joined each bring their mark
            return []
        if text.startswith("[") and text.endswith("]") and '"_multi"' not in text:
            return "checkpoints"
        if not (text.startswith("{") and text.endswith("}")):
            raise InvalidInput("is not a whole JSON object; each line must hold one")
        try:
            line = _lax(text)  # a log that has been through a data frame has 2.0 for 2
        except (ValueError, RecursionError):
            line = decode(text.encode(), _Line)  # which names the fault
        if line.context is None and line.lone_reward is not msgspec.UNSET:
            return "rewards without their event"
        if line.context is None or "_multi" not in line.context:
            raise InvalidInput("has no actions in c._multi")
        outcomes = [*(line.outcomes or ()), *(one for slot in line.slots or () for one in slot.outcomes or ())]
        if line.deferred and not any(one.taken or one.deferred is False for one in outcomes):
            return "deferred events that were never activated"
        if line.skip or (line.pdrop or 0) >= 1:
            return "events marked not to be learnt from"
        if all(cost is None for cost in [one.cost for one in line.slots or ()] or [line.cost]):
            return "events without a label"

        actions = self._actions_of(bytes(line.context.pop("_multi")))
        if line.position:
            line.context.pop(POSITION, None)
        shared = msgspec.json.encode(line.context)
        event_id = None if line.event_id in (None, "") else check_id(str(line.event_id), "EventId")
        decision = partial(LoggedDecision, number, event_id, shown_at=self._time(line.time), actions=actions)
        if line.slots:
            return [decision(**one) for one in self._slots(line.slots, decode(shared, dict[str, Any]), actions)]
        return [decision(**self._choice(line, shared, len(actions)))]

    def _choice(self, line: _Line, shared: bytes, count: int) -> dict[str, Any]:
        """Return the fields of the decision of a line that has no slots."""
        named = [line.index + 1] if line.index is not None else [] if line.action is None else [line.action]
        if not 1 <= (action := next(iter(named or line.actions), 0)) <= count:
            raise InvalidInput(f"the chosen action is not one of the {count:,} in c._multi", "_labelIndex")
        chance = dict(zip(line.actions, line.chances, strict=False)).get(action) if line.chance is None else line.chance
        return {
            "slot": "",
            "profile": self._profile_of(shared),
            "chosen": action - 1,
            "exclude": (),
            "position": line.position or 1,
            # Among a sample of the eligible articles, the propensity would mislead an evaluation.
            "propensity": None if line.eligible_count > count else _propensity(chance),
            "is_uniform": _even(line.chances, count) if line.is_uniform is None else line.is_uniform,
            "reward": _reward(line.cost),
        }

    def _slots(
        self, slots: list[_Slot], namespaces: dict[str, Any], actions: Sequence[LoggedAction]
    ) -> Iterator[dict[str, Any]]:
        """Yield the fields of each slot's decision: a slate of one, among the actions that earlier slots left."""
        described = within("c._slots", convert, namespaces.get("_slots", []), list[dict[str, Any]])
        if len(described) != len(slots):
            raise InvalidInput(f"has {len(slots)} entries, and c._slots {len(described)}", "_outcomes")
        context, taken = _features(namespaces), set[int]()
        for index, (slot, about) in enumerate(zip(slots, described, strict=True)):
            ranked, chances = (one if isinstance(one, list) else [one] for one in (slot.actions, slot.chances))
            # A log may list the chosen action alone.
            included = within("c._slots._inc", convert, about.get("_inc"), list[int] | None) or range(len(actions))
            allowed = set(ranked) if len(ranked) > 1 else {*ranked, *set(included) - taken}
            if not ranked or not allowed <= set(range(len(actions))):
                raise InvalidInput(f"must name some of the {len(actions):,} actions in c._multi", "_outcomes._a")
            taken.add(int(ranked[0]))
            if slot.cost is not None:
                name = check_id(str(about.get("_id") or slot.name or index + 1), "c._slots._id")
                yield {
                    "slot": name,
                    "profile": self._profile(slot_context(context, name, _features(about))),
                    "chosen": ranked[0],
                    "exclude": tuple(sorted(one.article.id for at, one in enumerate(actions) if at not in allowed)),
                    "position": 1,
                    "propensity": _propensity(next(iter(chances), None)),
                    "is_uniform": _even(chances, len(allowed)),
                    "reward": _reward(slot.cost),
                }

    def _actions(self, multi: bytes) -> tuple[LoggedAction, ...]:
        texts = list(map(bytes, within("c._multi", decode, multi, list[Raw])))
        if len(texts) > limits.OFFERED:
            raise InvalidInput(f"has more than {limits.OFFERED:,} actions", "c._multi")
        actions: dict[str, LoggedAction] = {}
        for index, text in enumerate(texts):
            try:
                action = self._action_of(text)
                if action.article.id in actions:
                    raise InvalidInput(f"the action {quoted(action.article.id)} is given twice")
            except InvalidInput as error:
                raise error.within(f"c._multi[{index}]") from None
            actions[action.article.id] = action
        return tuple(actions.values())

    def _action(self, text: bytes) -> LoggedAction:
        namespaces = decode(text, dict[str, Any])
        if "_slot_id" in namespaces:
            raise InvalidInput("belongs to a slate (--slates), which is not supported")
        # Personalizer repeats the id as features, in the namespace `i`.
        own = namespaces.get("i")
        repeated = namespaces.pop("i")["id"] if isinstance(own, dict) and "id" in own else None
        attributes = self._attributes(_features(namespaces))
        names = (namespaces.get("_tag"), repeated, namespaces.get("_id"))
        if (name := next((one for one in names if one not in (None, "")), None)) is None:
            name = f"action-{fingerprint(attributes)[0] % 2**48:012x}"
        return LoggedAction(parse_article({"id": str(name) if type(name) is int else name, "attributes": attributes}))

    def _profile(self, features: Sequence[Mapping[str, Any]]) -> Profile:
        return within("c", lambda: Profile.of(self._attributes(features)))

    def _attributes(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        found, ignored = flatten(features), self._options.ignore
        return {name: one for name, one in found.items() if not any(matches(name, glob) for glob in ignored)}

    def _time(self, text: str | None) -> float:
        if not text:
            raise InvalidInput("is required", "Timestamp")
        try:
            time = datetime.fromisoformat(text.strip())
        except ValueError:
            raise InvalidInput(f"{quoted(text)} is not a time such as 2026-03-14T09:30:00Z", "Timestamp") from None
        if not 0 <= (seconds := time.replace(tzinfo=time.tzinfo or self._zone).timestamp()) <= self._now + DAY:
            raise InvalidInput(f"{quoted(text)} is before 1970 or in the future", "Timestamp")
        return seconds


def _remembered(work: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Cache a function of text, since most logs have the same actions and contexts again and again."""
    sized = FIFOCache[bytes, tuple[T, int]](_CACHED_BYTES, getsizeof=itemgetter(1))
    recall = cached(sized, key=bytes)(lambda text: (work(text), len(text) + 100))
    return lambda text: recall(text)[0]


def _features(namespaces: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the features as a call would have sent them.

    Personalizer files the caller's list under a name of its own, such as `FromUrl`.
    """
    features: list[Mapping[str, Any]] = []
    for name, value in namespaces.items():
        if not name.startswith("_"):
            sent = isinstance(value, list) and all(isinstance(one, dict) for one in value)
            features += value if sent else [{name: value}]
    return features


def _propensity(chance: float | None) -> float | None:
    if chance == 0:
        raise InvalidInput("the chosen action has the probability 0")
    return chance and min(chance, 1.0)


def _reward(cost: float | None) -> float:
    return 0.0 - within("_label_cost", convert, cost, Reward)


def _even(chances: Sequence[float], count: int) -> bool:
    """Tell whether the probabilities are those of a uniform choice among `count` actions."""
    return len(chances) == count > 1 and all(abs(one * count - 1) < 1e-4 for one in chances)

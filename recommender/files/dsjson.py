"""Reads DSJSON, the log of Azure Personalizer and of Vowpal Wabbit. `docs/files.md` says what becomes of each line."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from cachetools import FIFOCache, cached
from msgspec import Raw

from recommender import limits
from recommender.bandit.features.attributes import Profile, fingerprint
from recommender.bandit.features.nested import flatten, slot_context
from recommender.errors import InvalidInput, quoted
from recommender.files import formats
from recommender.files.dsjson_lines import Line, listed, parse_line, with_words
from recommender.files.options import Format, LogOptions
from recommender.files.table import matches
from recommender.files.values import within
from recommender.records import Article, Reward, check_id, parse_article
from recommender.runtime.clock import DAY
from recommender.runtime.validation import convert, decode

POSITION = "Position"  # the namespace in which an export tells Vowpal Wabbit the place in the slate
_CACHED_BYTES = 2**22  # of text, in each of the three caches
_UNLABELLED = "events without a label"
_FOR_TABLES = ("columns", "where", "lists", "as_text", "sheet", "time_format", "impression_type", "click_type")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class LoggedAction:
    """Wraps an action's article.

    Equal text gives the same object while it is cached, so what is made of the action can be cached too.
    """

    article: Article
    slot: int | None = None  # in a slate, the only one that it may fill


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


def recognised(format: Format | None, beginning: str) -> bool:
    """Tell from a file's stated format or its beginning whether it is DSJSON."""
    marks = r'"(_multi|_label_[cC]ost|_label_ca|EnqueuedTimeUtc)"\s*:'
    by_content = beginning.lstrip("\ufeff \t\n")[:1] in ("{", "[") and re.search(marks, beginning)
    return format == "dsjson" or bool(by_content)


class DsjsonReader:
    """Reads and checks a DSJSON file, and counts in `left_out` the lines that hold nothing to learn from."""

    def __init__(self, path: Path, options: LogOptions, now: float) -> None:
        if given := [name for name in _FOR_TABLES if getattr(options, name)]:
            raise InvalidInput(f"is DSJSON, which has no columns, so the option {given[0]} does not apply")
        self._path = path
        try:
            self._options, self._now, self._zone = options, now, ZoneInfo(options.timezone)
        except (KeyError, ValueError):
            raise InvalidInput(f"{quoted(options.timezone)} is not a name such as Europe/Paris", "timezone") from None
        self._action_of, self._actions_of = _remembered(self._action), _remembered(self._actions)
        self._profile_of = _remembered(lambda text: self._profile(_features(decode(text, dict[str, Any]))))
        self.left_out = Counter[str]()  # lines, by the reason

    def decisions(self) -> Iterator[LoggedDecision]:
        """Yield the file's decisions. Raises `InvalidInput` naming the first bad line."""
        with formats.opened(self._path, self._options.encoding) as file:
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
        line = parse_line(text)
        if line.context is None and line.lone_reward is not msgspec.UNSET:
            return "rewards without their event"
        if line.continuous is not None:
            raise InvalidInput("has a continuous action (--cats), which is no choice among articles")
        if line.context is None:
            raise InvalidInput("has no actions, nor the context c")
        if line.deferred and not line.is_activated():
            return "deferred events that were never activated"
        if line.skip or (line.pdrop or 0) >= 1:
            return "events marked not to be learnt from"
        if all(one.cost is None for one in (line, *(line.slots or ()))):
            return _UNLABELLED
        multi = bytes(line.context.pop("_multi")) if "_multi" in line.context else _numbered(line)
        if not (actions := self._actions_of(multi)):
            return "events without actions"

        if line.position:
            line.context.pop(POSITION, None)
        shared = msgspec.json.encode(line.context)
        event_id = None if line.event_id in (None, "") else check_id(str(line.event_id), "EventId")
        decision = partial(LoggedDecision, number, event_id, shown_at=self._time(line.time, number), actions=actions)
        if line.slots:
            slots = self._slots(line, decode(shared, dict[str, Any]), actions)
            return [decision(**one) for one in slots] or _UNLABELLED
        return [decision(**self._choice(line, shared, len(actions)))]

    def _choice(self, line: Line, shared: bytes, count: int) -> dict[str, Any]:
        """Return the fields of the decision of a line that has no slots."""
        ranked, chances = listed(line.actions), listed(line.chances)
        named = [line.index + 1] if line.index is not None else [] if line.action is None else [line.action]
        if not 1 <= (action := next(iter(named or ranked), 0)) <= count:
            raise InvalidInput(f"the chosen action is not one of the {count:,} in c._multi", "_labelIndex")
        chance = dict(zip(ranked, chances, strict=False)).get(action) if line.chance is None else line.chance
        return {
            "slot": "",
            "profile": self._profile_of(shared),
            "chosen": action - 1,
            "exclude": (),
            "position": line.position or 1,
            # Among a sample of the eligible articles, the propensity would mislead an evaluation.
            "propensity": None if line.eligible_count > count else _propensity(chance, "_label_probability"),
            "is_uniform": _even(chances, count) if line.is_uniform is None else line.is_uniform,
            "reward": _reward(line.cost),
        }

    def _slots(
        self, line: Line, namespaces: dict[str, Any], actions: Sequence[LoggedAction]
    ) -> Iterator[dict[str, Any]]:
        """Yield the fields of each slot's decision: a slate of one, among the actions that earlier slots left.

        In a log of `--slates`, each slot has actions of its own, and all of them share the line's cost.
        """
        slots, is_slate = line.slots or [], any(one.slot is not None for one in actions)
        described = within("c._slots", convert, namespaces.get("_slots", []), list[dict[str, Any]])
        if len(described) != len(slots):
            raise InvalidInput(f"has {len(slots)} entries, and c._slots {len(described)}", "_outcomes")
        context, taken = _features(namespaces), set[int]()
        for index, (slot, about) in enumerate(zip(slots, described, strict=True)):
            own = [at for at, one in enumerate(actions) if one.slot in (None, index)]
            ranked, chances = listed(slot.actions), listed(slot.chances)
            # A log may list the chosen action alone.
            named = within("c._slots._inc", convert, about.get("_inc"), list[int] | int | None)
            places = range(len(own)) if named in (None, []) else set(listed(named))
            if not ranked or not set(ranked) <= set(range(len(own))):
                raise InvalidInput(f"must name some of the {len(own):,} actions in c._multi", "_outcomes._a")
            ranked, included = [own[at] for at in ranked], {one for at, one in enumerate(own) if at in places}
            allowed = set(ranked) if len(ranked) > 1 else {*ranked, *included - taken}
            taken.add(ranked[0])
            if (cost := line.cost if is_slate else slot.cost) is not None:
                name = check_id(str(about.get("_id") or slot.name or index + 1), "c._slots._id")
                yield {
                    "slot": name,
                    "profile": self._profile(slot_context(context, name, _features(about))),
                    "chosen": ranked[0],
                    "exclude": tuple(sorted(one.article.id for at, one in enumerate(actions) if at not in allowed)),
                    "position": 1,
                    "propensity": _propensity(next(iter(chances), None), "_outcomes._p"),
                    "is_uniform": _even(chances, len(allowed)),
                    "reward": _reward(cost),
                }

    def _actions(self, multi: bytes) -> tuple[LoggedAction, ...]:
        """Return a line's actions. One whose id is taken gets a number after it, since each has its own chance."""
        texts = list(map(bytes, within("c._multi", decode, multi, list[Raw])))
        if len(texts) > limits.OFFERED:
            raise InvalidInput(f"has more than {limits.OFFERED:,} actions", "c._multi")
        actions, turns = dict[str, LoggedAction](), Counter[str]()
        for index, text in enumerate(texts):
            try:
                action = self._action_of(text)
            except InvalidInput as error:
                raise error.within(f"c._multi[{index}]") from None
            name = action.article.id
            while action.article.id in actions:
                turns[name] += 1
                renamed = msgspec.structs.replace(action.article, id=_short(f"{name}#{turns[name] + 1}"))
                action = LoggedAction(renamed, action.slot)
            actions[action.article.id] = action
        return tuple(actions.values())

    def _action(self, text: bytes) -> LoggedAction:
        namespaces = decode(text, dict[str, Any])
        slot = within("_slot_id", convert, namespaces.get("_slot_id"), int | None)
        # Personalizer repeats the id as features, in the namespace `i`.
        own = namespaces.get("i")
        repeated = namespaces.pop("i")["id"] if isinstance(own, dict) and "id" in own else None
        attributes = self._attributes(_features(namespaces))
        names = (namespaces.get("_tag"), repeated, namespaces.get("_id"))
        if (name := next((one for one in names if one is not None and str(one).strip()), None)) is None:
            name = f"action-{fingerprint(attributes)[0] % 2**48:012x}"
        name = _short(str(name)) if type(name) in (int, str) else name
        return LoggedAction(parse_article({"id": name, "attributes": attributes}), slot)

    def _profile(self, features: Sequence[Mapping[str, Any]]) -> Profile:
        return within("c", lambda: Profile.of(self._attributes(features)))

    def _attributes(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        found, ignored = flatten(features), self._options.ignore
        return {name: one for name, one in found.items() if not any(matches(name, glob) for glob in ignored)}

    def _time(self, text: str | None, number: int) -> float:
        """Return a line's time. Lines that have none are a millisecond apart, which keeps their order."""
        if text:
            try:
                time = datetime.fromisoformat(text.strip())
            except ValueError:
                raise InvalidInput(f"{quoted(text)} is not a time such as 2026-03-14T09:30:00Z", "Timestamp") from None
        elif self._options.undated:
            time, text = self._options.undated + timedelta(milliseconds=number - 1), str(self._options.undated)
        else:
            raise InvalidInput("is required, unless --undated gives the time of the lines that have none", "Timestamp")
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
    for name, value in with_words(namespaces).items():
        if not name.startswith("_"):
            sent = isinstance(value, list) and all(isinstance(one, dict) for one in value)
            features += value if sent else [{name: value}]
    return features


def _numbered(line: Line) -> bytes:
    """Return `_multi` for a line whose actions have no features and are known by their numbers, as with `--cb`."""
    count = min(max([*listed(line.actions), line.action or 0]), limits.OFFERED + 1)
    return msgspec.json.encode([{"_tag": str(number)} for number in range(1, count + 1)])


def _short(name: str) -> str:
    """Return an action's id within our limit. A longer one, such as an address, ends in a digest of the whole."""
    if len(name) <= limits.ID_LENGTH:
        return name
    return f"{name[: limits.ID_LENGTH - 12]}{fingerprint(name)[0] % 2**48:012x}"


def _propensity(chance: float | None, field: str) -> float | None:
    if chance is None or math.isnan(chance):
        return None
    if not 0 < chance <= 1.00001:  # it was a sum of 32-bit floats
        raise InvalidInput(f"the chosen action has the probability {chance:g}", field)
    return min(chance, 1.0)


def _reward(cost: float | None) -> float:
    return 0.0 - within("_label_cost", convert, cost, Reward)


def _even(chances: Sequence[float], count: int) -> bool:
    """Tell whether the probabilities are those of a uniform choice among `count` actions."""
    return len(chances) == count > 1 and all(abs(one * count - 1) < 1e-4 for one in chances)

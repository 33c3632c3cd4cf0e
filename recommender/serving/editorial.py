"""`Recommender.editorial`: pins, blocks and caps. Each change is recorded, with who made it."""

import difflib
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from recommender import limits
from recommender.bandit.features.attributes import canonical
from recommender.errors import Conflict, InvalidInput, quoted
from recommender.records import LATEST, Article, CategoryCap, FrequencyCap, Pin, PlacementCaps, Rules, check_id
from recommender.runtime.clock import seconds
from recommender.runtime.validation import convert
from recommender.store import catalogue, editorial
from recommender.store.editorial import Change
from recommender.store.engine.database import Database, Session

__all__ = ["Change", "Editorial"]

NOBODY = "Python"
SUGGESTIONS = 3


class Editorial:
    """Reads and changes the editors' rules. Each method that changes them returns those now in force."""

    def __init__(
        self, database: Database, max_age_days: float, now: Callable[[], float], changed: Callable[[], None]
    ) -> None:
        self._database, self._max_age_days, self._now, self._changed = database, max_age_days, now, changed

    def rules(self) -> Rules:
        """Return the rules that are in force. A pin whose article no reader can get says why."""
        with self._database.read() as session:
            return self._marked(session, editorial.rules(session, editorial.latest(session)).at(self._now()))

    def audit(self, most: int = 100) -> list[Change]:
        """List who changed the rules or rolled back, and how, the latest first."""
        with self._database.read() as session:
            return editorial.changes(session, most)

    def pin(
        self, article_id: str, until: datetime, position: int = 1, who: str = NOBODY, placement: str | None = None
    ) -> Rules:
        """Give an article a position in every slate that is that long and may show it, or only in one placement."""
        if not self._now() < seconds(until, "until") <= LATEST.timestamp():
            raise InvalidInput("must be in the future, and before the year 10000", "until")
        place = _canonical("placement", placement)
        sent = {"article_id": article_id, "position": position, "until": until.astimezone(UTC), "placement": place}
        pin = convert(sent, Pin)

        def pinned(rules: Rules) -> Rules:
            others = [one for one in rules.pins if (one.article_id, one.placement) != (article_id, place)]
            if taken := next((one for one in others if (one.position, one.placement) == (pin.position, place)), None):
                raise Conflict(f"{quoted(taken.article_id)} is pinned there; unpin it first", "position")
            if article_id in rules.blocks:
                raise Conflict(f"{quoted(article_id)} is blocked; unblock it first", "article_id")
            return replace(rules, pins=sorted([*others, pin], key=lambda one: one.position))

        starts, ends = catalogue.version_of(self._listed(article_id), 0).life(self._max_age_days)
        if ends <= self._now() or starts >= pin.until.timestamp():
            raise Conflict(f"{quoted(article_id)} has expired, or is published only after the pin ends", "article_id")
        action = f"pinned {article_id} at position {pin.position}{_in(place)} until {pin.until:%Y-%m-%d %H:%M} UTC"
        return self._change(who, action, pinned, article_id)

    def unpin(self, article_id: str, who: str = NOBODY, placement: str | None = None, only: bool = False) -> Rules:
        """Remove an article's pin for one placement or, without one, all of its pins.

        With `only` and no placement, remove just its pin for the whole site.
        """
        place = _canonical("placement", placement)
        every = place is None and not only

        def unpinned(rules: Rules) -> Rules:
            kept = [one for one in rules.pins if one.article_id != article_id or not (every or one.placement == place)]
            return replace(rules, pins=kept)

        return self._change(who, f"unpinned {check_id(article_id, 'article_id')}{_in(place)}", unpinned, article_id)

    def block(self, article_id: str, who: str = NOBODY) -> Rules:
        """Show an article to nobody, even if it is pinned or put again, until it is unblocked."""

        def blocked(rules: Rules) -> Rules:
            return replace(rules, blocks=sorted({*rules.blocks, article_id}))

        return self._change(who, f"blocked {self._listed(article_id).id}", blocked, article_id)

    def unblock(self, article_id: str, who: str = NOBODY) -> Rules:
        """Let a blocked article be shown again."""

        def unblocked(rules: Rules) -> Rules:
            return replace(rules, blocks=sorted({*rules.blocks} - {article_id}))

        return self._change(who, f"unblocked {check_id(article_id, 'article_id')}", unblocked, article_id)

    def cap_category(
        self, category: str, slots: int | None, who: str = NOBODY, placement: str | None = None, force: bool = False
    ) -> Rules:
        """Let a category take at most that many places of a slate, anywhere or in one placement. None lifts the cap.

        A category that no article has is taken for a misspelling, and raises `Conflict` unless you `force` it.
        """
        name, place = _canonical("category", check_id(category, "category")), _canonical("placement", placement)
        cap = {} if slots is None else {name: convert({"slots": slots}, CategoryCap).slots}
        if cap and not force:
            self._check_category(str(name))

        def capped(caps: Rules | PlacementCaps) -> Rules | PlacementCaps:
            others = {one: most for one, most in caps.category_caps.items() if one != name}
            return replace(caps, category_caps=dict(sorted((others | cap).items())))

        action = f"capped {name} at {slots} a slate" if cap else f"lifted the cap on {name}"
        return self._change(who, action + _in(place), partial(_with_caps, place, capped))

    def cap_frequency(
        self, times: int | None, hours: float = 24, who: str = NOBODY, placement: str | None = None
    ) -> Rules:
        """Stop showing a reader an article that they have ignored so many times within `hours`. None lifts the cap.

        A cap for a placement counts only what was ignored there.
        """
        cap = None if times is None else convert({"times": times, "hours": hours}, FrequencyCap)
        action = f"capped ignored articles at {times} in {hours:g} h" if cap else "lifted the frequency cap"
        place = _canonical("placement", placement)
        return self._change(who, action + _in(place), partial(_with_caps, place, partial(replace, frequency_cap=cap)))

    def tidy(self) -> None:
        """Delete the sightings that no frequency cap counts any longer."""
        until = min((cap.since(self._now()) for cap in self.rules().frequency_caps().values()), default=math.inf)
        with self._database.read() as session:
            more = editorial.has_sightings(session, until)
        while more:
            with self._database.write() as session:
                more = editorial.forget_sightings(session, until)

    def _listed(self, article_id: str) -> Article:
        with self._database.read() as session:
            return catalogue.get(session, check_id(article_id, "article_id"))

    def _check_category(self, name: str) -> None:
        """Refuse a category that is new to the caps, and that no article has although some have a category."""
        if any(name in caps for caps in self.rules().category_caps_by_placement().values()):
            return
        with self._database.read() as session:
            known = sorted(editorial.categories(session))
        if known and name not in known:
            alike = [*difflib.get_close_matches(name, known), *(one for one in known if name in one)]
            hint = " or ".join(map(quoted, list(dict.fromkeys(alike))[:SUGGESTIONS]))
            reason = f"no article in the catalogue has the category {quoted(name)}"
            raise Conflict(f"{reason}; did you mean {hint}?" if hint else reason, "category")

    def _marked(self, session: Session, rules: Rules) -> Rules:
        """Return the rules with the reason on each pin that is not served."""
        stored, now = catalogue.current(session, [pin.article_id for pin in rules.pins]), self._now()
        causes = {name: one.why_not_live(rules.blocks, now, self._max_age_days) for name, (_, one) in stored.items()}
        pins = [replace(pin, not_served=causes.get(pin.article_id, "retired")) for pin in rules.pins]
        return replace(rules, pins=pins)

    def _change(self, who: str, action: str, edit: Callable[[Rules], Rules], article_id: str | None = None) -> Rules:
        with self._database.write() as session:
            session.lock("editorial")
            before = editorial.rules(session, editorial.latest(session)).at(now := self._now())
            after = edit(before)
            _check_size(after)
            if after != before:
                editorial.add(session, after, who, action, now, article_id)
            marked = self._marked(session, after)
        self._changed()
        return marked


def _with_caps(placement: str | None, edit: Callable[[Any], Any], rules: Rules) -> Rules:
    """Edit the site's caps, or those of one placement."""
    if placement is None:
        return edit(rules)
    edited = rules.placements | {placement: edit(rules.placements.get(placement, PlacementCaps()))}
    return replace(rules, placements={name: edited[name] for name in sorted(edited) if edited[name] != PlacementCaps()})


def _check_size(rules: Rules) -> None:
    category_caps = max(map(len, rules.category_caps_by_placement().values()))
    for name, count, most in (
        ("pins", len(rules.pins), limits.PINS),
        ("blocks", len(rules.blocks), limits.BLOCKS),
        ("category caps", category_caps, limits.CATEGORY_CAPS),
        ("placements with caps", len(rules.placements), limits.PLACEMENTS),
    ):
        if count > most:
            raise Conflict(f"there can be at most {most:,} {name}; remove one first")


def _canonical(name: str, value: str | None) -> str | None:
    """Spell the value of an attribute as requests and articles have it."""
    return None if value is None else str(canonical({name: check_id(value, name)})[name])


def _in(placement: str | None) -> str:
    return "" if placement is None else f" in {placement}"

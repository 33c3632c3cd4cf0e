"""Explain why a reader got an article, or would get it now.

What they got comes from the log, with the rules, history and signals of that moment. What they would get comes from the
code that serves, and is never logged. One function explains both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import msgspec
import numpy as np

from recommender.bandit.features.attributes import VISITOR_COLUMNS, Attributes, Profile, placement_of, values_of
from recommender.bandit.models import shares
from recommender.bandit.models.shares import Share, Shares
from recommender.bandit.readers import signals
from recommender.bandit.readers.history import CLICKED, History, article_key
from recommender.errors import InvalidInput, NotFound, plural, quoted
from recommender.records import Rules
from recommender.reports import reasons
from recommender.reports.appraisal import Appraisal, Baseline
from recommender.reports.reasons import Appeal
from recommender.reports.winners import MOST_ARTICLES, Heading
from recommender.runtime.clock import DAY, moment
from recommender.serving import histories
from recommender.serving.decisions import Decider
from recommender.serving.requests import CheckedRequest
from recommender.serving.selector import Selector
from recommender.serving.slots import UNFILTERED, Slot
from recommender.serving.snapshot import Snapshot
from recommender.serving.variants import as_shown
from recommender.settings import Settings
from recommender.store import catalogue, editorial
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Session
from recommender.store.log import impression_log, logged_histories, visits
from recommender.store.log.impression_log import EligibleSet, Impression

MOST_FIELDS, MOST_SUGGESTIONS, MOST_SHOWN = 10, 200, 20


@dataclass(frozen=True)
class Prediction:
    """A prediction is an article's expected click rate for one reader, and its rank among those that they may get."""

    article: Heading
    rank: int | None  # None if they cannot get it now
    value: float
    ctr: float
    bounds: tuple[float, float] | None


@dataclass(frozen=True)
class Placing:
    """A placing is an article at a position of a reader's slate, with the reason for it."""

    article: Heading
    position: int
    placement: str
    shown_at: datetime | None  # None if it is only what they would get
    clicked: bool
    reason: str
    ctr: float
    shares: Shares | None


@dataclass(frozen=True)
class ServedSummary:
    """This describes what a worker serves: the site's lineage, or during an experiment one arm's."""

    policy: str
    version: int
    arm: str | None
    arms: list[str]
    fields: dict[str, list[str]]  # visitor attributes to try, with values that it knows
    serves_editors: bool


@dataclass(frozen=True)
class Explanation:
    """An explanation says what a reader got and would get, and why one article is among those or is not."""

    model: ServedSummary
    visitor: Attributes
    reads: int
    shown: list[Placing]  # lately, with the latest slate first
    slate: list[Placing]  # one that they could get now
    best: list[Prediction]  # by click rate times value
    chosen: Prediction | None  # None if there is no article to explain
    placing: Placing | None  # where that one was shown or would be, if anywhere
    reason: str | None
    shares: Shares | None  # None if the model has no features
    unknown: list[str]  # the visitor's values that have no effect


def model(snapshot: Snapshot, arm: str | None, user_id: str | None = None) -> ServedSummary:
    """Describe the model of an arm or a reader, and suggest visitor attributes that it knows."""
    arms = [one.name for one in snapshot.state.experiment.arms] if snapshot.state.experiment else []
    selector = _selector(snapshot, arm, user_id)
    known = selector.served.model.space.context.attributes
    fields: dict[str, list[str]] = {}
    for name in [*VISITOR_COLUMNS, *islice((one for one in known if one not in VISITOR_COLUMNS), MOST_FIELDS)]:
        values = (one for one in known[name].features if not one.startswith("\0")) if name in known else ()
        fields[name] = sorted(islice(values, MOST_SUGGESTIONS))
    own = arms[snapshot.selectors.index(selector)] if arms else None
    lineage = selector.served.lineage
    return ServedSummary(lineage.policy_name, selector.served.model_version, own, arms, fields, lineage.serves_editors)


class Explainer:
    """Explains one reader's slates at one moment. Without a user id, it is a first-time reader."""

    def __init__(
        self, session: Session, settings: Settings, snapshot: Snapshot, now: float, arm: str | None, user_id: str | None
    ) -> None:
        self._session, self._settings, self._now, self._reader = session, settings, now, user_id or ""
        self._summary, self._snapshot = model(snapshot, arm, user_id), snapshot.trial(_selector(snapshot, arm, user_id))
        self._selector, self._rules = self._snapshot.selectors[0], snapshot.state.rules.at(now)
        self._reads = visits.reads_of(session, self._reader)
        self._baselines: dict[str, Baseline] = {}  # by visitor
        visit = self._reader, None
        self._match = histories.matches(session, settings, self._snapshot.selector, [visit]).get(visit)

    def explain(self, profile: Profile | None, article_id: str | None) -> Explanation:
        """Explain an article, by default the first that the reader got last. They keep that request's attributes."""
        logged = visits.latest(self._session, self._reader, self._now, MOST_SHOWN) if self._reader else []
        profiles = impression_log.profiles(self._session, [one.profile for one, _ in logged])
        shown = [self._logged(one, clicked, profiles.get(one.profile, {})) for one, clicked in logged]
        asked = next((index for index, one in enumerate(shown) if one.article.id == article_id), 0)
        profile = profile or Profile.of(profiles.get(logged[asked][0].profile, {}) if logged else {})
        slate, excluded = self._next_slate(profile)

        pool, chooser, visitor = self._selector.pool, self._selector.chooser, profile.attributes
        encoded = chooser.visitor(visitor)
        order = np.argsort(
            -chooser.click_rates(encoded, chooser.shift(encoded, self._match)) * pool.values, kind="stable"
        )
        order = order[~np.isin(order, excluded)].tolist()
        ranks = {pool.ids[column]: rank for rank, column in enumerate(order, 1)}
        articles = self._selector.candidate_pool.articles
        best = self._predictions([articles[one].version for one in order[:MOST_ARTICLES]], visitor, ranks)[0]

        placing = next((one for one in shown + slate if article_id in (None, one.article.id)), None)
        chosen = reason = parts = None
        if placing:
            rank, reason, parts = ranks.get(placing.article.id), placing.reason, placing.shares
            chosen = Prediction(placing.article, rank, self._value(placing.article.id), placing.ctr, None)
        elif article_id is not None:
            if article_id not in (current := catalogue.current(self._session, [article_id])):
                raise NotFound(f"there is no article {quoted(article_id)}", "article")
            version = current[article_id][1]
            (chosen,), appraisal = self._predictions([version], visitor, ranks)
            parts, history = appraisal.shares(0), self._match.history if self._match else None
            appeal = self._appeal(parts, visitor, version, history, self._now)
            reason = self._why_not(version, profile, slate, ranks, appeal)
        if (
            chosen
            and logged
            and (last := self._history(logged[0][0]))
            and last.related_to == article_key(chosen.article.id)
        ):
            reason = f"{reason} It was on their screen at their last request, and so was not offered then."
        unknown = shares.unknown(self._selector.served.model.space.context, visitor)
        return Explanation(
            self._summary, visitor, len(self._reads), shown, slate, best, chosen, placing, reason, parts, unknown
        )

    def _next_slate(self, profile: Profile) -> tuple[list[Placing], list[int]]:
        """Choose a slate as a request would, and return it with the columns that the reader may not get."""
        slot = Slot(profile, MOST_ARTICLES, UNFILTERED, ())
        request = CheckedRequest(self._reader, None, [slot], None, learn=False)
        decider = Decider(self._snapshot, self._now, self._settings, np.random.default_rng(0))
        decider.look_up(self._session, [request])
        (decision,), pool = filter(None, decider.decide([request])), self._selector.pool
        if not decision.versions:
            return [], list(range(len(pool)))
        (entry,), history = decider.entries.slates, self._match.history if self._match else None
        eligible = msgspec.json.decode(entry.eligible_set[1], type=EligibleSet)
        placings = [
            self._placing(one, version, profile.attributes, self._signals([version]), eligible, self._rules, history)
            for one, version in zip(entry.impressions, decision.versions, strict=True)
        ]
        return placings, pool.columns_of(eligible.exclude) + (self._match.withheld if self._match else [])

    def _logged(self, shown: Impression, clicked: bool, visitor: Attributes) -> Placing:
        session, set_id = self._session, shown.eligible_set or 0
        version = catalogue.by_number(session, [shown.article_version])[shown.article_version]
        eligible = impression_log.eligible_sets(session, [set_id]).get(set_id)
        rules = editorial.rules(session, eligible.rules if eligible else 0).at(shown.shown_at)
        values = signals.unpacked(np.array([shown.signals or 0]))
        return self._placing(shown, version, visitor, values, eligible, rules, self._history(shown), clicked)

    def _history(self, shown: Impression) -> History | None:
        stored = logged_histories.by_id(self._session, np.array([shown.history or 0]))
        return next(map(History.unpacked, stored.values()), None)

    def _placing(
        self,
        shown: Impression,
        version: ArticleVersion,
        visitor: Attributes,
        values: np.ndarray,
        eligible: EligibleSet | None,
        rules: Rules,
        history: History | None,
        clicked: bool | None = None,
    ) -> Placing:
        """Explain an impression with (1, signals) values. `clicked` is None if it has not really been shown."""
        appraisal = Appraisal(self._selector, visitor, [version], [shown.age_seconds], values)
        placement = placement_of(visitor)
        pins = [
            one for one in rules.pins if one.article_id == version.article_id and one.placement in (placement, None)
        ]
        pin = min(pins, key=lambda one: one.placement is None, default=None)
        rate, parts = float(appraisal.rates[0]), appraisal.shares(0)
        appeal = self._appeal(parts, visitor, version, history, shown.shown_at)
        reason = reasons.chosen(shown, eligible, pin, appeal if shown.policy == self._summary.policy else None)
        when, heading = (
            None if clicked is None else moment(shown.shown_at),
            Heading.of(as_shown(version, shown.variant_id)),
        )
        return Placing(heading, shown.position, placement, when, bool(clicked), reason, rate, parts)

    def _predictions(
        self, versions: Sequence[ArticleVersion], visitor: Attributes, ranks: dict[str, int]
    ) -> tuple[list[Prediction], Appraisal]:
        pool, ages = self._selector.pool, []
        for one in versions:
            columns = pool.columns_of([one.article_id])
            ages.append(pool.age_seconds[columns[0]] if columns else self._now - one.born)
        appraisal = Appraisal(self._selector, visitor, versions, ages, self._signals(versions))
        bounds, predictions = appraisal.bounds(), []
        for index, one in enumerate(versions):
            own = None if bounds is None else (float(bounds[index, 0]), float(bounds[index, 1]))
            rank, value = ranks.get(one.article_id), self._value(one.article_id)
            predictions.append(Prediction(Heading.of(one), rank, value, float(appraisal.rates[index]), own))
        return predictions, appraisal

    def _signals(self, versions: Sequence[ArticleVersion]) -> np.ndarray:
        """Return the (articles, signals) values that they have for the reader now. One that is not live has none."""
        pool, values = self._selector.pool, np.zeros((len(versions), len(signals.SIGNALS)), np.float32)
        for row, one in zip(values, versions, strict=True):
            if (columns := pool.columns_of([one.article_id])) and self._match:
                row[:] = self._match.values(columns)
            elif columns and pool.signals is not None:
                row[:] = pool.signals[columns]
        return values

    def _value(self, article_id: str) -> float:
        """Return what a click on an article is worth, by its `value` and the objective."""
        return float(self._selector.pool.values[self._selector.pool.columns_of([article_id])].prod())

    def _appeal(
        self, parts: Shares | None, visitor: Attributes, version: ArticleVersion, history: History | None, at: float
    ) -> Appeal:
        if parts and repr(visitor) not in self._baselines:
            self._baselines[repr(visitor)] = Baseline(self._selector, visitor)
        pool, advantages = self._selector.pool, self._baselines[repr(visitor)].advantages(parts) if parts else None
        if advantages is not None and len(pool):
            worth = max(self._value(version.article_id), 1e-9) / max(float(np.median(pool.values)), 1e-9)
            advantages.append(Share(None, reasons.WORTH, float(np.log(worth))))
        known = set((history.reads & ~CLICKED).tolist()) if history else set()
        reads = [one for one in self._reads if one.key in known]
        return Appeal(advantages, reasons.theme(reads, msgspec.json.decode(version.attributes), pool, at, self._now))

    def _why_not(
        self, version: ArticleVersion, profile: Profile, slate: list[Placing], ranks: dict[str, int], appeal: Appeal
    ) -> str:
        name, settings, pool = version.article_id, self._settings, self._selector.pool
        if cause := version.why_not_live(self._rules.blocks, self._now, settings.max_article_age_days):
            return reasons.not_live(cause)
        if self._summary.serves_editors:
            return "This reader is in the editors' arm, and gets it only if the site sends it in its own slate."
        if name not in ranks:
            since = self._now - settings.recent_click_days * DAY
            clicked = impression_log.recent_clicks(self._session, [self._reader], since, settings.recent_clicks)
            if name in clicked.get(self._reader, ()):
                return "They are not shown it again, because they have clicked it."
            if self._match and set(pool.columns_of([name])) & set(self._match.withheld):
                return "They are not shown it, because they have read it."
            return "They are not shown it for now, because they have ignored it as often as the frequency cap allows."
        caps = self._rules.category_caps_in(placement_of(profile.attributes))
        shown = pool.columns_of(one.article.id for one in slate)
        for category in map(str, values_of(msgspec.json.decode(version.attributes).get("category", []))):
            if category in caps and pool.passing(None, {"category": [category]})[shown].sum() >= caps[category]:
                return f"An editor has capped {category} at {plural(caps[category], 'place')} a slate, so it has none."
        pins = [one for one in self._rules.pins if one.article_id == name]
        return reasons.passed_over(ranks[name], len(ranks), appeal, pins, self._now)


def _selector(snapshot: Snapshot, arm: str | None, user_id: str | None) -> Selector:
    """Return the arm's selector, by default the reader's or else the first whose policy learns."""
    if arm is None and user_id:
        return snapshot.selector(user_id)
    if arm is None or not snapshot.state.experiment:
        return min(
            snapshot.selectors, key=lambda one: (not one.served.policy.heeds_clicks, one.served.lineage.serves_editors)
        )
    for one, selector in zip(snapshot.state.experiment.arms, snapshot.selectors, strict=True):
        if one.name == arm:
            return selector
    raise InvalidInput(f"the running experiment has no arm {quoted(arm)}", "arm")

"""Records that impressions were seen, clicked or rewarded, or had a named outcome."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from recommender.bandit.readers.history import article_key
from recommender.errors import Conflict, Expired, InvalidInput, NotFound, RecommenderError, quoted
from recommender.runtime.clock import DAY
from recommender.serving.outcomes import NewOutcomes, Outcome
from recommender.settings import Settings
from recommender.store import editorial
from recommender.store.archive import archive_index
from recommender.store.editorial import Sighting
from recommender.store.engine.database import Session
from recommender.store.log import impression_log
from recommender.store.log.impression_log import Shown
from recommender.store.readers.reads import Row


@dataclass(frozen=True)
class Feedback:
    """Names impressions that were seen, and their rewards. A click is a reward of 1 on one that was seen."""

    seen: Set[str]
    rewards: Mapping[str, float]
    user_id: str | None = None  # whose impressions they must be
    earliest_counts: bool = False  # Personalizer's rule: a different reward that comes later is passed over
    only_check: bool = False  # store nothing
    outcome: Outcome | None = None  # of the one impression that was seen

    @classmethod
    def clicks(cls, ids: Sequence[str], user_id: str | None) -> "Feedback":
        """Return the feedback that these impressions were clicked."""
        return cls(frozenset(ids), dict.fromkeys(ids, 1.0), user_id)

    def pieces(self, size: int) -> list["Feedback"]:
        """Cut it into pieces that each concern up to `size` impressions."""
        names = sorted({*self.seen, *self.rewards})
        parts = (names[start : start + size] for start in range(0, len(names), size))
        return [
            replace(self, seen=self.seen & set(part), rewards={n: self.rewards[n] for n in part if n in self.rewards})
            for part in parts
        ]


def record(
    session: Session,
    group: Mapping[int, Feedback],
    now: float,
    settings: Settings,
    window: Callable[[int | None, str], float],
    counts_sightings: bool,
) -> tuple[dict[int, RecommenderError | None], list[Row]]:
    """Store each piece of feedback whole. Return the error of each, if any, and the reads that the new clicks are.

    `window` gives an arm's click window for a placement.
    """
    found = impression_log.find_impressions(
        session, list({name for one in group.values() for name in (*one.seen, *one.rewards)})
    )
    seen: dict[str, Shown] = {}
    rewards: dict[str, float] = {}
    sent = [one.outcome for one in group.values() if one.outcome]
    outcomes = NewOutcomes(session, sent, {*settings.objective, *settings.reader_outcomes})

    def fault(name: str, feedback: Feedback) -> RecommenderError | None:
        if name not in found and archive_index.of_impression(session, name):
            return Expired(f"{quoted(name)} is from a day that has been archived", "impression_id")
        if not (shown := found.get(name)) or feedback.user_id not in (None, shown.user_id):
            return NotFound(f"{quoted(name)} was never issued", "impression_id")
        if feedback.rewards.get(name, 0) < 0 and not shown.offered:
            return InvalidInput("can be below 0 only for an inline article", "value")
        first, reward = rewards.get(name, shown.reward), feedback.rewards.get(name)
        if first is not None and reward not in (None, first) and not feedback.earliest_counts:
            had = "a click" if first == 1 else f"a reward of {first:g}"
            reason = f"{quoted(name)} already has {had}, and can have only one outcome that is a click or a reward"
            return Conflict(reason, "impression_id")
        is_new = (reward is not None and shown.reward is None) or (shown.deferred and name in feedback.seen)
        is_new = is_new or bool(feedback.outcome and outcomes.is_new(feedback.outcome))
        if is_new and now - shown.shown_at > (days := settings.attribution_days) * DAY:
            return Expired(f"{quoted(name)} was shown more than {days:g} days ago", "impression_id")
        return outcomes.fault(feedback.outcome) if feedback.outcome else None

    faults: dict[int, RecommenderError | None] = {}
    for index, one in group.items():
        faults[index] = next(filter(None, (fault(name, one) for name in sorted({*one.seen, *one.rewards}))), None)
        if not faults[index] and not one.only_check:
            seen |= {name: found[name] for name in one.seen if found[name].deferred}
            rewards = {name: value for name, value in one.rewards.items() if found[name].reward is None} | rewards
            if one.outcome:
                outcomes.add(one.outcome)
    if seen:
        found |= (seen := impression_log.activate(session, seen, now, window))
    batches = impression_log.feedback_batches(session, {name: found[name] for name in (*rewards, *outcomes.ids())}, now)
    impression_log.add_rewards(session, {name: (found[name], value) for name, value in rewards.items()}, batches, now)
    outcomes.store(batches, now)
    clicked = [found[name] for name, value in rewards.items() if value > 0 and found[name].user_id]
    if counts_sightings:
        named = (one for one in seen.values() if one.user_id and not one.offered)
        editorial.add_sightings(
            session, [Sighting(str(one.user_id), one.article_id, now, one.placement) for one in named]
        )
        editorial.clear_sightings(session, [(one.user_id, one.article_id) for one in clicked])
    read = (one for one in clicked if one.learn and not one.offered)
    return faults, [(str(one.user_id), article_key(one.article_id), one.article_id, now, now, 1) for one in read]

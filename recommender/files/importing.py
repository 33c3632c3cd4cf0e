"""Moves a checked file into the store, in transactions short enough for serving to go on between them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from recommender.bandit.features.attributes import Profile
from recommender.files.events import Event
from recommender.files.vetting import Sample
from recommender.runtime.clock import DAY
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Session
from recommender.store.log import impression_log, staging
from recommender.store.log.imports import Draft
from recommender.store.log.staging import Stage

ARTICLES_PER_COMMIT = 1000

Progress = Callable[[int, int], None]  # rows done, of how many
Now = Callable[[], float]
Versions = dict[str, tuple[int, ArticleVersion]]  # by article id, each with its number


@dataclass(frozen=True)
class LogImported:
    """Says what an import of a log found and added."""

    rows: int
    impressions: int  # the rows that were not in the log already
    clicks: int
    unknown_articles: int = 0
    attributes: list[str] = field(default_factory=list)  # the columns that were taken as such
    repeated: bool = False  # this very file had been imported
    archived_clicks: int = 0  # new clicks that were left out, as their impressions are in the archive
    left_out: dict[str, int] = field(default_factory=dict)  # lines, by the reason
    id: int | None = None  # by which it can be undone, if it added anything
    notes: list[str] = field(default_factory=list)  # what the user might not expect of how the file was read


def add_events(
    stage: Stage, draft: Draft, chunks: Iterable[list[Event]], total: int, progress: Progress
) -> tuple[LogImported, list[Sample]]:
    """Store the impressions and outcomes that the log lacks, and count them. Only a reward above 0 is a click.

    Every kind of log file is stored by this function. Its `total` events come in order of id, and so of time.

    The samples to vet come back too: one of the new rows and, if any got an outcome, one of the known rows.
    """
    done = too_late = differing = 0
    logged, new_rows, known_rows, amended = staging.KnownImpressions(stage.database), Sample(), Sample(), False
    for events in chunks:
        known = logged.between(events[0], events[-1])
        # The key is a day and, for the new outcomes of known impressions, the time of those impressions' batch.
        batches = defaultdict[tuple[float, float | None], list[Event]](list)
        new, old = [], []
        for event in events:
            if (before := known.get(event.id)) is None:
                batches[event.shown_at // DAY, None].append(event)
                new.append(event)
                continue
            old.append(event)
            if event.reward and before.reward is not None:
                differing += not math.isclose(event.reward, before.reward, rel_tol=1e-6)  # DSJSON may have 32-bit costs
            elif event.reward:
                if before.batch_time is None:
                    too_late += 1
                else:
                    batches[event.shown_at // DAY, before.batch_time].append(event)
                    amended = True
        if batches:
            with stage.write() as session:
                draft.clicks += sum(_add_batch(stage, session, part, time) for (_, time), part in batches.items())
        for part in batches.values():
            draft.first_shown = min(draft.first_shown, part[0].shown_at)
            draft.last_shown = max(draft.last_shown, part[-1].shown_at)
        draft.impressions, draft.overlaps = draft.impressions + len(new), draft.overlaps or bool(old)
        new_rows.add(new)
        known_rows.add(old)
        progress(done := done + len(events), total)
    left_out = {"outcomes that differ from those already in the log": differing} if differing else {}
    imported = LogImported(total, draft.impressions, draft.clicks, archived_clicks=too_late, left_out=left_out)
    return imported, [] if draft.forced else [new_rows, *[known_rows] * amended]


def add_profiles(stage: Stage, chunks: Iterable[dict[int, str]]) -> None:
    """Store those of a file's profiles that its new impressions have, given the JSON of each by its id."""
    for needed in filter(None, map(stage.needed, chunks)):
        profiles = [Profile(key, text, msgspec.json.decode(text)) for key, text in needed.items()]
        with stage.write() as session:
            impression_log.add_profiles(session, profiles)


def versions_shown(stage: Stage, first_shown: dict[str, float]) -> Versions:
    """Return the version that each article's impressions will point at, adding those that are needed.

    An article's age counts from when it was first shown, if the catalogue has no earlier time.
    """
    names, versions = list(first_shown), Versions()
    for start in range(0, len(names), ARTICLES_PER_COMMIT):
        part = names[start : start + ARTICLES_PER_COMMIT]
        with stage.write() as session:
            session.lock("catalogue")
            stored = catalogue.current(session, part)
            new = {
                name: ArticleVersion(name, catalogue.UNLISTED, first_shown[name]) for name in part if name not in stored
            }
            for name, (_, version) in stored.items():
                if first_shown[name] < version.first_seen:
                    new[name] = version._replace(first_seen=first_shown[name])
            catalogue.add(session, stage.change, list(new.values()))
            numbers = staging.version_numbers(session, stage.change, list(new))
        versions |= {name: (numbers[name], new[name]) if name in new else stored[name] for name in part}
    return versions


def _add_batch(stage: Stage, session: Session, events: list[Event], known_at: float | None) -> int:
    """Store events of one day as a batch, and return how many are clicks.

    With `known_at` only their outcomes are new. These take that time, of their impressions' batch, to fade with them.
    """
    new = events if known_at is None else []
    shown = (new[0].shown_at, new[-1].shown_at) if known_at is None else (known_at, known_at)
    # The outcomes are known, so the batch is settled from the start.
    batch = impression_log.add_batch(session, shown, settles_at=0, size=sum(one.learn for one in new), staged=True)
    impression_log.add_imported(session, batch, new, events[0].filled)
    keys = {one.profile for one in new} | {one.article_version for one in new} | {one.eligible_set for one in new}
    stage.used.add(list(filter(None, keys)))
    outcomes = [
        impression_log.OutcomeRow(one.id, batch, one.reward, one.clicked_at, one.user_id, one.article_id, one.shown_at)
        for one in events
        if one.reward
    ]
    impression_log.add_outcomes(session, outcomes if new else staging.as_logged(session, outcomes))
    return sum(one.reward > 0 for one in outcomes)

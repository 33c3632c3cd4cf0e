"""Tells what kind of log a file is, and stores the two kinds that carry whole events: an export, and DSJSON."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from recommender import importing, limits
from recommender.features.attributes import Profile, fingerprint
from recommender.files import dsjson, exported, formats
from recommender.files import log as log_files
from recommender.files.events import Event
from recommender.files.options import FileOptions
from recommender.files.spool import Spool
from recommender.files.table import open_table, workspace
from recommender.importing import ARTICLES_PER_COMMIT, IMPRESSIONS_PER_COMMIT, LogImported, Progress
from recommender.store import catalogue, log, staging
from recommender.store.catalogue import Version
from recommender.store.database import Database, Session
from recommender.store.log import EligibleSet, Impression, Outcome
from recommender.store.staging import Stage


def import_log(
    database: Database, path: Path, options: FileOptions, now: Callable[[], float], progress: Progress
) -> LogImported:
    beginning = formats.beginning(path, options.encoding)
    if dsjson.recognised(path, beginning):
        return _import_dsjson(database, path, options, now, progress)
    if exported.recognised(beginning):
        return _import_export(database, path, options, now, progress)
    return importing.import_log(database, path, options, now, progress)


def _import_export(
    database: Database, path: Path, options: FileOptions, now: Callable[[], float], progress: Progress
) -> LogImported:
    with open_table(path, options, exported.REQUIRED, (*log_files.OPTIONAL, *exported.COLUMNS), verbatim=True) as table:
        file = exported.ExportedLog(table, now())
        with staging.staged(database, now) as stage:
            listed = {one[1].article_id: one for one in importing.versions_shown(stage, file.first_shown())}
            numbers, births = _versions_as_shown(stage, file, listed)
            for profiles in file.profiles(IMPRESSIONS_PER_COMMIT):
                with stage.write() as session:
                    log.add_profiles(session, profiles)
            chunks = file.events(numbers, births, IMPRESSIONS_PER_COMMIT)
            added, clicks, too_late = _add_new(database, stage, chunks, file.rows, progress)
    unknown = sum(version.status == catalogue.UNLISTED for _, version in listed.values())
    return LogImported(file.rows, added, clicks, unknown, [], archived_clicks=too_late)


def _versions_as_shown(
    stage: Stage, file: exported.ExportedLog, listed: dict[str, tuple[int, Version]]
) -> tuple[list[int], list[float]]:
    """An article that had other attributes than the catalogue now gives it keeps them, in a version outside that."""
    numbers, births = [], []
    for articles in file.articles(ARTICLES_PER_COMMIT):
        outside = {}
        for article, brought in articles:
            (number, current), (other, version) = listed[article.id], catalogue.offered(article, brought)
            if version.attributes not in ("{}", current.attributes):
                number, outside[other] = other, version
            numbers.append(number)
            births.append(current.born)
        with stage.write() as session:
            catalogue.add_offered(session, outside)
    return numbers, births


def _import_dsjson(
    database: Database, path: Path, options: FileOptions, now: Callable[[], float], progress: Progress
) -> LogImported:
    with workspace(path, options) as (connection, scratch):
        reader = dsjson.Reader(options, now())
        with Spool(connection, scratch) as spool:
            names = _fill(spool, reader.decisions(path))
        events, repeats = spool.sort()
        with staging.staged(database, now) as stage:
            for some in spool.defined("profiles", IMPRESSIONS_PER_COMMIT):
                with stage.write() as session:
                    log.add_profiles(
                        session, (Profile(key, one, msgspec.json.decode(one)) for key, one in some.items())
                    )
            for some in spool.defined("articles", ARTICLES_PER_COMMIT):
                with stage.write() as session:
                    catalogue.add_offered(session, {key: Version(*one) for key, one in some.items()})
            for some in spool.defined("sets", ARTICLES_PER_COMMIT):
                with stage.write() as session:
                    log.add_eligible_sets(session, some)
            chunks = spool.events(IMPRESSIONS_PER_COMMIT)
            added, clicks, too_late = _add_new(database, stage, chunks, events, progress)
    left_out = dict(reader.left_out) | ({"repeats of an event": repeats} if repeats else {})
    return LogImported(events, added, clicks, 0, names, archived_clicks=too_late, left_out=left_out)


def _fill(spool: Spool, decisions: Iterable[dsjson.Decision]) -> list[str]:
    """With what the Personalizer calls would have logged. Returns the names of the context's attributes."""
    names = set[str]()

    @lru_cache(8192)
    def number(action: dsjson.Action) -> int:
        key, version = catalogue.offered(action.article)
        spool.define("articles", key, version)
        return key

    @lru_cache(64)
    def eligible_set(actions: tuple[dsjson.Action, ...], exclude: tuple[str, ...]) -> int:
        offered = [number(action) for action in sorted(actions, key=lambda action: action.article.id)]
        key, definition = fingerprint(EligibleSet(0, 0, None, {}, list(exclude), offered))
        spool.define("sets", key, definition)
        return key

    for one in decisions:
        spool.define("profiles", one.profile.id, one.profile.json)
        spool.add(
            line=one.line,
            event_id=one.event_id,
            slot=one.slot,
            shown_at=one.shown_at,
            profile=one.profile.id,
            article_id=one.actions[one.chosen].article.id,
            article_version=number(one.actions[one.chosen]),
            eligible_set=eligible_set(one.actions, one.exclude),
            eligible_count=len(one.actions) - len(one.exclude),
            position=one.position,
            propensity=one.propensity,
            is_uniform=one.is_uniform,
            reward=one.reward,
        )
        if len(names) < limits.ATTRIBUTES:
            names.update(one.profile.attributes)
    return sorted(names)


def _add_new(
    database: Database, stage: Stage, chunks: Iterable[list[Any]], total: int, progress: Progress
) -> tuple[int, int, int]:
    """As `importing.add_new`, for rows of `Event`. Only a reward above 0 counts as a click."""
    clicks = 0

    def add(session: Session, shown: tuple[float, float], new: list[Any], with_outcome: list[Any]) -> None:
        nonlocal clicks
        rewarded = list(map(Event._make, with_outcome))
        _add_batch(session, shown, list(map(Event._make, new)), rewarded)
        clicks += sum(one.reward > 0 for one in rewarded)

    added, _, too_late = importing.add_new(database, stage, chunks, total, progress, add)
    return added, clicks, too_late


def _add_batch(session: Session, shown: tuple[float, float], events: list[Event], rewarded: list[Event]) -> None:
    batch = log.add_batch(session, shown, settles_at=0, size=sum(one.learn for one in events), staged=True)
    impressions = [
        Impression(
            one.id, one.request_id, one.shown_at, one.user_id, one.profile, one.article_version, one.position,
            one.age_seconds, one.propensity, one.policy or log.IMPORTED, one.model_version, one.predicted_ctr,
            one.is_uniform, one.eligible_count, one.eligible_set, one.learn, 0,
        )
        for one in events
    ]  # fmt: skip
    log.add_impressions(session, batch, impressions)
    outcomes = (
        Outcome(one.id, batch, one.reward, one.clicked_at, one.user_id, one.article_id, one.shown_at)
        for one in rewarded
    )
    log.add_outcomes(session, outcomes)

"""Tells what kind of log a file is, and stores the two kinds that carry whole events: an export, and DSJSON."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from recommender import limits
from recommender.bandit.features.attributes import Profile, fingerprint
from recommender.files import dsjson, exported, formats, importing
from recommender.files import log as log_files
from recommender.files.events import Event
from recommender.files.importing import ARTICLES_PER_COMMIT, IMPRESSIONS_PER_COMMIT, LogImported, Progress
from recommender.files.options import FileOptions
from recommender.files.spool import Spool
from recommender.files.table import open_table, workspace
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database, Session
from recommender.store.erasure.id_set import IdSet
from recommender.store.log import impression_log, staging
from recommender.store.log.impression_log import EligibleSet, Impression, OutcomeRow
from recommender.store.log.staging import Stage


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
            first_shown = file.first_shown()
            # The id of an article that a request brought may be an erased reader's, so it waits for a new impression.
            own = {one.id for some in file.articles(ARTICLES_PER_COMMIT) for one, brought in some if not brought}
            listed = _versions_shown(stage, first_shown, own)
            numbers, births = _versions_as_shown(file, first_shown, listed)
            chunks = file.events(numbers, births, IMPRESSIONS_PER_COMMIT)
            added, clicks, too_late = _add_new(database, stage, chunks, file.rows, progress)
            importing.add_profiles(stage, file.profiles(IMPRESSIONS_PER_COMMIT))
            listed |= _versions_shown(stage, first_shown, _add_outside_catalogue(stage, file) - own)
    unknown = sum(version.status == catalogue.UNLISTED for _, version in listed.values())
    return LogImported(file.rows, added, clicks, unknown, [], archived_clicks=too_late)


def _versions_shown(
    stage: Stage, first_shown: dict[str, float], ids: set[str]
) -> dict[str, tuple[int, ArticleVersion]]:
    wanted = {name: time for name, time in first_shown.items() if name in ids}
    return dict(zip(wanted, importing.versions_shown(stage, wanted), strict=True))


def _versions_as_shown(
    file: exported.ExportedLog, first_shown: dict[str, float], listed: dict[str, tuple[int, ArticleVersion]]
) -> tuple[list[int], list[float]]:
    """An article that had other attributes than the catalogue now gives it keeps them, in a version outside that."""
    numbers, births = [], []
    for article, brought in chain.from_iterable(file.articles(ARTICLES_PER_COMMIT)):
        (outside, version), (number, current) = catalogue.offered(article, brought), listed.get(article.id, (0, None))
        numbers.append(number if current and version.attributes in ("{}", current.attributes) else outside)
        births.append(current.born if current else first_shown[article.id])
    return numbers, births


def _add_outside_catalogue(stage: Stage, file: exported.ExportedLog) -> set[str]:
    """Store the versions outside the catalogue that new impressions have, and return their articles' ids."""
    ids = set[str]()
    for articles in file.articles(ARTICLES_PER_COMMIT):
        needed = stage.needed(dict(catalogue.offered(*one) for one in articles))
        with stage.write() as session:
            catalogue.add_offered(session, needed)
        ids.update(one.article_id for one in needed.values())
    return ids


def _import_dsjson(
    database: Database, path: Path, options: FileOptions, now: Callable[[], float], progress: Progress
) -> LogImported:
    with workspace(path, options) as (connection, scratch):
        reader = dsjson.DsjsonReader(options, now())
        with Spool(connection, scratch) as spool:
            names = _fill(spool, reader.decisions(path))
        events, repeats = spool.sort()
        with staging.staged(database, now) as stage:
            chunks = spool.events(IMPRESSIONS_PER_COMMIT)
            added, clicks, too_late = _add_new(database, stage, chunks, events, progress)
            _add_shared_rows(stage, spool)
    left_out = dict(reader.left_out) | ({"repeats of an event": repeats} if repeats else {})
    return LogImported(events, added, clicks, 0, names, archived_clicks=too_late, left_out=left_out)


def _add_shared_rows(stage: Stage, spool: Spool) -> None:
    """Store the profiles, eligible sets and articles that the new impressions need."""
    for some in spool.defined("profiles", IMPRESSIONS_PER_COMMIT):
        importing.add_profiles(stage, [(Profile(key, one, msgspec.json.decode(one)) for key, one in some.items())])
    offered = IdSet()
    for some in map(stage.needed, spool.defined("sets", ARTICLES_PER_COMMIT)):
        with stage.write() as session:
            impression_log.add_eligible_sets(session, some)
        offered.add([number for one in some.values() for number in msgspec.json.decode(one)["offered"]])
    stage.used.add(offered.array())
    for some in map(stage.needed, spool.defined("articles", ARTICLES_PER_COMMIT)):
        with stage.write() as session:
            catalogue.add_offered(session, {key: ArticleVersion(*one) for key, one in some.items()})


def _fill(spool: Spool, decisions: Iterable[dsjson.LoggedDecision]) -> list[str]:
    """With what the Personalizer calls would have logged. Returns the names of the context's attributes."""
    names = set[str]()

    @lru_cache(8192)
    def number(action: dsjson.LoggedAction) -> int:
        key, version = catalogue.offered(action.article)
        spool.define("articles", key, version)
        return key

    @lru_cache(64)
    def eligible_set(actions: tuple[dsjson.LoggedAction, ...], exclude: tuple[str, ...]) -> int:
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
        _add_batch(session, shown, events := list(map(Event._make, new)), rewarded)
        stage.used.add([key for one in events for key in (one.profile, one.article_version, one.eligible_set) if key])
        clicks += sum(one.reward > 0 for one in rewarded)

    added, _, too_late = importing.add_new(database, stage, chunks, total, progress, add)
    return added, clicks, too_late


def _add_batch(session: Session, shown: tuple[float, float], events: list[Event], rewarded: list[Event]) -> None:
    batch = impression_log.add_batch(session, shown, settles_at=0, size=sum(one.learn for one in events), staged=True)
    impressions = [
        Impression(
            one.id, one.request_id, one.shown_at, one.user_id, one.profile, one.article_version, one.position,
            one.age_seconds, one.propensity, one.policy or impression_log.IMPORTED, one.model_version,
            one.predicted_ctr, one.is_uniform, one.eligible_count, one.eligible_set, one.learn, 0,
        )
        for one in events
    ]  # fmt: skip
    impression_log.add_impressions(session, batch, impressions)
    outcomes = [
        OutcomeRow(one.id, batch, one.reward, one.clicked_at, one.user_id, one.article_id, one.shown_at)
        for one in rewarded
    ]
    impression_log.add_outcomes(session, outcomes if events else staging.as_logged(session, outcomes))

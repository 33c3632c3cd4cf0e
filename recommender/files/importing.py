"""Moves a checked file into the store, in transactions short enough for serving to go on between them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from recommender.bandit.features.attributes import Profile
from recommender.files import articles as article_files
from recommender.files import log as log_files
from recommender.files.options import FileOptions
from recommender.files.table import open_table
from recommender.runtime.clock import DAY
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database, Session
from recommender.store.log import impression_log, staging
from recommender.store.log.staging import Known, Stage

ARTICLES_PER_COMMIT = 1000
IMPRESSIONS_PER_COMMIT = 4000

Progress = Callable[[int, int], None]  # rows done, of how many
AddBatch = Callable[[Session, tuple[float, float], list[Any], list[Any]], None]  # times, new rows, rows with outcomes


@dataclass(frozen=True)
class ArticlesImported:
    articles: int
    changed: int  # new, or different from what was stored
    not_live: int  # expired, or not yet published
    attributes: list[str]


@dataclass(frozen=True)
class LogImported:
    rows: int
    impressions: int  # the rows that were not in the log already
    clicks: int
    unknown_articles: int
    attributes: list[str]  # the columns that were taken as such
    repeated: bool = False  # this very file had been imported
    archived_clicks: int = 0  # new clicks that were left out, as their impressions are in the archive
    left_out: dict[str, int] = field(default_factory=dict)  # lines, by the reason


def import_articles(
    database: Database,
    path: Path,
    options: FileOptions,
    now: Callable[[], float],
    max_age_days: float,
    progress: Progress,
) -> ArticlesImported:
    with open_table(path, options, article_files.REQUIRED, article_files.OPTIONAL) as table:
        file, done, changed, not_live = article_files.ArticleFile(table), 0, 0, 0
        with staging.staged(database, now) as stage:
            for articles in file.chunks(ARTICLES_PER_COMMIT):
                moment = now()
                versions = [catalogue.version_of(article, moment) for article in articles]
                done, changed = done + len(articles), changed + stage.put(versions)
                not_live += sum(
                    not start <= moment < end for start, end in (one.life(max_age_days) for one in versions)
                )
                progress(done, file.rows)
    return ArticlesImported(done, changed, not_live, table.attributes)


def import_log(
    database: Database, path: Path, options: FileOptions, now: Callable[[], float], progress: Progress
) -> LogImported:
    with open_table(path, options, log_files.REQUIRED, log_files.OPTIONAL) as table:
        file = log_files.LogFile(table, now())
        with (table.scratch / "copy").open("rb") as copy:
            digest = hashlib.file_digest(copy, "sha256").hexdigest()
        with staging.staged(database, now, digest) as stage:
            with database.read() as session:
                if staging.was_imported(session, digest):  # other options would make other ids of the same rows
                    return LogImported(file.rows, 0, 0, 0, [], repeated=True)
            versions = versions_shown(stage, file.first_shown())
            numbers, births = [number for number, _ in versions], [version.born for _, version in versions]
            chunks = file.impressions(numbers, births, IMPRESSIONS_PER_COMMIT)
            added, clicks, too_late = add_new(database, stage, chunks, file.rows, progress, partial(_add_batch, stage))
            add_profiles(stage, file.profiles(IMPRESSIONS_PER_COMMIT))
    unknown = sum(version.status == catalogue.UNLISTED for _, version in versions)
    return LogImported(file.rows, added, clicks, unknown, table.attributes, archived_clicks=too_late)


def add_new(
    database: Database, stage: Stage, chunks: Iterable[list[Any]], total: int, progress: Progress, add: AddBatch
) -> tuple[int, int, int]:
    """Returns how many impressions and outcomes were added, and how many outcomes came too late for the archive.

    A row begins with its id and its time, and ends in whether it has an outcome. They come in order of id.
    """
    done = added = clicks = too_late = 0
    logged = staging.KnownImpressions(database)
    for rows in chunks:
        news = rows
        if known := logged.between(rows[0][:2], rows[-1][:2]):
            changed = [row for row in rows if row[0] not in known or known[row[0]].clicked < row[-1]]
            news = [row for row in changed if row[0] not in known or known[row[0]].batch_time is not None]
            too_late += len(changed) - len(news)
        if news:
            added += _write(stage, news, known, add)
        done, clicks = done + len(rows), clicks + sum(row[-1] for row in news)
        progress(done, total)
    return added, clicks, too_late


def add_profiles(stage: Stage, chunks: Iterable[Iterable[Profile]]) -> None:
    """Store those of a file's profiles that its new impressions have."""
    for profiles in chunks:
        if needed := stage.needed({one.id: one for one in profiles}):
            with stage.write() as session:
                impression_log.add_profiles(session, needed.values())


def versions_shown(stage: Stage, first_shown: dict[str, float]) -> list[tuple[int, ArticleVersion]]:
    """The version that each article's impressions will point at. Its age counts from when it was first shown."""
    names, versions = list(first_shown), []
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
        versions += [(numbers[name], new[name]) if name in new else stored[name] for name in part]
    return versions


def _write(stage: Stage, rows: list[Any], known: Mapping[str, Known], add: AddBatch) -> int:
    """Of a known row only the click is new, and it takes the time of its impression's batch, to fade with it.

    Returns how many impressions were added.
    """
    parts, added = defaultdict[tuple[float, float | None], list[Any]](list), 0
    for row in rows:
        parts[row[1] // DAY, known[row[0]].batch_time if row[0] in known else None].append(row)
    with stage.write() as session:
        for (_, time), part in parts.items():
            new, shown = (part, (part[0][1], part[-1][1])) if time is None else ([], (time, time))
            add(session, shown, new, [row for row in part if row[-1]])
            added += len(new)
    return added


def _add_batch(stage: Stage, session: Session, shown: tuple[float, float], new: list[Any], clicked: list[Any]) -> None:
    # The outcome is known, so the batch is settled from the start.
    batch = impression_log.add_batch(session, shown, settles_at=0, size=len(new), staged=True)
    impression_log.add_imported(session, batch, new)
    stage.used.add([row[3] for row in new])
    outcomes = [impression_log.OutcomeRow(row[0], batch, 1.0, None, row[2], row[-2], row[1]) for row in clicked]
    impression_log.add_outcomes(session, outcomes if new else staging.as_logged(session, outcomes))

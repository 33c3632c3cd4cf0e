"""Tells whether a file is a plain log, an export or DSJSON, and stores its events and the rows that they share."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from recommender import limits
from recommender.bandit.features.attributes import fingerprint
from recommender.errors import InvalidInput
from recommender.files import dsjson, event_rows, exported, formats, importing, log
from recommender.files.exported import ExportedLog
from recommender.files.formats import Connection
from recommender.files.importing import ARTICLES_PER_COMMIT, LogImported, Now, Progress, Versions
from recommender.files.options import LogOptions
from recommender.files.source import MissingColumns
from recommender.files.spool import Spool
from recommender.files.table import Table, workspace
from recommender.files.vetting import vet
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database
from recommender.store.erasure.id_set import IdSet
from recommender.store.log import imports, impression_log, staging
from recommender.store.log.imports import Draft
from recommender.store.log.impression_log import EligibleSet
from recommender.store.log.staging import Stage

IMPRESSIONS_PER_COMMIT = 4000
_AS_LOGGED = ("line", "event_id", "slot", "shown_at", "position", "propensity", "is_uniform", "reward")


def import_log(
    database: Database, path: Path, options: LogOptions, force: bool, now: Now, progress: Progress
) -> LogImported:
    """Add the impressions and outcomes of a plain log, an export or a DSJSON file, all or none.

    Without `force`, raises `Conflict` for a file that plainly contradicts the log.
    """
    draft = Draft(Path(formats.name_of(path)).name.encode(errors="replace").decode(), force)
    with workspace(path, options) as (connection, scratch):
        path = formats.rereadable(path, scratch)
        beginning = formats.beginning(path, options.encoding)
        if dsjson.recognised(formats.format_of(path, options), beginning):
            reader = dsjson.DsjsonReader(path, options, now())
            imported = _import_dsjson(database, reader, Spool(connection, scratch), draft, now, progress)
        else:
            table = _load(connection, path, scratch, options, verbatim=exported.recognised(beginning))
            add = _import_export if table.columns.keys() >= set(exported.REQUIRED) else _import_plain
            imported = add(database, table, draft, now, progress)
            imported = replace(imported, left_out=imported.left_out | table.left_out, notes=table.notes)
    return replace(imported, id=draft.id)


def _load(connection: Connection, path: Path, scratch: Path, options: LogOptions, verbatim: bool) -> Table:
    """Load a log as a table with a row for each impression."""
    if options.undated:
        raise InvalidInput("is not DSJSON, so --undated does not apply")
    if options.impression_type and options.click_type:
        table = Table(connection, path, scratch, options, event_rows.REQUIRED, (*log.OPTIONAL, "clicked"))
        event_rows.join_clicks(table, options.impression_type, options.click_type)
        return table
    if options.impression_type or options.click_type:
        raise InvalidInput("--impression-type and --click-type go together")
    try:
        return Table(connection, path, scratch, options, log.REQUIRED, log.OPTIONAL, verbatim)
    except MissingColumns as error:
        hint = ". If clicks have rows of their own, pass --impression-type and --click-type"
        raise InvalidInput(f"{error}{hint * ('clicked' in error.lacking)}") from None


def _digest(table: Table) -> str:
    """Return a digest of a file's content and, if only some of its rows are read, of which those are."""
    with (table.scratch / "copy").open("rb") as copy:
        digest = hashlib.file_digest(copy, "sha256")
    if table.left_out:
        digest.update(str(table.one("SELECT count(*), sum(hash(record)) FROM cells")).encode())
    return digest.hexdigest()


def _import_plain(database: Database, table: Table, draft: Draft, now: Now, progress: Progress) -> LogImported:
    file, draft.digest = log.LogFile(table, now()), _digest(table)
    with staging.staged(database, now, draft) as stage:
        with database.read() as session:
            if imports.has_file(session, draft.digest):  # other options would make other ids of the same rows
                return LogImported(file.rows, 0, 0, repeated=True)
        listed = importing.versions_shown(stage, file.first_shown())
        versions = [(number, one.born) for number, one in listed.values()]
        imported = _add_rows(stage, draft, file, versions, (), progress)
    return replace(imported, unknown_articles=_unknown(listed), attributes=table.attributes)


def _import_export(database: Database, table: Table, draft: Draft, now: Now, progress: Progress) -> LogImported:
    file = ExportedLog(table, now())
    with staging.staged(database, now, draft) as stage:
        first_shown = file.first_shown()
        # The id of an inline article may be an erased reader's, so it waits for a new impression.
        own = {one.id for some in file.articles(ARTICLES_PER_COMMIT) for one, inline in some if not inline}
        listed = _versions_shown(stage, first_shown, own)
        versions = list(_as_shown(file, first_shown, listed))
        imported = _add_rows(stage, draft, file, versions, _outside_catalogue(file), progress)
        listed |= _versions_shown(stage, first_shown, _add_outside_catalogue(stage, file) - own)
    return replace(imported, unknown_articles=_unknown(listed))


def _add_rows(
    stage: Stage,
    draft: Draft,
    file: log.LogFile,
    versions: list[tuple[int, float]],
    outside: Iterable[dict[int, ArticleVersion]],
    progress: Progress,
) -> LogImported:
    """Store and vet a file's new events, and then store their profiles.

    `versions` has each article's version and when its age counts from. `outside` has those outside the catalogue.
    """
    events = file.events(versions, IMPRESSIONS_PER_COMMIT)
    imported, samples = importing.add_events(stage, draft, events, file.rows, progress)
    vet(stage.database, draft.file, samples, file.profiles(IMPRESSIONS_PER_COMMIT), outside)
    importing.add_profiles(stage, file.profiles(IMPRESSIONS_PER_COMMIT))
    return imported


def _unknown(listed: Versions) -> int:
    return sum(version.status == catalogue.UNLISTED for _, version in listed.values())


def _versions_shown(stage: Stage, first_shown: dict[str, float], ids: set[str]) -> Versions:
    return importing.versions_shown(stage, {name: time for name, time in first_shown.items() if name in ids})


def _as_shown(file: ExportedLog, first_shown: dict[str, float], listed: Versions) -> Iterator[tuple[int, float]]:
    """Yield for each of the file's articles its version, and when its age counts from.

    An article that had other attributes than the catalogue now gives it keeps them, in a version outside that.
    """
    for article, inline in chain.from_iterable(file.articles(ARTICLES_PER_COMMIT)):
        (outside, version), (number, current) = catalogue.offered(article, inline), listed.get(article.id, (0, None))
        same = current and version.attributes in ("{}", current.attributes)
        yield number if same else outside, current.born if current else first_shown[article.id]


def _outside_catalogue(file: ExportedLog) -> Iterator[dict[int, ArticleVersion]]:
    """Yield in chunks the file's articles as versions outside the catalogue, by number."""
    for articles in file.articles(ARTICLES_PER_COMMIT):
        yield dict(catalogue.offered(*one) for one in articles)


def _add_outside_catalogue(stage: Stage, file: ExportedLog) -> set[str]:
    """Store the versions outside the catalogue that new impressions have, and return their articles' ids."""
    ids = set[str]()
    for needed in map(stage.needed, _outside_catalogue(file)):
        with stage.write() as session:
            catalogue.add_offered(session, needed)
        ids.update(one.article_id for one in needed.values())
    return ids


def _import_dsjson(
    database: Database, reader: dsjson.DsjsonReader, spool: Spool, draft: Draft, now: Now, progress: Progress
) -> LogImported:
    with spool:
        names = _fill(spool, reader.decisions())
    events, repeats = spool.sort()
    with staging.staged(database, now, draft) as stage:
        chunks = spool.events(IMPRESSIONS_PER_COMMIT)
        imported, samples = importing.add_events(stage, draft, chunks, events, progress)
        vet(database, draft.file, samples, spool.defined("profiles", IMPRESSIONS_PER_COMMIT), _inline(spool))
        _add_shared_rows(stage, spool)
    left_out = imported.left_out | reader.left_out | ({"repeats of an event": repeats} if repeats else {})
    return replace(imported, attributes=names, left_out=left_out)


def _add_shared_rows(stage: Stage, spool: Spool) -> None:
    """Store the profiles, eligible sets and articles that the new impressions need."""
    importing.add_profiles(stage, spool.defined("profiles", IMPRESSIONS_PER_COMMIT))
    inline = IdSet()
    for some in map(stage.needed, spool.defined("sets", ARTICLES_PER_COMMIT)):
        with stage.write() as session:
            impression_log.add_eligible_sets(session, some)
        inline.add([number for one in some.values() for number in msgspec.json.decode(one)["offered"]])
    stage.used.add(inline.array())
    for some in map(stage.needed, _inline(spool)):
        with stage.write() as session:
            catalogue.add_offered(session, some)


def _inline(spool: Spool) -> Iterator[dict[int, ArticleVersion]]:
    """Yield in chunks the spool's articles, by number."""
    for some in spool.defined("articles", ARTICLES_PER_COMMIT):
        yield {key: ArticleVersion(*one) for key, one in some.items()}


def _fill(spool: Spool, decisions: Iterable[dsjson.LoggedDecision]) -> list[str]:
    """Fill the spool with what Personalizer's calls would have logged, and return the context's attribute names."""
    names = set[str]()

    @lru_cache(8192)
    def number(action: dsjson.LoggedAction) -> int:
        key, version = catalogue.offered(action.article)
        spool.define("articles", key, version)
        return key

    @lru_cache(64)
    def eligible_set(actions: tuple[dsjson.LoggedAction, ...], exclude: tuple[str, ...]) -> int:
        inline = [number(action) for action in sorted(actions, key=lambda action: action.article.id)]
        key, definition = fingerprint(EligibleSet(0, 0, None, {}, list(exclude), inline))
        spool.define("sets", key, definition)
        return key

    for decision in decisions:
        spool.define("profiles", decision.profile.id, decision.profile.json)
        chosen = decision.actions[decision.chosen]
        spool.add(
            **{name: getattr(decision, name) for name in _AS_LOGGED},
            profile=decision.profile.id,
            article_id=chosen.article.id,
            article_version=number(chosen),
            eligible_set=eligible_set(decision.actions, decision.exclude),
            eligible_count=len(decision.actions) - len(decision.exclude),
        )
        if len(names) < limits.ATTRIBUTES:
            names.update(decision.profile.attributes)
    return sorted(names)

"""How refit, refresh, evaluate and erase grow with the log, and the bytes that an impression takes."""

import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from benchmarks.commands import command
from benchmarks.common import Archive, header, row, timed
from recommender import Recommender
from recommender.bandit.features.attributes import Profile
from recommender.bandit.features.counts import runs
from recommender.bandit.readers import signals
from recommender.runtime.clock import DAY, MINUTE
from recommender.runtime.workers import Threads
from recommender.simulation import news
from recommender.store import catalogue
from recommender.store.archive import moving, parquet, shipping
from recommender.store.engine.database import Database
from recommender.store.log import batches, impression_log, tallies

SIZES = (1_000_000, 10_000_000, 100_000_000)
MOST_IN_DATABASE = 10_000_000
PROFILES = news.profile_attributes()
NEW = 30_000  # impressions for the refresh
COMMITS, REQUESTS, SLOTS = 2500, 20, 4  # served, to weigh the log


def scale(arguments):
    header("Impressions", "From", "`refit`", f"`refresh` of {NEW:,}", "`evaluate`", "`erase`")
    for size in [arguments.impressions] if arguments.impressions else SIZES:
        with tempfile.TemporaryDirectory() as folder:
            site, url = Archive(folder, 1000), f"sqlite:///{folder}/ours.db"
            command(url, "articles", "import", site.articles)
            if archived := size > MOST_IN_DATABASE:
                fill_archive(site, url, size)
            else:
                command(url, "log", "import", site.log(size))
            refit, evaluate = command(url, "refit"), command(url, "evaluate", "--policy", "thompson", "--json")
            lately = datetime.now(UTC) - timedelta(minutes=30)
            with Recommender(url, clock=lambda lately=lately: lately) as service:
                for _ in range(NEW // 1000):
                    serve(site, service, 1000, 1)
            figures = refit, command(url, "refresh"), evaluate, command(url, "erase", "u1")
            cells = (f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in figures)
            row(f"{size:,}", "Parquet" if archived else "SQLite", *cells)
    print()
    header("Impressions, each with signals of its own", "`refit`")
    row(f"{(size := arguments.impressions or SIZES[-1]):,}", "{:.0f} s, {:,.0f} MB".format(*refit_with_signals(size)))
    print()
    header("Store", "Bytes for each served impression", "Archived a second")
    for url in filter(None, ("sqlite", arguments.postgresql)):
        with tempfile.TemporaryDirectory() as folder:
            stored, seconds, archived = weigh(folder, f"sqlite:///{folder}/ours.db" if url == "sqlite" else url)
            row("SQLite" if url == "sqlite" else "PostgreSQL", f"{stored:.0f}", f"{1 / seconds:,.0f}")
    row("Parquet", f"{archived:.0f}", "")


def refit_with_signals(size):
    """Return the seconds and megabytes. No two impressions can be summed, which is the worst case for memory."""
    with tempfile.TemporaryDirectory() as folder:
        site, url = Archive(folder, 1000), f"sqlite:///{folder}/ours.db"
        command(url, "articles", "import", site.articles)
        fill_archive(site, url, size, with_signals=True)
        return command(url, "refit")


def serve(site, service, requests, slots):
    """One commit of requests, and one of their clicks."""
    visitors = site.rng.choice(len(news.PROFILES), requests, p=news.PROFILE_SHARES)
    answers = service.recommend_many(
        {"user_id": f"u{reader}", "user": PROFILES[one], "count": slots}
        for reader, one in zip(site.rng.integers(10**8, size=requests), visitors, strict=True)
    )
    service.click([item.impression_id for one in answers for item in one.items if site.rng.random() < 0.04])


def weigh(folder, url):
    """For each impression: its bytes in the database with indexes, the seconds to archive it, and its bytes then."""
    site, now, count = Archive(folder, 1000), [datetime.now(UTC) - timedelta(days=30)], COMMITS * REQUESTS * SLOTS
    with Recommender(url, clock=lambda: now[0]) as service:
        service.import_articles(site.articles)
        before = size_of(url)
        for commit in range(COMMITS):
            serve(site, service, REQUESTS, SLOTS)
            now[0] += timedelta(seconds=site.rng.exponential(1))
            if commit % 250 == 249:  # so that propensities and predictions vary as they would
                now[0] += timedelta(minutes=10)
                service.refresh()
        stored = size_of(url) - before
        now[0] = datetime.now(UTC)
        seconds = timed(lambda: service.archive.move(f"{folder}/archive"))
        archived = sum(Path(one.url).stat().st_size for one in service.archive.files())
    return stored / count, seconds / count, archived / count


def size_of(url):
    """Of the tables that grow with each impression."""
    tables = "('impressions', 'outcomes', 'batches')"
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    if engine.name == "sqlite":
        sql = f"SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name IN {tables}"
    else:
        sql = f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname IN {tables}"
    with engine.connect() as connection:
        return int(connection.exec_driver_sql(sql).scalar())


def fill_archive(site, url, size, with_signals=False):
    """The week that `Archive.log` would give, through the archive's own writer but never in the database."""
    database, minutes = Database(url), 7 * DAY // MINUTE
    start = (time.time() // MINUTE - minutes - 60) * MINUTE
    profiles, names = [Profile.of(one) for one in PROFILES], [f"a{n}" for n in range(len(site.popularity))]
    with database.write() as session:
        impression_log.add_profiles(session, profiles)
        stored = catalogue.current(session, names)
        for minute, count in enumerate(np.diff(np.linspace(0, size, minutes + 1).astype(int)).tolist()):
            impression_log.add_batch(session, (start + minute * MINUTE, start + minute * MINUTE + 59.999), 0, count)
    tallies.update(database, batches.seal(database, time.time()))
    ids = np.array([one.id for one in profiles]), np.array([stored[name][0] for name in names])

    def groups(part):
        for run in runs(part.batches.sizes, parquet.GROUP):
            columns = _impressions(site, part.batches[run], start, *ids)
            if with_signals:
                columns["signals"] = signals.packed(site.rng.random((part.batches[run].size, len(signals.SIGNALS))) / 2)
            with database.read() as session:
                group = moving.table(session, part.batches[run], columns)
            yield group

    with database.read() as session:
        days = moving.days(session, 2**31 - 1)
    parts = [part for day in days for part in moving.parts(database, day)]
    written = Threads().map(lambda part: shipping.ship(database, part, f"{site.folder}/archive", groups(part)), parts)
    assert sum(written) == size
    database.close()


def _impressions(site, some, start, profile_ids, versions):
    count, rng = some.size, site.rng
    profiles, articles, rates = site.sample(count)
    batch, clicked = np.repeat(some.ids, some.sizes), rng.random(count) < rates
    seconds = np.sort(np.repeat(some.minutes * MINUTE, some.sizes) + 59.999 * rng.random(count))
    readers = pc.binary_join_element_wise("u", pa.array(rng.integers(10**6, size=count)).cast(pa.string()), "")
    same = {"policy": impression_log.IMPORTED, "position": 1, "is_uniform": 0, "learn": 1, "named": 1, "chosen": 0}
    return {
        **{name: pa.nulls(count) for name in (*parquet.FIELDS.values(), "clicked_at")},
        **{name: pa.repeat(value, count) for name, value in same.items()},
        "impression_id": pa.array(rng.integers(2**63, size=count)).cast(pa.string()),
        "user_id": readers,
        "reader": readers,
        "seconds": seconds,
        "age_seconds": (seconds - start).astype(np.int64),
        "profile": profile_ids[profiles],
        "article_version": versions[articles],
        "propensity": site.popularity[articles],
        "reward": clicked.astype(float),
        "batch": batch,
        "outcome_batch": pa.array(batch, mask=~clicked),
    }

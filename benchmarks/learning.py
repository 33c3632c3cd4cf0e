"""This times the way from a file to SQL, and from SQL to an active model, beside one pass of Vowpal Wabbit."""

import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import sqlalchemy as sa
from scipy.special import expit
from vowpalwabbit import Workspace

from benchmarks.commands import command
from benchmarks.common import Archive, header, row, timed, words
from recommender import Recommender
from recommender.simulation import news

HELD_OUT, MINUTE = 100_000, 30_000


def learning(arguments):
    """Print the times of an import, a refit, two refreshes and two analysts' queries."""
    with tempfile.TemporaryDirectory() as folder:
        archive, url = Archive(folder, 10_000), arguments.postgresql or f"sqlite:///{folder}/ours.db"
        command(url, "articles", "import", archive.articles)
        size = arguments.impressions or 3_000_000
        header(f"{size:,} impressions", "Seconds", "Note")
        seconds, peak = command(url, "log", "import", archive.log(size))
        row("`recommender log import`", f"{seconds:.1f}", f"{peak:,.0f} MB")
        ours, peak = command(url, "refit")

        profiles, (readers, articles, truth) = news.profile_attributes(), archive.sample(HELD_OUT)
        reading, one_pass, workspace = _peer(url, folder)
        lines = (
            f"|v {words(profiles[one])} |a {words({'article_id': f'a{other}', **archive.newsroom.attributes[other]})}"
            for one, other in zip(readers, articles, strict=True)
        )
        theirs = expit([workspace.predict(line) for line in lines])
        now = datetime.now(UTC)
        with Recommender(url, clock=lambda: now) as service:
            predicted = np.zeros(HELD_OUT)
            for reader in np.unique(readers):
                names = [f"a{one}" for one in articles[readers == reader]]
                predicted[readers == reader] = list(map(service.predict(profiles[reader], names).get, names))
            row(
                "`recommender refit`",
                f"{ours:.1f}",
                f"{peak:,.0f} MB; log loss {_loss(predicted, truth):.5f}, the truth's {_loss(truth, truth):.5f}",
            )
            row("Peer: reading the rows", f"{reading:.1f}", "")
            row(
                "Peer: one pass",
                f"{one_pass:.1f}",
                f"log loss {_loss(theirs, truth):.5f}",
            )
            row("Peer / ours", f"{(reading + one_pass) / ours:.1f}x", f"{one_pass / ours:.1f}x for its pass alone")
            warm = timed(service.refit)
            row("`Recommender.refit()`, without start-up", f"{warm:.1f}", f"{one_pass / warm:.1f}x for the pass alone")

            for name, minutes in (("one minute's traffic", 1), ("the same, and ten minutes not yet settled", 11)):
                for _ in range(minutes):
                    visits = archive.sample(MINUTE)[0]
                    answers = service.recommend_many(
                        {"user_id": f"{now}{n}", "user": profiles[one]} for n, one in enumerate(visits)
                    )
                    service.click([answer.items[0].impression_id for answer in answers[::12]])
                    now += timedelta(minutes=1)
                now += timedelta(minutes=10 if minutes == 1 else -0.5)
                row(f"`refresh()`: {name}", f"{timed(service.refresh):.1f}", f"{MINUTE:,} impressions a minute")
                if minutes == 1:
                    service.refit()  # learns how late those clicks came
        with sa.create_engine(url).connect() as analyst:
            hour = (
                f"SELECT count(*), sum(clicked) FROM impression_log WHERE shown_at > '{now - timedelta(hours=1):%F %T}'"
            )
            for name, query in (
                ("all of `daily_ctr`", "SELECT * FROM daily_ctr"),
                ("the last hour of `impression_log`", hour),
            ):
                row(f"SQL: {name}", f"{timed(lambda query=query: analyst.exec_driver_sql(query).all()):.2f}", "")


def _peer(url, folder):
    """Train the peer on the view's rows, looking up each article's words once. Return two times and its model."""
    with sa.create_engine(url).connect() as connection, open(f"{folder}/rows.vw", "w") as file:
        started, described = (
            time.perf_counter(),
            connection.exec_driver_sql(f"SELECT article_id, {', '.join(news.ARTICLES)} FROM articles"),
        )
        article = {one.article_id: words(one._asdict()) for one in described}
        visitor = cache(lambda *values: words(dict(zip(news.VISITORS, values, strict=True))))
        cursor = connection.connection.cursor()
        cursor.execute(f"SELECT clicked, article_id, {', '.join(news.VISITORS)} FROM impression_log")
        file.writelines(f"{2 * one[0] - 1} |v {visitor(*one[2:])} |a {article[one[1]]}\n" for one in cursor)
    reading, started = time.perf_counter() - started, time.perf_counter()
    Workspace(
        f"--data {folder}/rows.vw --loss_function logistic --quadratic va -b 22 -l 0.1 --quiet -f {folder}/model.vw"
    ).finish()
    return reading, time.perf_counter() - started, Workspace(f"-i {folder}/model.vw --testonly --quiet")


def _loss(predicted, truth):
    """Return the log loss expected under the true click rates, which is less noisy than under drawn clicks."""
    return -np.mean(truth * np.log(predicted) + (1 - truth) * np.log1p(-predicted))

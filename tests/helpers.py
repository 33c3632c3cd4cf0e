import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from recommender.bandit.features.attributes import canonical
from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.policies import POLICIES
from recommender.bandit.slates.layout import with_pins

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "recommender"]

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
postgresql_only = pytest.mark.parametrize("url", ["postgresql"], indirect=True)
_readers = itertools.count()


class Clock:
    def __init__(self):
        self.now = datetime(2026, 3, 14, 9, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **amount):
        self.now += timedelta(**amount)


class Sql:
    """An analyst's own connection."""

    def __init__(self, url):
        self.engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.dispose()

    def __call__(self, query, **parameters):
        with self.engine.connect() as connection:
            result = connection.execute(sa.text(query), parameters)
            return result.all() if result.returns_rows else None

    def one(self, query, **parameters):
        return self(query, **parameters)[0][0]

    def count(self, table):
        return self.one(f"SELECT count(*) FROM {table}")


def as_time(value):
    return value.astimezone(UTC) if isinstance(value, datetime) else datetime.fromisoformat(f"{value}Z")


def as_json(value):
    return json.loads(value) if isinstance(value, str) else value


def articles(count):
    return [{"id": f"a{n}", "attributes": {"category": ["news", "sports"][n % 2]}} for n in range(count)]


def traffic(service, clock, rate, requests=1000, users=({},), seed=0, **request):
    """Serve new readers, click with probability `rate(user, item)`, and let it all settle."""
    rng = np.random.default_rng(seed)
    sent = [{"user_id": f"r{next(_readers)}", "user": users[n % len(users)], **request} for n in range(requests)]
    shown = [
        (one["user"], item)
        for one, answer in zip(sent, service.recommend_many(sent), strict=True)
        for item in answer.items
    ]
    service.click([item.impression_id for user, item in shown if rng.random() < rate(user, item)])
    clock.advance(minutes=11)
    return shown


def counts_of(rows, catalogue=None, space=None):
    """From rows of (visitor attributes, article id, impressions, clicks[, position[, age in seconds]])."""
    rows = [(*row, *(1, 0)[len(row) - 4 :]) for row in rows]
    names = list(dict.fromkeys(row[1] for row in rows))
    tally = Tally(
        space or FeatureSpace(),
        lambda ids: [canonical(rows[one][0]) for one in ids],
        lambda ids: [(names[one], canonical((catalogue or {}).get(names[one], {}))) for one in ids],
    )
    impressions, clicks, position, age = np.array([row[2:] for row in rows], float).reshape(-1, 4).T
    tally.add(
        Events(
            np.arange(len(rows)),
            np.array([names.index(row[1]) for row in rows], int),
            position,
            age,
            impressions,
            clicks,
        )
    )
    return tally.counts()


def pool_of(catalogue, values=None):
    ones = np.ones(len(catalogue))
    return Pool(
        list(catalogue),
        [canonical(one) for one in catalogue.values()],
        ones if values is None else np.array(values),
        0 * ones,
    )


def by_segment(policy, attribute):
    """The options with which a policy can tell readers apart."""
    return {"segment": [attribute]} if "segment" in POLICIES[policy].__struct_fields__ else {}


def eventually(check, seconds=120):
    """Wait for something. The limit only ends a hang, and allows for a slow machine that other tests keep busy."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def environment(url, **settings):
    return os.environ | {
        f"RECOMMENDER_{name.upper()}": str(value) for name, value in {"database_url": url, **settings}.items()
    }


class Server:
    """`recommender serve` in a process group of its own."""

    def __init__(self, url, key, *arguments, **settings):
        self.key, self.port = key, free_port()
        self.log = Path(f"server-{self.port}.log").resolve()
        with self.log.open("wb") as log:
            command = [*COMMAND, "serve", "--port", str(self.port), *arguments]
            self.process = subprocess.Popen(
                command, env=environment(url, **settings), stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        try:
            eventually(self.ready)
        except BaseException as error:
            self.kill()
            error.add_note(self.log.read_text())
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def ready(self):
        with suppress(OSError):
            return self.call("GET", "/readyz")[0] == 200

    def call(self, method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            sent = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, sent, {"Authorization": f"Bearer {self.key}"})
            response = connection.getresponse()
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.getheader("Content-Type", "") else text


def laid_out(layout, chooser, whole, pins, rng):
    order, pinned = layout.order(chooser, whole, pins)
    [slate] = chooser.choose_many([order], rng)
    return with_pins(chooser, order, slate, pinned) if pinned else slate

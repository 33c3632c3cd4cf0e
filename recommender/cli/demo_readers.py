"""Simulate the demo's readers and auctions: twenty minutes of the past in Python, and then the present over HTTP."""

import json
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

import click
import msgspec
import numpy as np
from scipy.special import expit

from recommender.cli.demo_audience import Audience, Reader
from recommender.cli.demo_stories import APPEAL, catalogue, stories
from recommender.service import Recommender

PAST_MINUTES = 20
REFRESH_MINUTES = (1, 2, 3, 4, 6, 9, 12, 16, 20)  # of the past; one for each would keep the user waiting
EXPERIMENT_MINUTES = range(12, 18)
REQUESTS_A_SECOND = 8
VIEWS_A_SECOND = 3
BIDS_A_MINUTE = 8
CAMPAIGN = "subscriptions"


class Client:
    """A client calls the demo's server with an API key, and never through a proxy."""

    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: object = None) -> Any:
        """POST a body as JSON, or GET if there is none, and return the decoded answer."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Authorization": f"Bearer {self.key}"})
        with self._opener.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")


class SimulatedReaders:
    """These readers click, and compare their clicks with what random articles and the best ones would have earned."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(2)
        self._audience, self._ids = Audience(self._rng), list(catalogue())
        self._numbers = {id: number for number, id in enumerate(self._ids)}
        self._waiting, self._total, self._version = list[Reader](), 0, 0
        self._recent: list[tuple[bool, float, float]] = []

    def page_views(self, count: int) -> list[dict[str, str]]:
        """Return the reads of `count` readers, who each find a story to their taste by a search or a shared link."""
        reads = []
        for reader in self._audience.visitors(count):
            reader.read(number := self._rng.choice(len(self._ids), p=reader.rates / reader.rates.sum()))
            reads.append({"user_id": reader.id, "article_id": self._ids[number]})
        return reads

    def requests(self, count: int) -> list[dict[str, Any]]:
        """Return a request from each of `count` readers."""
        self._waiting = self._audience.visitors(count)
        self._total += count
        return [{"user_id": reader.id, "user": reader.attributes} for reader in self._waiting]

    def clicks(self, answers: Sequence[dict[str, Any]]) -> list[str]:
        """Return the ids of the impressions that are clicked, given the answers to the last requests."""
        clicked = []
        for reader, answer in zip(self._waiting, answers, strict=True):
            unread = reader.rates[reader.rates > 0]
            for item in answer["items"]:
                number = self._numbers.get(item["article_id"])  # they pass by an article that the user has put
                wanted, appeal = False, APPEAL.get(item["variant_id"], 1)
                if number is not None and (wanted := self._rng.random() < appeal * reader.rates[number]):
                    reader.read(number)
                    clicked.append(item["impression_id"])
                self._recent.append((wanted, unread.mean(), unread.max()))
        self._version = answers[-1]["model_version"]
        return clicked

    def seconds_read(self) -> float:
        """Draw the time that a reader spends on a story."""
        return round(self._rng.gamma(3, 20), 1)

    def wins(self, bid: float) -> bool:
        """Draw whether a bid earns a click."""
        return bool(self._rng.random() < expit(5 * (bid - 0.9)))

    def report(self, label: str) -> None:
        """Print a line for the traffic since the last one."""
        if self._recent:
            ours, random, best = np.mean(self._recent, axis=0)
            rates, bar = f"{ours:7.1%} {random:7.1%} {best:7.1%}", "#" * round(30 * ours / best)
            click.echo(f"{label:>7} {self._total:8,} {self._version:6} {rates}  {bar}")
        self._recent = []


def play_the_past(readers: SimulatedReaders, site_url: str, settings: dict[str, Any]) -> str:
    """Simulate the past on a fast clock, so that the dashboard has something to show, and return an admin key."""
    now = datetime.now(UTC) - timedelta(minutes=PAST_MINUTES)
    click.echo(f"Playing the last {PAST_MINUTES} minutes of a simulated news site, from a model that knows nothing.\n")
    click.echo(" minute   visits  model     CTR  random    best")
    with Recommender(clock=lambda: now, **settings) as service:
        service.put_articles(stories(site_url))
        service.campaigns.put(CAMPAIGN, revenue=2.5, min_bid=0.05, max_bid=2, daily_budget=5000)
        for minute in range(PAST_MINUTES):
            if minute == EXPERIMENT_MINUTES.start:
                service.experiments.start("versus newest first", [service.settings.policy], control=0.2)
            elif minute == EXPERIMENT_MINUTES.stop:
                service.experiments.stop()
            service.record_reads(readers.page_views(60 * VIEWS_A_SECOND))
            answers = service.recommend_many(readers.requests(60 * REQUESTS_A_SECOND))
            service.click(clicked := readers.clicks(msgspec.to_builtins(answers)))
            for impression in clicked:
                service.outcome(impression, "read_seconds", readers.seconds_read())
            for _ in range(BIDS_A_MINUTE):
                bid = service.campaigns.bid(CAMPAIGN)
                service.campaigns.outcome(bid.bid_id, readers.wins(bid.bid))
            now += timedelta(minutes=1)
            if minute + 1 in REFRESH_MINUTES:
                readers.report(str(minute + 1))
                service.run_job("refresh")
                service.run_job("bidding")
        return service.keys.create("admin", "demo")


def visit(readers: SimulatedReaders, client: Client, seconds: float) -> None:
    """Send traffic to the server in real time, for that many seconds. While it does not answer, keep trying."""
    started, failing = time.monotonic(), False
    for second in range(int(seconds)):
        try:
            _read_and_click(readers, client)
            if second % (60 // BIDS_A_MINUTE) == 0:
                _bid(readers, client)
        except (OSError, HTTPException) as error:
            if not failing:
                click.echo(f"The readers cannot use the service, and keep trying: {getattr(error, 'reason', error)}")
            failing = True
        else:
            if failing:
                click.echo("The service answers again.")
            failing = False
        time.sleep(max(started + second + 1 - time.monotonic(), 0))
        if second % 180 == 179:
            readers.report(str(PAST_MINUTES + (second + 1) // 60))
    readers.report("end")


def _read_and_click(readers: SimulatedReaders, client: Client) -> None:
    """Send a second's page views, requests, clicks and reading times."""
    client.call("/v1/reads", {"reads": readers.page_views(VIEWS_A_SECOND)})
    answers = client.call("/v1/recommendations/batch", {"requests": readers.requests(REQUESTS_A_SECOND)})["answers"]
    for impression in readers.clicks(answers):
        client.call("/v1/clicks", {"impression_id": impression})
        outcome = {"impression_id": impression, "name": "read_seconds", "value": readers.seconds_read()}
        client.call("/v1/outcomes", outcome)


def _bid(readers: SimulatedReaders, client: Client) -> None:
    try:
        bid = client.call(f"/v1/campaigns/{CAMPAIGN}/bids", {})
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.CONFLICT:  # the user has lowered its budget
            return
        raise
    client.call(f"/v1/bids/{bid['bid_id']}/outcome", {"clicked": readers.wins(bid["bid"])})

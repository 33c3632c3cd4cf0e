"""Plays policies on a simulated site over several seeds, in parallel, and sums up how they did."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from recommender.errors import InvalidInput, quoted
from recommender.policies import make_policy
from recommender.simulation.agent import Agent
from recommender.simulation.site import Site, Tick

CURVE_POINTS = 100

_served: Any = None  # in a worker: the count of requests that all workers share


class Player(Protocol):
    def choose(self, tick: Tick, count: int) -> np.ndarray: ...

    def learn(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> None: ...


@dataclass(frozen=True)
class Run:
    """Clicks are expected ones, given what was shown: they have the same mean as those drawn, and less noise."""

    impressions: int
    clicks: float
    random_clicks: float
    regret: np.ndarray  # clicks lost so far against the best slates, at each of `curve_requests`
    slowest_ms: tuple[float, float]
    tuned: float | None


@dataclass(frozen=True)
class Interval:
    """A mean over seeds, and its 95% confidence interval if there are several."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> "Interval":
        mean, count = float(np.mean(values)), len(values)
        if count == 1:
            return cls(mean, None, None)
        half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
        return cls(mean, mean - half, mean + half)


@dataclass(frozen=True)
class Result:
    policy: str
    ctr: Interval
    lift: Interval  # clicks over those of random slates
    regret: Interval
    clicks_by_seed: list[float]
    regret_curve: list[float]
    slowest_choosing_ms: float  # processor time, for all the requests of one tick
    slowest_learning_ms: float
    tuned_by_seed: list[float | None]


def parse_options(pairs: Sequence[str], field: str) -> dict[str, Any]:
    """From `name=value` texts. A value is JSON if it can be; `a+b` is a list of names."""
    options: dict[str, Any] = {}
    for name, equals, text in (pair.partition("=") for pair in pairs):
        if not equals:
            raise InvalidInput(f"write {quoted(name)} as NAME=VALUE", field)
        try:
            options[name] = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            options[name] = text.split("+") if "+" in text else text
    return options


def parse_policy(text: str) -> tuple[str, dict[str, Any]]:
    """From `name` or `name:option=value,option=value`."""
    name, _, options = text.partition(":")
    return name, parse_options(options.split(",") if options else [], "policy")


def curve_requests(site: Site) -> np.ndarray:
    return np.unique(np.ceil(np.linspace(0, site.requests, CURVE_POINTS + 1)[1:]).astype(int))


def play(site: Site, name: str, options: Mapping[str, Any], seed: int, tunes: bool = False) -> Run:
    policy = make_policy(name, options)
    knob = policy.knob()
    tunes = tunes and knob is not None and options.get(knob.option) is None
    return run(site, lambda rng: Agent(policy, site.profiles(), rng, site.keeps_log, tunes), seed)


def run(site: Site, make_player: Callable[[np.random.Generator], Player], seed: int) -> Run:
    """With one seed, every player meets the same articles and readers, and the same luck."""
    world, luck, whims = np.random.default_rng(seed).spawn(3)
    agent, exposures = make_player(whims), site.exposures()
    losses, clicks, random_clicks, slowest = [], 0.0, 0.0, (0.0, 0.0)
    for tick in site.ticks(world):
        started = time.thread_time()
        columns = agent.choose(tick, len(exposures))
        chosen = time.thread_time()
        offered = (
            columns if tick.candidates is None else (tick.candidates[:, None, :] == columns[..., None]).argmax(axis=2)
        )
        rates = np.take_along_axis(tick.rates, offered, axis=1) * exposures
        agent.learn(tick, columns, luck.random(rates.shape) < rates)
        slowest = max(slowest[0], 1000 * (chosen - started)), max(slowest[1], 1000 * (time.thread_time() - chosen))
        losses.append(np.sort(tick.rates, axis=1)[:, ::-1][:, : len(exposures)] @ exposures - rates.sum(axis=1))
        clicks, random_clicks = clicks + rates.sum(), random_clicks + tick.rates.mean(axis=1).sum() * exposures.sum()
        if _served is not None:
            with _served.get_lock():
                _served.value += len(rates)
    regret = np.concatenate(losses).cumsum()[curve_requests(site) - 1]
    tuned = agent.tuned if isinstance(agent, Agent) else None
    return Run(site.requests * len(exposures), float(clicks), float(random_clicks), regret, slowest, tuned)


def compare(
    site: Site,
    policies: Sequence[str],
    seeds: Sequence[int],
    tunes: bool = False,
    workers: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Result]:
    """`policies` are as for `parse_policy`. Each run has one thread."""
    parsed = {text: parse_policy(text) for text in policies}
    for name, options in parsed.values():
        make_policy(name, options)
    context = multiprocessing.get_context("spawn")
    served, total = context.Value("q", 0), len(parsed) * len(seeds) * site.requests
    with ProcessPoolExecutor(workers, context, _start_worker, (served,)) as pool:
        futures = {text: [pool.submit(play, site, *one, seed, tunes) for seed in seeds] for text, one in parsed.items()}
        try:
            while wait([future for some in futures.values() for future in some], timeout=0.2).not_done:
                progress(served.value, total)
        except BaseException:
            for process in multiprocessing.active_children():
                process.terminate()
            raise
    return [summed_up(text, [future.result() for future in some]) for text, some in futures.items()]


def _start_worker(served: Any) -> None:
    global _served
    _served = served
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends them
    threadpool_limits(1)


def summed_up(policy: str, runs: list[Run]) -> Result:
    return Result(
        policy,
        Interval.of([one.clicks / one.impressions for one in runs]),
        Interval.of([one.clicks / one.random_clicks for one in runs]),
        Interval.of([one.regret[-1] for one in runs]),
        [one.clicks for one in runs],
        np.mean([one.regret for one in runs], axis=0).round(3).tolist(),
        round(max(one.slowest_ms[0] for one in runs), 1),
        round(max(one.slowest_ms[1] for one in runs), 1),
        [one.tuned for one in runs],
    )

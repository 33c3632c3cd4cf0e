"""This module plays policies on a simulated site or market over several seeds, in parallel, and sums them up."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.bandit.readers.history import MOST_READS
from recommender.bandit.training.tuning import free_hyperparameter
from recommender.bidding.market import RHO_SHARES, Example, Market, MarketRun, share_of_oracle
from recommender.bidding.market import play as play_market
from recommender.bidding.strategy import Strategy
from recommender.errors import InvalidInput, quoted
from recommender.simulation.agent import Agent
from recommender.simulation.memories import ReaderMemories
from recommender.simulation.site import Site, Tick

K = TypeVar("K")
T = TypeVar("T")

CURVE_POINTS = 100

_served: Any = None  # in a worker: the count of requests that all workers share


class Player(Protocol):
    """A player is anything that chooses slates and learns from their clicks."""

    def choose(self, tick: Tick, count: int) -> np.ndarray:
        """Return the (requests, count) columns of the pool to show."""

    def learn(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> None:
        """Learn from the (requests, count) columns that were shown, and their clicks."""


@dataclass(frozen=True)
class PlayedRun:
    """This says how one player did with one seed.

    Clicks are expected ones, given what was shown: they have the same mean as those drawn, and less noise.
    """

    impressions: int
    clicks: float
    random_clicks: float
    regret: np.ndarray  # clicks lost so far against the best slates, at each of `curve_requests`
    slowest_ms: tuple[float, float]
    tuned: float | None


@dataclass(frozen=True)
class MeanOverSeeds:
    """This is a mean over seeds, with its 95% confidence interval if there are several."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> "MeanOverSeeds":
        """Return the mean of (seeds,) values, with Student's interval."""
        mean, count = float(np.mean(values)), len(values)
        if count == 1:
            return cls(mean, None, None)
        half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
        return cls(mean, mean - half, mean + half)

    def shown(self, style: str) -> str:
        """Return the mean and the interval's half-width as text, in a format such as `.2f`."""
        width = "" if self.high is None else f" +/- {self.high - self.value:{style.lstrip('+')}}"
        return f"{self.value:{style}}{width}"


@dataclass(frozen=True)
class Result:
    """This says how one policy did over all seeds."""

    policy: str
    ctr: MeanOverSeeds
    lift: MeanOverSeeds  # how many more clicks than random slates get, as a share of theirs
    regret: MeanOverSeeds
    clicks_by_seed: list[float]
    regret_curve: list[float]
    slowest_choosing_ms: float  # processor time, for all the requests of one tick
    slowest_learning_ms: float
    tuned_by_seed: list[float | None]


@dataclass(frozen=True)
class BiddingResult:
    """This says how one bidding policy did. Profits and regret are means for one true curve."""

    policy: str
    profit: float
    oracle_profit: float
    share: MeanOverSeeds
    share_by_seed: list[float]
    regret_curve: list[float]
    rho: float | None
    share_by_rho: dict[float, float]  # in tuning
    example: Example

    @classmethod
    def of(
        cls, policy: str, market: Market, strategy: Strategy, trials: list[MarketRun], tuning: dict[float, float]
    ) -> "BiddingResult":
        """Sum up a policy's runs, which are in order of seed and then of true curve."""
        shares = [share_of_oracle(trials[n : n + market.truths]) for n in range(0, len(trials), market.truths)]
        profit, oracle = np.mean([(one.profit, one.oracle_profit) for one in trials], axis=0).tolist()
        regret = np.mean([one.regret for one in trials], axis=0).tolist()
        share = MeanOverSeeds.of(shares)
        return cls(policy, profit, oracle, share, shares, regret, strategy.rho, tuning, trials[0].example)


def parse_options(pairs: Sequence[str], field: str) -> dict[str, Any]:
    """Parse `name=value` texts. A value is JSON if it can be; `a+b` is a list of names."""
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
    """Parse `name` or `name:option=value,option=value` into a name and options."""
    name, _, options = text.partition(":")
    return name, parse_options(options.split(",") if options else [], "policy")


def curve_requests(site: Site) -> np.ndarray:
    """Return the numbers of requests at which regret is recorded."""
    return np.unique(np.ceil(np.linspace(0, site.requests, CURVE_POINTS + 1)[1:]).astype(int))


def play(site: Site, name: str, options: Mapping[str, Any], seed: int, tunes: bool = False) -> PlayedRun:
    """Play one of the service's policies on a site, with one seed."""
    policy, reader_history = _policy_and_history(name, options)
    tunes = tunes and free_hyperparameter(policy, options) is not None
    return run(site, lambda rng: Agent(policy, site.profiles(), rng, site.keeps_log, tunes, reader_history), seed)


def _policy_and_history(name: str, options: Mapping[str, Any]) -> tuple[Policy, int]:
    """Return a policy and its `reader_history`, a setting of the service that is written here among its options."""
    own = dict(options)
    reads = own.pop("reader_history", MOST_READS)
    if type(reads) is not int or reads < 0:
        raise InvalidInput("must be a whole number, 0 or more", "policy_options.reader_history")
    return make_policy(name, own), reads


def run(site: Site, make_player: Callable[[np.random.Generator], Player], seed: int) -> PlayedRun:
    """Play any player on a site. With one seed, every player meets the same articles, readers and luck.

    Nobody clicks what they have read, so the best slate and a random one are both made of what this player's readers
    have left unread.
    """
    world, luck, player_rng = np.random.default_rng(seed).spawn(3)
    player, exposures, memories = make_player(player_rng), site.exposures(), ReaderMemories()
    losses, clicks, random_clicks, slowest = [], 0.0, 0.0, (0.0, 0.0)
    for tick in site.ticks(world):
        unread = memories.unread(tick)
        truth, started = tick.rates * unread, time.thread_time()
        columns = player.choose(tick, len(exposures))
        chosen = time.thread_time()
        offered = columns
        if tick.candidates is not None:
            offered = (tick.candidates[:, None, :] == columns[..., None]).argmax(axis=2)
        rates = np.take_along_axis(truth, offered, axis=1) * exposures
        player.learn(tick, columns, clicked := luck.random(rates.shape) < rates)
        slowest = max(slowest[0], 1000 * (chosen - started)), max(slowest[1], 1000 * (time.thread_time() - chosen))
        memories.click(tick, columns, clicked)
        losses.append(np.sort(truth, axis=1)[:, ::-1][:, : len(exposures)] @ exposures - rates.sum(axis=1))
        clicks, random_clicks = clicks + rates.sum(), random_clicks + _random_clicks(truth, unread, exposures)
        _advance(len(rates))
    regret = np.concatenate(losses).cumsum()[curve_requests(site) - 1]
    tuned = player.tuned if isinstance(player, Agent) else None
    return PlayedRun(site.requests * len(exposures), float(clicks), float(random_clicks), regret, slowest, tuned)


def _random_clicks(truth: np.ndarray, unread: np.ndarray, exposures: np.ndarray) -> float:
    """Return the expected clicks on random slates of unread articles, given (requests, offered) arrays."""
    left = np.maximum(unread.sum(axis=1), 1)
    filled = exposures.cumsum()[np.minimum(left, len(exposures)) - 1]
    return float(truth.sum(axis=1) / left @ filled)


def compare(
    site: Site,
    policies: Sequence[str],
    seeds: Sequence[int],
    tunes: bool = False,
    workers: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Result]:
    """Play each policy, written as for `parse_policy`, with each seed. Each run has one thread."""
    parsed = {text: parse_policy(text) for text in policies}
    for name, options in parsed.values():
        _policy_and_history(name, options)
    with _Workers(workers, len(parsed) * len(seeds) * site.requests, progress) as pool:
        runs = pool.run(play, {text: [(site, *one, seed, tunes) for seed in seeds] for text, one in parsed.items()})
    return [summed_up(text, played) for text, played in runs.items()]


def compare_bidders(
    market: Market,
    policies: Sequence[str],
    seeds: Sequence[int],
    workers: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[BiddingResult]:
    """Play each bidding policy with each seed.

    Excitation without a rho is tuned first, on true curves that it is not then judged on.
    """
    market.check()
    parsed = {text: parse_policy(text) for text in policies}
    strategies = {text: market.strategy({**options, "policy": name}) for text, (name, options) in parsed.items()}
    trying = {
        (text, share * one.reach): msgspec.structs.replace(one, rho=share * one.reach)
        for text, one in strategies.items()
        for share in (RHO_SHARES if one.policy == "excitation" and one.rho is None else ())
    }
    total = (len(trying) + len(strategies)) * len(seeds) * market.truths * market.auctions

    def runs(these: Mapping[K, Strategy], first: int) -> dict[K, list[tuple[Any, ...]]]:
        numbers = range(first, first + market.truths)
        return {key: [(market, one, seed, n) for seed in seeds for n in numbers] for key, one in these.items()}

    tuning: dict[str, dict[float, float]] = {text: {} for text in strategies}
    with _Workers(workers, total, progress) as pool:
        for (text, rho), trials in pool.run(_bid, runs(trying, market.truths)).items():
            tuning[text][rho] = share_of_oracle(trials)
            strategies[text] = trying[text, max(tuning[text], key=tuning[text].__getitem__)]
        played = pool.run(_bid, runs(strategies, 0))
    return [BiddingResult.of(text, market, strategies[text], played[text], tuning[text]) for text in strategies]


def _bid(market: Market, strategy: Strategy, seed: int, number: int) -> MarketRun:
    trial = play_market(market, strategy, seed, number)
    _advance(market.auctions)
    return trial


class _Workers(ProcessPoolExecutor):
    """These processes report their progress through one shared count."""

    def __init__(self, workers: int | None, total: int, progress: Callable[[int, int], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self._served, self._total, self._progress = context.Value("q", 0), total, progress
        super().__init__(workers, context, _start_worker, (self._served,))

    def run(self, work: Callable[..., T], arguments: Mapping[K, list[tuple[Any, ...]]]) -> dict[K, list[T]]:
        futures = {key: [self.submit(work, *one) for one in some] for key, some in arguments.items()}
        try:
            while wait([future for some in futures.values() for future in some], timeout=0.2).not_done:
                self._progress(self._served.value, self._total)
        except BaseException:
            for process in multiprocessing.active_children():
                process.terminate()
            raise
        return {key: [future.result() for future in some] for key, some in futures.items()}


def _advance(requests: int) -> None:
    if _served is not None:
        with _served.get_lock():
            _served.value += requests


def _start_worker(served: Any) -> None:
    global _served
    _served = served
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends them
    threadpool_limits(1)


def summed_up(policy: str, runs: list[PlayedRun]) -> Result:
    """Sum up one policy's runs over the seeds."""
    return Result(
        policy,
        MeanOverSeeds.of([one.clicks / one.impressions for one in runs]),
        MeanOverSeeds.of([one.clicks / one.random_clicks - 1 for one in runs]),
        MeanOverSeeds.of([one.regret[-1] for one in runs]),
        [one.clicks for one in runs],
        np.mean([one.regret for one in runs], axis=0).round(3).tolist(),
        round(max(one.slowest_ms[0] for one in runs), 1),
        round(max(one.slowest_ms[1] for one in runs), 1),
        [one.tuned for one in runs],
    )

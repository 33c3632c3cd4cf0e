"""This measures ranking by an objective through the real service, and how often the reports' intervals hold."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.common import header, row
from recommender import Recommender
from recommender.bandit.outcomes.credibility import event_size
from recommender.evaluation import estimate, sequential
from recommender.simulation.comparing import MeanOverSeeds

SEEDS = (1, 2, 3)
START = datetime(2026, 1, 1, tzinfo=UTC)
CLICKS, READING = {"click": 1}, {"click": 1, "read_seconds": 0.1}


@dataclass(frozen=True)
class Story:
    """A story is live for some hours. Those who click it read for `seconds` on average."""

    id: str
    category: str
    ctr: float
    seconds: float
    since: float = 0
    until: float = np.inf

    @property
    def worth(self):
        """Return what an impression is expected to earn under the objective `READING`."""
        return self.ctr * (1 + READING["read_seconds"] * self.seconds)


def at_once(hour):
    return hour


def a_day_late(hour):
    return hour + 24


def each_night(hour):
    """Return the hour at which a job that runs at 03:00 sends the outcomes of the day before."""
    return hour // 24 * 24 + 27


@dataclass(frozen=True)
class Site:
    """A site serves new readers at each step, and reports the seconds for which those who click read."""

    stories: list[Story]
    hours: int
    step: int = 1  # hours
    requests: int = 300  # at each step
    arrival: Callable[[float], float] = at_once
    stray: tuple[str, float, int] | None = (
        None  # an outcome's name and value, and how often the worst story shown has it
    )

    def play(self, objective, seed):
        """Return the stories that were shown at each step."""
        rng, now, due, shown = np.random.default_rng(seed), START, [], []
        stories, strays = {one.id: one for one in self.stories}, self.stray[2] if self.stray else 0
        with Recommender("sqlite://", clock=lambda: now, seed=seed, objective=objective, reader_history=0) as service:
            service.put_articles(map(_article, self.stories))
            for hour in range(0, self.hours, self.step):
                now = START + timedelta(hours=hour)
                service.refresh()
                answers = service.recommend_many([{"user_id": f"{hour}-{n}"} for n in range(self.requests)])
                served = [(item.impression_id, stories[item.article_id]) for one in answers for item in one.items]
                clicked = [(name, story) for name, story in served if rng.random() < story.ctr]
                service.click([name for name, _ in clicked])
                for name, story in clicked:
                    seconds = story.seconds * rng.lognormal(-0.5, 1)
                    heapq.heappush(due, (self.arrival(hour), name, "read_seconds", seconds))
                worst = min((story for _, story in served), key=lambda one: one.worth)
                for name in [name for name, story in served if story is worst][:strays]:
                    heapq.heappush(due, (hour, name, *self.stray[:2]))
                    strays -= 1
                while due and due[0][0] <= hour:
                    service.outcome(*heapq.heappop(due)[1:])
                shown.append([story for _, story in served])
        return shown

    def earned(self, shown):
        """Return what the second half's impressions were worth, as a share of always showing the best story."""
        hours = range(0, self.hours, self.step)[len(shown) // 2 :]
        best = [max(one.worth for one in self.stories if one.since <= hour < one.until) for hour in hours]
        return share(shown, lambda one: one.worth) / np.mean(best)


def share(shown, measure):
    """Return the mean of some measure of the stories that were shown in the second half."""
    return np.mean([measure(story) for step in shown[len(shown) // 2 :] for story in step])


def newsroom(seed, hours):
    """Return a story for every three hours, each live for two days. A quarter are clickbait, in every category."""
    rng, stories = np.random.default_rng([seed, hours]), []
    for number, hour in enumerate(range(-45, hours, 3)):
        category, bait = rng.integers(3), rng.random() < 0.25
        ctr = (0.2 if bait else 0.1) * rng.lognormal(0, 0.25)
        seconds = (30, 60, 120)[category] * (0.1 if bait else 1) * rng.lognormal(0, 0.3)
        name = f"{'bait' if bait else 'story'}-{number}"
        stories.append(Story(name, ("news", "sports", "features")[category], ctr, seconds, hour, hour + 48))
    return stories


def _article(story):
    times = {"published_at": story.since, "expires_at": min(story.until, 10_000)}
    article = {name: START + timedelta(hours=hour) for name, hour in times.items()}
    return article | {"id": story.id, "attributes": {"category": story.category}}


def _mean(values):
    mean = MeanOverSeeds.of(np.array(values))
    return f"{mean.value:.0%} ({min(values):.0%} to {max(values):.0%})"


def ranking():
    """Print what each objective earns on news sites, with outcomes that are prompt, late or stray."""
    paying = READING | {"paid": 1}
    header("Objective and outcomes", "Share of the best possible", "Clickbait shown", "Stories under a day old shown")
    for label, objective, options in (
        ("Clicks alone", CLICKS, {}),
        ("Clicks and seconds read", READING, {}),
        ("One of the worst story's readers reads for 10^9 seconds", READING, {"stray": ("read_seconds", 1e9, 1)}),
        ("Five of its readers pay 100 each, and nobody else pays", paying, {"stray": ("paid", 100, 5)}),
        ("Every outcome comes 24 hours late", READING, {"arrival": a_day_late}),
        ("A job sends each day's outcomes at 03:00", READING, {"arrival": each_night}),
    ):
        figures = []
        for seed in SEEDS:
            site = Site(newsroom(seed, 96), 96, step=4, requests=500, **options)
            shown = site.play(objective, seed)
            young = [[step * site.step - one.since < 24 for one in stories] for step, stories in enumerate(shown)]
            figures.append((site.earned(shown), share(shown, lambda one: "bait" in one.id), share(young, bool)))
        row(label, *map(_mean, zip(*figures, strict=True)))


TAILS = {
    "Seconds read: 10% have one, log-normal with sigma 1": lambda rng, n: (
        (rng.random(n) < 0.1) * rng.lognormal(-0.5, 1, n)
    ),
    "Payments: 1%, log-normal with sigma 1.5": lambda rng, n: (
        (rng.random(n) < 0.01) * rng.lognormal(-1.125, 1.5, n) * 10
    ),
    "Payments: 1%, Pareto with index 1.5": lambda rng, n: (rng.random(n) < 0.01) * (1 + rng.pareto(1.5, n)) * 10 / 3,
}  # Each has the mean 0.1.


def coverage(amounts, rng, runs, size=5000):
    """Return how often `evaluate`'s interval holds the mean, and how often a plain Student's interval does."""
    held = np.zeros(2)
    for _ in range(runs):
        rewards, targets = 100 * amounts(rng, size), np.where(rng.random(size) < 0.5, 0.9, 0.1)
        found = estimate(rewards, np.full(size, 0.5), targets).estimates["ips"]
        error = (2 * targets * rewards).std(ddof=1) / size**0.5
        held += found.low <= 10 <= found.high, abs(found.value - 10) <= 1.96 * error
    return held / runs


def false_alarms(amounts, rng, runs, looks=20):
    """Return how often an arm with a tenth of the readers is ever told from an equal arm with the rest."""
    alarms = 0
    for _ in range(runs):
        arm, control = amounts(rng, 100 * looks), amounts(rng, 900 * looks)
        parts = ((arm[: 100 * look], control[: 900 * look]) for look in range(1, looks + 1))
        gaps = (
            sequential.compare(*map(sequential.Moments.of, two), 1, event_size(np.append(*two)))[0] for two in parts
        )
        alarms += any(gap and not gap.low <= 0 <= gap.high for gap in gaps)
    return alarms / runs


def outcomes(arguments):
    """Print the figures of ranking by an objective, and those of the intervals."""
    ranking()
    print()
    header("Outcome", "`evaluate` holds the truth", "Student's interval alone", "False alarms in 20 looks")
    for label, amounts in TAILS.items():
        rng = np.random.default_rng(0)
        row(label, *(f"{one:.1%}" for one in (*coverage(amounts, rng, 2000), false_alarms(amounts, rng, 1000))))

"""What a first day's clicks cost as a share of the budget, when only clicks are reported, and late."""

import math

import numpy as np
from scipy.special import expit

from benchmarks.common import header, row
from recommender.bidding import Bidder
from recommender.bidding.budget import Allowance
from recommender.runtime.clock import DAY, MINUTE
from recommender.simulation.budget_day import share_spent

HOUR = 60 * MINUTE
DAYS = 30  # for each row, with the delays in turn
MANY = 10**6
DELAYS = [
    lambda now, rng: MINUTE,
    lambda now, rng: 20 * MINUTE,
    lambda now, rng: 2 * HOUR,
    lambda now, rng: rng.uniform(MINUTE, 2 * HOUR),
    lambda now, rng: MINUTE if now < DAY / 2 else 2 * HOUR,
]
TRAFFIC = {
    "Two a minute": [(now, 2) for now in range(0, DAY, MINUTE)],
    "Plenty": [(now, MANY) for now in range(0, DAY, 5 * MINUTE)],
    "Plenty from 09:00": [(now, MANY) for now in range(9 * HOUR, DAY, 5 * MINUTE)],
    "Plenty from 09:00 to 17:00": [(now, MANY) for now in range(9 * HOUR, 17 * HOUR, 5 * MINUTE)],
    "A burst every 3 hours": [(now, MANY) for now in range(0, DAY, 3 * HOUR)],
}


class FullPrice(Allowance):
    """Holds the whole price of every open bid, and takes no risk."""

    def _worth_the_risk(self, price):
        return False


class QuantileOnly(Allowance):
    """Holds a high quantile of what the open bids will cost, with no schedule."""

    def _scheduled(self):
        return math.inf


def budget(arguments):
    header("Click rate", "Budget, in clicks", "Auctions", "Spent", "Full price alone", "No schedule")
    for rate, clicks, traffic in [
        (0.6, 36, "Two a minute"),
        (0.6, 5000, "A burst every 3 hours"),
        (0.15, 100, "Two a minute"),
        (0.03, 36, "Two a minute"),
        (0.05, 2000, "Plenty"),
        (0.01, 200, "A burst every 3 hours"),
        (0.005, 100, "Plenty"),
        (0.005, 36, "Plenty"),
        (0.03, 200, "Plenty from 09:00"),
        (0.03, 36, "Plenty from 09:00"),
        (0.03, 200, "Plenty from 09:00 to 17:00"),
    ]:
        row(percent(rate), f"{clicks:,}", traffic, *by_rule(clicks, traffic, rate, rate, DELAYS))
    print()
    header("Click rate", "Delay", "Auctions", "Spent", "Full price alone", "No schedule")
    for before, after, minutes, traffic in [
        (0.3, 0.9, 120, "Plenty"),
        (0.5, 0.02, 120, "Plenty"),
        (0.03, 0.09, 120, "Plenty"),
        (0.03, 0.09, 120, "A burst every 3 hours"),
        (0.03, 0.3, 20, "Plenty"),
        (0.03, 0.3, 120, "Plenty"),
        (0.03, 0.3, 120, "A burst every 3 hours"),
    ]:
        cells = by_rule(300, traffic, before, after, [lambda now, rng, minutes=minutes: minutes * MINUTE])
        row(f"{percent(before)}, then {percent(after)}", f"{minutes} min", traffic, *cells)
    print()
    header("Click curve", "Budget", "Spent")
    for name, top, steepness, midpoints in [
        ("Steepness 4 to 40", 1.0, (4, 40), (2, 9.5)),
        ("Steepness 40 to 400", 1.0, (40, 400), (5, 9.5)),
        ("Levels off at 2%", 0.02, (4, 40), (2, 7)),
    ]:
        for amount in (300, 3000):
            row(name, f"{amount:,}", spread([learning(amount, top, steepness, midpoints, n) for n in range(DAYS)]))


def by_rule(clicks, traffic, before, after, delays):
    """The click rate changes at a time that is spread over the day."""

    def spent(rule, number):
        def rate(now, price):
            return before if now < (number + 0.5) / DAYS * DAY else after

        delay, rng = delays[number % len(delays)], np.random.default_rng([clicks, number])
        return share_spent(clicks, TRAFFIC[traffic], rate, delay, rng, rule=rule)

    return [spread([spent(rule, number) for number in range(DAYS)]) for rule in (Allowance, FullPrice, QuantileOnly)]


def learning(amount, top, steepness, midpoints, number):
    """A default bidder sets the prices, from 0 to 10."""
    rng = np.random.default_rng([amount, number])
    slope, midpoint = np.exp(rng.uniform(*np.log(steepness))) / 10, rng.uniform(*midpoints)

    def rate(now, price):
        return top * expit(slope * (price - midpoint))

    traffic = [(now, 300) for now in range(0, DAY, 5 * MINUTE)]  # bounded, as a bid of 0 always fits
    return share_spent(amount, traffic, rate, DELAYS[number % len(DELAYS)], rng, Bidder(seed=number))


def spread(shares):
    return f"{np.mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def percent(rate):
    return f"{100 * rate:g}%"

"""How often a reported uplift segment holds a group with no effect, and how often a real one is found."""

import re

import numpy as np

from benchmarks.common import header, row
from recommender.uplift import analyse

CITIES = ["York", "Leeds", "Bath", "Hull", "Ely", "Derby", "Wells", "Ripon"]

# Each has its rows, whether its outcome is 0 or 1, and its effect: in standard deviations of the noise, or as a rate.
TRIALS = {
    "One plan of three": (200, False, lambda c: 3.0 * (c["plan"] == "gold")),
    "Three cities of eight": (2000, False, lambda c: 0.8 * np.isin(c["city"], CITIES[:3])),
    "All cities but one": (4000, False, lambda c: 0.8 * (c["city"] != "Ely")),
    "Over an age": (2000, False, lambda c: 0.8 * (c["age"] > 50)),
    "A band of income": (4000, False, lambda c: 0.8 * (abs(c["income"] - 3000) < 700)),
    "Two plans, over an age": (4000, False, lambda c: 0.8 * (c["age"] > 40) * (c["plan"] != "free")),
    "A plan gains, and two cities of another lose": (
        4000,
        False,
        lambda c: 0.8 * (c["plan"] == "gold") - 1.0 * (c["plan"] == "free") * np.isin(c["city"], CITIES[:2]),
    ),
    "Four cities, over an age, 0/1": (10_000, True, lambda c: 0.2 * (c["age"] > 40) * np.isin(c["city"], CITIES[:4])),
    "Three cities, faint": (2000, False, lambda c: 0.45 * np.isin(c["city"], CITIES[:3])),
}


def planted(name, seed):
    """Columns, treated flags, outcomes and true effects."""
    (rows, binary, effect), rng = TRIALS[name], np.random.default_rng(seed)
    columns = {
        "city": rng.choice(CITIES, rows),
        "plan": rng.choice(["free", "gold", "trial"], rows),
        "age": rng.integers(18, 80, rows),
        "income": rng.normal(3000, 1000, rows),
    }
    treated, effects = rng.random(rows) < 0.5, effect(columns)
    mean = columns["age"] / 200 + treated * effects
    return columns, treated, rng.random(rows) < mean if binary else mean + rng.normal(size=rows), effects


def meets(rule, columns):
    """Which rows meet a rule, as a person would read it."""
    inside = np.ones(len(columns["age"]), bool)
    for part in rule.split(" and ") if rule != "everyone" else []:
        if named := re.fullmatch(r"(\w+) is (not|neither)?(.*)", part):
            inside &= np.isin(columns[named[1]], re.findall(r"'(\w+)'", named[3])) != bool(named[2])
        else:
            low, name, above, high = re.fullmatch(r"(?:(\S+) < )?(\w+) (?:> (\S+)|<= (\S+))", part).groups()
            inside &= (columns[name] > float(low or above or "-inf")) & (columns[name] <= float(high or "inf"))
    return inside


def judged(name, seed, method):
    """Count the claims and the wrong ones, and give the share of affected rows found and whether the intervals held.

    A claim is wrong if even one row in its segment lacks the effect.
    """
    columns, treated, outcomes, effects = planted(name, seed)
    claims, wrong, found, held = 0, 0, np.zeros(len(effects), bool), True
    for segment in analyse(columns, treated, outcomes, method, seed).report.segments:
        if segment.finding != "unclear":
            inside = meets(segment.rule, columns)
            right = np.sign(effects) == (1 if segment.finding == "gains" else -1)
            claims, wrong, found = claims + 1, wrong + (inside & ~right).any(), found | inside & right
            held &= segment.effect.low <= effects[inside].mean() <= segment.effect.high
    return claims, wrong, found.sum() / np.count_nonzero(effects), held


def planted_segments(runs=10, method="forest"):
    header("Who is affected", "Rows", "Claims", "Wrong", "Trials with a find", "Affected rows found", "Held")
    for name, (rows, *_) in TRIALS.items():
        claims, wrong, found, held = np.array([judged(name, seed, method) for seed in range(runs)]).T
        counts = (f"{one.sum():.0f}" for one in (claims, wrong, found > 0))
        row(name, f"{rows:,}", *counts, f"{found.mean():.0%}", f"{held.mean():.0%}")

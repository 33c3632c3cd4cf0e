"""Estimates how the odds of a click swing over the day, apart from what was shown and to whom."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

from recommender.bandit.features.counts import Events
from recommender.bandit.features.space import age_step, position_step

HOURS = 24
DAYS, IMPRESSIONS = 14, 200_000  # the latest days, and the most of their impressions, that it is learnt from
FEWEST_CLICKS, FEWEST_HOURS = 200, 8  # in all, and with traffic on a day that counts
DOUBT = 3.0  # a wave is dropped unless its square is this many times its variance from day to day

_DEVIATIONS = (1.0, 0.5, 0.2, 0.1, 0.5)  # of the priors, for an hour, an article, a profile, an age and a position
_WAVES = np.exp(2j * np.pi * np.outer(np.arange(1, 4), np.arange(HOURS)) / HOURS)  # of one, two and three a day


@dataclass(frozen=True)
class Swing:
    """Holds what each UTC hour adds to the log odds of a click. It is empty where no daily swing has shown itself."""

    log_odds: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, events: Events, days: np.ndarray) -> "Swing":
        """Learn from events and their (events,) times, in days. Only what repeats from day to day is kept."""
        hours = (days * HOURS).astype(np.int64)
        dates, date = np.unique(hours // HOURS, return_inverse=True)
        slot, shape = date * HOURS + hours % HOURS, (len(dates), HOURS)
        shown = np.bincount(slot, events.impressions, HOURS * len(dates)).reshape(shape)
        whole = np.count_nonzero(shown, axis=1) >= FEWEST_HOURS
        if whole.sum() < 2 or events.rewards.clip(0).sum() < FEWEST_CLICKS:
            return cls()
        effects, shown = _hourly_effects(events, slot, shown.size).reshape(shape)[whole], shown[whole]
        rate = events.rewards.clip(0).sum() / events.impressions.sum()
        waves = np.array([_waves(*day) for day in zip(effects, shown * rate * (1 - min(rate, 0.9)), strict=True)])
        mean, noise = waves.mean(axis=0), waves.var(axis=0, ddof=1) / len(waves)
        doubt = DOUBT * (1 + 2 / (len(waves) - 1) ** 2)  # a variance from few days is itself unsure
        curve = (mean * (1 - doubt * noise / (np.abs(mean) ** 2 + 1e-12)).clip(0) @ _WAVES).real
        return cls((curve - np.average(curve, weights=shown.sum(axis=0))).round(3).tolist()) if curve.any() else cls()

    def odds(self, days: np.ndarray | float) -> np.ndarray:
        """Return the factor on the odds of a click at each time, which is in days."""
        return np.exp(self.log_odds or [0.0] * HOURS)[(np.asarray(days) * HOURS).astype(np.int64) % HOURS]

    def rates(self, rates: list[float], day: float) -> list[float]:
        """Return the click rates at one time, given those of the average hour."""
        if not self.log_odds:
            return rates
        odds = math.exp(self.log_odds[int(day * HOURS) % HOURS])
        return [one * odds / (1 - one + one * odds) if 0 < one < 1 else one for one in rates]


def _waves(effects: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return the complex amplitude of each wave in one day's (HOURS,) effects, which their prior has shrunk."""
    left = information / (information + _DEVIATIONS[0] ** -2)
    design, weights = np.vstack([_WAVES.real, -_WAVES.imag, np.ones(HOURS)]), np.minimum(information, 100)
    gram = (design * weights) @ design.T + np.eye(len(design))
    cosines, sines = np.split(np.linalg.solve(gram, design @ (weights * effects / np.maximum(left, 1e-9)))[:-1], 2)
    return np.asarray(cosines + 1j * sines)


def _hourly_effects(events: Events, slot: np.ndarray, slots: int) -> np.ndarray:
    """Return the (slots,) effects of a logistic regression that also has the article, profile, age and position."""
    from scipy.optimize import minimize  # which is slow to load, and of no use to a web worker

    # The fit passes over its rows many times. As signals, the slots keep cells apart when they are summed.
    events = replace(events, rewards=events.rewards.clip(0), signals=slot).summed()
    slot = events.signals
    others = events.article_version, events.profile, age_step(events.age_seconds), position_step(events.position)
    indexes = [slot, *(np.unique(one, return_inverse=True)[1] for one in others)]
    sizes = [slots, *(int(one.max()) + 1 for one in indexes[1:])]
    columns = (np.column_stack(indexes) + np.cumsum([0, *sizes[:-1]])).ravel()
    starts = np.arange(0, len(columns) + 1, len(sizes))
    design = sp.csr_array((np.ones(len(columns)), columns, starts), (len(slot), sum(sizes)))
    shown, clicks, precision = events.impressions, events.rewards, np.repeat(_DEVIATIONS, sizes) ** -2.0
    base = logit(np.clip(clicks.sum() / shown.sum(), 1e-6, 0.99))

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        scores = base + design @ (effects := scaled * scale)
        total = shown @ np.logaddexp(0, scores) - clicks @ scores + precision @ effects**2 / 2
        return float(total), scale * ((shown * expit(scores) - clicks) @ design + precision * effects)

    scale = (shown @ design * expit(base) * expit(-base) + precision) ** -0.5  # which evens out the curvature
    fit = minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-7})
    return np.asarray(fit.x * scale)[:slots]

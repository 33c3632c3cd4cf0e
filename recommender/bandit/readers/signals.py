"""Defines the signals that an article has for a reader, and packs them into the number that an impression logs.

Codes are stored, so a signal keeps its place, its step and its meaning.
"""

from typing import NamedTuple

import numpy as np

_BITS = 5


class Signal(NamedTuple):
    """Describes one signal. It is 0 where nothing is known, and is logged as one of 32 evenly spaced values."""

    name: str
    prior: float  # its weight on the log odds, before any evidence
    step: float
    below: int  # how many of the logged values are below 0


SIGNALS = (
    Signal("text like what they read", 0.6, 0.16, 12),
    Signal("embedding like what they read", 0.6, 0.16, 12),
    Signal("read together with what they read", 0.6, 0.16, 12),
    Signal("read by similar readers", 0.7, 0.2, 13),
    Signal("like what they ignored", -0.1, 0.16, 12),
    Signal("times ignored", -1.0, np.log(2) / 6, 0),
    Signal("number of its readers", 0.0, 0.2, 5),
    Signal("length of history", 0.0, np.log(2) / 6, 0),
    Signal("much read lately", 0.8, 0.3, 13),
    Signal("rising in the last hour", 0.1, 0.25, 14),
    Signal("like the article on screen", 1.2, 0.16, 12),
    Signal("read together with the article on screen", 0.4, 0.16, 12),
)
TEXT, EMBEDDING, TOGETHER, AUDIENCE, LIKE_IGNORED, IGNORED, READERS, LENGTH = range(8)
POPULAR, RISING, RELATED, RELATED_TOGETHER = range(8, len(SIGNALS))
CROWD = slice(POPULAR, RISING + 1)  # these are the same for every reader, a first-time one too

# The terms of the utility are the signals, each signal times `experience`, and whether the reader has read anything.
TERMS = 2 * len(SIGNALS) + 1
PRIOR_WEIGHTS = np.append([one.prior for one in SIGNALS], np.zeros(TERMS - len(SIGNALS)))

_STEPS, _BELOW = np.array([(one.step, one.below) for one in SIGNALS], np.float32).T.copy()
_ABOVE, _SHIFTS = 2**_BITS - 1 - _BELOW, _BITS * np.arange(len(SIGNALS))
_PLACES = 1 << _SHIFTS


def packed(values: np.ndarray) -> np.ndarray:
    """Return the (n,) codes of (n, signals) values. The code of all zeros is 0."""
    steps = np.minimum(np.maximum(np.rint(values / _STEPS), -_BELOW), _ABOVE)
    return (steps.astype(np.int64) & 2**_BITS - 1) @ _PLACES


def unpacked(codes: np.ndarray) -> np.ndarray:
    """Return the (n, signals) values that (n,) codes stand for."""
    steps = (codes[:, None] >> _SHIFTS & 2**_BITS - 1).astype(np.float32)
    return np.where(steps > _ABOVE, steps - 2**_BITS, steps) * _STEPS


def experience(length: np.ndarray) -> np.ndarray:
    """Return, from the signal `LENGTH`, how much longer than a middling one a history is. Without reads it is 0."""
    return (length - 1) * (length > 0)


def terms(codes: np.ndarray) -> np.ndarray:
    """Return the (n, TERMS) terms of the utility for (n,) codes."""
    return terms_of(unpacked(codes))


def terms_of(values: np.ndarray) -> np.ndarray:
    """Return the (n, TERMS) terms of the utility for (n, signals) values."""
    length = values[:, LENGTH, None]
    return np.hstack([values, values * experience(length), length > 0])

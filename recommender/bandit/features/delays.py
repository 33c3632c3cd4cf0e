"""Estimates how long after its impression a click comes, for each placement."""

from dataclasses import dataclass, field

import numpy as np

EDGES = 2.0 ** np.arange(0, 21, 0.5)  # seconds, up to 17 days
FEWEST_CLICKS = 100
MOST_PLACEMENTS = 64
SETTLED_SHARE = 0.95  # an impression waits for this share of its placement's clicks
LEAST_SHARE = 0.05  # a younger impression is not counted yet


@dataclass(frozen=True)
class Delays:
    """Holds the share of clicks that have come by each of `EDGES`, for each placement that has had enough.

    The placement "" stands for none.
    """

    shares: dict[str, list[float]] = field(default_factory=dict)

    def learnt(self, placements: np.ndarray, delays: np.ndarray, ages: np.ndarray) -> "Delays":
        """Return the delays that some clicks show. A placement with too few keeps what it had.

        The arrays are (clicks,): the placement, the delay in seconds, and how old the impression is now.
        """
        names, index, clicks = np.unique(placements, return_inverse=True, return_counts=True)
        busiest = [one for one in np.argsort(-clicks)[:MOST_PLACEMENTS] if clicks[one] >= FEWEST_CLICKS]
        fresh = {str(names[one]): _shares(delays[index == one], ages[index == one]) for one in busiest}
        older = [(name, shares) for name, shares in self.shares.items() if name not in fresh]
        return Delays(dict([*fresh.items(), *older][:MOST_PLACEMENTS]))

    def share(self, placement: str, age: np.ndarray) -> np.ndarray:
        """Return how much of its chance of a click an impression of each age has had, or 0 if that is unknown."""
        if placement not in self.shares:
            return np.zeros(len(age))
        share = np.interp(age, EDGES, self.shares[placement], left=0)
        return np.where(share < LEAST_SHARE, 0, share)

    def windows(self) -> dict[str, float]:
        """Return the seconds by which nearly all of each placement's clicks have come."""
        return {name: float(EDGES[np.searchsorted(shares, SETTLED_SHARE)]) for name, shares in self.shares.items()}


def _shares(delays: np.ndarray, ages: np.ndarray) -> list[float]:
    """Return Lynden-Bell's estimate, which allows for the slow clicks that recent impressions cannot have had yet."""
    size = len(EDGES)
    came = np.minimum(np.searchsorted(EDGES, delays), size - 1)
    seen_until = np.searchsorted(EDGES, ages, side="right")  # the bins that have been watched to their end
    came, seen_until = came[came < seen_until], seen_until[came < seen_until]
    in_bin = np.bincount(came, minlength=size)
    could_have = np.cumsum(in_bin) - np.cumsum(np.bincount(seen_until, minlength=size + 1))[:size]
    earlier = 1 - in_bin / np.maximum(could_have, 1)  # of the clicks by a bin's end, the share from before it
    return np.append(np.cumprod(earlier[:0:-1])[::-1], 1).round(4).tolist()

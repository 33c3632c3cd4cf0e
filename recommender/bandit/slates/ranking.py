"""Finds the best few of each row of scores."""

import numpy as np

_FEW = 64  # columns, which are sooner sorted than sifted


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the (rankings, count) indices of the highest of (rankings, columns) scores, the best first.

    A few likely columns set a bar that rules out nearly all others.
    """
    if count == 1:
        return scores.argmax(axis=1)[:, None]
    if scores.shape[1] <= _FEW:
        return (-scores).argsort(axis=1)[:, :count]
    likely = np.argpartition(scores.sum(axis=0), -min(4 * count, scores.shape[1]))[-4 * count :]
    bar = np.sort(scores.take(likely, axis=1), axis=1)[:, -count, None]
    contenders = np.flatnonzero(scores >= bar)
    ranking, order = (contenders // scores.shape[1]).astype(np.uint16), np.argsort(-scores.take(contenders))
    order = order[np.argsort(ranking[order], kind="stable")]
    starts = ranking.searchsorted(np.arange(len(scores), dtype=np.uint16))
    return contenders[order[starts[:, None] + np.arange(count)]] % scores.shape[1]

"""Grows probability estimation trees, each on one summary, all at once in flat arrays."""

import numpy as np


def leaf_rates(
    rows: np.ndarray,
    clicks: np.ndarray,
    starts: np.ndarray,
    ordered: np.ndarray,
    depth: int,
    smoothing: float,
    rate: float,
) -> np.ndarray:
    """Return each bucket's click rate by its summary's tree.

    `rows` and `clicks` are (buckets,), and `starts` and `ordered` are (summaries,). A summary is the run of buckets
    from one of `starts` to the next.

    Buckets that have no order of their own are put in order of click rate. A node splits where Gini impurity falls
    most, and its rate is `(clicks + smoothing * parent's rate) / (rows + smoothing)`.
    """
    size = len(rows)
    summary = np.repeat(np.arange(len(starts)), np.diff(starts, append=size))
    rank = np.where(ordered[summary], 0, (clicks + smoothing * rate) / (rows + smoothing))
    order = np.lexsort((rank, summary))
    rows_before, clicks_before = (np.append(0, np.cumsum(one[order])) for one in (rows, clicks))
    edges, rates, place = np.append(starts, size), np.full(size, rate), np.arange(size)
    changed = np.ones(size, bool)
    for level in range(depth + 1):
        lengths = np.diff(edges)
        start = np.repeat(edges[:-1], lengths)
        node_rows, node_clicks = (np.repeat(np.diff(one[edges]), lengths) for one in (rows_before, clicks_before))
        rates = np.where(changed, (node_clicks + smoothing * rates) / (node_rows + smoothing), rates)
        if level == depth:
            break
        left_rows, left_clicks = rows_before[:-1] - rows_before[start], clicks_before[:-1] - clicks_before[start]
        right_rows = node_rows - left_rows
        possible = np.minimum(left_rows, right_rows) >= 1
        surplus = left_clicks * node_rows - node_clicks * left_rows
        gain = np.divide(surplus**2, left_rows * right_rows * node_rows, out=np.zeros(size), where=possible)
        best = np.maximum.reduceat(gain, edges[:-1])
        splits = np.minimum.reduceat(np.where(gain == np.repeat(best, lengths), place, size), edges[:-1])
        changed = np.repeat(best > 1e-12, lengths)
        edges = np.union1d(edges, splits[best > 1e-12])
    result = np.empty(size)
    result[order] = rates
    return result

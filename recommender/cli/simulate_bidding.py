"""Run and report `simulate --scenario bidding`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from recommender.bidding.market import Market
from recommender.bidding.strategy import POLICIES
from recommender.cli.output import progress, report, table
from recommender.cli.plots import drawing
from recommender.runtime.validation import configure
from recommender.simulation import comparing
from recommender.simulation.comparing import BiddingResult


def simulate_bidding(
    options: Mapping[str, Any],
    policies: Sequence[str],
    seeds: Sequence[int],
    workers: int | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Compare bidding policies on a simulated market, and print the results."""
    market = configure({"bidding": Market}, "bidding", options, "scenario")
    names = [name for one in policies or ["all"] for name in (POLICIES if one == "all" else [one])]
    with progress("Simulating", "Simulating", "auctions") as advance:
        results = comparing.compare_bidders(market, names, seeds, workers, advance)
    results.sort(key=lambda one: -one.share.value)
    rows = [
        {
            "policy": one.policy,
            "profit": one.profit,
            "oracle": one.oracle_profit,
            "share": one.share.shown(".1%"),
            "rho": one.rho,
        }
        for one in results
    ]
    text = f"bidding: {market.auctions:,} auctions on each of {market.truths:,} true curves"
    text += f", after {market.auctions_before:,} on another curve. " if market.auctions_before else ". "
    text += f"Means and 95% intervals over {len(seeds)} seeds.\n\n"
    text += table(rows)
    if plot:
        _draw(market, results, plot)
        text += f"\n\nBelieved curves, and regret over time: {plot}"
    facts = {"scenario": "bidding", "options": market, "seeds": len(seeds), "auctions": market.checkpoints().tolist()}
    report(facts | {"results": results}, as_json, text)


def _draw(market: Market, results: Sequence[BiddingResult], path: Path) -> None:
    """Plot each policy's believed curves beside the true one, and the regret of all of them below."""
    bids, rows = np.linspace(market.min_bid, market.max_bid, 200), (len(results) + 1) // 2
    with drawing(path, 3 + 2.4 * rows) as figure:
        grid = figure.add_gridspec(rows + 1, min(len(results), 2))
        regret = figure.add_subplot(grid[-1, :], xlabel="Auctions", ylabel="Regret (expected profit)")
        for index, result in enumerate(results):
            axes = figure.add_subplot(grid[index], title=result.policy, xlabel="Bid", ylabel="Click rate")
            colour, shown = f"C{index}", result.example
            for (intercept, slope), weight in zip(shown.curves, shown.weights, strict=True):
                opacity = 0.25 * weight / max(shown.weights)
                axes.plot(bids, expit(intercept + slope * bids), colour, alpha=opacity, linewidth=0.8)
            axes.plot(bids, expit(shown.truth[0] + shown.truth[1] * bids), "k--", label="true curve")
            axes.axvline(shown.oracle_bid, color="black", linestyle=":", linewidth=1, label="oracle's bid")
            if index == 0:
                axes.plot([], [], colour, label="believed curves")
                axes.legend(frameon=False, fontsize="small")
            regret.plot([0, *market.checkpoints()], [0, *result.regret_curve], colour, label=result.policy)
        if len(results) > 1:  # one policy that never seeks profit would flatten the rest
            worst = sorted(one.regret_curve[-1] for one in results)
            regret.set_ylim(0, 1.05 * min(worst[-1], 2 * worst[-2]) or None)
        regret.grid(alpha=0.3)
        regret.legend(frameon=False, fontsize="small", loc="upper left")

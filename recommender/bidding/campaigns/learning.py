"""Runs the bidding job, which settles overdue bids and folds the queued outcomes into each campaign's beliefs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recommender.bidding.campaigns import beliefs
from recommender.bidding.campaigns.ledger import LAPSED_AT_ONCE, Ledger
from recommender.errors import BrokenModel, quoted
from recommender.store import bids, campaigns
from recommender.store.engine.database import Database

OUTCOMES_AT_ONCE = 100_000
_FEW_OPEN = 0.1  # for each outcome that waits


@dataclass(frozen=True)
class BidsLearnt:
    """Says how many outcomes one run of the job learnt from, and in how many campaigns."""

    campaigns: int
    outcomes: int
    version: None = None  # a job's result names the model version that it made, and this one makes none

    def __str__(self) -> str:
        return f"outcomes of bids learnt: {self.outcomes:,}; campaigns: {self.campaigns:,}"


def learn(database: Database, click_window: float, now: Callable[[], float], rng: np.random.Generator) -> BidsLearnt:
    """Settle overdue bids, and learn from the outcomes that wait.

    Runs may overlap: outcomes leave the queue in the transaction that stores their effect on the version read.
    """
    with database.read() as session:
        names = bids.with_work(session, now())
    counts, broken = [], []
    for campaign in names:
        try:
            _lapse(database, campaign, click_window, now())
            counts.append(_learn(database, campaign, now, rng))
        except BrokenModel as error:  # it keeps its last beliefs, and must not hold up the others
            broken.append(f"campaign {quoted(campaign)}: {error}")
    if broken:
        raise BrokenModel("; ".join(broken))
    return BidsLearnt(sum(map(bool, counts)), sum(counts))


def _lapse(database: Database, campaign: str, click_window: float, now: float) -> None:
    """Settle all of a campaign's overdue bids as misses, in short transactions."""
    lapsed = LAPSED_AT_ONCE
    while lapsed == LAPSED_AT_ONCE:
        with database.write() as session:
            bids.use_indexes(session)
            campaigns.lock(session, [campaign])
            options = beliefs.options_of(campaigns.for_bidding(session, campaign)[0])
            ledger = Ledger(session, campaign, options, click_window, now)
            lapsed = ledger.lapse()
            ledger.save()


def _learn(database: Database, campaign: str, now: Callable[[], float], rng: np.random.Generator) -> int:
    """Learn from a campaign's queued outcomes, and return how many there were."""
    learnt = 0
    while True:
        with database.read() as session:
            # The campaign is read before the outcomes, so that none of them is in it already.
            version, stored = campaigns.get(session, campaign) or (0, None)
            waiting, still_open, first_open = bids.waiting(session, campaign)
            # Clicks are told sooner than misses. To learn them while many bids are open would inflate the click rate.
            before = None if still_open <= _FEW_OPEN * waiting else first_open
            outcomes = bids.queued_outcomes(session, campaign, before, OUTCOMES_AT_ONCE)
        if not (stored and outcomes):
            return learnt
        stored = beliefs.with_outcomes(stored, outcomes.values(), waiting + still_open, now(), rng)
        with database.write() as session:
            if not campaigns.save(session, campaign, version, stored):
                continue
            bids.remove_outcomes(session, list(outcomes))
        learnt += sum(one.trials or one.clicks for one in outcomes.values())
        if len(outcomes) < OUTCOMES_AT_ONCE:
            return learnt

"""The job: settles overdue bids, and folds the outcomes that wait into each campaign's beliefs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recommender.bidding.campaigns import beliefs
from recommender.bidding.campaigns.ledger import LAPSED_AT_ONCE, Ledger
from recommender.errors import BrokenModel, quoted
from recommender.store import bids, campaigns
from recommender.store.engine.database import Database

LESSONS_AT_ONCE = 100_000
_FEW_OPEN = 0.1  # for each outcome that waits


@dataclass(frozen=True)
class BidsLearnt:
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
            counts.append(_learn(database, campaign, rng))
        except BrokenModel as error:  # it keeps its last beliefs, and must not hold up the others
            broken.append(f"campaign {quoted(campaign)}: {error}")
    if broken:
        raise BrokenModel("; ".join(broken))
    return BidsLearnt(sum(map(bool, counts)), sum(counts))


def _lapse(database: Database, campaign: str, click_window: float, now: float) -> None:
    lapsed = LAPSED_AT_ONCE
    while lapsed == LAPSED_AT_ONCE:
        with database.write() as session:
            bids.use_indexes(session)
            campaigns.lock(session, [campaign])
            options = beliefs.options_of(campaigns.for_bidding(session, campaign)[0])
            ledger = Ledger(session, campaign, options, click_window, now)
            lapsed = ledger.lapse()
            ledger.save()


def _learn(database: Database, campaign: str, rng: np.random.Generator) -> int:
    learnt = 0
    while True:
        with database.read() as session:
            found = campaigns.get(session, campaign)  # before the lessons, so that none is in it already
            waiting, still_open, first_open = bids.waiting(session, campaign)
            # Clicks are told sooner than misses. To learn them while many bids are open would inflate the click rate.
            before = None if still_open <= _FEW_OPEN * waiting else first_open
            lessons = bids.lessons(session, campaign, before, LESSONS_AT_ONCE)
        if not (found and lessons):
            return learnt
        stored = beliefs.with_lessons(found[1], lessons.values(), rng)
        with database.write() as session:
            if not campaigns.save(session, campaign, found[0], stored):
                continue
            bids.remove_lessons(session, list(lessons))
        learnt += sum(one.trials or one.clicks for one in lessons.values())
        if len(lessons) < LESSONS_AT_ONCE:
            return learnt

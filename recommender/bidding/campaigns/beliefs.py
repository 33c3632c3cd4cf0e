"""Updates a campaign's stored beliefs when its options change or outcomes come."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from recommender.bandit.models import codec
from recommender.bidding.campaigns.records import CampaignOptions, ClickCurve
from recommender.bidding.knowledge import SHARED, Knowledge, Memory
from recommender.bidding.policies import BidPlan
from recommender.bidding.strategy import Strategy
from recommender.store.bids import PendingOutcome
from recommender.store.campaigns import StoredCampaign

BAND = 0.9
CURVE_POINTS = 41
_REPLAN_GROWTH = 1.25  # of the outcomes kept, before the locations that have had none since are planned anew


@dataclass(frozen=True)
class CampaignOutlook:
    """Holds the little of a campaign's beliefs that reports and the budget need."""

    best_bid: float
    revenue: float
    outcomes: int
    locations: int
    curve: ClickCurve
    outcomes_when_all_planned: int
    steepest: float = 1e12  # slope; where none was stored, any rise in price may be a step


def options_of(stored: str) -> CampaignOptions:
    """Decode a campaign's stored options."""
    return msgspec.json.decode(stored, type=CampaignOptions)


def with_options(stored: StoredCampaign | None, options: CampaignOptions, rng: np.random.Generator) -> StoredCampaign:
    """Return a campaign with new options, or a new campaign if none is stored.

    The outcomes are kept. The estimate of revenue starts again only if `revenue` has changed.
    """
    if stored is None:
        return _planned(Knowledge(options, rng), {}, [], None)
    before = options_of(stored.options)
    changed = {name for name in Strategy.__struct_fields__ if getattr(before, name) != getattr(options, name)}
    if not changed:
        return stored._replace(options=msgspec.json.encode(options).decode())
    knowledge = Knowledge(options, rng, codec.load(stored.memory, Memory))
    knowledge.start_over()
    if "revenue" in changed:
        knowledge.memory.revenue = options.revenue
    return _planned(knowledge, {}, knowledge.memory.counts, None)


def with_outcomes(
    stored: StoredCampaign, outcomes: Collection[PendingOutcome], unlearnt: int, now: float, rng: np.random.Generator
) -> StoredCampaign:
    """Return a campaign that has learnt from these outcomes, and has new plans where they matter.

    `unlearnt` is the number of bids that had yet to be learnt from, these included.
    """
    knowledge = Knowledge(options_of(stored.options), rng, codec.load(stored.memory, Memory))
    knowledge.memory.history.rewind(math.floor(now))
    # Outcomes that belong among those already learnt go last, so that the history sees how late they are.
    learnt_until = knowledge.memory.history.newest
    for outcome in sorted(outcomes, key=lambda one: math.floor(one.bid_at) <= learnt_until):
        at = math.floor(min(outcome.bid_at, now))  # misses that lapse are counted by the second
        knowledge.add(outcome.location, outcome.bid, outcome.trials, outcome.clicks, at)
        if outcome.revenue is not None:
            knowledge.earn(outcome.revenue)
    knowledge.memory.unlearnt = unlearnt
    changed = knowledge.follow_market()
    memory, all_planned = knowledge.memory, codec.load(stored.outlook, CampaignOutlook).outcomes_when_all_planned
    if not all_planned <= memory.kept <= _REPLAN_GROWTH * all_planned:
        return _planned(knowledge, {}, memory.counts, None)
    touched = sorted({*changed, *(outcome.location for outcome in outcomes)} & memory.counts.keys())
    return _planned(knowledge, codec.load(stored.plans, dict[str, BidPlan]), touched, all_planned)


def _planned(
    knowledge: Knowledge, kept: dict[str, BidPlan], locations: Iterable[str], all_planned: int | None
) -> StoredCampaign:
    """Plan the shared curve and these locations anew, keep the other plans, and encode the campaign.

    `all_planned` is the number of outcomes kept when every location was last planned, or None if that is now.
    """
    options, memory = knowledge.strategy, knowledge.memory
    names = dict.fromkeys([SHARED, *(name for name in locations if memory.counts[name])])
    plans = {name: plan for name, plan in kept.items() if memory.counts.get(name)}
    plans |= {name: knowledge.plan(name) for name in names}
    shared = knowledge.shared()
    bids = np.linspace(options.min_bid, options.max_bid, CURVE_POINTS)
    curve = ClickCurve(*(one.tolist() for one in (bids, shared.click_rates(bids), *shared.band(bids, BAND))))
    all_planned = memory.kept if all_planned is None else all_planned
    best, located = plans[SHARED].best, len(memory.counts.keys() - {SHARED})
    outlook = CampaignOutlook(best, memory.revenue, memory.total, located, curve, all_planned, shared.steepest())
    return StoredCampaign(msgspec.json.encode(options).decode(), *map(codec.dump, (outlook, plans, memory)))

"""Accounts for one campaign's money, for the length of a transaction that holds its lock."""

import math
from collections import Counter
from dataclasses import replace

from recommender.bandit.models import codec
from recommender.bidding.budget import Allowance, OpenBids
from recommender.bidding.campaigns.records import BudgetState, CampaignOptions, Outcome
from recommender.errors import Conflict
from recommender.runtime.clock import DAY
from recommender.store import bids, campaigns
from recommender.store.bids import BidRow, PendingOutcome
from recommender.store.campaigns import Day
from recommender.store.engine.database import Session

MILLION = 1e6
LAPSED_AT_ONCE = 5000  # bids wait for the lock meanwhile


def millionths(bid: float) -> int:
    """Return a bid in whole millionths, rounded up, though not for the error in a binary fraction."""
    exact = bid * MILLION
    return math.ceil(exact - 2 * math.ulp(exact))


class Ledger:
    """Admits bids and books their outcomes. A click is always charged to the day of its bid."""

    def __init__(
        self, session: Session, campaign: str, options: CampaignOptions, click_window: float, now: float
    ) -> None:
        self._session, self._campaign, self._options, self._now = session, campaign, options, now
        self.today, self.window = int(now // DAY), options.window(click_window)
        self._budget = _budget(options)
        self._stored: dict[int, Day] = {}
        self._days: dict[int, Day] = {}
        self._exposures: dict[int, OpenBids] = {}
        self._allowance: Allowance | None = None
        self._outcomes: list[PendingOutcome] = []

    def reserve(self, bid: float, slope: float) -> bool:
        """Count a bid and return true, if today's budget has room for it. `slope` is the steepest click curve's."""
        amount, day = millionths(bid), self._day(self.today)
        if not self._budget or _held_back(day, self._options, amount):
            return False
        if self._allowance is None:
            exposure = self._exposure(self.today)
            self._allowance = Allowance(exposure, self._budget, day.spent, self._now, self.window, slope / MILLION)
        if not self._allowance.admit(amount):
            return False
        day.reserved += amount
        day.bids += 1
        return True

    def report(self, row: BidRow, outcome: Outcome, usual_revenue: float) -> BidRow:
        """Book an outcome, and return the bid as it then is. Raises `Conflict` if it contradicts a click."""
        if row.clicked and not outcome.clicked:
            raise Conflict("a click was reported for this bid before", "clicked")
        if row.clicked and outcome.revenue not in (None, row.revenue):
            raise Conflict(f"this bid's click was booked before, with a revenue of {row.revenue}", "revenue")
        if row.clicked or (row.outcome_at is not None and not outcome.clicked):
            return row
        amount, day, revenue = millionths(row.bid), self._day(row.day), None
        day.reserved -= amount * row.reserved
        self._allowance = None
        if row.day >= self.today:  # an earlier day admits no more bids
            self._exposure(row.day).report(amount, row.bid_at, outcome.clicked, was_open=row.outcome_at is None)
        if outcome.clicked:
            revenue = usual_revenue if outcome.revenue is None else outcome.revenue
            day.clicks += 1
            day.spent += amount
            day.revenue += revenue
        if outcome.clicked or not row.settled:
            trials, clicks, earned = 1 - row.settled, int(outcome.clicked), outcome.revenue if outcome.clicked else None
            self._outcomes.append(PendingOutcome(row.location, row.bid, row.bid_at, trials, clicks, earned))
        return row._replace(settled=1, reserved=0, clicked=int(outcome.clicked), outcome_at=self._now, revenue=revenue)

    def lapse(self) -> int:
        """Count as misses some bids whose outcome is overdue. Returns how many."""
        release = not self._options.hold_unreported
        rows = bids.lapse(self._session, self._campaign, self._now, release, LAPSED_AT_ONCE)
        for row in rows if release else ():
            self._day(row.day).reserved -= millionths(row.bid)
        misses = Counter((row.location, row.bid, math.floor(row.bid_at)) for row in rows)
        self._outcomes += [PendingOutcome(*key, count, 0, None) for key, count in misses.items()]
        return len(rows)

    def save(self) -> None:
        """Store the days that have changed, and queue the outcomes for learning."""
        for number, exposure in self._exposures.items():
            self._day(number).exposure = codec.dump(exposure)
        changed = {number: day for number, day in self._days.items() if day != self._stored[number]}
        campaigns.save_days(self._session, self._campaign, changed)
        bids.queue_outcomes(self._session, self._campaign, self._outcomes)

    def _day(self, number: int) -> Day:
        if number not in self._days:
            self._stored[number] = campaigns.day(self._session, self._campaign, number)
            self._days[number] = replace(self._stored[number])
        return self._days[number]

    def _exposure(self, number: int) -> OpenBids:
        if number not in self._exposures:
            self._exposures[number] = _stored_exposure(self._day(number)) or self._first_exposure(number)
        return self._exposures[number]

    def _first_exposure(self, number: int) -> OpenBids:
        """Begin a day's exposure. On the day of an upgrade, the log already has bids that belong in it."""
        rows = bids.of_day(self._session, self._campaign, number) if self._day(number).bids else []
        exposure = OpenBids.begin(rows[0].bid_at if rows else self._now, _stored_exposure(self._day(number - 1)))
        for row in rows:
            exposure.add(millionths(row.bid), row.bid_at, self.window)
            if row.outcome_at is not None:
                exposure.report(millionths(row.bid), row.bid_at, bool(row.clicked))
        return exposure


def reserved(day: Day, options: CampaignOptions, click_window: float, now: float) -> float:
    """Return the millionths that a day's open bids hold: their price, up to what is left of the budget."""
    amount = day.reserved
    if not options.hold_unreported and (exposure := _stored_exposure(day)):
        exposure.close(now - options.window(click_window))
        amount = exposure.amount()
    return min(amount, max(_budget(options) - day.spent, 0.0))


def budget_state(
    day: Day, options: CampaignOptions, bid: float, slope: float, click_window: float, now: float
) -> BudgetState:
    """Say whether today's budget has room for a bid, by the tests that `Ledger.reserve` makes, and if not, why."""
    budget, amount = _budget(options), millionths(affordable(options, bid))
    if not budget:
        return "paused"
    if day.spent > budget:
        return "overspent"
    if day.spent + max(amount, 1) > budget:
        return "spent"
    exposure = _stored_exposure(day) or OpenBids.begin(now)
    allowance = Allowance(exposure, budget, day.spent, now, options.window(click_window), slope / MILLION)
    return "available" if not _held_back(day, options, amount) and allowance.admit(amount) else "reserved"


def affordable(options: CampaignOptions, bid: float) -> float:
    """Round a bid to whole millionths, as the ledger counts, and cap it at the budget, or it could never be made."""
    return options.within_range(min(round(bid, 6), options.daily_budget or math.inf))


def _held_back(day: Day, options: CampaignOptions, amount: int) -> bool:
    """Tell whether `hold_unreported` leaves no room for a bid of so many millionths."""
    return options.hold_unreported and day.spent + day.reserved + amount > _budget(options)


def _budget(options: CampaignOptions) -> float:
    """Return the daily budget in whole millionths, rounded down, or infinity if there is none."""
    if options.daily_budget is None:
        return math.inf
    exact = options.daily_budget * MILLION
    return math.floor(exact + 2 * math.ulp(exact))


def _stored_exposure(day: Day) -> OpenBids | None:
    return codec.load(day.exposure, OpenBids) if day.exposure else None

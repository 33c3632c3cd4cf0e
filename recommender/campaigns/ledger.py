"""One campaign's money, for the length of a transaction that holds its lock."""

import math
from collections import Counter
from dataclasses import replace

from recommender.campaigns.records import CampaignOptions, Outcome
from recommender.clock import DAY
from recommender.store import bids, campaigns
from recommender.store.bids import Lesson, Row
from recommender.store.campaigns import Day
from recommender.store.database import Session

MILLION = 1e6
LAPSED_AT_ONCE = 5000  # bids wait for the lock meanwhile


def millionths(bid: float) -> int:
    """Rounded up, though not for the error in a binary fraction."""
    exact = bid * MILLION
    return math.ceil(exact - 2 * math.ulp(exact))


class Ledger:
    """No day's spent and reserved amounts together are let past the budget."""

    def __init__(self, session: Session, campaign: str, options: CampaignOptions, now: float) -> None:
        self._session, self._campaign, self._options, self._now = session, campaign, options, now
        self.today = self._first = int(now // DAY)
        budget = None if options.daily_budget is None else options.daily_budget * MILLION
        self._budget = math.inf if budget is None else math.floor(budget + 2 * math.ulp(budget))
        self._stored = campaigns.days(session, campaign, self.today)
        self._days: dict[int, Day] = {}
        self._lessons: list[Lesson] = []

    def reserve(self, bid: float) -> bool:
        amount, day = millionths(bid), self._day(self.today)
        if not self._budget or day.spent + day.reserved + amount > self._budget:
            return False
        day.reserved += amount
        day.bids += 1
        return True

    def report(self, row: Row, outcome: Outcome, usual_revenue: float) -> Row:
        """The bid after an outcome. A click is final, so the order in which reports arrive makes no difference."""
        if row.clicked or (row.outcome_at is not None and not outcome.clicked):
            return row
        amount, day, revenue = millionths(row.bid), row.day, None
        self._day(day).reserved -= amount * row.reserved
        if outcome.clicked:
            day = day if row.reserved else self._day_with_room(day, amount)
            revenue = usual_revenue if outcome.revenue is None else outcome.revenue
            totals = self._day(day)
            totals.clicks += 1
            totals.spent += amount
            totals.revenue += revenue
        if outcome.clicked or not row.settled:
            told = outcome.revenue if outcome.clicked else None
            self._lessons.append(Lesson(row.location, row.bid, row.bid_at, 1 - row.settled, int(outcome.clicked), told))
        return row._replace(
            day=day, settled=1, reserved=0, clicked=int(outcome.clicked), outcome_at=self._now, revenue=revenue
        )

    def lapse(self) -> int:
        """Count as misses some bids whose outcome is overdue. Returns how many."""
        release = not self._options.hold_unreported
        rows = bids.lapse(self._session, self._campaign, self._now, release, LAPSED_AT_ONCE)
        for row in rows if release else ():
            self._day(row.day).reserved -= millionths(row.bid)
        latest = max((row.bid_at for row in rows), default=0.0)
        misses = Counter((row.location, row.bid) for row in rows)
        self._lessons += [Lesson(*key, latest, count, 0, None) for key, count in misses.items()]
        return len(rows)

    def save(self) -> None:
        changed = {number: day for number, day in self._days.items() if day != self._stored.get(number, Day())}
        campaigns.save_days(self._session, self._campaign, changed)
        bids.add_lessons(self._session, self._campaign, self._lessons)

    def _day_with_room(self, own: int, amount: int) -> int:
        """For a click whose reservation was released. It is owed all the same, so a later budget may have to pay."""
        number = own
        while (used := self._day(number).spent + self._day(number).reserved) and used + amount > self._budget:
            number = max(number + 1, self.today)
        return number

    def _day(self, number: int) -> Day:
        if number not in self._days:
            if number < self._first:
                self._first, self._stored = number, campaigns.days(self._session, self._campaign, number)
            self._days[number] = replace(self._stored.get(number, Day()))
        return self._days[number]

"""This module screens new impressions before anything learns from them or counts them."""

import numpy as np

from recommender.bandit.features.delays import Delays
from recommender.bandit.screening import influence
from recommender.bandit.screening.levels import DEAD, Levels
from recommender.bandit.screening.robots import robots
from recommender.runtime.clock import DAY, moment
from recommender.store import counters
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, exclusions, findings, screened
from recommender.store.log.batches import Span
from recommender.store.log.findings import Hold, NamedRobot
from recommender.store.log.screened import Window

MOST_NEW_HOLDS = 8  # from one window
# Robots' clicks that a model has learnt from wait for the nightly refit, unless they are many and the log is short.
NOTABLE_CLICKS, LONGEST_LOG_TO_REFIT = 5, 1_000_000
ALARM_SECONDS, DEAD_ALARM_SECONDS = DAY, 7 * DAY


def screen(database: Database, delays: Delays, logged: int, now: float) -> int:
    """Seal the batches whose click window has closed, screen those and the unsettled ones, and return the epoch.

    `logged` is the number of impressions that a refit would read.
    """
    with database.exclusive(exclusions.LOCK):
        epoch = batches.seal(database, now)
        with database.read() as session:
            done = counters.get(session, counters.SCREENED)
        for piece in screened.pieces(database, Span(done, epoch)):
            window = screened.window(database, piece, done, delays, now)
            if len(window.traffic):
                _screen(database, window, logged < LONGEST_LOG_TO_REFIT, now)
        if epoch > done:
            with database.write() as session:
                counters.put(session, {counters.SCREENED: epoch})
    return epoch


def alarms(session: Session, now: float) -> dict[str, str]:
    """Return why each of `clicks_collapsed` and `clicks_exploded` is raised, if it is."""
    return {
        f"clicks_{how}": "; ".join(f"clicks have {how} {described(hold)}" for hold in holds)
        for how, holds in _alarming(session, now).items()
    }


def summary(session: Session, now: float) -> str | None:
    """Say in a few words which alarms are raised, if any is."""
    return " and ".join(f"clicks have {how}" for how in _alarming(session, now)) or None


def _alarming(session: Session, now: float) -> dict[str, list[Hold]]:
    """Return the holds that raise an alarm, by whether clicks have "collapsed" or "exploded"."""
    found: dict[str, list[Hold]] = {}
    for hold in findings.holds(session):
        change = hold.change
        seconds = DEAD_ALARM_SECONDS if change.level <= DEAD else 0 if change.lasting else ALARM_SECONDS
        if change.until is None and now < change.since + seconds:
            found.setdefault("collapsed" if change.level < 1 else "exploded", []).append(hold)
    return found


def described(hold: Hold) -> str:
    """Say in words where and when a click rate changed, and what has been done about it."""
    change = hold.change
    where = " and ".join(f"{name} = {value or '(none)'}" for name, value in change.segment.items())
    outcome = "that has lasted, and is learnt" if change.lasting else f"exclusion {hold.id} holds them back"
    since = f"{moment(change.since + 1):%Y-%m-%d %H:%M} UTC"
    return (
        f"{f'where {where}' if where else 'on the whole site'} since {since}: {findings.reason(change)}, and {outcome}"
    )


def _screen(database: Database, window: Window, refit_is_cheap: bool, now: float) -> None:
    traffic, weights = window.traffic, influence.weights(window.traffic)
    screened.store_weights(database, window, weights)
    by_operator = screened.excluded(database, window, exclusions.OPERATOR)
    before = by_operator | screened.excluded(database, window, exclusions.ROBOT)
    found = robots(traffic, ~by_operator)
    counting = set(traffic.reader[~before].tolist()) if found else set()
    new = [NamedRobot(window.user_ids[one.reader], *one[1:]) for one in found if one.reader in counting]
    findings.add_robots(database, new, now)
    after = before | screened.excluded(database, window, exclusions.ROBOT) if new else before
    weights = np.where(window.is_new, weights, window.weights)
    if refit_is_cheap and (weights * traffic.clicks) @ (after & ~before & window.was_screened) >= NOTABLE_CLICKS:
        with database.write() as session:
            counters.add(session, counters.REVISIONS)
    # A robot that the operator has included again is no reason for a hold either.
    people = ~after & ~np.isin(traffic.reader, [one.reader for one in found])
    _follow_levels(database, window, Levels(traffic, weights * people), now)


def _follow_levels(database: Database, window: Window, levels: Levels, now: float) -> None:
    """Review the holds that reach into a window, and then look for new changes outside them."""
    traffic = window.traffic
    held, judged = np.zeros((2, len(traffic)), bool)

    def review(hold: Hold) -> None:
        standing: Hold | None = hold
        # Once a level has been learnt only a dead tracker is followed, as its return undoes the learning.
        followed = not hold.change.lasting or (hold.change.level <= DEAD and hold.change.until is None)
        if followed and (change := levels.review(hold.change, held)) != hold.change:
            with database.write() as session:
                standing = findings.update_hold(session, hold, change, now)
        rows = (standing or hold).rule().covers(traffic.time, traffic.has)
        (held if standing and not standing.change.lasting else judged)[rows] = True

    with database.read() as session:
        holds = findings.holds(session)
    for hold in holds:
        if hold.change.until is None or hold.change.until > traffic.time[0]:
            review(hold)
    for _ in range(MOST_NEW_HOLDS):
        if not (change := levels.find(held, judged)):
            return
        with database.write() as session:
            hold = findings.add_hold(session, change, now)
        review(hold)

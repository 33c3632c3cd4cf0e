"""Campaigns: their options, what they have learnt, and their totals by day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recommender.store.engine.database import Session


class StoredCampaign(NamedTuple):
    """Requests read `plans`, reports read `outlook`, and only learning reads `memory`, which can be large."""

    options: str
    outlook: bytes
    plans: bytes
    memory: bytes


@dataclass
class Day:
    """The totals of the bids made on one day. `spent` and `reserved` are in millionths."""

    bids: int = 0
    clicks: int = 0
    spent: float = 0.0
    reserved: float = 0.0
    revenue: float = 0.0
    exposure: bytes | None = None  # the summary by which the budget admits bids


class CampaignSummary(NamedTuple):
    id: str
    options: str
    outlook: bytes
    total: Day
    today: Day


def lock(session: Session, ids: Sequence[str]) -> dict[str, int]:
    """The versions of those that exist. Nobody else writes to them until the transaction ends."""
    sql = f"SELECT id, version FROM campaigns WHERE id IN :ids ORDER BY id {'FOR UPDATE' * session.postgresql}"
    return dict(session.for_ids(sql, sorted(ids)))


def get(session: Session, campaign: str) -> tuple[int, StoredCampaign] | None:
    sql = "SELECT version, options, outlook, plans, memory FROM campaigns WHERE id = :id"
    row = session.run(sql, id=campaign).first()
    return None if row is None else (row[0], StoredCampaign(*row[1:]))


def for_bidding(session: Session, campaign: str) -> tuple[str, bytes, bytes]:
    """Its options, outlook and plans."""
    row = session.run("SELECT options, outlook, plans FROM campaigns WHERE id = :id", id=campaign).one()
    return row[0], row[1], row[2]


def save(session: Session, campaign: str, version: int, stored: StoredCampaign) -> bool:
    """False, with nothing saved, unless it still has that version. A campaign that does not exist has version 0."""
    sql = """
        INSERT INTO campaigns (id, version, options, outlook, plans, memory)
        VALUES (:id, 1, :options, :outlook, :plans, :memory)
        ON CONFLICT (id) DO UPDATE SET version = campaigns.version + 1, options = excluded.options,
            outlook = excluded.outlook, plans = excluded.plans, memory = excluded.memory
        WHERE campaigns.version = :version"""
    return bool(session.run(sql, id=campaign, version=version, **stored._asdict()).rowcount)


def day(session: Session, campaign: str, number: int) -> Day:
    """Return a day's totals, which are zero if it has had no bid."""
    sql = """SELECT bids, clicks, spent, reserved, revenue, exposure FROM campaign_days
        WHERE campaign = :campaign AND day = :day"""
    return Day(*session.run(sql, campaign=campaign, day=number).first() or ())


def save_days(session: Session, campaign: str, changed: Mapping[int, Day]) -> None:
    """Store the totals of these days, in place of any earlier ones."""
    sql = """
        INSERT INTO campaign_days (campaign, day, bids, clicks, spent, reserved, revenue, exposure)
        VALUES (:campaign, :day, :bids, :clicks, :spent, :reserved, :revenue, :exposure)
        ON CONFLICT (campaign, day) DO UPDATE SET bids = :bids, clicks = :clicks, spent = :spent,
            reserved = :reserved, revenue = :revenue, exposure = excluded.exposure"""
    for number, totals in changed.items():
        session.run(sql, campaign=campaign, day=number, **vars(totals))


def listings(session: Session, today: int, campaign: str | None = None) -> list[CampaignSummary]:
    """Return the options and totals of all campaigns, or of one."""
    sql = f"""
        SELECT c.id, c.options, c.outlook,
            CAST(sum(d.bids) AS bigint), CAST(sum(d.clicks) AS bigint), sum(d.spent), sum(d.reserved), sum(d.revenue),
            t.bids, t.clicks, t.spent, t.reserved, t.revenue, t.exposure
        FROM campaigns c LEFT JOIN campaign_days d ON d.campaign = c.id
        LEFT JOIN campaign_days t ON t.campaign = c.id AND t.day = :today
        {"" if campaign is None else "WHERE c.id = :id"} GROUP BY c.id, t.campaign, t.day ORDER BY c.id"""
    return [
        CampaignSummary(
            row[0], row[1], row[2], *(Day() if part[0] is None else Day(*part) for part in (row[3:8], row[8:]))
        )
        for row in session.run(sql, today=today, id=campaign).all()
    ]

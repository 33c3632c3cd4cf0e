"""Add a summary of each day's open bids, and charge every click to the day of its bid."""

import math

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_CHARGE = """UPDATE campaign_days SET clicks = clicks + :sign, spent = spent + :sign * :cost,
    revenue = revenue + :sign * :revenue WHERE campaign = :campaign AND day = :day"""


def upgrade() -> None:
    op.add_column("campaign_days", sa.Column("exposure", sa.LargeBinary))

    # A late click that did not fit its own day's budget had been charged to a later day.
    run = op.get_bind().execute
    moved = run(sa.text("SELECT id, campaign, day, bid_at, bid, revenue FROM bids WHERE bid_at < day * 86400.0"))
    for bid_id, campaign, charged, bid_at, bid, revenue in moved.all():
        own, millionths = int(bid_at // 86400), bid * 1e6
        cost = float(math.ceil(millionths - 2 * math.ulp(millionths)))
        for day, sign in ((charged, -1), (own, 1)):
            run(sa.text(_CHARGE), {"sign": sign, "cost": cost, "revenue": revenue, "campaign": campaign, "day": day})
        run(sa.text("UPDATE bids SET day = :day WHERE id = :id"), {"day": own, "id": bid_id})
    op.execute("DELETE FROM campaign_days WHERE bids = 0")

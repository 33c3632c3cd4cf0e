"""Add campaigns, their bids and budgets, and the view of the bids."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, Key, index, keyed, moment, numbered, on_postgresql, optional, required

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Whoever writes a campaign's bids or days locks its row first. `version` rises with each change to the row.
    keyed(
        "campaigns",
        "id",
        Key,
        *required(Id, "version"),
        *required(sa.Text, "options"),
        *required(sa.LargeBinary, "outlook", "plans", "memory"),
    )
    # `spent` and `reserved` are whole millionths, which a double adds and subtracts exactly.
    op.create_table(
        "campaign_days",
        *required(Key, "campaign"),
        *required(sa.Integer, "day"),
        *required(Id, "bids", "clicks"),
        *required(sa.Double, "spent", "reserved", "revenue"),
        sa.PrimaryKeyConstraint("campaign", "day"),
    )
    keyed(
        "bids",
        "id",
        Key,
        *required(Key, "campaign"),
        *optional(Key, "request_id"),
        *required(sa.Text, "location", "policy"),
        *required(sa.Double, "bid", "bid_at", "settles_at"),
        *required(sa.Integer, "day"),  # whose budget it draws on
        *required(sa.SmallInteger, "settled", "reserved", "clicked"),
        *optional(sa.Double, "outcome_at", "revenue"),
    )
    op.execute("CREATE INDEX open_bids ON bids (campaign, settles_at) WHERE settled = 0")
    op.execute("CREATE UNIQUE INDEX bids_by_request ON bids (campaign, request_id) WHERE request_id IS NOT NULL")
    # Outcomes that wait for the job. It deletes those that it learns, so the order of their commits does not matter.
    numbered(
        "bid_lessons",
        *required(Key, "campaign"),
        *required(sa.Text, "location"),
        *required(sa.Double, "bid", "bid_at"),
        *required(sa.Integer, "trials", "clicks"),
        *optional(sa.Double, "revenue"),
    )
    index("bid_lessons", "campaign", "id")

    now = "date_part('epoch', now())" if on_postgresql() else "(julianday('now') - 2440587.5) * 86400"
    day = "DATE '1970-01-01' + day" if on_postgresql() else "date(day * 86400, 'unixepoch')"
    op.execute(f"""
        CREATE VIEW bid_log AS SELECT
            id AS bid_id, campaign AS campaign_id, request_id, {moment("bid_at")} AS bid_at,
            nullif(location, '') AS location, policy, bid, clicked, {moment("outcome_at")} AS outcome_at,
            CASE WHEN settled = 1 OR settles_at <= {now} THEN 1 ELSE 0 END AS settled,
            bid * reserved AS reserved, bid * clicked AS cost, coalesce(revenue, 0.0) AS revenue,
            coalesce(revenue, 0.0) - bid * clicked AS profit, {day} AS budget_day
        FROM bids""")

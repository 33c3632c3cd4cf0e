"""Add impressions' weights, exclusions that the service makes itself, and the time of day's term."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import (
    SEGMENT,
    Id,
    moment,
    numbered,
    of_impression,
    on_postgresql,
    optional,
    replace_view,
    required,
    rule,
)

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    tables()
    daily_ctr()
    read_log()


def tables() -> None:
    op.add_column("impressions", sa.Column("weight", sa.Double))  # NULL stands for 1, and 0 for an erased exclusion
    op.add_column("exclusions", sa.Column("cause", sa.Text, nullable=False, server_default="operator"))
    # A hold covers one segment. `usual` is its click rate before, and `level` the ratio of its odds since to those.
    for column in (*optional(sa.Text, *SEGMENT, "article_id"), *optional(sa.Double, "usual", "level", "lifted_at")):
        op.add_column("exclusions", column)
    op.execute("CREATE INDEX exclusions_by_cause ON exclusions (cause, until)")
    op.add_column("models", sa.Column("swing", sa.Text))
    op.add_column("models", sa.Column("revisions", Id, nullable=False, server_default="0"))
    op.execute("INSERT INTO counters (name, value) SELECT 'screened', coalesce(max(epoch), 0) FROM batches")

    # Days whose tallies must be counted again.
    numbered("outdated_days", *required(sa.Integer, "day"), *required(sa.SmallInteger, "urgent"))
    op.execute("""INSERT INTO outdated_days (day, urgent) SELECT d.day, 0 FROM days d WHERE EXISTS (
        SELECT 1 FROM exclusions x
        WHERE (x.since IS NULL OR x.since <= d.last_shown) AND (x.until IS NULL OR x.until > d.day * 86400.0))""")


def daily_ctr() -> None:
    day = "DATE '1970-01-01' + period" if on_postgresql() else "date(period * 86400, 'unixepoch')"
    recent = """(
        SELECT id, day FROM batches WHERE epoch IS NULL AND staged = 0 UNION ALL
        SELECT id, day FROM batches WHERE epoch > coalesce((SELECT value FROM counters WHERE name = 'tallied'), 0)
    ) b"""
    shown = "b.day, i.profile, i.article_version, i.user_id, i.shown_at, i.weight"
    replace_view(
        "daily_ctr",
        f"""SELECT
            {day} AS day, placement, category, source,
            CAST(sum(impressions) AS bigint) AS impressions, CAST(sum(clicks) AS bigint) AS clicks,
            sum(clicks) / CAST(nullif(sum(impressions), 0) AS double precision) AS ctr
        FROM (
            SELECT i.day AS period, p.placement, a.category, a.source, i.impressions, i.clicks
            FROM (
                SELECT {shown}, 1 AS impressions, 0 AS clicks
                FROM {recent} CROSS JOIN impressions i WHERE i.batch = b.id AND i.deferred = 0
                UNION ALL
                SELECT {shown}, 0, 1
                FROM {recent} CROSS JOIN outcomes o CROSS JOIN impressions i
                WHERE o.batch = b.id AND i.id = o.impression AND o.reward > 0 AND i.deferred = 0
            ) i LEFT JOIN profiles p ON p.id = i.profile LEFT JOIN article_versions a ON a.id = i.article_version
            WHERE coalesce(i.weight, 1) > 0 AND {of_impression("x.id")} IS NULL
            UNION ALL
            SELECT period, nullif(first, ''), nullif(second, ''), nullif(third, ''), impressions, clicks
            FROM tallies WHERE report = 'daily'
        ) sums GROUP BY period, placement, category, source""",
    )


def read_log() -> None:
    either = "x.user_id = r.user_id", "x.user_id IS NULL AND x.cause = 'operator'"
    replace_view(
        "read_log",
        f"""SELECT
            r.user_id, r.article_id, {moment("r.read_at")} AS read_at, {moment("r.recorded_at")} AS recorded_at,
            r.clicked,
            CASE WHEN coalesce({", ".join(rule("x.id", which, "r.read_at") for which in either)}) IS NULL
                THEN 0 ELSE 1 END AS excluded,
            a.category, a.subcategory, a.source, a.author
        FROM reads r LEFT JOIN article_versions a ON a.id = (
            SELECT max(v.id) FROM article_versions v JOIN catalogue_changes c ON c.id = v.change
            WHERE v.article_id = r.article_id AND c.revision IS NOT NULL
        )""",
    )

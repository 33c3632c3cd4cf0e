"""Add impressions' weights, exclusions that the service makes itself, and the time of day's term."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, json, moment, numbered, on_postgresql, optional, replace_view, required

revision = "0012"
down_revision = "0011"

SEGMENT = ("gender", "age_band", "device", "region", "placement")
IN_SEGMENT = " AND ".join(
    [
        *(f"(x.{name} IS NULL OR x.{name} = coalesce(p.{name}, ''))" for name in SEGMENT),
        "(x.article_id IS NULL OR x.article_id = a.article_id)",
    ]
)


def upgrade() -> None:
    tables()
    impression_log()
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


def rule(column: str, which: str, time: str) -> str:
    """Return SQL for a column of the first exclusion in force that meets a condition and covers a time."""
    return f"""(SELECT {column} FROM exclusions x WHERE {which} AND x.lifted_at IS NULL
        AND (x.since IS NULL OR {time} >= x.since) AND (x.until IS NULL OR {time} < x.until) ORDER BY x.id LIMIT 1)"""


def of_impression(column: str) -> str:
    """Return SQL for a column of the exclusion that covers the impression `i`, if any does."""
    either = "x.user_id = i.user_id", f"x.user_id IS NULL AND {IN_SEGMENT}"
    return f"coalesce({', '.join(rule(column, which, 'i.shown_at') for which in either)})"


def impression_log() -> None:
    now = "date_part('epoch', now())" if on_postgresql() else "(julianday('now') - 2440587.5) * 86400"
    both = """'{"visitor":' || coalesce(p.attributes, '{}') || ',"article":' || a.attributes || '}'"""
    replace_view(
        "impression_log",
        f"""SELECT
            i.id AS impression_id, i.request_id, {moment("i.shown_at")} AS shown_at, i.user_id,
            p.gender, p.age_band, p.device, p.region,
            a.article_id, a.category, a.subcategory, a.source, a.author,
            i.position, i.propensity, i.policy, i.model_version,
            CASE WHEN o.reward > 0 THEN 1 ELSE 0 END AS clicked, {moment("o.clicked_at")} AS clicked_at,
            coalesce(o.reward, 0.0) AS reward,
            CASE WHEN b.epoch IS NOT NULL OR b.settles_at <= {now} THEN 1 ELSE 0 END AS settled,
            p.placement, i.predicted_ctr, i.is_uniform, i.eligible_count, i.learn,
            CASE WHEN i.weight = 0 OR {of_impression("x.id")} IS NOT NULL THEN 1 ELSE 0 END AS excluded,
            {json("p.attributes")} AS visitor_attributes, {json("a.attributes")} AS article_attributes,
            {json(both)} AS attributes, e.name AS experiment, r.name AS arm,
            CASE WHEN i.learn = 1 AND {of_impression("x.id")} IS NULL THEN coalesce(i.weight, 1.0) ELSE 0.0 END
                AS weight,
            {of_impression("x.id")} AS exclusion_id, {of_impression("x.cause")} AS exclusion_cause
        FROM impressions i
        JOIN batches b ON b.id = i.batch
        LEFT JOIN article_versions a ON a.id = i.article_version
        LEFT JOIN profiles p ON p.id = i.profile
        LEFT JOIN outcomes o ON o.impression = i.id
            AND o.batch NOT IN (SELECT id FROM batches WHERE epoch IS NULL AND staged = 1)
        LEFT JOIN arms r ON r.id = b.arm
        LEFT JOIN experiments e ON e.id = r.experiment
        WHERE b.staged = 0 AND i.deferred = 0""",
    )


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

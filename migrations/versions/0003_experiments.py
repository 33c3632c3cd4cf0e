"""Add experiments, the refit's gate, and running totals for reports.

`models.policy` and `active_models.policy` name a lineage of versions: a policy's, or an arm's as in `arms.line`.
"""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import (
    Id,
    Key,
    index,
    json,
    keyed,
    moment,
    numbered,
    on_postgresql,
    optional,
    replace_view,
    required,
)

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    numbered(
        "experiments",
        *required(sa.Text, "name", "learn_from"),
        *optional(sa.Double, "started_at", "stopped_at"),
        *optional(sa.Text, "report"),
    )
    index("experiments", "name", unique=True)
    numbered(
        "arms",
        *required(Id, "experiment"),
        *required(sa.Text, "name", "line", "policy", "options"),
        *required(sa.Double, "share"),
    )
    index("arms", "line", unique=True)
    op.add_column("batches", sa.Column("arm", Id))
    # Beside `models` and not in it, where SQLite would have to page through a model to reach them.
    keyed("verdicts", "version", Id, *required(sa.SmallInteger, "rejected"), *required(sa.Text, "reason"))
    keyed("counters", "name", Key, *required(Id, "value"))
    # Sums of the batches up to the epoch in the counter `tallied`. `store/log/tallies.py` lists reports and labels.
    op.create_table(
        "tallies",
        *required(Key, "report"),
        *required(sa.Integer, "period"),
        *required(sa.Text, "first", "second", "third"),
        *required(Id, "impressions"),
        *required(sa.Double, "clicks", "losses"),
        sa.PrimaryKeyConstraint("report", "period", "first", "second", "third"),
        sqlite_with_rowid=False,
    )
    impression_log()
    daily_ctr()
    replace_view(
        "model_versions",
        f"""SELECT
            m.id AS model_version, coalesce(r.policy, m.policy) AS policy, m.kind, m.parent,
            {moment("m.created_at")} AS created_at,
            CASE WHEN a.version IS NULL THEN 0 ELSE 1 END AS active, coalesce(a.held, 0) AS held,
            m.impressions, m.clicks, m.seconds, m.size_bytes, {json("m.policy_options")} AS policy_options,
            m.tuned_option, m.tuned_value, {json("m.tuning")} AS tuning,
            e.name AS experiment, r.name AS arm, coalesce(v.rejected, 0) AS rejected, v.reason
        FROM models m LEFT JOIN active_models a ON a.version = m.id LEFT JOIN verdicts v ON v.version = m.id
        LEFT JOIN arms r ON r.line = m.policy LEFT JOIN experiments e ON e.id = r.experiment""",
    )


def impression_log() -> None:
    now = "date_part('epoch', now())" if on_postgresql() else "(julianday('now') - 2440587.5) * 86400"
    both = """'{"visitor":' || coalesce(p.attributes, '{}') || ',"article":' || a.attributes || '}'"""
    in_period = "(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)"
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
            CASE WHEN EXISTS (
                SELECT 1 FROM exclusions x WHERE (x.user_id IS NULL OR x.user_id = i.user_id) AND {in_period}
            ) THEN 1 ELSE 0 END AS excluded,
            {json("p.attributes")} AS visitor_attributes, {json("a.attributes")} AS article_attributes,
            {json(both)} AS attributes, e.name AS experiment, r.name AS arm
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
    """Make the view add up the tallies, and the few batches that are not in them yet."""
    day = "DATE '1970-01-01' + period" if on_postgresql() else "date(period * 86400, 'unixepoch')"
    recent = """(
        SELECT id, day FROM batches WHERE epoch IS NULL AND staged = 0 UNION ALL
        SELECT id, day FROM batches WHERE epoch > coalesce((SELECT value FROM counters WHERE name = 'tallied'), 0)
    ) b"""
    replace_view(
        "daily_ctr",
        f"""SELECT
            {day} AS day, placement, category, source,
            CAST(sum(impressions) AS bigint) AS impressions, CAST(sum(clicks) AS bigint) AS clicks,
            sum(clicks) / CAST(nullif(sum(impressions), 0) AS double precision) AS ctr
        FROM (
            SELECT e.day AS period, p.placement, a.category, a.source, e.impressions, e.clicks
            FROM (
                SELECT b.day, i.profile, i.article_version, 1 AS impressions, 0 AS clicks
                FROM {recent} CROSS JOIN impressions i WHERE i.batch = b.id AND i.deferred = 0
                UNION ALL
                SELECT b.day, i.profile, i.article_version, 0, 1
                FROM {recent} CROSS JOIN outcomes o CROSS JOIN impressions i
                WHERE o.batch = b.id AND i.id = o.impression AND o.reward > 0 AND i.deferred = 0
            ) e LEFT JOIN profiles p ON p.id = e.profile LEFT JOIN article_versions a ON a.id = e.article_version
            UNION ALL
            SELECT period, nullif(first, ''), nullif(second, ''), nullif(third, ''), impressions, clicks
            FROM tallies WHERE report = 'daily'
        ) sums GROUP BY period, placement, category, source""",
    )

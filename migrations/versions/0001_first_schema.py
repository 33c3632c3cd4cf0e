"""Create the catalogue, the log, model versions, job runs, keys, and the views for analysts.

Tables hold times as seconds since 1970 and flags as 0 or 1. They have no foreign keys: only the store writes to them,
and a check on every impression would cost more than the insert.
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
    required,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    catalogue()
    log()
    operations()
    views()


def catalogue() -> None:
    # A change is invisible until it has a revision, and revisions commit in order.
    numbered("catalogue_changes", *optional(Id, "revision"), *required(sa.Double, "stored_at"))
    index("catalogue_changes", "revision", unique=True)
    # Append-only. `status` is listed, retired, or unlisted for an article that came only in a log or a request.
    numbered(
        "article_versions",
        *required(Id, "change"),
        *required(Key, "article_id"),
        *required(sa.Text, "status"),
        *required(sa.Double, "value", "first_seen"),
        *optional(sa.Double, "published_at", "expires_at"),
        *optional(sa.Text, "category", "subcategory", "source", "author", "title", "url"),
        *required(sa.Text, "attributes", "sent_attributes", "metadata"),
    )
    index("article_versions", "article_id", "id")
    index("article_versions", "change")


def log() -> None:
    keyed(
        "profiles",
        "id",
        Id,
        *optional(sa.Text, "gender", "age_band", "device", "region", "placement"),
        *required(sa.Text, "attributes"),
    )
    keyed("eligible_sets", "id", Id, *required(sa.Text, "definition"))
    # Events that are learnt from together. A job gives each batch an epoch once it has settled, and epochs commit in
    # order, which row ids on PostgreSQL do not. An import's batches are staged until all of them are written.
    numbered(
        "batches",
        *required(sa.Double, "first_shown", "last_shown", "settles_at"),
        *optional(Id, "epoch"),
        *required(sa.Integer, "day", "size"),
        *required(sa.SmallInteger, "staged"),
        *required(sa.Text, "placement"),
    )
    index("batches", "epoch")
    keyed("days", "day", sa.Integer, *required(sa.Double, "last_shown"))
    keyed("imported_files", "digest", Key)
    op.create_table(
        "impressions",
        *required(Id, "batch", "profile", "article_version"),
        *required(sa.Double, "shown_at"),
        *optional(sa.Double, "propensity", "predicted_ctr"),
        *optional(Id, "model_version", "eligible_set"),
        *required(sa.Integer, "position", "age_seconds"),
        *optional(sa.Integer, "eligible_count"),
        *required(sa.SmallInteger, "is_uniform", "learn"),
        sa.Column("deferred", sa.SmallInteger, nullable=False, server_default="0"),  # 1 until it has been seen
        sa.Column("id", Key, primary_key=True),
        *optional(Key, "request_id", "user_id"),
        *required(sa.Text, "policy"),
    )
    index("impressions", "batch")
    op.execute(f"CREATE INDEX impressions_by_time ON impressions (({moment('shown_at')}))")
    keyed(
        "outcomes",
        "impression",
        Key,
        *required(Id, "batch"),
        *required(sa.Double, "reward"),
        *optional(sa.Double, "clicked_at"),
        *optional(Key, "user_id"),
        *required(Key, "article_id"),
        *required(sa.Double, "shown_at"),
    )
    index("outcomes", "batch")
    index("outcomes", "user_id", "shown_at")
    keyed(
        "replies",
        "id",
        Key,
        *required(Id, "digest", "model_version"),
        *required(sa.Text, "user_id", "items"),
    )
    numbered(
        "exclusions",
        *optional(Key, "user_id"),
        *optional(sa.Double, "since", "until"),
        *optional(sa.Text, "reason"),
        *required(sa.Double, "created_at"),
    )
    index("exclusions", "user_id")


def operations() -> None:
    numbered(
        "models",
        *required(sa.Text, "policy", "kind", "recipe", "policy_options", "delays", "forgetting"),
        *optional(sa.Text, "tuned_option", "tuning"),
        *optional(sa.Double, "tuned_value"),
        *optional(Id, "parent"),
        *required(Id, "epoch", "exclusions", "logged", "logged_at_refit", "impressions", "clicks"),
        *required(sa.Integer, "format", "size_bytes"),
        *required(sa.Double, "created_at", "seconds", "latest"),
        *required(sa.LargeBinary, "payload"),
        # What a refresh builds on, where `payload` also counts impressions that have not settled.
        *optional(sa.LargeBinary, "settled_payload"),
    )
    if on_postgresql():
        op.execute("ALTER TABLE models ALTER payload SET STORAGE EXTERNAL")  # floats do not compress
        op.execute("ALTER TABLE models ALTER settled_payload SET STORAGE EXTERNAL")
    keyed("active_models", "policy", sa.Text, *required(Id, "version"), *required(sa.SmallInteger, "held"))
    numbered(
        "runs",
        *required(sa.Text, "job", "policy", "status"),
        *optional(sa.Double, "period", "finished_at"),
        *required(sa.Double, "started_at"),
        *required(sa.Integer, "attempts"),
        *optional(Id, "model_version"),
        *optional(sa.Text, "detail"),
    )
    index("runs", "job", "policy", "period", unique=True)
    index("runs", "started_at")
    numbered(
        "api_keys",
        *required(sa.Text, "digest", "prefix", "role"),
        *optional(sa.Text, "name"),
        *required(sa.Double, "created_at"),
        *optional(sa.Double, "revoked_at"),
    )
    index("api_keys", "digest", unique=True)


def views() -> None:
    now = "date_part('epoch', now())" if on_postgresql() else "(julianday('now') - 2440587.5) * 86400"
    day = "DATE '1970-01-01' + b.day" if on_postgresql() else "date(b.day * 86400, 'unixepoch')"
    both = """'{"visitor":' || coalesce(p.attributes, '{}') || ',"article":' || a.attributes || '}'"""
    events = """
        FROM impressions i
        JOIN batches b ON b.id = i.batch
        LEFT JOIN article_versions a ON a.id = i.article_version
        LEFT JOIN profiles p ON p.id = i.profile
        LEFT JOIN outcomes o ON o.impression = i.id
            AND o.batch NOT IN (SELECT id FROM batches WHERE epoch IS NULL AND staged = 1)
        WHERE b.staged = 0 AND i.deferred = 0"""
    in_period = "(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)"
    op.execute(f"""
        CREATE VIEW impression_log AS SELECT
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
            {json(both)} AS attributes
        {events}""")
    op.execute(f"""
        CREATE VIEW daily_ctr AS SELECT
            {day} AS day, p.placement, a.category, a.source,
            count(*) AS impressions, count(CASE WHEN o.reward > 0 THEN 1 END) AS clicks,
            count(CASE WHEN o.reward > 0 THEN 1 END) / CAST(count(*) AS double precision) AS ctr
        {events}
        GROUP BY b.day, p.placement, a.category, a.source""")
    op.execute("""
        CREATE VIEW current_articles AS SELECT a.*, c.revision, c.stored_at
        FROM article_versions a JOIN catalogue_changes c ON c.id = a.change
        WHERE c.revision IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM article_versions later JOIN catalogue_changes d ON d.id = later.change
            WHERE later.article_id = a.article_id AND later.id > a.id AND d.revision IS NOT NULL
        )""")
    # 9999-12-31 is a common "never", which east of Greenwich is in a year that drivers cannot hold.
    expires_at = "CASE WHEN expires_at > 253402214400 THEN 253402214400 ELSE expires_at END"
    op.execute(f"""
        CREATE VIEW articles AS SELECT
            article_id, title, url, category, subcategory, source, author, value,
            {moment("published_at")} AS published_at, {moment(expires_at)} AS expires_at,
            {moment("first_seen")} AS first_seen_at, {moment("stored_at")} AS updated_at,
            CASE WHEN status = 'retired' THEN 1 ELSE 0 END AS retired,
            {json("attributes")} AS attributes, {json("metadata")} AS metadata
        FROM current_articles WHERE status <> 'unlisted'""")
    op.execute(f"""
        CREATE VIEW model_versions AS SELECT
            m.id AS model_version, m.policy, m.kind, m.parent, {moment("m.created_at")} AS created_at,
            CASE WHEN a.version IS NULL THEN 0 ELSE 1 END AS active, coalesce(a.held, 0) AS held,
            m.impressions, m.clicks, m.seconds, m.size_bytes, {json("m.policy_options")} AS policy_options,
            m.tuned_option, m.tuned_value, {json("m.tuning")} AS tuning
        FROM models m LEFT JOIN active_models a ON a.version = m.id""")
    op.execute(f"""
        CREATE VIEW job_runs AS SELECT
            id AS run_id, job, policy, {moment("period")} AS period, status, attempts,
            {moment("started_at")} AS started_at, {moment("finished_at")} AS finished_at,
            finished_at - started_at AS seconds, model_version, detail
        FROM runs""")

"""Add stories' variants with their tests, and the placement of each sighting that a frequency cap counts."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import (
    Id,
    Key,
    json,
    moment,
    of_impression,
    on_postgresql,
    optional,
    replace_view,
    required,
)

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    tables()
    impression_log()
    op.execute("""CREATE VIEW variant_results AS
        SELECT article_id, variant_id, title, impressions, clicks,
            clicks / CAST(nullif(impressions, 0) AS double precision) AS ctr, chance_best, share
        FROM variant_tests""")


def tables() -> None:
    op.add_column("article_versions", sa.Column("variants", sa.Text))
    if on_postgresql():  # which fixes the columns of `a.*` when a view is made, as SQLite does not
        for view in ("current_articles", "listed_articles"):
            query = sa.inspect(op.get_bind()).get_view_definition(view)
            replace_view(view, query.replace("FROM", ", a.variants FROM", 1))
    op.execute("""CREATE INDEX article_versions_with_variants ON article_versions (article_id)
        WHERE variants IS NOT NULL AND status = 'listed' AND ended IS NULL""")

    op.add_column("sightings", sa.Column("placement", sa.Text))

    shown = optional(sa.Text, "variant_id") + optional(sa.Double, "variant_propensity")
    for column in shown + optional(sa.Integer, "variant_number", "variant_cohort"):
        op.add_column("impressions", column)
    op.create_table(
        "assignments",
        *required(Key, "user_id", "article_id"),
        *required(sa.Text, "variant_id"),
        *required(sa.Double, "propensity"),
        *required(sa.Integer, "cohort"),
        sa.PrimaryKeyConstraint("user_id", "article_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "variant_tests",
        *required(Key, "article_id", "variant_id"),
        *required(sa.Text, "title"),
        *required(Id, "impressions", "clicks", "revision"),
        *required(sa.Double, "chance_best", "share"),
        sa.PrimaryKeyConstraint("article_id", "variant_id"),
    )
    op.execute("CREATE INDEX variant_tests_running ON variant_tests (article_id) WHERE share > 0")
    op.execute("CREATE INDEX tallies_of_variants ON tallies (first) WHERE report IN ('variant', 'cohort')")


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
            {of_impression("x.id")} AS exclusion_id, {of_impression("x.cause")} AS exclusion_cause,
            i.variant_id, i.variant_propensity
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

"""Add impressions' named outcomes, and what is learnt from them."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, Key, index, keyed, moment, of_impression, required

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    tables()
    outcome_log()


def tables() -> None:
    # The older table `outcomes` has clicks and rewards. This one gets a row each time that a value rises from
    # `previous`, in a batch that has not been sealed, so that each rise is learnt from once.
    op.create_table(
        "named_outcomes",
        *required(Key, "impression", "name"),
        *required(sa.Double, "value", "previous", "recorded_at"),
        *required(Id, "batch"),
        sa.PrimaryKeyConstraint("impression", "name", "value"),
        sqlite_with_rowid=False,
    )
    index("named_outcomes", "batch")
    keyed("outcome_names", "name", Key)
    op.add_column("models", sa.Column("outcome_model", sa.LargeBinary))
    # What a lineage's next refresh adds to. `inline` is 1 if the sums point at inline articles.
    keyed("outcome_sums", "line", sa.Text, *required(sa.SmallInteger, "inline"), *required(sa.LargeBinary, "payload"))


def outcome_log() -> None:
    op.execute(f"""CREATE VIEW outcome_log AS SELECT
            i.id AS impression_id, n.name, n.value, {moment("n.recorded_at")} AS recorded_at,
            {moment("i.shown_at")} AS shown_at, i.user_id, a.article_id, i.learn,
            CASE WHEN i.weight = 0 OR {of_impression("x.id")} IS NOT NULL THEN 1 ELSE 0 END AS excluded
        FROM named_outcomes n
        JOIN impressions i ON i.id = n.impression
        JOIN batches b ON b.id = i.batch
        LEFT JOIN article_versions a ON a.id = i.article_version
        LEFT JOIN profiles p ON p.id = i.profile
        WHERE NOT EXISTS (
            SELECT 1 FROM named_outcomes later
            WHERE later.impression = n.impression AND later.name = n.name AND later.value > n.value
        )""")

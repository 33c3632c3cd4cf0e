"""Add what readers have read and ignored, and give each reader a history from their clicks."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, Key, index, keyed, optional, required

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    # A reader's latest reads, one for each article. `article` is the key of `article_id`.
    op.create_table(
        "reads",
        *required(Key, "user_id", "article_id"),
        *required(Id, "article"),
        *required(sa.Double, "read_at", "recorded_at"),
        *required(sa.SmallInteger, "clicked"),
        sa.PrimaryKeyConstraint("user_id", "article"),
        sqlite_with_rowid=False,
    )
    index("reads", "recorded_at")
    # The keys of the articles in a reader's latest impressions that settled without a click, the oldest first.
    keyed("ignored", "user_id", Key, *required(sa.LargeBinary, "articles"), *required(sa.Double, "shown_at"))
    index("ignored", "shown_at")
    # Ids that were one person's, so that erasing the id that they logged in with reaches the others.
    op.create_table(
        "merged_users", *required(Key, "merged_into", "user_id"), sa.PrimaryKeyConstraint("merged_into", "user_id")
    )

    # A reader's history as it stood at a request, and the signals that an impression's article had by it.
    keyed("logged_histories", "id", Id, *required(sa.LargeBinary, "content"))
    for column in optional(Id, "history", "signals"):
        op.add_column("impressions", column)
    op.add_column("models", sa.Column("readership", sa.LargeBinary))

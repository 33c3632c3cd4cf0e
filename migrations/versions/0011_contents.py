"""Add articles' text and embeddings."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, keyed, optional

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    # These are large, so versions share them by a digest, and a worker does not load them with the catalogue.
    keyed("article_contents", "id", Id, *optional(sa.Text, "text"), *optional(sa.LargeBinary, "embedding"))
    op.add_column("article_versions", sa.Column("content", Id))

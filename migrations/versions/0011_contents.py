"""Add articles' text and embeddings."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, keyed, on_postgresql, optional, replace_view

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    # These are large, so versions share them by a digest, and a worker does not load them with the catalogue.
    keyed("article_contents", "id", Id, *optional(sa.Text, "text"), *optional(sa.LargeBinary, "embedding"))
    op.add_column("article_versions", sa.Column("content", Id))
    op.execute("CREATE INDEX article_versions_by_content ON article_versions (content) WHERE content IS NOT NULL")
    if on_postgresql():  # which fixes the columns of `a.*` when a view is made, as SQLite does not
        for view in ("current_articles", "listed_articles"):
            query = sa.inspect(op.get_bind()).get_view_definition(view)
            replace_view(view, query.replace("FROM", ", a.content FROM", 1))

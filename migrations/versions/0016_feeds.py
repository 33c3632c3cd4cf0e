"""Add what polling remembers of each feed, and an index that finds an article by its URL."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Key, keyed, on_postgresql, optional, required

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    # The id is a digest of the feed's URL. `digests` has 8 bytes for each item of the last good poll.
    keyed("feeds", "id", Key, *optional(sa.Text, "etag", "last_modified"), *required(sa.LargeBinary, "digests"))
    # A URL can be longer than an entry of PostgreSQL's usual index.
    op.execute(f"""CREATE INDEX article_versions_by_url ON article_versions {"USING hash" * on_postgresql()} (url)
        WHERE status = 'listed' AND ended IS NULL AND url IS NOT NULL""")

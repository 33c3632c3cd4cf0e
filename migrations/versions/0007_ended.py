"""Make it quick to find the live articles among millions that have been retired or have expired."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    # A revision by which a listed version had been replaced. It only saves work: an import leaves it empty.
    op.add_column("article_versions", sa.Column("ended", Id))
    replaced = """FROM article_versions later JOIN catalogue_changes d ON d.id = later.change
        WHERE later.article_id = article_versions.article_id AND later.id > article_versions.id
            AND d.revision IS NOT NULL"""
    op.execute(f"""UPDATE article_versions SET ended = (SELECT min(d.revision) {replaced})
        WHERE status = 'listed' AND EXISTS (SELECT 1 {replaced})""")
    op.execute("CREATE INDEX article_versions_by_ended ON article_versions (ended) WHERE ended IS NOT NULL")
    for name, key in (("birth", "published_at, first_seen"), ("end", "expires_at, published_at, 1e18")):
        op.execute(f"""CREATE INDEX article_versions_by_{name} ON article_versions ((coalesce({key})))
            WHERE status = 'listed' AND ended IS NULL""")
    op.execute("""
        CREATE VIEW listed_articles AS SELECT a.* FROM article_versions a
        WHERE a.status = 'listed' AND a.ended IS NULL
            AND (SELECT revision FROM catalogue_changes c WHERE c.id = a.change) IS NOT NULL AND NOT EXISTS (
                SELECT 1 FROM article_versions later JOIN catalogue_changes d ON d.id = later.change
                WHERE later.article_id = a.article_id AND later.id > a.id AND d.revision IS NOT NULL
            )""")

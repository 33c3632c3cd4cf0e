"""Keep a row for each attempt at a job, and note which article a change in the audit trail is about."""

import re

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import index

revision = "0017"
down_revision = "0016"

_ABOUT_AN_ARTICLE = re.compile(r"pinned (.*) at position \d+ .*|(?:unpinned|blocked|unblocked) (.*)", re.DOTALL)


def upgrade() -> None:
    op.drop_index("runs_by_job", "runs")
    index("runs", "job", "policy", "period", "attempts", unique=True)
    index("runs", "status", "job", "policy", "id")  # finds a job's last run of each status

    op.add_column("editorial_changes", sa.Column("article_id", sa.Text))
    connection = op.get_bind()
    for change, action in connection.execute(sa.text("SELECT id, action FROM editorial_changes")).all():
        if about := _ABOUT_AN_ARTICLE.fullmatch(action):
            update = sa.text("UPDATE editorial_changes SET article_id = :article WHERE id = :id")
            connection.execute(update, {"article": about[1] or about[2], "id": change})

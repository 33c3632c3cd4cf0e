"""Give the tallies weights and predicted clicks, and add the view of the impressions that reports count."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    for name in ("weights", "predicted"):
        op.add_column("tallies", sa.Column(name, sa.Double, nullable=False, server_default="0"))
    op.execute("UPDATE tallies SET weights = losses, losses = 0 WHERE report = 'cohort'")
    # The audience's sums replace these. They are counted from the log, for as many days as the dashboard shows.
    op.execute("DELETE FROM tallies WHERE report = 'segment'")
    op.execute("""INSERT INTO outdated_days (day, urgent) SELECT DISTINCT period, 0 FROM tallies
        WHERE report = 'daily' AND period >= (SELECT max(period) - 30 FROM tallies WHERE report = 'daily')""")

    other = "policy IN ('imported', 'pinned', 'apprentice') OR (policy = 'newest' AND arm IS NOT NULL)"
    op.execute(f"""CREATE VIEW counted_log AS SELECT
        CASE WHEN {other} THEN 'other' WHEN is_uniform = 1 THEN 'random' ELSE 'recommended' END AS traffic,
        l.*
        FROM impression_log l WHERE learn = 1 AND excluded = 0""")

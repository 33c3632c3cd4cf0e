"""Add editors' rules, with their audit trail."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Key, index, moment, numbered, required

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Append-only, and ids commit in order. `rules` holds all that are in force after the change.
    numbered("editorial_changes", *required(sa.Double, "made_at"), *required(sa.Text, "who", "action", "rules"))
    op.execute(f"""CREATE VIEW editorial_log AS
        SELECT id AS change_id, {moment("made_at")} AS made_at, who, action FROM editorial_changes""")
    # What readers have lately seen and not clicked. It is written only under a frequency cap.
    op.create_table("sightings", *required(Key, "user_id", "article_id"), *required(sa.Double, "shown_at"))
    index("sightings", "user_id", "article_id")
    index("sightings", "shown_at")

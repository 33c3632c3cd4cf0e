"""Add a flag that tells an erased reader's imported impressions from those that never had a name."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("impressions", sa.Column("erased", sa.SmallInteger))  # 1 or empty
    op.drop_table("forsaken")  # an erasure now finds for itself the rows that nothing points at

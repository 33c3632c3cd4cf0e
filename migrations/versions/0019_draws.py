"""Let a large model version keep its correlated draws, so that no worker has to make them."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("models", sa.Column("draws", sa.LargeBinary))

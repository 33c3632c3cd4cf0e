"""Add sign-ins to the dashboard, and an index that its pages need."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, Key, keyed, required

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    keyed("sign_ins", "digest", Key, *required(Id, "api_key"), *required(sa.Double, "expires_at"))
    op.execute("CREATE INDEX batches_by_arm ON batches (arm) WHERE arm IS NOT NULL")

"""Add the archive's index, and lists of what an interrupted archiving or erasure has still to clear away."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, Key, index, keyed, numbered, required

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    # `folder` is an fsspec URL without credentials, and `name` is the path within it.
    numbered(
        "archive_files",
        *required(sa.Text, "folder", "name"),
        *required(sa.Integer, "day"),
        *required(sa.Double, "first_shown", "last_shown"),
        *required(Id, "impressions"),
    )
    index("archive_files", "day")
    # A batch with a file stands for all that one arm showed in one minute, and its rows are in that file.
    op.add_column("batches", sa.Column("file", Id))
    index("batches", "day", "epoch")
    keyed("moved_batches", "batch", Id)  # their rows are in a file, and wait to be deleted here
    keyed("loose_files", "url", Key)  # begun, and not in the index
    op.create_table(  # profiles and eligible sets that go once no impression points at them
        "forsaken", *required(Key, "kind"), *required(Id, "id"), sa.PrimaryKeyConstraint("kind", "id")
    )

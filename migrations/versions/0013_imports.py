"""Add the list of log imports, with what is needed to undo each."""

import sqlalchemy as sa
from alembic import op

from recommender.migrations.parts import Id, index, keyed, numbered, optional, required

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    # `undoing` is 1 from when an undo begins until it deletes the row.
    numbered(
        "imports",
        *required(sa.Text, "file"),
        *required(sa.Double, "imported_at", "first_shown", "last_shown"),
        *required(Id, "impressions", "clicks"),
        *required(sa.SmallInteger, "forced", "undoing"),
    )
    # A batch's id outlives it, in the rows of the archive's files.
    keyed("import_batches", "batch", Id, *required(Id, "import_id"))
    index("import_batches", "import_id")
    # The log has all of a file's rows for as long as it has the imports from the first of these to the last.
    for column in optional(Id, "first_import", "last_import"):
        op.add_column("imported_files", column)

"""Add what readers have read and ignored, and give each reader a history from their clicks."""

import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_64_intdigest

from recommender.migrations.parts import Id, Key, index, keyed, moment, optional, required

revision = "0010"
down_revision = "0009"

MOST_READS = 500
READERS_AT_ONCE = 200


def upgrade() -> None:
    tables()
    reads_from_clicks()
    index("reads", "recorded_at", "user_id")
    read_log()


def tables() -> None:
    # A reader's latest reads, one for each article. `article` is the key of `article_id`.
    op.create_table(
        "reads",
        *required(Key, "user_id", "article_id"),
        *required(Id, "article"),
        *required(sa.Double, "read_at", "recorded_at"),
        *required(sa.SmallInteger, "clicked"),
        sa.PrimaryKeyConstraint("user_id", "article"),
        sqlite_with_rowid=False,
    )
    # The keys of the articles in a reader's latest impressions that settled without a click, the oldest first.
    keyed("ignored", "user_id", Key, *required(sa.LargeBinary, "articles"), *required(sa.Double, "shown_at"))
    index("ignored", "shown_at")
    # Ids that were one person's, so that erasing the id that they logged in with reaches the others.
    op.create_table(
        "merged_users", *required(Key, "merged_into", "user_id"), sa.PrimaryKeyConstraint("merged_into", "user_id")
    )
    index("merged_users", "user_id")

    # A reader's history as it stood at a request, and the signals that an impression's article had by it.
    keyed("logged_histories", "id", Id, *required(sa.LargeBinary, "content"))
    for column in optional(Id, "history", "signals"):
        op.add_column("impressions", column)
    op.add_column("models", sa.Column("readership", sa.LargeBinary))


def reads_from_clicks() -> None:
    """Give each reader their latest clicks on the catalogue's articles as reads, a few readers at a time.

    A click whose impression has been archived counts if the database still has its copy.
    """
    connection, low = op.get_bind(), ""
    edge = f"""SELECT max(user_id) FROM (
        SELECT DISTINCT user_id FROM outcomes WHERE user_id > :low ORDER BY user_id LIMIT {READERS_AT_ONCE}) readers"""
    # An imported click has no time of its own. Only an inline article's attributes have the name `ID`.
    clicks = f"""SELECT user_id, article_id, read_at FROM (
        SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY read_at DESC, article_id) AS place FROM (
            SELECT o.user_id, o.article_id, min(coalesce(o.clicked_at, o.shown_at)) AS read_at FROM outcomes o
            WHERE o.user_id > :low AND o.user_id <= :high AND o.reward > 0
                AND coalesce((SELECT staged FROM batches b WHERE b.id = o.batch), 0) = 0
                AND coalesce((
                    SELECT i.learn = 1 AND (a.id > 0 OR replace(a.attributes, '"ID"', '') = a.attributes)
                    FROM impressions i JOIN article_versions a ON a.id = i.article_version WHERE i.id = o.impression
                ), (SELECT true FROM article_versions a WHERE a.article_id = o.article_id AND a.id > 0 LIMIT 1))
            GROUP BY o.user_id, o.article_id
        ) distinct_clicks) ranked WHERE place <= {MOST_READS}"""
    insert = """INSERT INTO reads (user_id, article_id, article, read_at, recorded_at, clicked)
        VALUES (:reader, :name, :key, :time, :time, 1) ON CONFLICT DO NOTHING"""
    while (high := connection.scalar(sa.text(edge), {"low": low})) is not None:
        rows = [
            {"reader": reader, "name": name, "key": xxh3_64_intdigest(name.encode()) >> 3 << 2, "time": time}
            for reader, name, time in connection.execute(sa.text(clicks), {"low": low, "high": high})
        ]
        if rows:
            connection.execute(sa.text(insert), rows)
        low = high
    op.execute("INSERT INTO counters (name, value) SELECT 'imported clicks', coalesce(max(id), 0) FROM batches")


def read_log() -> None:
    rule = """EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id {}
        AND (x.since IS NULL OR r.read_at >= x.since) AND (x.until IS NULL OR r.read_at < x.until))"""
    op.execute(f"""
        CREATE VIEW read_log AS SELECT
            r.user_id, r.article_id, {moment("r.read_at")} AS read_at, {moment("r.recorded_at")} AS recorded_at,
            r.clicked,
            CASE WHEN {rule.format("= r.user_id")} OR {rule.format("IS NULL")} THEN 1 ELSE 0 END AS excluded,
            a.category, a.subcategory, a.source, a.author
        FROM reads r LEFT JOIN article_versions a ON a.id = (
            SELECT max(v.id) FROM article_versions v JOIN catalogue_changes c ON c.id = v.change
            WHERE v.article_id = r.article_id AND c.revision IS NOT NULL
        )""")

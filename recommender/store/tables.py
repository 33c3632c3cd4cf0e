"""Describes the tables' columns, for queries in SQLAlchemy Core.

The migrations create the tables and say what they are for, and a test checks that the two agree. Times are seconds
since 1970, and flags are 0 or 1.
"""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

_TYPES = {"whole": sa.BigInteger, "real": sa.Double, "text": sa.Text, "binary": sa.LargeBinary}


def _table(name: str, **columns: str) -> sa.Table:
    """Describe a table, given the names of its columns of each type."""
    typed = (sa.Column[Any](one, _TYPES[kind]) for kind, names in columns.items() for one in names.split())
    return sa.Table(name, metadata, *typed)


# The catalogue, and editors' rules
catalogue_changes = _table("catalogue_changes", whole="id revision", real="stored_at")
article_versions = _table(
    "article_versions",
    whole="id change ended content",
    real="value first_seen published_at expires_at",
    text="article_id status category subcategory source author title url attributes sent_attributes metadata variants",
)
article_contents = _table("article_contents", whole="id", text="text", binary="embedding")
feeds = _table("feeds", text="id etag last_modified", binary="digests")
editorial_changes = _table("editorial_changes", whole="id", real="made_at", text="who action article_id rules")
sightings = _table("sightings", real="shown_at", text="user_id article_id placement")

# Headline tests
assignments = _table("assignments", whole="cohort", real="propensity", text="user_id article_id variant_id")
variant_tests = _table(
    "variant_tests", whole="impressions clicks revision", real="chance_best share", text="article_id variant_id title"
)

# The log
impressions = _table(
    "impressions",
    whole="batch profile article_version model_version eligible_set position age_seconds "
    "eligible_count is_uniform learn deferred erased history signals variant_number variant_cohort",
    real="shown_at propensity predicted_ctr weight variant_propensity",
    text="id request_id user_id policy variant_id",
)
outcomes = _table("outcomes", whole="batch", real="reward clicked_at shown_at", text="impression user_id article_id")
named_outcomes = _table("named_outcomes", whole="batch", real="value previous recorded_at", text="impression name")
outcome_names = _table("outcome_names", text="name")
batches = _table(
    "batches", whole="id epoch day size staged arm file", real="first_shown last_shown settles_at", text="placement"
)
profiles = _table("profiles", whole="id", text="gender age_band device region placement attributes")
eligible_sets = _table("eligible_sets", whole="id", text="definition")
replies = _table("replies", whole="digest model_version", text="id user_id items")
days = _table("days", whole="day", real="last_shown")
exclusions = _table(
    "exclusions",
    whole="id",
    real="since until created_at usual level lifted_at",
    text="user_id reason cause gender age_band device region placement article_id",
)
outdated_days = _table("outdated_days", whole="id day urgent")
imports = _table(
    "imports", whole="id impressions clicks forced undoing", real="imported_at first_shown last_shown", text="file"
)
import_batches = _table("import_batches", whole="batch import_id")
imported_files = _table("imported_files", whole="first_import last_import", text="digest")
tallies = _table(
    "tallies",
    whole="period impressions",
    real="clicks losses weights predicted",
    text="report first second third",
)
logged_histories = _table("logged_histories", whole="id", binary="content")

# Readers
reads = _table("reads", whole="article clicked", real="read_at recorded_at", text="user_id article_id")
ignored = _table("ignored", real="shown_at", text="user_id", binary="articles")
merged_users = _table("merged_users", text="merged_into user_id")

# The archive
archive_files = _table("archive_files", whole="id day impressions", real="first_shown last_shown", text="folder name")
moved_batches = _table("moved_batches", whole="batch")
loose_files = _table("loose_files", text="url")

# Learning and experiments
models = _table(
    "models",
    whole="id parent epoch exclusions revisions logged logged_at_refit impressions clicks format size_bytes",
    real="tuned_value created_at seconds latest",
    text="policy kind recipe policy_options delays forgetting swing tuned_option tuning",
    binary="payload settled_payload readership outcome_model draws",
)
outcome_sums = _table("outcome_sums", whole="inline", text="line", binary="payload")
active_models = _table("active_models", whole="version held", text="policy")
verdicts = _table("verdicts", whole="version rejected", text="reason")
runs = _table(
    "runs", whole="id attempts model_version", real="period finished_at started_at", text="job policy status detail"
)
experiments = _table("experiments", whole="id", real="started_at stopped_at", text="name learn_from report")
arms = _table("arms", whole="id experiment", real="share", text="name line policy options")

# Bidding
campaigns = _table("campaigns", whole="version", text="id options", binary="outlook plans memory")
campaign_days = _table(
    "campaign_days", whole="day bids clicks", real="spent reserved revenue", text="campaign", binary="exposure"
)
bids = _table(
    "bids",
    whole="day settled reserved clicked",
    real="bid bid_at settles_at outcome_at revenue",
    text="id campaign request_id location policy",
)
bid_lessons = _table("bid_lessons", whole="id trials clicks", real="bid bid_at revenue", text="campaign location")

# Access, and numbers that processes share
api_keys = _table("api_keys", whole="id", real="created_at revoked_at", text="digest prefix role name")
sign_ins = _table("sign_ins", whole="api_key", real="expires_at", text="digest")
counters = _table("counters", whole="value", text="name")

# Views of `article_versions`: each article's latest published version, and those of them that are listed
current_articles = sa.table("current_articles", *map(sa.column, [*article_versions.c.keys(), "revision"]))
listed_articles = sa.table("listed_articles", *map(sa.column, article_versions.c.keys()))

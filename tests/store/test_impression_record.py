"""A field that is added to `Impression` must reach every place that keeps impressions."""

from recommender.files import exported
from recommender.store import tables
from recommender.store.archive import parquet
from recommender.store.log.impression_log import Impression, OutcomeRow


def test_the_tables_have_the_records_fields():
    assert set(tables.impressions.c.keys()) == {*Impression._fields, "batch", "erased", "weight"}
    assert set(tables.outcomes.c.keys()) == set(OutcomeRow._fields)


def test_the_archive_keeps_every_field():
    assert set(parquet.FIELDS.values()) <= set(parquet.SCHEMA.names)


def test_an_export_has_every_field_but_the_sites_own_numbers():
    left_out = {"id", "profile", "article_version", "eligible_set", "deferred"}  # `id` is there as `impression_id`
    left_out |= {"history", "signals", "variant_number", "variant_cohort"}
    assert set(Impression._fields) - set(exported.COLUMNS) == left_out

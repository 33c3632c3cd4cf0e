from itertools import product

import pyarrow as pa
import pytest

from recommender.store.archive import digests


@pytest.mark.parametrize(
    ("kind", "values"),
    [(pa.int8(), [None, 0, 1]), (pa.float64(), [None, 0.0, 1.0]), (pa.string(), [None, "", "a", "aa", "\x01"])],
)
def test_a_digest_follows_the_values_and_not_their_layout(kind, values):
    columns = [list(one) for length in range(1, 4) for one in product(values, repeat=length)]
    found = [digests.of_columns(pa.table({"x": pa.array(one, kind)})) for one in columns]
    assert len({one["x"] for one in found}) == len(columns)
    for one, wanted in zip(columns, found, strict=True):
        padded = pa.array([values[-1], *one, None], kind)
        for chunks in ([padded[1:-1]], [padded[1:2], padded[2:-1]]):
            assert digests.of_columns(pa.table({"x": pa.chunked_array(chunks)})) == wanted

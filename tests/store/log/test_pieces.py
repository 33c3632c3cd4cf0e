import numpy as np

from recommender.store.log.batches import LARGEST_MINUTE, Batches


def test_a_minute_stays_whole_unless_it_is_too_large_to_hold():
    minutes = np.repeat([1, 2, 3], [10, 40, 10])
    ids, sizes, none = np.arange(1, 61), np.full(60, LARGEST_MINUTE // 10), np.zeros(60, int)
    pieces = Batches(ids, sizes, 60 * minutes, none, none, none).pieces(LARGEST_MINUTE // 2)
    assert [len(piece) for piece in pieces] == [10, *[5] * 8, 10]
    assert np.concatenate([piece.ids for piece in pieces[::-1]]).tolist() == ids.tolist()

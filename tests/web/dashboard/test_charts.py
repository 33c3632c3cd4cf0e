from types import SimpleNamespace

import pytest

from recommender.web.dashboard import charts


def drawings(bids, rates, low, high):
    return charts.click_curve(SimpleNamespace(bids=bids, rates=rates, low=low, high=high)).drawings.values()


def test_points_and_bands_lie_at_the_labels_of_their_values():
    for drawing in drawings([0, 1], [0.1, 0.3], [0, 0.2], [0.2, 0.4]):
        x, y = ({label: at for at, label in labels.items()} for labels in (drawing.x_labels, drawing.y_labels))
        assert [(at, one.value, one.low, one.high) for at, one in drawing.lines[0]] == [
            (x["0"], y["10%"], y["0%"], y["20%"]),
            (x["1"], y["30%"], y["20%"], y["40%"]),
        ]
        assert 0 < x["0"] < x["1"] < drawing.width
        assert 0 < y["40%"] < y["0%"] < drawing.height


@pytest.mark.parametrize("rate", [0, -0.3, 1e-7, 250])
def test_a_single_point_is_drawn_inside_the_chart(rate):
    for drawing in drawings([2], [rate], [rate], [rate]):
        [(x, y)] = drawing.lines[0]
        assert drawing.grid[0] < x < drawing.grid[1]
        assert min(drawing.y_labels) <= y.value <= max(drawing.y_labels)

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender import InvalidInput
from recommender.bandit.features.attributes import Profile, canonical, visitor_attributes

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(codec=None), max_size=8)


def test_spelling_does_not_make_a_new_value():
    one = Profile.of({" Home Town": " ZÜRICH ", "tags": ["b", "A", "a"], "n": 2.0, "region": 17, "gone": " "})
    two = Profile.of({"region": "17", "n": Decimal(2), "tags": ("a", "B"), "home_town": "zu\u0308rich"})
    assert one == two
    assert one.attributes == {"home_town": "zürich", "tags": ["a", "b"], "n": 2, "region": "17"}


@pytest.mark.parametrize(
    ("age", "band"),
    [
        (0, "0-10"),
        (10.9, "0-10"),
        (11, "11-20"),
        (20, "11-20"),
        ("34", "31-40"),
        (70, "61-70"),
        (71, "71+"),
        (150, "71+"),
    ],
)
def test_age_becomes_a_band(age, band):
    assert visitor_attributes({"Age": age}) == {"age_band": band}


@pytest.mark.parametrize("age", [-1, 151, "old", True, [3, 4], float("nan"), "inf"])
def test_an_impossible_age_is_named(age):
    with pytest.raises(InvalidInput) as error:
        visitor_attributes({"age": age})
    assert error.value.field == "age"


def test_two_spellings_of_a_name_must_agree():
    assert canonical({"a": 1, "A": 1}) == {"a": 1}
    with pytest.raises(InvalidInput, match="twice"):
        canonical({"a": 1, "A": 2})


@given(
    st.dictionaries(st.text(st.characters(codec=None), max_size=5), scalars | st.lists(scalars, max_size=3), max_size=4)
)
def test_anything_is_refused_or_has_one_storable_form(sent):
    try:
        profile = Profile.of(sent)
    except InvalidInput:
        return
    assert "\\u0000" not in profile.json.replace("\\\\", "")
    assert Profile.of(profile.attributes) == profile == Profile.of(dict(reversed(sent.items())))

from datetime import datetime
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from recommender.errors import InvalidInput
from recommender.runtime.validation import convert


@pytest.mark.parametrize(
    ("sent", "kind", "reason"),
    [
        (721, Annotated[float, Meta(le=720)], "must be at most 720"),
        (2e9, Annotated[float, Meta(le=1e9)], "must be at most 1,000,000,000"),
        (-1, Annotated[float, Meta(gt=-0.5)], "must be above -0.5"),
        (0, Annotated[int, Meta(ge=1)], "must be at least 1"),
        ("", Annotated[str, Meta(min_length=1)], "must not be empty"),
        ("abc", Annotated[str, Meta(max_length=2)], "must have at most 2 characters"),
        ([1, 2], Annotated[list[int], Meta(max_length=1)], "must have at most 1 item"),
        ("ab", Annotated[str, Meta(pattern="^a$")], "has characters that are not allowed, or too many"),
        (1.5, int | None, "must be a whole number, not a decimal"),
        ([], int | float | str, "must be a number or text, not a list"),
        (None, bool, "must be true or false, not null"),
        ("c", Literal["a", "b"], "cannot be 'c'"),
        ("soon", datetime, "must be a time such as 2026-03-14T09:30:00Z"),
        (
            "2026-03-14T09:30:00",
            Annotated[datetime, Meta(tz=True)],
            "must be a time with its zone, such as 2026-03-14T09:30:00Z",
        ),
    ],
)
def test_a_refusal_is_in_plain_words(sent, kind, reason):
    with pytest.raises(InvalidInput) as refused:
        convert(sent, kind)
    assert refused.value.reason == reason

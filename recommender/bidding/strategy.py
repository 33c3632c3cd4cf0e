"""Defines and checks the options of a bidder. A campaign has the same ones, with the same checks."""

from typing import Annotated, Literal, TypeVar, get_args

from msgspec import Meta, Struct

from recommender.errors import InvalidInput, quoted
from recommender.runtime.validation import convert

MOST_MONEY = 1e9
NARROWEST_RANGE = 1e-6
MOST_CURVES = 1000
MOST_AUCTIONS = 1000
MOST_LOCATIONS = 5000

Money = Annotated[float, Meta(ge=0, le=MOST_MONEY)]
Curve = tuple[Annotated[float, Meta(ge=-1e12, le=1e12)], Annotated[float, Meta(ge=0, le=1e12)]]
PolicyName = Literal["knowledge_gradient", "exploit", "excitation", "value_of_information"]
LocationForm = Literal["separate", "shift"]

POLICIES: tuple[str, ...] = get_args(PolicyName)
_CHOICES = {"policy": POLICIES, "locations": get_args(LocationForm)}


class Strategy(Struct, frozen=True, forbid_unknown_fields=True):
    """Says how to bid. `revenue` is what a click is thought to earn, and a curve (c, b) is sigmoid(c + b * bid)."""

    revenue: Money
    max_bid: Money
    min_bid: Money = 0.0
    policy: PolicyName = "knowledge_gradient"
    curves: Annotated[list[Curve], Meta(min_length=1, max_length=MOST_CURVES)] | None = None
    locations: LocationForm = "separate"
    rho: Money | None = None
    auctions: Annotated[int, Meta(ge=1, le=MOST_AUCTIONS)] | None = None
    horizon: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    smoothing: Annotated[float, Meta(ge=0, le=1)] = 0.05

    @property
    def reach(self) -> float:
        """Return the width of the part of the range that can earn anything. It sets the scale of the defaults."""
        width = self.max_bid - self.min_bid
        return min(max(self.revenue - self.min_bid, width / 20), width)

    def within_range(self, bid: float) -> float:
        """Return the nearest bid from `min_bid` to `max_bid`."""
        return min(max(bid, self.min_bid), self.max_bid)


S = TypeVar("S", bound=Strategy)


def checked(sent: object, kind: type[S]) -> S:
    """Make a checked strategy from a mapping or a strategy, or raise `InvalidInput` naming the field."""
    try:
        strategy = convert(sent, kind)
    except InvalidInput as error:
        if error.field in _CHOICES:
            raise InvalidInput(f"must be one of {', '.join(_CHOICES[error.field])}", error.field) from None
        raise
    if strategy.max_bid - strategy.min_bid < NARROWEST_RANGE:
        raise InvalidInput(f"must be above min_bid, by {NARROWEST_RANGE:f} or more", "max_bid")
    return strategy


def money(sent: object, field: str) -> float:
    """Return an amount as a float, or raise `InvalidInput` naming the field."""
    if isinstance(sent, float) and 0 <= sent <= MOST_MONEY:  # the usual case, and many times quicker
        return float(sent)
    try:
        return convert(sent, Money)
    except InvalidInput:
        raise InvalidInput(f"{quoted(sent)} is not a number from 0 to {MOST_MONEY:,.0f}", field) from None

"""A limit on the calls of all anonymous readers together, in one process."""

from werkzeug.exceptions import TooManyRequests

from recommender.settings import Settings
from recommender.web.rates import RateLimit
from recommender.web.tokens import ANONYMOUS_ID


class ReaderLimit(RateLimit):
    """Limits each reader's calls. Anonymous readers also share one limit, because anyone can make up more of them."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.reader_calls_per_minute)
        self._shared = RateLimit(settings.anonymous_calls_per_minute) if settings.anonymous_readers else None

    def spend(self, user_id: str, calls: int = 1) -> None:
        """Count a call as so many `calls`, or raise `TooManyRequests`. A reader past their own limit costs no other."""
        super().spend(user_id, calls)
        if self._shared and user_id.startswith(ANONYMOUS_ID):
            try:
                self._shared.spend(ANONYMOUS_ID, calls)
            except TooManyRequests as error:
                error.description = "anonymous readers together are past the setting anonymous_calls_per_minute"
                raise

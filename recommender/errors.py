"""Every failure that a caller is meant to see. The message names the cause and fits on one line."""


class RecommenderError(Exception):
    """The base of the errors below. `field` is the path of the input at fault, such as `user.age`, if there is one."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.reason = reason
        self.field = field


class InvalidInput(RecommenderError, ValueError):
    """The input is malformed, impossible or past a limit. Nothing was stored."""

    def within(self, parent: str) -> "InvalidInput":
        """The same error, seen from the object that holds the faulty one."""
        return InvalidInput(self.reason, f"{parent}.{self.field}" if self.field else parent)


class NotFound(RecommenderError, LookupError):
    """No article, impression, key or model version has that id."""


class Expired(RecommenderError):
    """The impression is older than the attribution horizon."""


class Conflict(RecommenderError):
    """The call contradicts an earlier one, or one that is still running."""


class Unavailable(RecommenderError):
    """The database cannot be used at the moment. The call was not acknowledged, and may be sent again."""


class BrokenModel(RecommenderError):
    """A fit or a stored model version is unusable. The last good version stays in place."""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A caller's value as it appears in a message: escaped, on one line and short."""
    text = "a huge number" if isinstance(value, int) and value.bit_length() > 200 else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

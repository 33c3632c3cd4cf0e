"""Every failure that a caller is meant to see. The message names the cause and fits on one line."""


class RecommenderError(Exception):
    """All our errors derive from this. `field` is the path of any input at fault, such as `user.age`."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.reason = reason
        self.field = field


class InvalidInput(RecommenderError, ValueError):
    """The input is malformed, impossible or past a limit. Nothing was stored."""

    def within(self, parent: str) -> "InvalidInput":
        """Return the same error, as seen from the object that holds the faulty one."""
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
    """Return a count with its noun, such as "1 file" or "2,000 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """Return a caller's value as it appears in a message: escaped, on one line and short."""
    text = "a huge number" if isinstance(value, int) and value.bit_length() > 200 else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

"""Define the jobs and their periods."""

from dataclasses import dataclass

from recommender.runtime.clock import DAY
from recommender.settings import Settings


@dataclass(frozen=True)
class Job:
    """A job is one or more named steps that run once in each period."""

    names: tuple[str, ...]  # run one after the other
    length: float  # of a period, in seconds
    offset: float = 0.0  # of its start from midnight UTC

    def period(self, now: float) -> float:
        """Return the time at which the present period began."""
        return (now - self.offset) // self.length * self.length + self.offset


REPORTS = Job(("reports",), 3600)


def feeds(settings: Settings) -> Job:
    """Return the job that polls the feeds."""
    return Job(("feeds",), settings.feed_seconds)


def jobs(settings: Settings) -> list[Job]:
    """Return the jobs that the scheduler runs under these settings."""
    return [
        Job(("refresh",), settings.refresh_seconds),
        Job(("refit", "tune"), DAY, settings.refit_hour * 3600),
        Job(("bidding",), settings.refresh_seconds),  # apart, so that a long or failed refresh does not hold it up
        REPORTS,
        *([feeds(settings)] if settings.feeds else []),
    ]

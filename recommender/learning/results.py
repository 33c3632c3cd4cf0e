"""The learning jobs return these records."""

from dataclasses import dataclass

from recommender.bandit.training.tuning import Tuning


@dataclass(frozen=True)
class Learnt:
    """This says what a refresh or a refit read and made. `version` is None if there was nothing new."""

    version: int | None
    kind: str
    impressions: int = 0
    clicks: int = 0
    rejected: bool = False  # by the gate: it is stored, and not served
    reason: str | None = None

    def __str__(self) -> str:
        if self.version is None:
            return "nothing new has settled"
        made = f"{self.kind} on {self.impressions:,} impressions and {self.clicks:,} clicks made version {self.version}"
        return made + ", which is not activated" * self.rejected + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Tuned:
    """This says what tuning chose. If nothing, `version` and `tuning` are None, and `reason` says why."""

    version: int | None
    tuning: Tuning | None = None
    reason: str | None = None

    def __str__(self) -> str:
        if self.tuning is None:
            return f"nothing was tuned: {self.reason}"
        option, value, replicas = self.tuning.option, self.tuning.value, self.tuning.replicas
        return (
            f"{option} = {value:g} is set from version {self.version}: "
            f"no other value was clearly better on {replicas:,} simulated sites"
        )

"""Load the settings. Arguments override RECOMMENDER_* variables, which override recommender.toml and the defaults."""

import difflib
import os
import tomllib
from typing import Any

from pydantic import Field, HttpUrl, PositiveFloat, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError, TomlConfigSettingsSource

from recommender.bandit.features.filters import canonical_filter
from recommender.bandit.models.debiasing import Imputation
from recommender.bandit.outcomes.objective import CLICK, check_name
from recommender.bandit.readers.history import MOST_READS
from recommender.bandit.training.forgetting import HALF_LIFE_DAYS
from recommender.errors import InvalidInput
from recommender.runtime.clock import DAY


class Settings(BaseSettings):
    """These are the service's settings, each of which `docs/settings.md` explains."""

    model_config = SettingsConfigDict(
        env_prefix="RECOMMENDER_", env_ignore_empty=True, frozen=True, allow_inf_nan=False, toml_file="recommender.toml"
    )

    database_url: str = Field("sqlite:///recommender.db", repr=False)
    policy: str = "thompson"
    policy_options: dict[str, Any] = {}
    uniform_share: float = Field(0.01, ge=0, le=1)
    seed: int | None = Field(None, ge=0)
    objective: dict[str, float] = {"click": 1}

    feeds: list[str] = Field([], max_length=100, repr=False)
    feed_seconds: float = Field(300, ge=0.1, le=DAY)
    feed_timeout_seconds: float = Field(30, gt=0, le=3600)

    max_article_age_days: float = Field(30, gt=0)
    reader_history: int = Field(MOST_READS, ge=0, le=5000)
    recent_clicks: int = Field(500, ge=0, le=1000)
    recent_click_days: float = Field(30, gt=0)

    click_window_seconds: float = Field(600, ge=0)
    learn_click_delays: bool = True
    attribution_days: float = Field(7, gt=0)
    half_life_days: float = Field(HALF_LIFE_DAYS, gt=0)
    imputation: Imputation | None = None

    refresh_seconds: float = Field(60, ge=0.1, le=DAY)
    refit_hour: int = Field(3, ge=0, le=23)
    tune_seconds: float = Field(60, gt=0, le=DAY)
    keep_versions: int = Field(20, ge=1)
    keep_nightly_versions: int = Field(7, ge=0)

    token_secret: SecretStr | None = Field(None, min_length=32)
    cors_origins: list[str] = []
    reader_calls_per_minute: int = Field(120, ge=1)
    anonymous_readers: bool = False
    anonymous_where: dict[str, Any] = {}
    anonymous_calls_per_minute: int = Field(6000, ge=1)
    reader_outcomes: dict[str, PositiveFloat] = {"read_seconds": 3600}
    apprentice_mode: bool = False

    archive_url: str | None = Field(None, repr=False)
    scheduler_address: str | None = None

    access_log: bool = False

    @property
    def late_seconds(self) -> float:
        """Return for how long there may be no refresh before the jobs count as late."""
        return max(5 * self.refresh_seconds, 300)

    @field_validator("objective")
    @classmethod
    def _weighs_named_outcomes(cls, weights: dict[str, float]) -> dict[str, float]:
        for name in weights.keys() - {CLICK}:
            check_name(name)
        if min(weights.values(), default=0) < 0 or not any(weights.values()):
            raise ValueError("each weight must be at least 0, and one must be above 0")
        return weights

    @field_validator("feeds")
    @classmethod
    def _are_web_addresses(cls, urls: list[str]) -> list[str]:
        return list(dict.fromkeys(str(HttpUrl(url)) for url in urls))

    @field_validator("anonymous_where")
    @classmethod
    def _is_a_filter(cls, where: dict[str, Any]) -> dict[str, Any]:
        canonical_filter(where)
        return where

    @field_validator("reader_outcomes")
    @classmethod
    def _bounds_named_outcomes(cls, largest: dict[str, float]) -> dict[str, float]:
        return {check_name(name): value for name, value in largest.items()}

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        urls = [HttpUrl(origin) for origin in origins]
        if any(url.path != "/" or url.query or url.fragment or url.username or "*" in str(url) for url in urls):
            raise ValueError("each must be one origin, such as https://news.example, with no path or wildcard")
        return [str(url).removesuffix("/") for url in urls]

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """Return the sources of settings, the strongest first."""
        return sources["init_settings"], sources["env_settings"], TomlConfigSettingsSource(cls)


def load_settings(**arguments: Any) -> Settings:
    """Read and check the settings, or raise `InvalidInput` naming the one at fault.

    Values stay out of the message, since one may hold a password.
    """
    for name in arguments:
        if name not in Settings.model_fields:
            raise _unknown(name)
    # Only a near miss is an error: Kubernetes, for one, sets variables of its own with this prefix.
    known = [f"RECOMMENDER_{name.upper()}" for name in Settings.model_fields]
    for name in [name for name in os.environ if name.startswith("RECOMMENDER_") and name.upper() not in known]:
        setting = name.removeprefix("RECOMMENDER_").lower()
        if close := difflib.get_close_matches(setting, Settings.model_fields, 1, 0.85):
            raise InvalidInput(f"is not a setting; did you mean RECOMMENDER_{close[0].upper()}?", name)
    try:
        return Settings(**arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise _unknown(name) from None
        raise InvalidInput(fault["msg"][:1].lower() + fault["msg"][1:], f"setting {name}") from None
    except SettingsError as error:
        name = next(name for name in Settings.model_fields if f'"{name}"' in str(error))
        raise InvalidInput("must be JSON", f"RECOMMENDER_{name.upper()}") from None
    except (tomllib.TOMLDecodeError, UnicodeError, OSError) as error:
        raise InvalidInput(str(error), os.path.abspath("recommender.toml")) from None


def _unknown(name: str) -> InvalidInput:
    return InvalidInput(f"is unknown; the settings are {', '.join(Settings.model_fields)}", f"setting {name}")

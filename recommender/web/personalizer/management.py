"""The routes that describe the service in Personalizer's terms. None of them changes anything.

A call to store a configuration succeeds only if that is the one in force, so that no program is told of a change
that was not made.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from flask import request
from msgspec import Struct
from werkzeug.exceptions import Forbidden

from recommender.errors import InvalidInput, NotFound
from recommender.web.personalizer.protocol import call_at
from recommender.web.routes import Call

NEVER = datetime.min.replace(tzinfo=UTC)  # Personalizer's time for what has not happened yet

SETTINGS = {
    "rewardWaitTime": "click_window_seconds",
    "modelExportFrequency": "refresh_seconds",
    "explorationPercentage": "uniform_share",
    "learningMode": "apprentice_mode",
}
INSTEAD = {  # of the calls that have no counterpart, by how their paths begin
    "configurations": "set `policy` and `policy_options` in the service's settings",
    "model": "use `recommender models` to roll back, `recommender backup` to copy, or a new database to start afresh",
    "logs": "use `recommender archive` to move old days, `recommender erase` to remove a person, or a new database",
    "evaluations": "use `recommender evaluate`",
    "featureimportances": "use `recommender evaluate --by` with a feature's name",
}


class Configuration(Struct, rename="camel", forbid_unknown_fields=True):
    """Holds Personalizer's service configuration. What a caller leaves out, it does not ask to change."""

    reward_wait_time: timedelta | None = None
    model_export_frequency: timedelta | None = None
    exploration_percentage: float | None = None
    learning_mode: str | None = None
    default_reward: float | None = None
    reward_aggregation: str | None = None
    log_retention_days: int | None = None
    model_retrain_days: int | None = None
    log_mirror_enabled: bool | None = None
    is_auto_optimization_enabled: bool | None = None
    is_inference_explainability_enabled: bool | None = None


class LearningSettings(Struct, forbid_unknown_fields=True):
    """Holds what Personalizer calls a policy. The name is only a label."""

    arguments: str
    name: str = ""


@call_at("GET", "/status")
def status(call: Call) -> dict[str, str]:
    """Confirm that the key is valid and that the service is ready."""
    call.service.ready()
    return {"service": "recommender", "apiStatus": "Valid", "apiStatusMessage": "The service is ready."}


@call_at("GET", "/model/properties")
def model_properties(call: Call) -> dict[str, datetime]:
    """Tell when the version being served was fitted. A version never changes, so both times are that one."""
    served = call.service.ready()
    fitted = next((one.created_at for one in call.service.model_versions() if one.version == served), NEVER)
    return {"creationTime": fitted, "lastModifiedTime": fitted}


@call_at("GET", "/logs/properties")
def log_properties(call: Call) -> dict[str, Any]:
    """Tell the times of the log's first and last impressions. The .NET client fails on an answer without any."""
    first, last = call.service.personalizer.logged_period() or (NEVER, NEVER)
    return {"dateRange": {"from": first, "to": last}}


@call_at("GET", "/configurations/service")
def configuration(call: Call) -> Configuration:
    """Give the settings that Personalizer has too."""
    return _configuration(call)


@call_at("PUT", "/configurations/service")
def confirm_configuration(call: Call, body: Configuration) -> Configuration:
    """Accept a configuration that is the one in force, and otherwise name the setting to change."""
    in_force = _configuration(call)
    for field in msgspec.structs.fields(body):
        if not _agrees(getattr(body, field.name), ours := getattr(in_force, field.name)):
            setting = SETTINGS.get(field.encode_name)
            remedy = f"only the service's setting {setting} changes it" if setting else "cannot be changed"
            raise InvalidInput(f"is {msgspec.json.encode(ours).decode()} here, and {remedy}", field.encode_name)
    return in_force


@call_at("GET", "/configurations/policy")
def policy(call: Call) -> LearningSettings:
    """Give the policy's name, and as its arguments the JSON of the options that the settings give it."""
    return _policy(call)


@call_at("PUT", "/configurations/policy")
def confirm_policy(call: Call, body: LearningSettings) -> LearningSettings:
    """Accept the arguments that are in force, which is what a program sends to turn on multi-slot calls."""
    if body.arguments != (in_force := _policy(call)).arguments:
        raise InvalidInput(f"cannot be changed by a call; {INSTEAD['configurations']}", "arguments")
    return in_force


@call_at("GET", "/evaluations")
def evaluations(call: Call) -> object:
    """List Personalizer's evaluations, of which there are none. The dated API versions wrap a list in an object."""
    return {"value": []} if "api-version" in request.args else []


@call_at("GET", "/featureimportances")
def feature_importances(call: Call) -> dict[str, Any]:
    """List Personalizer's reports of feature importance, of which there are none."""
    return {"value": []}


def refuse(call: Call, path: str) -> None:
    """Refuse any other call, and say what to do instead."""
    if instead := INSTEAD.get(path.partition("/")[0]):
        raise Forbidden(f"this call is not supported, and has changed nothing; {instead}")
    raise NotFound(f"Personalizer has no such {request.method} call")


REFUSED = [call_at(method, "/{path}")(refuse) for method in ("GET", "POST", "PUT", "PATCH", "DELETE")]


def _configuration(call: Call) -> Configuration:
    settings = call.service.settings
    return Configuration(
        reward_wait_time=timedelta(seconds=settings.click_window_seconds),
        model_export_frequency=timedelta(seconds=settings.refresh_seconds),
        exploration_percentage=settings.uniform_share,
        learning_mode="Apprentice" if settings.apprentice_mode else "Online",
        default_reward=0.0,
        reward_aggregation="earliest",
        log_retention_days=-1,  # for ever
        model_retrain_days=0,  # no limit is set
        log_mirror_enabled=False,
        is_auto_optimization_enabled=False,
        is_inference_explainability_enabled=False,
    )


def _policy(call: Call) -> LearningSettings:
    settings = call.service.settings
    return LearningSettings(msgspec.json.encode(settings.policy_options).decode(), settings.policy)


def _agrees(sent: Any, ours: Any) -> bool:
    if isinstance(sent, float):
        return math.isclose(sent, ours, rel_tol=1e-6)  # some clients keep 32-bit floats
    return sent is None or (sent.lower() == ours.lower() if isinstance(sent, str) else sent == ours)

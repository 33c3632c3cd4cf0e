"""Stores and prunes model versions, and records which one is active in each lineage.

Only an erasure changes a stored version. The column `policy`, and arguments of that name, hold a lineage's name.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from recommender.bandit.features.delays import Delays
from recommender.bandit.features.swing import Swing
from recommender.bandit.models import codec
from recommender.bandit.models.draws import Correlated
from recommender.bandit.outcomes.model import OutcomeModel
from recommender.bandit.readers.readership import Readership
from recommender.bandit.training.forgetting import Forgetting
from recommender.bandit.training.tuning import Tuning
from recommender.errors import BrokenModel, NotFound
from recommender.runtime.clock import DAY, moment
from recommender.store import outcome_sums
from recommender.store.engine import steps
from recommender.store.engine.database import Session
from recommender.store.tables import active_models, arms, experiments, impressions, models, runs, verdicts

LOCK = "versions"  # held to store a version, and by an erasure while it redacts them
IDLE_SECONDS = DAY  # after which a lineage that nobody fits or serves is pruned


class Provenance(NamedTuple):
    """Records what a version was fitted on, which tells the next refresh where to start."""

    policy: str  # the lineage's name
    kind: str  # refit, refresh or tune
    recipe: str
    epoch: int
    exclusions: int
    latest: float  # the time of the last settled impression, in days
    delays: Delays
    forgetting: Forgetting
    swing: Swing
    parent: int | None = None
    logged: int = 0  # impressions up to `epoch`, faded and excluded ones too
    logged_at_refit: int = 0
    impressions: int = 0  # learnt from, by this version and its ancestors
    clicks: int = 0
    revisions: int = 0  # the counter of that name


class Payloads(NamedTuple):
    """Holds a version's encoded models, under the names of their columns."""

    payload: bytes | None  # the click model that is served. A stored version always has one.
    settled_payload: bytes | None  # the one to build on, if the one that is served counts unsettled impressions
    readership: bytes | None
    outcome_model: bytes | None
    draws: bytes | None  # the served model's correlated ones, if making them would hold up a worker


class Verdict(NamedTuple):
    """Says whether a new version is kept from being activated, and gives the reason or a warning."""

    rejected: bool = False
    reason: str | None = None


Options = Callable[[Tuning | None], str]  # the policy's options as JSON, given what has been tuned

T = TypeVar("T")

_LEARNT: dict[str, Any] = {"delays": Delays, "forgetting": Forgetting, "swing": Swing}  # JSON columns of `Provenance`
_DOCUMENTS = _LEARNT | {"tuning": Tuning, "policy_options": dict}
_REJECTED = verdicts.c.rejected == 1
_ACCEPTED = models.c.id.not_in(sa.select(verdicts.c.version).where(_REJECTED))
_OWN = models.c.policy == sa.bindparam("policy")
_BORROWED = (models.c.recipe == sa.bindparam("recipe")) & models.c.policy.not_in(sa.select(arms.c.line))
_ACTIVE = sa.select(models.c.id).join_from(active_models, models, models.c.id == active_models.c.version)
# It is built once, because the watcher polls it.
_SERVING = _ACTIVE.where(_OWN | _BORROWED).order_by(_OWN.desc(), models.c.id.desc()).limit(1)


@dataclass(frozen=True)
class ModelVersion:
    """Describes a stored model version."""

    version: int
    policy: str
    kind: str
    parent: int | None
    created_at: datetime
    active: bool
    held: bool
    impressions: int
    clicks: int
    seconds: float
    size_bytes: int
    policy_options: dict[str, Any]
    tuning: Tuning | None
    line: str  # its lineage: the policy's name, or EXPERIMENT/ARM
    rejected: bool
    reason: str | None


def newest(session: Session, lineage: str) -> tuple[int, Provenance] | None:
    """Return the version that a lineage's next refresh builds on, with its provenance, or None if it has none."""
    row = session.run(_accepted(lineage, *Provenance._fields).limit(1)).first()
    return (row.id, _provenance(row[1:])) if row else None


def provenance_of(session: Session, version: int) -> Provenance:
    """Return what a version was fitted on. Raise `BrokenModel` if it has been pruned."""
    if not (row := session.run(sa.select(*models.c[Provenance._fields]).filter_by(id=version)).first()):
        raise BrokenModel(f"model version {version} has been pruned")
    return _provenance(row)


def ancestry(session: Session, lineage: str) -> Sequence[Any]:
    """Return what each accepted version of a lineage was fitted on, and when, latest first."""
    names = "kind", "recipe", "exclusions", "revisions", "epoch", "latest", "impressions", "clicks", "created_at"
    return session.run(_accepted(lineage, *names)).all()


def rejection(session: Session, lineage: str) -> str | None:
    """Return why a lineage's last refit was rejected, or None if it was not."""
    last = sa.select(sa.func.max(models.c.id)).filter_by(policy=lineage, kind="refit").scalar_subquery()
    return session.scalar(sa.select(verdicts.c.reason).where(_REJECTED, verdicts.c.version == last))


def serving(session: Session, lineage: str, recipe: str) -> int:
    """Return a lineage's active version, or else that of a policy with the same recipe, or else 0."""
    return session.scalar(_SERVING, policy=lineage, recipe=recipe) or 0


def before(session: Session, version: int) -> list[int]:
    """Return the earlier accepted versions of a version's lineage, latest first."""
    lineage = sa.select(models.c.policy).filter_by(id=version).scalar_subquery()
    return list(session.run(_accepted(lineage).where(models.c.id < version)).scalars())


def load(session: Session, version: int, kind: type, settled: bool = False) -> Any:
    """Return a version's served model or, with `settled`, the one to build on. Raise `BrokenModel` if it is unfit."""
    payload = sa.func.coalesce(models.c.settled_payload, models.c.payload) if settled else models.c.payload
    row = session.run(sa.select(*models.c["format", *_DOCUMENTS], payload.label("model")).filter_by(id=version)).first()
    if row is None:
        raise BrokenModel(f"model version {version} has been pruned")
    if row.format != codec.FORMAT:
        raise BrokenModel(f"model version {version} has format {row.format}, which this release cannot read")
    for name, form in _DOCUMENTS.items():
        if (text := getattr(row, name)) is not None and decoded(text, form) is None:
            raise BrokenModel(f"the column {name} of model version {version} is damaged")
    try:
        return codec.load(row.model, kind)
    except (msgspec.DecodeError, TypeError, ValueError):
        raise BrokenModel(f"model version {version} does not hold a model of its policy") from None


def load_to_serve(session: Session, version: int, kind: type) -> tuple[Any, Readership | None, OutcomeModel | None]:
    """Return all of a version's models that serving needs. Raise `BrokenModel` if any is unfit."""
    model = load(session, version, kind)
    if draws := session.scalar(sa.select(models.c.draws).filter_by(id=version)):
        model.take_up(codec.load(draws, Correlated))
    return model, readership_of(session, version), outcome_model_of(session, version)


def readership_of(session: Session, version: int) -> Readership | None:
    """Return what a version knows about articles' readers, if anything. Raise `BrokenModel` if that is damaged."""
    stored = session.scalar(sa.select(models.c.readership).filter_by(id=version))
    return codec.load(stored, Readership) if stored else None


def outcome_model_of(session: Session, version: int) -> OutcomeModel | None:
    """Return a version's outcome model, if it weighs more than clicks. Raise `BrokenModel` if that is damaged."""
    stored = session.scalar(sa.select(models.c.outcome_model).filter_by(id=version))
    return None if stored is None else codec.load(stored, OutcomeModel)


def tuning_of(session: Session, version: int, lineage: str) -> Tuning | None:
    """Return a version's tuning, if it is of this lineage. What was tuned for one policy says nothing of another."""
    return decoded(session.scalar(sa.select(models.c.tuning).filter_by(id=version, policy=lineage)), Tuning)


def every(session: Session) -> list[ModelVersion]:
    """Return all versions, latest first."""
    query = (
        sa.select(models.c.id.label("version"), models.c.policy.label("line"), active_models.c.held)
        .add_columns(*models.c["kind", "parent", "created_at", "impressions", "clicks", "seconds", "size_bytes"])
        .add_columns(*models.c["policy_options", "tuning"], *verdicts.c["rejected", "reason"], arms.c.policy)
        .outerjoin_from(models, active_models, active_models.c.version == models.c.id)
        .outerjoin(verdicts, verdicts.c.version == models.c.id)
        .outerjoin(arms, arms.c.line == models.c.policy)
    )
    return [_version(row) for row in session.run(query.order_by(models.c.id.desc()))]


def get(session: Session, version: int) -> ModelVersion:
    """Return one version, or raise `NotFound`."""
    for one in every(session):
        if one.version == version:
            return one
    raise NotFound(f"there is no model version {version}; it may have been pruned")


def _accepted(lineage: str | sa.ScalarSelect[Any], *names: str) -> sa.Select[*tuple[Any, ...]]:
    """Select the id and these columns of a lineage's versions that were not rejected, latest first."""
    return sa.select(*models.c["id", *names]).where(models.c.policy == lineage, _ACCEPTED).order_by(sa.desc("id"))


def _provenance(row: Sequence[Any]) -> Provenance:
    stored = Provenance(*row)
    return stored._replace(**{name: decoded(getattr(stored, name), kind) or kind() for name, kind in _LEARNT.items()})


def _version(row: Any) -> ModelVersion:
    facts = row._asdict() | {"policy": row.policy or row.line, "created_at": moment(row.created_at)}
    facts |= {"active": row.held is not None, "held": bool(row.held), "rejected": bool(row.rejected)}
    facts |= {"policy_options": decoded(row.policy_options, dict) or {}, "tuning": decoded(row.tuning, Tuning)}
    return ModelVersion(**facts)


def decoded(stored: str | None, kind: type[T]) -> T | None:
    """Decode a column of JSON, or return None if it is missing or damaged.

    `load` refuses a damaged version, but listing it or replacing it must still work.
    """
    try:
        return msgspec.json.decode(stored, type=kind) if stored else None
    except (msgspec.DecodeError, UnicodeError):
        return None


def size_of(payloads: Iterable[bytes | None]) -> int:
    """Return how many bytes some encoded models take."""
    return sum(len(one or b"") for one in payloads)


# Storing and activating


def publish(
    session: Session,
    provenance: Provenance,
    payloads: Payloads,
    options: Options,
    now: float,
    seconds: float,
    verdict: Verdict,
) -> int | None:
    """Store a version with the last one's tuning, and return its id, or None if its parent is no longer the newest."""
    session.lock("models")
    latest, _ = newest(session, provenance.policy) or (0, None)
    if provenance.parent not in (None, latest):
        return None
    columns = _columns(provenance, payloads, tuning_of(session, latest, provenance.policy), options)
    version = session.create("models", created_at=now, seconds=seconds, **columns)
    if verdict.reason:
        session.run(verdicts.insert(), version=version, rejected=int(verdict.rejected), reason=verdict.reason)
    return version if verdict.rejected else _follow(session, provenance.policy, version)


def republish(
    session: Session, lineage: str, options: Options, now: float, change: Tuning | Payloads, seconds: float = 0
) -> int:
    """Store the newest version's click model again, with another tuning, or else with the rest of other payloads."""
    session.lock("models")
    latest = newest(session, lineage)
    assert latest
    parent, provenance = latest
    payloads = Payloads(*session.run(sa.select(*models.c[Payloads._fields]).filter_by(id=parent)).one())
    if isinstance(change, Tuning):
        kind = "tune"
    else:
        kind, payloads = "refresh", payloads._replace(readership=change.readership, outcome_model=change.outcome_model)
    tuned = change if isinstance(change, Tuning) else tuning_of(session, parent, lineage)
    columns = _columns(provenance._replace(kind=kind, parent=parent), payloads, tuned, options)
    return _follow(session, lineage, session.create("models", created_at=now, seconds=seconds, **columns))


def activate(session: Session, version: int, held: bool) -> ModelVersion:
    """Make a version the active one of its lineage. While it is `held`, newer versions do not replace it."""
    session.lock("models")
    session.run(active_models.update().filter_by(policy=get(session, version).line), version=version, held=int(held))
    return get(session, version)


def resume(session: Session) -> list[ModelVersion]:
    """End a rollback, by activating the newest version of each lineage that is held. Return those versions."""
    session.lock("models")
    held = session.run(sa.select(active_models.c.policy).filter_by(held=1).order_by("policy")).scalars().all()
    return [activate(session, latest[0], held=False) for lineage in held if (latest := newest(session, lineage))]


def _columns(provenance: Provenance, payloads: Payloads, tuned: Tuning | None, options: Options) -> dict[str, Any]:
    """Return a new version's row, but for its times."""
    columns = provenance._asdict() | payloads._asdict()
    columns |= {name: _json(getattr(provenance, name)) for name in _LEARNT}
    columns |= {"size_bytes": size_of(payloads), "policy_options": options(tuned), "format": codec.FORMAT}
    if tuned:
        columns |= {"tuned_option": tuned.option, "tuned_value": tuned.value, "tuning": _json(tuned)}
    return columns


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _follow(session: Session, lineage: str, version: int) -> int:
    """Make a new version the active one, unless a rollback holds."""
    session.upsert(active_models, {"policy": lineage}, {"version": version, "held": 0}, active_models.c.held == 0)
    return version


# Pruning


def prune(session: Session, lineage: str, latest: int, nightly: int) -> None:
    """Delete a lineage's versions but the active one, the `latest` ones, and the last refit of `nightly` days each."""
    session.lock("models")
    query = sa.select(*models.c["id", "kind", "created_at"]).filter_by(policy=lineage).order_by(sa.desc("id"))
    rows = session.run(query).all()
    by_day: dict[float, int] = {}
    for row in rows:
        if row.kind == "refit":
            by_day.setdefault(row.created_at // DAY, row.id)
    if old := [row.id for row in rows[latest:] if row.id not in list(by_day.values())[:nightly]]:
        _delete(session, models.c.id.in_(old) & models.c.id.not_in(sa.select(active_models.c.version)))


def prune_lineages(session: Session, policy: str, recipe: str, now: float) -> None:
    """Delete the versions of lineages that no longer serve, for a site that has this policy.

    A stopped experiment's go at once. Other hosts may still have another policy, so its lineage stays while it is
    fitted, has jobs or serves impressions, and for `IDLE_SECONDS` after. So does one whose version this policy borrows.
    """
    session.lock("models")
    of_arms = sa.select(arms.c.line, experiments.c.stopped_at).where(experiments.c.id == arms.c.experiment)
    started = session.run(of_arms.where(experiments.c.started_at.is_not(None)))
    stopped = {arm.line: arm.stopped_at is not None for arm in started}
    rows = session.run(sa.select(*models.c["id", "policy", "created_at"])).all()
    since, served = now - IDLE_SECONDS, serving(session, policy, recipe)
    idle = {row.policy for row in rows} - {policy, *stopped}
    idle -= {row.policy for row in rows if row.id == served or row.created_at > since}
    if idle:
        idle -= set(session.run(sa.select(runs.c.policy).distinct().where(runs.c.started_at > since)).scalars())
    if idle:
        latest = sa.select(*impressions.c["model_version", "shown_at"]).order_by(impressions.c.batch.desc())
        recent = latest.limit(steps.READ).subquery().c
        shown = set(session.run(sa.select(recent.model_version).distinct().where(recent.shown_at > since)).scalars())
        idle -= {row.policy for row in rows if row.id in shown}
    delete_lineages(session, [*idle, *{row.policy for row in rows if stopped.get(row.policy)}])


def delete_lineages(session: Session, lineages: Sequence[str]) -> None:
    """Delete all versions of these lineages."""
    if lineages:
        session.lock("models")
        session.run(active_models.delete().where(active_models.c.policy.in_(lineages)))
        _delete(session, models.c.policy.in_(lineages))
        outcome_sums.delete(session, lineages)


def _delete(session: Session, which: sa.ColumnElement[bool]) -> None:
    session.run(models.delete().where(which))
    session.run(verdicts.delete().where(verdicts.c.version.not_in(sa.select(models.c.id))))

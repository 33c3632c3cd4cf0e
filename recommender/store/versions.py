"""Model versions: rows that only an erasure changes, and for each line the one that is active."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from recommender.bandit.features.delays import Delays
from recommender.bandit.models import codec
from recommender.bandit.training.forgetting import Forgetting
from recommender.bandit.training.tuning import Tuning
from recommender.errors import BrokenModel, NotFound
from recommender.runtime.clock import DAY, moment
from recommender.store import counters
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure import model_terms, shared_rows
from recommender.store.erasure.terms import Term

LOCK = "versions"  # held to store a version, and by an erasure while it redacts them
IDLE_SECONDS = DAY  # after which a line that nobody fits or serves is pruned


class Provenance(NamedTuple):
    """What a version was fitted on, which tells the next refresh where to start."""

    policy: str  # the line's name
    kind: str  # refit, refresh or tune
    recipe: str
    epoch: int
    exclusions: int
    latest: float  # the time of the last settled impression, in days
    delays: Delays
    forgetting: Forgetting
    parent: int | None = None
    logged: int = 0  # impressions up to `epoch`, faded and excluded ones too
    logged_at_refit: int = 0
    impressions: int = 0  # learnt from, by this version and its ancestors
    clicks: int = 0


class Payloads(NamedTuple):
    payload: bytes
    settled_payload: bytes | None


class Verdict(NamedTuple):
    rejected: bool = False
    reason: str | None = None


_ACCEPTED = "id NOT IN (SELECT version FROM verdicts WHERE rejected = 1)"

Options = Callable[[Tuning | None], str]  # the policy's options as JSON, given what has been tuned

T = TypeVar("T")

_DOCUMENTS = {"delays": Delays, "forgetting": Forgetting, "tuning": Tuning, "policy_options": dict}


@dataclass(frozen=True)
class ModelVersion:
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


def newest(session: Session, policy: str) -> tuple[int, Provenance] | None:
    """The version that the next refresh builds on."""
    sql = f"""SELECT id, {", ".join(Provenance._fields)} FROM models
        WHERE policy = :policy AND {_ACCEPTED} ORDER BY id DESC LIMIT 1"""
    row = session.run(sql, policy=policy).first()
    if row is None:
        return None
    stored = Provenance(*row[1:])
    delays, forgetting = _decoded(row.delays, Delays) or Delays(), _decoded(row.forgetting, Forgetting) or Forgetting()
    return row.id, stored._replace(delays=delays, forgetting=forgetting)


def ancestry(session: Session, policy: str) -> Sequence[Any]:
    """The accepted versions of a line, the latest first."""
    sql = f"""SELECT id, kind, recipe, exclusions, epoch, latest, impressions, clicks, created_at FROM models
        WHERE policy = :policy AND {_ACCEPTED} ORDER BY id DESC"""
    return session.run(sql, policy=policy).all()


def rejection(session: Session, policy: str) -> str | None:
    """Why the line's last refit was not activated, if it was not."""
    sql = """SELECT reason FROM verdicts WHERE rejected = 1
        AND version = (SELECT max(id) FROM models WHERE policy = :policy AND kind = 'refit')"""
    return session.scalar(sql, policy=policy)


def serving(session: Session, policy: str, recipe: str) -> int:
    """The policy's active version; failing that, a policy's with the same recipe; failing that, 0."""
    sql = """SELECT m.id FROM active_models a JOIN models m ON m.id = a.version
        WHERE m.policy = :policy OR (m.recipe = :recipe AND m.policy NOT IN (SELECT line FROM arms))
        ORDER BY m.policy = :policy DESC, m.id DESC LIMIT 1"""
    return session.scalar(sql, policy=policy, recipe=recipe) or 0


def before(session: Session, version: int) -> list[int]:
    """Earlier versions of the same policy, the latest first."""
    sql = f"""SELECT id FROM models
        WHERE id < :id AND policy = (SELECT policy FROM models WHERE id = :id) AND {_ACCEPTED} ORDER BY id DESC"""
    return list(session.run(sql, id=version).scalars())


def load(session: Session, version: int, kind: type, settled: bool = False) -> Any:
    """The model that is served, or the one to build on."""
    payload = "coalesce(settled_payload, payload)" if settled else "payload"
    sql = f"SELECT format, {', '.join(_DOCUMENTS)}, {payload} AS payload FROM models WHERE id = :id"
    row = session.run(sql, id=version).first()
    if row is None:
        raise BrokenModel(f"model version {version} has been pruned")
    if row.format != codec.FORMAT:
        raise BrokenModel(f"model version {version} has format {row.format}, which this release cannot read")
    for name, form in _DOCUMENTS.items():
        if (text := getattr(row, name)) is not None and _decoded(text, form) is None:
            raise BrokenModel(f"the column {name} of model version {version} is damaged")
    try:
        return codec.load(row.payload, kind)
    except (msgspec.DecodeError, TypeError, ValueError):
        raise BrokenModel(f"model version {version} does not hold a model of its policy") from None


def delays_of(session: Session, version: int) -> Delays:
    return _decoded(session.scalar("SELECT delays FROM models WHERE id = :id", id=version), Delays) or Delays()


def tuning_of(session: Session, version: int, policy: str) -> Tuning | None:
    """What was tuned for one policy says nothing about another."""
    sql = "SELECT tuning FROM models WHERE id = :id AND policy = :policy"
    return _decoded(session.scalar(sql, id=version, policy=policy), Tuning)


def publish(
    session: Session,
    provenance: Provenance,
    payloads: Payloads,
    options: Options,
    now: float,
    seconds: float,
    verdict: Verdict,
) -> int | None:
    """Store a version, with the last one's tuning. None if its parent is no longer the newest."""
    session.lock("models")
    latest, _ = newest(session, provenance.policy) or (0, None)
    if provenance.parent not in (None, latest):
        return None
    version = _store(
        session, provenance, payloads, tuning_of(session, latest, provenance.policy), options, now, seconds
    )
    if verdict.reason:
        session.insert(
            "verdicts", ("version", "rejected", "reason"), [(version, int(verdict.rejected), verdict.reason)]
        )
    return version if verdict.rejected else _follow(session, provenance.policy, version)


def publish_tuning(session: Session, policy: str, options: Options, tuned: Tuning, now: float) -> int:
    """Store the newest version's model again, as a new version with this tuning."""
    session.lock("models")
    latest = newest(session, policy)
    assert latest
    payloads = Payloads(*session.run("SELECT payload, settled_payload FROM models WHERE id = :id", id=latest[0]).one())
    provenance = latest[1]._replace(kind="tune", parent=latest[0])
    return _follow(session, policy, _store(session, provenance, payloads, tuned, options, now, 0))


def _store(
    session: Session,
    provenance: Provenance,
    payloads: Payloads,
    tuned: Tuning | None,
    options: Options,
    now: float,
    seconds: float,
) -> int:
    facts = provenance._asdict() | payloads._asdict() | {"policy_options": options(tuned), "format": codec.FORMAT}
    facts |= {"created_at": now, "seconds": seconds, "size_bytes": sum(len(one or b"") for one in payloads)}
    facts |= {name: msgspec.json.encode(facts[name]).decode() for name in ("delays", "forgetting")}
    if tuned:
        facts |= {
            "tuned_option": tuned.option,
            "tuned_value": tuned.value,
            "tuning": msgspec.json.encode(tuned).decode(),
        }
    return session.create("models", **facts)


def _follow(session: Session, policy: str, version: int) -> int:
    """Make a new version the active one, unless a rollback holds."""
    sql = """INSERT INTO active_models (policy, version, held) VALUES (:policy, :version, 0)
        ON CONFLICT (policy) DO UPDATE SET version = :version WHERE active_models.held = 0"""
    session.run(sql, policy=policy, version=version)
    return version


def _decoded(stored: str | None, kind: type[T]) -> T | None:
    """None if it is missing or damaged. `load` refuses such a version; listing it or replacing it must still work."""
    try:
        return msgspec.json.decode(stored, type=kind) if stored else None
    except (msgspec.DecodeError, UnicodeError):
        return None


def prune(session: Session, policy: str, latest: int, nightly: int) -> None:
    """Keep the active version, the `latest` ones, and the last refit of each of `nightly` days."""
    session.lock("models")
    sql = "SELECT id, kind, created_at FROM models WHERE policy = :policy ORDER BY id DESC"
    rows = session.run(sql, policy=policy).all()
    by_day: dict[float, int] = {}
    for row in rows:
        if row.kind == "refit":
            by_day.setdefault(row.created_at // DAY, row.id)
    if old := [row.id for row in rows[latest:] if row.id not in list(by_day.values())[:nightly]]:
        session.run("DELETE FROM models WHERE id IN :old AND id NOT IN (SELECT version FROM active_models)", old=old)
        session.run("DELETE FROM verdicts WHERE version NOT IN (SELECT id FROM models)")


def prune_lineages(session: Session, policy: str, recipe: str, now: float) -> None:
    """Delete the versions of lines that no longer serve, for a site that has this policy.

    A stopped experiment's go at once. Other hosts may still have another policy, so its line stays while it is fitted,
    has jobs or serves impressions, and for `IDLE_SECONDS` after. So does one whose version this policy borrows.
    """
    session.lock("models")
    sql = """SELECT r.line, e.stopped_at FROM arms r JOIN experiments e ON e.id = r.experiment
        WHERE e.started_at IS NOT NULL"""
    stopped = {lineage: time is not None for lineage, time in session.run(sql)}
    rows = session.run("SELECT id, policy, created_at FROM models").all()
    since, served = now - IDLE_SECONDS, serving(session, policy, recipe)
    idle = {row.policy for row in rows} - {policy, *stopped}
    idle -= {row.policy for row in rows if row.id == served or row.created_at > since}
    if idle:
        idle -= set(session.run("SELECT DISTINCT policy FROM runs WHERE started_at > :since", since=since).scalars())
    if idle:
        sql = f"""SELECT DISTINCT model_version FROM (
            SELECT model_version, shown_at FROM impressions ORDER BY batch DESC LIMIT {steps.READ}
        ) latest WHERE shown_at > :since"""
        shown = set(session.run(sql, since=since).scalars())
        idle -= {row.policy for row in rows if row.id in shown}
    delete_lineages(session, [*idle, *{row.policy for row in rows if stopped.get(row.policy)}])


def delete_lineages(session: Session, lineages: Sequence[str]) -> None:
    """Delete all versions of these lines."""
    if lineages:
        session.lock("models")
        for table in ("models", "active_models"):
            session.run(f"DELETE FROM {table} WHERE policy IN :lineages", lineages=lineages)
        session.run("DELETE FROM verdicts WHERE version NOT IN (SELECT id FROM models)")


def terms(database: Database) -> set[Term]:
    """Return the terms that any version has."""
    found: set[Term] = set()
    for _, payloads, delays in _contents(database):
        found |= model_terms.of(map(_readable, payloads), _decoded(delays, Delays) or Delays())
    return found


def redact(database: Database, gone: Set[Term]) -> None:
    """Remove terms from every version, and empty what is too damaged to be searched. The caller holds `LOCK`."""
    sql = """UPDATE models SET payload = :payload, settled_payload = :settled_payload, delays = :delays,
        size_bytes = :size WHERE id = :id"""
    for version, payloads, text in _contents(database):
        new, delays = _without(payloads, _decoded(text, Delays) or Delays(), gone)
        new_text = msgspec.json.encode(delays).decode() if _decoded(text, Delays) else ""
        if (new, new_text) != (payloads, text):
            with steps.write(database) as session:
                session.run(sql, id=version, delays=new_text, size=sum(len(one or b"") for one in new), **new._asdict())
    with steps.write(database) as session:
        counters.add(session, counters.REDACTIONS)


def without_erased(database: Database, payloads: Payloads, delays: Delays) -> tuple[Payloads, Delays]:
    """Remove from a fit's result the terms that have been erased since it read them."""
    return _without(payloads, delays, shared_rows.absent(database, model_terms.of(payloads, delays)))


def _without(payloads: Payloads, delays: Delays, gone: Set[Term]) -> tuple[Payloads, Delays]:
    served, settled = (one and model_terms.without(one, gone) for one in map(_readable, payloads))
    return Payloads(served or b"", settled), model_terms.delays_without(delays, gone)


def _readable(payload: bytes | None) -> bytes | None:
    """Return a payload as it is, or an empty one, which is just as unusable, if it is damaged."""
    try:
        if payload:
            codec.load_plain(payload)
    except BrokenModel:
        return b""
    return payload


def _contents(database: Database) -> Iterator[tuple[int, Payloads, str]]:
    """Yield each version with its payloads and its click delays, reading one at a time."""
    sql = "SELECT id, payload, settled_payload, delays FROM models WHERE id > :after ORDER BY id LIMIT 1"
    after = 0
    while True:
        with database.read() as session:
            if not (row := session.run(sql, after=after).first()):
                return
        yield (after := row.id), Payloads(row.payload, row.settled_payload), row.delays


def activate(session: Session, version: int, held: bool) -> ModelVersion:
    session.lock("models")
    sql = "UPDATE active_models SET version = :version, held = :held WHERE policy = :policy"
    session.run(sql, version=version, held=int(held), policy=get(session, version).line)
    return get(session, version)


def resume(session: Session, policy: str) -> ModelVersion:
    session.lock("models")
    if not (latest := newest(session, policy)):
        raise NotFound(f"{policy} has no model version yet")
    return activate(session, latest[0], held=False)


def every(session: Session) -> list[ModelVersion]:
    """The latest first."""
    rows = session.run("""
        SELECT m.id, coalesce(r.policy, m.policy) AS policy, kind, parent, created_at, a.held, impressions, clicks,
            seconds, size_bytes, policy_options, tuning, m.policy AS line, v.rejected, v.reason
        FROM models m LEFT JOIN active_models a ON a.version = m.id LEFT JOIN verdicts v ON v.version = m.id
        LEFT JOIN arms r ON r.line = m.policy ORDER BY m.id DESC""")
    return [
        ModelVersion(
            row.id,
            row.policy,
            row.kind,
            row.parent,
            moment(row.created_at),
            row.held is not None,
            bool(row.held),
            row.impressions,
            row.clicks,
            row.seconds,
            row.size_bytes,
            _decoded(row.policy_options, dict) or {},
            _decoded(row.tuning, Tuning),
            row.line,
            bool(row.rejected),
            row.reason,
        )
        for row in rows
    ]


def get(session: Session, version: int) -> ModelVersion:
    for one in every(session):
        if one.version == version:
            return one
    raise NotFound(f"there is no model version {version}; it may have been pruned")

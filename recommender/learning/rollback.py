"""A rollback takes every lineage that serves back to one moment, and holds it there until it is resumed."""

from collections.abc import Sequence
from contextlib import suppress

from recommender.bandit.policies import make_policy
from recommender.errors import BrokenModel, NotFound
from recommender.learning import lineages
from recommender.learning.lineages import Lineage
from recommender.store import editorial, experiments, runs, versions
from recommender.store.engine.database import Database, Session
from recommender.store.versions import ModelVersion


def hold(database: Database, site: Lineage, version: int, who: str, now: float) -> ModelVersion:
    """Hold a version and, if its lineage serves, what each of the others had at the time. Raise if it is damaged."""
    with database.read() as session:
        chosen = versions.get(session, version)
        _check(session, chosen)
        others = _contemporaries(session, site, chosen)
    with database.write() as session:
        session.lock("models")
        repeated = all(versions.get(session, one.version).held for one in (chosen, *others))
        held = [versions.activate(session, one.version, held=True) for one in (chosen, *others)]
        if not repeated:
            editorial.note(session, who, f"rolled back to {_listed(held)}", now)
    return held[0]


def resume(database: Database, site: Lineage, who: str, now: float) -> ModelVersion:
    """Give each lineage that is held its newest version again. Return the site's version, or else one of those."""
    with database.write() as session:
        if resumed := versions.resume(session):
            editorial.note(session, who, f"ended the rollback, and resumed with {_listed(resumed)}", now)
        if active := versions.serving(session, site.name, site.policy.recipe_key()):
            return versions.get(session, active)
    if not resumed:
        raise NotFound(f"{site.name} has no model version yet")
    return resumed[0]


def _contemporaries(session: Session, site: Lineage, chosen: ModelVersion) -> list[ModelVersion]:
    """Return what the other lineages that serve had once the job that made a version had ended.

    One that has no sound version so old, because it began later or has been pruned, gives its oldest.
    """
    stored = versions.every(session)
    every = [*lineages.of_arms(experiments.running(session)), site]
    active = {versions.serving(session, one.name, one.policy.recipe_key()) for one in every}
    lines = {one.line for one in stored if one.version in active}  # a lineage may borrow from another
    if chosen.line not in lines:
        return []
    last = runs.last_version_made_with(session, chosen.version, chosen.created_at.timestamp())
    nearest = sorted(stored, key=lambda one: (one.version > last, abs(one.version - last)))
    found = []
    for line in sorted(lines - {chosen.line}):
        for one in (one for one in nearest if one.line == line and not one.rejected):
            with suppress(BrokenModel):
                _check(session, one)
                found.append(one)
                break
    return found


def _check(session: Session, version: ModelVersion) -> None:
    versions.load_to_serve(session, version.version, make_policy(version.policy).model_type)


def _listed(some: Sequence[ModelVersion]) -> str:
    return ", ".join(f"version {one.version} of {one.line}" for one in some)

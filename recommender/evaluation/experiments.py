"""From the log to answers for analysts: `Recommender.experiments`, and the work behind `Recommender.evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.errors import InvalidInput, quoted
from recommender.evaluation import experimenting
from recommender.evaluation.experimenting import ExperimentReport
from recommender.runtime.workers import Workers
from recommender.store import experiments
from recommender.store.engine.database import Database
from recommender.store.experiments import Experiment
from recommender.store.log.evidence import StoredLookups

LEARN_FROM = ("own", "all")


class Experiments:
    def __init__(
        self,
        database: Database,
        workers: Workers,
        now: Callable[[], float],
        prepare: Callable[[Experiment], None],
        changed: Callable[[], None],
    ) -> None:
        """`prepare` fits the arms' first models."""
        self._database, self._workers, self._now, self._prepare, self._changed = (
            database,
            workers,
            now,
            prepare,
            changed,
        )

    def start(
        self, name: str, arms: Sequence[str | Mapping[str, Any]], control: float = 0.0, learn_from: str = "own"
    ) -> Experiment:
        """Split readers between arms, and give the share `control` the newest articles first.

        An arm is a policy's name, or a mapping with `policy` and optionally `options`, `name` and `weight`.
        """
        if learn_from not in LEARN_FROM:
            raise InvalidInput(f"{quoted(learn_from)} is not one of {', '.join(LEARN_FROM)}", "learn_from")
        name, checked = experimenting.check_name(name, "name"), experimenting.parse_arms(arms, control)
        with self._database.write() as session:
            experiment = experiments.create(session, name, learn_from, checked)
        self._prepare(experiment)
        with self._database.write() as session:
            experiment = experiments.start(session, experiment, self._now())
        self._changed()
        return experiment

    def stop(self) -> Experiment:
        """All readers get the site's policy again."""
        with self._database.write() as session:
            experiment = experiments.stop(session, self._now())
        self._changed()
        return experiment

    def every(self) -> list[Experiment]:
        """The latest first."""
        with self._database.read() as session:
            return experiments.every(session)

    def report(self, name: str | None = None) -> ExperimentReport:
        """By default of the latest."""
        experiment, now = self._get(name), self._now()
        found = experimenting.settled(self._database, experiment, now)
        report = experimenting.report(experiment, experimenting.readers(self._database, self._workers, found), now)
        with self._database.write() as session:
            experiments.keep_report(session, experiment, msgspec.json.encode(report).decode())
        return report

    def readers(self, name: str | None = None) -> tuple[list[Attributes], np.ndarray, np.ndarray]:
        """For each reader: the attributes at their first impression, their arm's name, and their clicks."""
        experiment = self._get(name)
        found = experimenting.settled(self._database, experiment, self._now())
        seen = experimenting.readers(self._database, self._workers, found).summed(daily=False)
        ids, index = np.unique(seen.profile, return_inverse=True)
        profiles, names = (
            StoredLookups(self._database).profiles(ids.tolist()),
            np.array([one.name for one in experiment.arms]),
        )
        arms = names[np.searchsorted([one.id for one in experiment.arms], seen.arm)]
        return [profiles[one] for one in index.tolist()], arms, seen.clicks

    def _get(self, name: str | None) -> Experiment:
        with self._database.read() as session:
            return experiments.get(session, name)

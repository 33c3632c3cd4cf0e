"""Starts, stops and reports on experiments, as `Recommender.experiments`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.outcomes.objective import Objective
from recommender.errors import InvalidInput, quoted
from recommender.evaluation import experiment_analysis
from recommender.evaluation.experiment_analysis import ExperimentReport
from recommender.runtime.workers import Workers
from recommender.store import experiments
from recommender.store.engine.database import Database
from recommender.store.experiments import Experiment
from recommender.store.log.evidence import StoredLookups

LEARN_FROM = ("own", "all")


class Experiments:
    """This starts and stops experiments, and reports on them."""

    def __init__(
        self,
        database: Database,
        workers: Workers,
        objective: Objective,
        now: Callable[[], float],
        prepare: Callable[[Experiment], None],
        changed: Callable[[], None],
    ) -> None:
        """Take `prepare`, which fits the arms' first models, and `changed`, which is told of each start and stop."""
        self._database, self._workers, self._now = database, workers, now
        self._objective, self._prepare, self._changed = objective, prepare, changed

    def start(
        self, name: str, arms: Sequence[str | Mapping[str, Any]], control: float = 0.0, learn_from: str = "own"
    ) -> Experiment:
        """Split readers between arms, and give the share `control` the newest articles first.

        An arm is a policy's name, or a mapping with `policy` and optionally `options`, `name` and `weight`. The
        arm `editors` serves each request's `editors_slate`.
        """
        if learn_from not in LEARN_FROM:
            raise InvalidInput(f"{quoted(learn_from)} is not one of {', '.join(LEARN_FROM)}", "learn_from")
        name, checked = experiment_analysis.check_name(name, "name"), experiment_analysis.parse_arms(arms, control)
        with self._database.write() as session:
            experiment = experiments.create(session, name, learn_from, checked)
        self._prepare(experiment)
        with self._database.write() as session:
            experiment = experiments.start(session, experiment, self._now())
        self._changed()
        return experiment

    def stop(self) -> Experiment:
        """Stop the running experiment, so that all readers get the site's policy again."""
        with self._database.write() as session:
            experiment = experiments.stop(session, self._now())
        self._changed()
        return experiment

    def every(self) -> list[Experiment]:
        """Return all experiments, the latest first."""
        with self._database.read() as session:
            return experiments.every(session)

    def report(self, name: str | None = None) -> ExperimentReport:
        """Report on an experiment, by default the latest."""
        experiment = self._get(name)
        report = experiment_analysis.report(self._database, self._workers, experiment, self._objective, self._now())
        with self._database.write() as session:
            experiments.keep_report(session, experiment, msgspec.json.encode(report).decode())
        return report

    def readers(self, name: str | None = None) -> tuple[list[Attributes], np.ndarray, np.ndarray]:
        """Return, for each reader, the attributes at their first impression, their arm's name, and their clicks."""
        settled = experiment_analysis.settled(self._database, experiment := self._get(name), self._now())
        seen = experiment_analysis.readers(self._database, self._workers, settled).summed(daily=False)
        ids, index = np.unique(seen.profile, return_inverse=True)
        profiles = StoredLookups(self._database).profiles(ids.tolist())
        arms = np.searchsorted([arm.id for arm in experiment.arms], seen.arm)
        names = np.array([arm.name for arm in experiment.arms])[arms]
        return [profiles[one] for one in index.tolist()], names, seen.clicks

    def _get(self, name: str | None) -> Experiment:
        with self._database.read() as session:
            return experiments.get(session, name)

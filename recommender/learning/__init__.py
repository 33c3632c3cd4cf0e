"""This package turns the log into model versions, for the site's lineage and those of a running experiment."""

import math
from collections.abc import Callable
from typing import Any

from recommender.bandit.features.delays import Delays
from recommender.bandit.outcomes.objective import CLICK
from recommender.bandit.policies import make_policy
from recommender.bandit.training.forgetting import Calendar
from recommender.errors import NotFound
from recommender.learning import headlines, lineages, screening
from recommender.learning.learner import Learner
from recommender.learning.lineages import Lineage
from recommender.learning.results import Learnt, Tuned
from recommender.runtime.workers import Workers, one_core
from recommender.settings import Settings
from recommender.store import experiments, variants, versions
from recommender.store.engine.database import Database
from recommender.store.experiments import Experiment
from recommender.store.log import batches, findings, tallies
from recommender.store.readers import ignores, reads
from recommender.store.versions import ModelVersion


class Learning:
    """This runs the learning jobs on every lineage that serves."""

    def __init__(self, database: Database, settings: Settings, workers: Workers, now: Callable[[], float]) -> None:
        self._database, self._settings, self._workers, self._now = database, settings, workers, now
        self.site = lineages.of_site(settings)

    def learn(self, refit: bool) -> Learnt:
        """Fit each lineage that serves, prune those that no longer do, and return what became of the site's."""
        if refit:
            self._trim_histories()
            variants.forget_assignments(self._database, self._now(), self._settings.max_article_age_days)
        learnt = self._learn(self._lineages(), refit)
        with one_core():
            headlines.judge(self._database, self._now(), self._settings.max_article_age_days, every=refit)
        with self._database.write() as session:
            versions.prune_lineages(session, self.site.name, self.site.policy.recipe_key(), self._now())
        return learnt

    def prepare(self, experiment: Experiment) -> None:
        """Fit the first models of an experiment's arms."""
        if own := lineages.of_arms(experiment):
            self._learn(own, refit=False)

    def tune(self, seconds: float) -> Tuned:
        """Share a budget of time among the lineages that can be tuned, and return the site's result."""
        every = self._lineages()
        each = seconds / max(sum(lineage.policy.hyperparameter() is not None for lineage in every), 1)
        return [self._learner(lineage).tune(self._now(), each) for lineage in every][-1]

    def settle(self, thorough: bool = False) -> None:
        """Screen what is new, and add what has settled to the tallies and to readers' ignores."""
        with self._database.read() as session:
            newest = versions.newest(session, self.site.name)
        delays = newest[1].delays if newest and self._settings.learn_click_delays else Delays()
        epoch = screening.screen(self._database, delays, newest[1].logged if newest else 0, now := self._now())
        tallies.update(self._database, epoch, thorough)
        ignores.fold(self._database, epoch, now, keep=self._settings.reader_history > 0)

    def alarms(self) -> dict[str, str]:
        """Return why each of `refit_rejected`, `clicks_collapsed` and `clicks_exploded` is raised, if it is."""
        every = self._lineages()
        with self._database.read() as session:
            rejection = next(filter(None, (versions.rejection(session, lineage.name) for lineage in every)), None)
            return ({"refit_rejected": rejection} if rejection else {}) | screening.alarms(session, self._now())

    def describe(self, version: int | None) -> tuple[ModelVersion, dict[str, Any]]:
        """Return a version, by default the one that serves, with facts about its model."""
        with self._database.read() as session:
            if version is None:
                version = versions.serving(session, self.site.name, self.site.policy.recipe_key())
                if not version:
                    raise NotFound(f"{self.site.name} has no model version yet")
            stored = versions.get(session, version)
            model = versions.load(session, stored.version, make_policy(stored.policy).model_type)
            learnt = versions.provenance_of(session, stored.version)
            outcomes = versions.outcome_model_of(session, stored.version)
            days, holds = batches.days(session)[0], findings.holds(session)
        calendar = Calendar(days, learnt.latest, self._settings.half_life_days, learnt.forgetting)
        facts = {
            **(outcomes.summary() if outcomes else {"objective": {CLICK: 1.0}}),
            "click_delay_95": learnt.delays.windows(),
            "time_of_day": {f"{hour:02}:00": one for hour, one in enumerate(learnt.swing.log_odds)},
            "forgotten": calendar.account(),
            "new_levels": [screening.described(hold) for hold in holds if hold.rescales()],
        }
        return stored, model.space.summary() | model.summary() | facts

    def _learn(self, chosen: list[Lineage], refit: bool) -> Learnt:
        self.settle(thorough=refit)
        with self._database.read() as session:
            alarm = screening.summary(session, self._now())
        with one_core():
            return [self._learner(lineage).learn(self._now(), refit, alarm) for lineage in chosen][-1]

    def _trim_histories(self) -> None:
        """Delete what a higher `reader_history` has left."""
        reads.trim_all(self._database, self._settings.reader_history)
        if not self._settings.reader_history:
            ignores.delete_until(self._database, math.inf)

    def _learner(self, lineage: Lineage) -> Learner:
        return Learner(self._database, self._settings, self._workers, lineage)

    def _lineages(self) -> list[Lineage]:
        """Return the lineages that serve, the site's last."""
        with self._database.read() as session:
            return [*lineages.of_arms(experiments.running(session)), self.site]

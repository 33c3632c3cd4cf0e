"""This package judges policies: from a log that they did not make, or from an experiment that they took part in."""

from recommender.evaluation.estimators import Estimate, Estimates, estimate

__all__ = ["Estimate", "Estimates", "estimate"]

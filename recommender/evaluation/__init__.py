"""What a log says about policies that did not make it, and what an experiment says about those that did."""

from recommender.evaluation.estimators import Estimate, Estimates, estimate

__all__ = ["Estimate", "Estimates", "estimate"]

"""Find for whom a treatment works, from a randomised trial held in memory.

scikit-learn is slow to import, so it is imported where a model is fitted.
"""

from recommender.uplift.analysis import Analysis, analyse
from recommender.uplift.curves import qini_coefficient
from recommender.uplift.model import METHODS, UpliftModel, fit
from recommender.uplift.report import Report

__all__ = ["METHODS", "Analysis", "Report", "UpliftModel", "analyse", "fit", "qini_coefficient"]

"""The studies, by the ``name`` in their YAML file."""

from fvsvm.studies.features import CompressionStudy, NormalisationStudy
from fvsvm.studies.lab import Study
from fvsvm.studies.losses import ClassesStudy, DimensionStudy, GaussiansStudy, SamplesStudy
from fvsvm.studies.solvers import SolversStudy
from fvsvm.studies.tuning import BetaStudy, RegularisationStudy, ReplacementStudy

STUDIES: dict[str, type[Study]] = {
    "solvers": SolversStudy,
    "beta": BetaStudy,
    "regularisation": RegularisationStudy,
    "replacement": ReplacementStudy,
    "samples": SamplesStudy,
    "gaussians": GaussiansStudy,
    "classes": ClassesStudy,
    "dimension": DimensionStudy,
    "normalisation": NormalisationStudy,
    "compression": CompressionStudy,
}

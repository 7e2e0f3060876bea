"""The studies, by the ``name`` in their YAML file."""

from fvsvm.studies.features import Compression, Normalisation
from fvsvm.studies.lab import Study
from fvsvm.studies.losses import ClassesStudy, DimensionStudy, GaussiansStudy, SamplesStudy
from fvsvm.studies.solvers import Solvers
from fvsvm.studies.tuning import Beta, Regularisation, Replacement

STUDIES: dict[str, type[Study]] = {
    "solvers": Solvers,
    "beta": Beta,
    "regularisation": Regularisation,
    "replacement": Replacement,
    "samples": SamplesStudy,
    "gaussians": GaussiansStudy,
    "classes": ClassesStudy,
    "dimension": DimensionStudy,
    "normalisation": Normalisation,
    "compression": Compression,
}

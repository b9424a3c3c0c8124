"""Domain generalization methods as scikit-learn estimators.

The imports are lazy, so that the command line starts without torch.
"""

__version__ = "0.3.0.dev0"

# Defined before the imports: where they are eager, `compare` reads it while they run.
__all__ = [
    "CIDG",
    "CORAL",
    "DANN",
    "DFDG",
    "DICA",
    "EQRM",
    "ERM",
    "IRM",
    "LAM",
    "MDA",
    "MESSI",
    "SCA",
    "SCONE",
    "SLW",
    "SVM",
    "AugmentedERM",
    "EnergyMargin",
    "FeatureMatching",
    "GroupDRO",
    "LogitMatching",
    "NoveltyERM",
    "OutlierExposure",
    "PoolingCDF",
    "ProbabilityMatching",
    "RobustConformal",
    "SetCover",
    "SharpDRO",
    "SourceSearch",
    "TargetLogitMatching",
    "VREx",
    "compare",
    "load_model",
]

__lazy_modules__ = [
    "dgkit",
    "dgkit.evaluation",
    "dgkit.kernel",
    "dgkit.neural",
    "dgkit.sets",
    "dgkit.studies.comparison.model",
    "dgkit.studies.comparison.outputs",
]

from dgkit import data as data
from dgkit.evaluation import SourceSearch
from dgkit.kernel import CIDG, DFDG, DICA, MDA, SCA, SVM
from dgkit.neural import (
    CORAL,
    DANN,
    EQRM,
    ERM,
    IRM,
    LAM,
    MESSI,
    SCONE,
    SLW,
    AugmentedERM,
    EnergyMargin,
    FeatureMatching,
    GroupDRO,
    LogitMatching,
    NoveltyERM,
    OutlierExposure,
    ProbabilityMatching,
    SharpDRO,
    TargetLogitMatching,
    VREx,
)
from dgkit.sets import PoolingCDF, RobustConformal, SetCover
from dgkit.studies.comparison.model import load_model
from dgkit.studies.comparison.outputs import compare

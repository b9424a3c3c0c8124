"""Classifiers that predict sets of classes, with a target recall in every domain."""

from dgkit.evaluation.calibration import Calibration
from dgkit.sets.conformal import PoolingCDF, RobustConformal
from dgkit.sets.setcover import SetCover, set_cover_loss

__all__ = ["Calibration", "PoolingCDF", "RobustConformal", "SetCover", "set_cover_loss"]

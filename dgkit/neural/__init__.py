"""Neural methods: one trainer, its backbones, and one module per objective."""

from dgkit.neural.consistency import (
    AugmentedERM,
    FeatureMatching,
    LogitMatching,
    ProbabilityMatching,
    TargetLogitMatching,
    feature_penalty,
    js_penalty,
    kl_penalty,
    logit_penalty,
    target_logit_penalty,
)
from dgkit.neural.coral import CORAL, coral_penalty
from dgkit.neural.dann import DANN, adversarial_loss, reverse_gradient
from dgkit.neural.eqrm import EQRM, quantile_risk
from dgkit.neural.erm import ERM
from dgkit.neural.exposure import (
    EnergyMargin,
    OutlierExposure,
    energy_margin_penalty,
    exposure_penalty,
)
from dgkit.neural.familiarity import NoveltyERM
from dgkit.neural.groupdro import GroupDRO, group_dro_step
from dgkit.neural.irm import IRM, irm_penalty
from dgkit.neural.lam import LAM, lam_penalty
from dgkit.neural.messi import MESSI
from dgkit.neural.messi_alignment import subset_alignment
from dgkit.neural.messi_losses import (
    domain_information,
    expert_overlap,
    load_imbalance,
    routing_entropy,
)
from dgkit.neural.scone import SCONE
from dgkit.neural.sharpdro import SharpDRO
from dgkit.neural.slw import SLW
from dgkit.neural.slw_loss import spectral_loss, spectral_terms
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.vrex import VREx, vrex_penalty

__all__ = [
    "CORAL",
    "DANN",
    "EQRM",
    "ERM",
    "IRM",
    "LAM",
    "MESSI",
    "SCONE",
    "SLW",
    "AugmentedERM",
    "EnergyMargin",
    "FeatureMatching",
    "GroupDRO",
    "LogitMatching",
    "NeuralClassifier",
    "NoveltyERM",
    "OutlierExposure",
    "ProbabilityMatching",
    "SharpDRO",
    "TargetLogitMatching",
    "VREx",
    "adversarial_loss",
    "coral_penalty",
    "domain_information",
    "energy_margin_penalty",
    "expert_overlap",
    "exposure_penalty",
    "feature_penalty",
    "group_dro_step",
    "irm_penalty",
    "js_penalty",
    "kl_penalty",
    "lam_penalty",
    "load_imbalance",
    "logit_penalty",
    "quantile_risk",
    "reverse_gradient",
    "routing_entropy",
    "spectral_loss",
    "spectral_terms",
    "subset_alignment",
    "target_logit_penalty",
    "vrex_penalty",
]

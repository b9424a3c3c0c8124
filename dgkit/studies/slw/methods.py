"""SLW and its baselines, with the same backbone and training budget, and their grids."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from dgkit.data.datasets.wild_cifar import LABELED_FRACTION
from dgkit.data.photo_views import PhotoViews
from dgkit.errors import InputError
from dgkit.neural import (
    EQRM,
    SCONE,
    SLW,
    EnergyMargin,
    NoveltyERM,
    OutlierExposure,
    SharpDRO,
)
from dgkit.neural.convnets import WideResNet
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.views import default_views
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods, set_shared_params

AUTHORS_RECIPE = "SLW, authors' recipe"
"""The name of SLW as in its authors' code: factor 4, no projection layer, and fine-tuning."""

GRIDS = {
    "ERM": ("learning_rate", (0.001, 0.003, 0.01, 0.03)),
    "ERM with views": ("learning_rate", (0.001, 0.003, 0.01, 0.03)),
    "EQRM": ("quantile", (0.5, 0.75, 0.9, 0.99)),
    "SharpDRO": ("radius", (0.0, 0.05, 0.2, 0.5)),
    "outlier exposure": ("penalty", (0.0, 0.02, 0.1, 0.5)),
    "energy margin": ("penalty", (0.0, 0.001, 0.01, 0.1)),
    "WOODS": ("max_risk", (0.1, 0.2, 0.4)),
    "SCONE": ("margin", (-1.0, -3.0, -10.0)),
    "SLW": ("eta_l", (0.1, 0.5, 2.0)),
    AUTHORS_RECIPE: ("eta_l", (0.0, 0.1, 0.5, 2.0)),
}
"""For each method, the hyperparameter that is searched, and its candidate values."""

BOOK_SCALE_VALUES = {
    "ERM": 0.01,
    "ERM with views": 0.01,
    "EQRM": 0.5,
    "SharpDRO": 0.2,
    "outlier exposure": 0.1,
    "energy margin": 0.001,
    "WOODS": 0.2,
    "SCONE": -1.0,
    "SLW": 0.5,
    AUTHORS_RECIPE: 0.1,
}
"""The values that ``search_hyperparameters`` selected at book scale, with seed 0."""

PAPER_SCALE_VALUES = {
    "ERM": 0.03,
    "ERM with views": 0.03,
    "EQRM": 0.75,
    "SharpDRO": 0.05,
    "outlier exposure": 0.5,
    "energy margin": 0.1,
    "WOODS": 0.2,
    "SCONE": -10.0,
    "SLW": 0.5,
    AUTHORS_RECIPE: 0.5,
}
"""The values at paper scale: those of the SLW paper's code, or the method's own."""

SCORE_METHODS = ("score_samples", "predict_proba", "decision_function")
"""The first of these that a classifier has gives its in-distribution score."""

# An epoch of the authors' code ends with its shortest loader: 15,000 known wild images.
_STEPS_PER_EPOCH = 15_000 // 128


def get_shared_params(scale: Scale) -> dict[str, Any]:
    """Return the training parameters that every network has.

    At book scale it trains for 600 steps. At paper scale it trains for 1,000 epochs, with the
    optimizer, schedule and views of the SLW paper's code.
    """
    if not scale.is_paper:
        params = {"augment": "auto", "batch_size": NoveltyERM.batch_size}
        return scale.get_training_params(600, 30) | params
    return scale.get_training_params(1000 * _STEPS_PER_EPOCH, 10 * _STEPS_PER_EPOCH) | {
        "augment": PhotoViews(crop=0.5, jitter=0.4, hue=0.1, jitter_chance=0.2, grey=0.2),
        "optimizer": "nesterov",
        "learning_rate": 0.03,
        "weight_decay": 5e-4,
        "schedule": _compute_learning_rate_factor,
        "batch_size": 128,
        "n_neighbors": 50,
        "validation": 1 - 0.5 / LABELED_FRACTION,
    }


def make_wild_methods(
    scale: Scale, values: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Return the methods, with ``values`` for the hyperparameters that :data:`GRIDS` names.

    The default is :data:`BOOK_SCALE_VALUES` or :data:`PAPER_SCALE_VALUES`.
    """
    shared_params = get_shared_params(scale)
    # As in their papers, WOODS and SCONE start from a trained classifier.
    constrained_params: dict[str, Any] = shared_params | {"warmup": 0.1}
    if scale.is_paper:
        # Their penalties grow 10,000-fold, which SGD cannot track with one learning rate.
        constrained_params |= {"optimizer": "adamw", "learning_rate": 1e-3}
    methods = {
        "ERM": NoveltyERM(**shared_params).set_params(augment=None),
        "ERM with views": NoveltyERM(**shared_params),
        "EQRM": EQRM(**shared_params),
        "SharpDRO": SharpDRO(**shared_params),
        "outlier exposure": OutlierExposure(**shared_params),
        "energy margin": EnergyMargin(**shared_params),
        "WOODS": SCONE(margin=0, **constrained_params),
        "SCONE": SCONE(**constrained_params),
        "SLW": SLW(n_components=0 if scale.is_paper else None, **shared_params),
        AUTHORS_RECIPE: SLW(
            cross=4, n_components=0, **get_fine_tuning_params(scale), **shared_params
        ),
    }
    defaults = PAPER_SCALE_VALUES if scale.is_paper else BOOK_SCALE_VALUES
    values = {**defaults, **(values or {})}
    return {
        name: model.set_params(**{GRIDS[name][0]: values[name]})
        for name, model in methods.items()
    }


def get_fine_tuning_params(scale: Scale) -> dict[str, Any]:
    """Return the parameters that enable SLW's fine-tuning: at paper scale, 20 × 49 steps."""
    params: dict[str, Any] = {"finetune": 100}
    if scale.is_paper:
        params = {"finetune": 20 * 49, "finetune_rate": 0.005, "finetune_batch_size": 512}
    return params | {"finetune": min(params["finetune"], scale.steps or math.inf)}


def import_wild_methods(names: str, scale: Scale) -> dict[str, Any]:
    """Return the classifiers that ``names`` lists; see ``import_methods``.

    A dgkit network gets the shared training parameters and views. A classifier with none of
    the :data:`SCORE_METHODS` raises ``InputError``.
    """
    params, methods = get_shared_params(scale), import_methods(names)
    views = params["augment"] if scale.is_paper else default_views
    for name, estimator in methods.items():
        if not any(hasattr(estimator, method) for method in SCORE_METHODS):
            raise InputError(
                f"The method {name} has no in-distribution score: it needs one of "
                f"{', '.join(SCORE_METHODS)}."
            )
        if isinstance(estimator, NeuralClassifier):
            # A method with `augment` generates its own views or pairs from that function.
            view_name = "augment" if hasattr(estimator, "augment") else "views"
            methods[name] = set_shared_params(estimator, params | {view_name: views})
    return methods


def build_backbone(sample_shape: tuple[int, ...]) -> nn.Module:
    """Return WRN-40-2 for CIFAR-10's images, and otherwise an MLP with batch norm."""
    if sample_shape == (3, 32, 32):
        return WideResNet()
    layers = [
        layer
        for n_inputs, n_outputs in ((math.prod(sample_shape), 256), (256, 128))
        for layer in (nn.Linear(n_inputs, n_outputs), nn.BatchNorm1d(n_outputs), nn.ReLU())
    ]
    return nn.Sequential(nn.Flatten(), *layers)


def _compute_learning_rate_factor(progress: float) -> float:
    return 0.5 ** sum(progress >= milestone for milestone in (0.5, 0.75, 0.9))

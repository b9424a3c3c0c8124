"""The MESSI paper's experiment on the number of source domains, and its published results."""

import math
import time
from dataclasses import replace
from typing import Any

import pandas as pd

from dgkit.data import DomainData, rotated_colored_digits
from dgkit.data.generators.subset_invariance import TARGET_ENVIRONMENT
from dgkit.neural import MESSI, NeuralClassifier
from dgkit.neural.convnets import make_mnist_cnn
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.seeds import derive_seed
from dgkit.studies.messi.routing import (
    build_small_encoder,
    compute_routing_diagnostics,
    estimate_routing_noise,
)
from dgkit.studies.protocol import fit_seeded, score_model
from dgkit.studies.user_inputs import set_shared_params

PUBLISHED = pd.DataFrame(
    {
        "CORAL 1": [50.84, 50.79, 68.45, 71.96, 70.44, 71.00, 70.20, 69.38],
        "CORAL 500": [50.79, 50.79, 59.95, 64.89, 67.69, 66.17, 62.81, 59.78],
        "MESSI": [50.79, 57.14, 74.00, 75.31, 74.80, 74.10, 74.99, 73.45],
    },
    pd.Index(range(3, 18, 2), name="sources"),
)
"""Target accuracy (%) on Rotated-Colored MNIST. CORAL's suffix is its penalty weight."""


def configure_for_sources(method: Any, n_sources: int, seed: int, is_paper: bool) -> Any:
    """Return a clone of a neural method, with the backbone and batches for ``n_sources``.

    The paper does not specify a network for this experiment. At paper scale it is DomainBed's
    for MNIST. At book scale a batch has at most eight sources, so a penalty that is a sum over
    domain pairs is rescaled to the number of all pairs.
    """
    params: dict[str, Any]
    if is_paper:
        with use_torch_seed(seed):
            params = {"backbone": make_mnist_cnn(2), "batch_size": 64 * n_sources}
    else:
        params = {"backbone": build_small_encoder(2 * 14 * 14, seed)}
        if isinstance(method, MESSI) and method.reduction == "sum":
            pair_ratio = math.comb(n_sources, 2) / math.comb(8, 2)
            params["penalty"] = method.penalty * max(1, pair_ratio)
    return set_shared_params(method, params)


def time_fit(
    sources: DomainData, target: DomainData, method: Any, seed: int
) -> tuple[Any, dict[str, float]]:
    """Return the fitted model, its ``accuracy``, and ``training`` and ``inference`` seconds."""
    start_time = time.perf_counter()
    model = fit_seeded(method, sources, seed)
    fit_end_time = time.perf_counter()
    return model, {
        "accuracy": score_model(model, target)["accuracy"],
        "training": fit_end_time - start_time,
        "inference": time.perf_counter() - fit_end_time,
    }


def score_growth(
    mnist: tuple | None,
    n_sources: int,
    method: Any,
    seed: int,
    *,
    diagnose: bool = False,
    return_validation: bool = False,
    **data_options: Any,
) -> dict[str, Any]:
    """Fit ``method`` on ``n_sources`` domains of Rotated-Colored MNIST, and score the target.

    Parameters
    ----------
    mnist : tuple of (images, digits) or None
        All of MNIST for paper scale, or ``None`` for the bundled digits.
    n_sources : int
        The number of source domains.
    method : classifier
        A neural method gets :func:`configure_for_sources`; any other gets flattened images.
    seed : int
        The seed of the data and of the fit.
    diagnose : bool
        For MESSI, also return its routing ``noise`` and diagnostics on the sources.
    return_validation : bool
        For a neural method, also return its selected checkpoint's ``validation`` accuracy.
    **data_options
        Passed to :func:`~dgkit.data.rotated_colored_digits`.

    Returns
    -------
    dict
        The results of :func:`time_fit`. The ``accuracy`` is the exact expectation over the
        target's label noise, which is independent of its images.
    """
    data = rotated_colored_digits(
        n_sources, target_noise=0, random_state=seed, mnist=mnist, **data_options
    )
    if isinstance(method, NeuralClassifier):
        method = configure_for_sources(method, n_sources, seed, mnist is not None)
    else:
        pixels = data.X.reshape(len(data), -1)
        data = replace(data, X=pixels if mnist is None else pixels / 255)
    sources, target = data.hold_out(TARGET_ENVIRONMENT)
    model, row = time_fit(sources, target, method, seed)
    row["accuracy"] = 0.25 + 0.5 * row["accuracy"]
    if return_validation and isinstance(model, NeuralClassifier):
        row["validation"] = float(model.history_.score.max())
    if diagnose and isinstance(model, MESSI):
        noise_seed = derive_seed(seed, "routing noise")
        row["noise"] = estimate_routing_noise(
            model.routing(sources.X), sources, seed=noise_seed
        )
        row |= compute_routing_diagnostics(model, sources)
    return {"sources": n_sources} | row

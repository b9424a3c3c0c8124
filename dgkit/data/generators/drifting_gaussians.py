"""The SET-COVER paper's synthetic data: one class mean is fixed, and the other drifts."""

from typing import Any

import numpy as np
from scipy.stats import special_ortho_group

from dgkit.data.dataset import DomainData
from dgkit.errors import InputError, check_number

# n_features: (class offset a, maximum drift b, standard deviation of the noise).
DRIFT_PARAMETERS = {2: (0.3, 0.5, 0.2), 10: (0.1, 0.5, 0.2), 50: (0.05, 0.3, 0.25)}


def drifting_gaussians(
    n_features: int = 10,
    n_domains: int = 25,
    rows: int = 2000,
    random_covariance: bool = False,
    random_state: Any = None,
) -> DomainData:
    """Generate two equally likely classes, with x = y·(a + z·v) + noise.

    The vector v is +1 on the first half of the features and −1 on the rest. Each domain
    samples z uniformly from [−b, b], so a different seed gives different domains.

    Parameters
    ----------
    n_features : {2, 10, 50}, default=10
        Number of features. It selects the paper's a, b and noise standard deviation.
    n_domains : int, default=25
        Number of domains.
    rows : int, default=2000
        Number of samples per domain.
    random_covariance : bool, default=False
        Sample a noise covariance per domain: N(0, 0.05²) is added to each standard
        deviation, and the axes are rotated at random.
    random_state : int or list of int, optional
        Seed of the random number generator.

    Returns
    -------
    DomainData
        The domains are 0 to ``n_domains - 1``, and the classes 0 and 1.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). Set-Valued Predictions for Robust Domain
    Generalization. ICML, PMLR 267, arXiv:2507.03146.

    Examples
    --------
    >>> drifting_gaussians(2, n_domains=3, rows=100, random_state=0).X.shape
    (300, 2)
    """
    if n_features not in DRIFT_PARAMETERS:
        raise InputError(f"n_features must be 2, 10 or 50, not {n_features!r}.")
    check_number("n_domains", n_domains, 1, integer=True)
    check_number("rows", rows, 1, integer=True)
    class_offset, max_drift, noise_std = DRIFT_PARAMETERS[n_features]
    direction = np.repeat([1, -1], n_features // 2)
    rng, domain_arrays = np.random.default_rng(random_state), {}
    for domain, z in enumerate(rng.uniform(-max_drift, max_drift, n_domains)):
        y, noise = rng.integers(2, size=rows), rng.standard_normal((rows, n_features))
        if random_covariance:
            rotation = special_ortho_group.rvs(n_features, random_state=rng)
            noise = (noise * rng.normal(noise_std, 0.05, n_features)) @ rotation
        else:
            noise *= noise_std
        domain_arrays[domain] = np.outer(y, class_offset + z * direction) + noise, y
    return DomainData.stack(domain_arrays)

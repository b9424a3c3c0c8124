"""The DFDG paper's synthetic data."""

import numpy as np

from dgkit.data.dataset import DomainData
from dgkit.errors import InputError, check_number

GAUSSIAN_MEANS = {
    "D1": ((1, 2), (4, 2), (4, -2)),
    "D2": ((0.5, 1.5), (3.5, 1.5), (3.5, -2.5)),
    "D3": ((1, -1.5), (4, -1.5), (4, -5.5)),
    "D4": ((0.5, -1.5), (3.5, -1.5), (3.5, -5.5)),
}

CLASS_PRIORS = {
    "a": (1 / 3, 1 / 3, 1 / 3),
    "b": (1 / 6, 1 / 3, 1 / 2),
    "c": (1 / 2, 1 / 3, 1 / 6),
    "d": (1 / 6, 2 / 3, 1 / 6),
    "e": (0.4, 0.2, 0.4),
}

# For D1 to D4: the class priors, and the standard deviation of the first class.
_CASES = {
    1: ("aaaa", (1, 1, 1, 1)),
    2: ("bcaa", (1, 1, 1, 1)),
    3: ("bcde", (1, 1, 1, 1)),
    4: ("debc", (1, 1, 1, 1)),
    5: ("bcde", (2, 2, 1, 1)),
    6: ("bcde", (2, 2, 2, 2)),
}


def shifted_gaussians(
    case: int | tuple[str, tuple[float, ...]] = 1,
    rows: int = 600,
    random_state: int | None = None,
) -> DomainData:
    """Generate three 2-D Gaussian classes whose means are shifted in each domain.

    Parameters
    ----------
    case : int or tuple, default=1
        A pair such as ``("abcd", (1, 1, 2, 1))`` gives, for D1 to D4, the class priors and
        the standard deviation of class 0. The letters are those of the authors' generator:
        a is uniform, b is (1/6, 1/3, 1/2), c is (1/2, 1/3, 1/6), d is (1/6, 2/3, 1/6) and
        e is (0.4, 0.2, 0.4). The integer 1 is the paper's balanced case 1. The integers 2 to
        6 are imbalanced examples, and not the paper's cases of the same number.
    rows : int, default=600
        Number of samples per domain.
    random_state : int, optional
        Seed of the random number generator.

    Returns
    -------
    DomainData
        The domains are ``D1`` to ``D4``. The paper's target domain is ``D4``.

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization.
    ICML, PMLR 202. Tables 1 and 2.
    """
    if not isinstance(case, tuple):
        check_number("case", case, 1, len(_CASES), integer=True)
        case = _CASES[case]
    priors, stds = case
    if not (len(priors) == len(stds) == 4 and set(priors) <= set(CLASS_PRIORS)):
        raise InputError(
            f"case must have four letters from a to e and four standard deviations, not {case}."
        )
    check_number("rows", rows, 6, integer=True)
    rng = np.random.default_rng(random_state)
    domain_arrays = {}
    for (domain, means), prior, first_class_std in zip(
        GAUSSIAN_MEANS.items(), priors, stds, strict=True
    ):
        class_boundaries = np.round(rows * np.cumsum(CLASS_PRIORS[prior]))
        y = np.searchsorted(class_boundaries, np.arange(rows), side="right")
        noise = (
            rng.standard_normal((rows, 2)) * np.where(y == 0, first_class_std, 1)[:, None]
        )
        domain_arrays[domain] = np.array(means)[y] + noise, y
    return DomainData.stack(domain_arrays)

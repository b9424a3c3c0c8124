"""A minimal data set with one invariant feature and one spurious feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dgkit.data.dataset import DomainData
from dgkit.errors import check_number


def make_spurious_feature_data(
    random_state: Any = None,
    rows: int = 60,
    spurious_means: Sequence[float] = (0.5, 1.5, 2.5),
    target_spurious_mean: float = -1.5,
) -> DomainData:
    """Generate two Gaussian classes with means ±(1.2, m), where m depends on the domain.

    Parameters
    ----------
    random_state : int or list of int, optional
        Seed of the random number generator.
    rows : int, default=60
        Number of samples per class and domain. The noise has standard deviation 0.7.
    spurious_means : sequence of float, default=(0.5, 1.5, 2.5)
        The values of m in the domains ``"source 1"``, ``"source 2"`` and so on.
    target_spurious_mean : float, default=-1.5
        The value of m in the domain ``"target"``.

    Examples
    --------
    >>> sources, target = make_spurious_feature_data(0, rows=10).hold_out("target")
    >>> sources.X.shape, target.X.shape
    ((60, 2), (20, 2))
    """
    check_number("rows", rows, 1, integer=True)
    rng, domain_arrays = np.random.default_rng(random_state), {}
    y = np.repeat([0, 1], rows)
    names = [f"source {s + 1}" for s in range(len(spurious_means))]
    for name, spurious_mean in zip(
        [*names, "target"], [*spurious_means, target_spurious_mean], strict=True
    ):
        noise = 0.7 * rng.standard_normal((len(y), 2))
        domain_arrays[name] = np.outer(2 * y - 1, [1.2, spurious_mean]) + noise, y
    return DomainData.stack(domain_arrays)

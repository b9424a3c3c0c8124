"""The median heuristic for the bandwidth of a Gaussian kernel."""

import numpy as np
import torch
from scipy.spatial.distance import squareform
from torch import Tensor

from dgkit.errors import InputError
from dgkit.ops.kernels import compute_robust_center
from dgkit.ops.modes import use_default_modes

_MAX_EXACT_SAMPLE_COUNT, _GROUP_SIZE, _MAX_GROUP_COUNT = 2000, 128, 128


@use_default_modes()
def median_squared_distance(x: Tensor) -> float:
    """Compute the median of ``‖x_i − x_j‖²`` over pairs of samples.

    It is exact up to 2,000 samples. Above that, it uses the pairs within groups of 128
    samples, which do not depend on the sample order. If most pairs are duplicates, only
    pairs of distinct samples are used.

    Parameters
    ----------
    x : Tensor of shape (n, p)
        The samples, of which at least two must differ.

    Returns
    -------
    float
        The median, which is positive.

    Examples
    --------
    >>> median_squared_distance(torch.tensor([[0.0], [1.0], [3.0]]))
    4.0
    """
    groups, center = _sample_groups(x), compute_robust_center(x).double()
    median = _compute_median(
        np.concatenate([_compute_pairwise_distances(x[group] - center) for group in groups])
    )
    if median > 1e-6 * float((x[groups[0]] - center).square().sum(dim=1).median()):
        return median
    # Distances this small are within the rounding error of the expansion.
    exact = (
        torch.cat([torch.pdist(x[group].double()) for group in groups])
        .square()
        .cpu()
        .numpy()
    )
    median = _compute_median(exact) or _compute_median(exact[exact > 0])
    if median == 0 and len(x) > _MAX_EXACT_SAMPLE_COUNT:
        return median_squared_distance(x.unique(dim=0))
    if median == 0:
        raise InputError(
            "All samples in X are identical, so the median distance is undefined."
        )
    return median


def _sample_groups(x: Tensor) -> Tensor:
    """Return sample indices of shape (n_groups, group_size), independent of input order."""
    if len(x) <= _MAX_EXACT_SAMPLE_COUNT:
        return torch.arange(len(x), device=x.device)[None]
    rng = np.random.default_rng(0)
    order = (x @ x.new_tensor(rng.standard_normal(x.shape[1]))).argsort()
    group_count = min(len(x) // _GROUP_SIZE, _MAX_GROUP_COUNT)
    return order[
        torch.from_numpy(rng.choice(len(x), (group_count, _GROUP_SIZE), replace=False))
    ]


def _compute_pairwise_distances(x: Tensor) -> np.ndarray:
    """Return the condensed pairwise squared distances, as ‖x‖² + ‖z‖² − 2x·z."""
    norms = x.square().sum(dim=1)
    squared = torch.addmm(norms, x, x.T, alpha=-2).add_(norms[:, None])
    return squareform(squared.cpu().numpy(), checks=False)


def _compute_median(values: np.ndarray) -> float:
    """Return the median from one in-place partition, or 0 if ``values`` is empty."""
    if not len(values):
        return 0.0
    middle = len(values) // 2
    values.partition(middle)
    lower_middle = values[middle] if len(values) % 2 else values[:middle].max()
    return float(lower_middle + values[middle]) / 2

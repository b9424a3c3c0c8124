"""SLW's five-term spectral loss, as functions."""

import torch
from torch import Tensor

from dgkit.errors import InputError
from dgkit.ops.checks import check_tensors
from dgkit.ops.devices import copy_to_device


def clip_norm(z: Tensor) -> Tensor:
    """Return each embedding divided by max(1, its norm)."""
    return z * z.square().sum(dim=-1, keepdim=True).clamp(min=1).rsqrt()


@check_tensors(labelled="views, n, q", y="n", wild="views, m, q", codes={"y": None})
def spectral_terms(labelled: Tensor, y: Tensor, wild: Tensor) -> Tensor:
    """Return unbiased estimates of L₁, …, L₅ from one batch.

    L₁ is the mean product of two embeddings from one class, summed over the classes, and L₂
    the mean product of two views of one wild sample. L₃, L₄ and L₅ are mean squared
    products: labeled with labeled, labeled with wild, and wild with wild. Each class has
    total weight 1 in them, as does the wild data.

    Only L₂ pairs a sample with itself. The authors' code does so in L₁ too, and leaves such
    pairs out of L₃ without correcting its weights, which biases both. A class with one
    sample in the batch can only be paired with itself, so its estimate is biased.

    Parameters
    ----------
    labelled : Tensor of shape (2, n, q)
        The embeddings of two views of each labeled sample.
    y : Tensor of shape (n,)
        Their class codes.
    wild : Tensor of shape (2, n', q)
        The embeddings of two views of each of two or more wild samples.

    Returns
    -------
    Tensor of shape (5,)
        The terms L₁ to L₅.

    References
    ----------
    Wang and Li (2024). *Bridging OOD Detection and Generalization: A Graph-Theoretic View.*
    NeurIPS, arXiv:2409.18205.
    """
    if len(labelled) != 2 or wild.shape[1] < 2:
        raise InputError(
            f"The loss needs two views of {len(y)} labeled samples and of two or more wild "
            f"samples, not the shapes {tuple(labelled.shape)} and {tuple(wild.shape)}."
        )
    (z, z2), (u, u2), n_wild = labelled, wild, wild.shape[1]
    is_same_class = y[:, None] == y
    class_size = is_same_class.sum(dim=1).to(z.dtype)
    pair_mask = is_same_class.to(z.dtype) - torch.diag(class_size > 1).to(z.dtype)
    pair_weights = pair_mask / (class_size * pair_mask.sum(dim=1))
    products, wild_view_products = z @ z2.T, (u * u2).sum(dim=1)
    cross_products = ((z @ u2.T).square() + (z2 @ u.T).square()).mean(dim=1) / 2
    terms = [
        (pair_weights * products).sum(),
        wild_view_products.mean(),
        (
            torch.where(is_same_class, pair_weights, 1 / class_size.outer(class_size))
            * products.square()
        ).sum(),
        (cross_products / class_size).sum(),
        ((u @ u2.T).square().sum() - wild_view_products.square().sum())
        / (n_wild * (n_wild - 1)),
    ]
    return torch.stack(terms)


def spectral_loss(
    labelled: Tensor,
    y: Tensor,
    wild: Tensor,
    eta_l: float = 0.5,
    eta_u: float = 2.0,
    cross: float = 2.0,
) -> Tensor:
    """Return −2η_l L₁ − 2η_u L₂ + η_l² L₃ + cross·η_l η_u L₄ + η_u² L₅.

    The terms are those of :func:`spectral_terms`. With ``cross=2`` the expectation is the
    graph's factorization error, less a constant. It is Equation (6) in the version of the
    paper that was reviewed.

    Parameters
    ----------
    labelled : Tensor of shape (2, n, q)
        The embeddings of two views of each labeled sample.
    y : Tensor of shape (n,)
        Their class codes.
    wild : Tensor of shape (2, n', q)
        The embeddings of two views of each of two or more wild samples.
    eta_l, eta_u : float
        The weights η_l and η_u of the labeled and the wild edges.
    cross : float
        The factor of L₄: 2 in the paper's Theorem 3.1, and 4 in the authors' code.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Wang and Li (2024). *Bridging OOD Detection and Generalization: A Graph-Theoretic View.*
    NeurIPS, arXiv:2409.18205.

    Examples
    --------
    If all embeddings are one unit vector, every product is 1.

    >>> z = torch.ones(2, 4, 1)
    >>> spectral_loss(z, torch.tensor([0, 0, 1, 1]), z, eta_l=0.5, eta_u=2)
    tensor(3.)
    """
    weights = [-2 * eta_l, -2 * eta_u, eta_l**2, cross * eta_l * eta_u, eta_u**2]
    return spectral_terms(labelled, y, wild) @ copy_to_device(
        weights, labelled, labelled.dtype
    )

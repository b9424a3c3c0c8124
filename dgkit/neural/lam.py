"""Logit attribution matching."""

from typing import cast

from torch import Tensor

from dgkit.neural.backbones import Network
from dgkit.neural.consistency import Consistency, PairedOutputs
from dgkit.ops.checks import check_tensors


@check_tensors(
    features="n, units",
    partner="n, units",
    weight="classes, units",
    y="n",
    codes={"y": "classes"},
)
def lam_penalty(features: Tensor, partner: Tensor, weight: Tensor, y: Tensor) -> Tensor:
    r"""Return the mean over pairs of :math:`\sum_u W_{yu}^2 (f_u - \tilde f_u)^2`.

    Gradients flow through both members of a pair, and through ``weight``.

    Parameters
    ----------
    features, partner : Tensor of shape (n_pairs, n_features)
        The features of the samples and of their paired samples.
    weight : Tensor of shape (n_classes, n_features)
        The weight matrix W of the linear head.
    y : Tensor of shape (n_pairs,)
        The class code of each pair.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.

    References
    ----------
    Gao, Li, Xie, Lin, Huang, Wang, Cao and Zhang (2024). *Consistency Regularization for
    Domain Generalization with Logit Attribution Matching.* UAI, arXiv:2305.07888.

    Examples
    --------
    >>> import torch
    >>> W = torch.tensor([[1.0, -1, 0], [0, 1, 2]])
    >>> f, partner = torch.tensor([[[1.0, 2, 0]], [[2, 3, 1]]])
    >>> lam_penalty(f, partner, W, y=torch.tensor([0]))
    tensor(2.)
    """
    differences = (weight.index_select(0, y) * (features - partner)).flatten()
    return differences.dot(differences) / max(len(y), 1)


class LAM(Consistency):
    r"""Logit attribution matching (Gao et al., 2024).

    Unit :math:`u` adds :math:`W_{yu} f_u` to the logit of class :math:`y`. LAM penalizes
    the difference in that contribution between a sample and its paired sample. The loss is
    the cross-entropy of both, plus

    .. math:: \lambda \operatorname{mean}_\text{pairs} \sum_u W_{yu}^2 (f_u - \tilde f_u)^2.

    This objective is Equation (3) in the version of the paper that was reviewed.

    Its parameters are ``penalty`` (λ) and ``warmup``, from
    :class:`~dgkit.neural.penalised.Penalised`, and those of
    :class:`~dgkit.neural.consistency.AugmentedERM`, which describes how to pass pairs, and
    how checkpoint selection differs from the paper.

    References
    ----------
    Gao, Li, Xie, Lin, Huang, Wang, Cao and Zhang (2024). *Consistency Regularization for
    Domain Generalization with Logit Attribution Matching.* UAI, arXiv:2305.07888.

    Examples
    --------
    The second column predicts the label in ``X``, but not in the pairs.

    >>> import numpy as np
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(y[:, None], [0.3, 0.01])
    >>> partners = np.column_stack([X[:, 0], 1 - X[:, 1]])
    >>> LAM(steps=100, random_state=0).fit(X, y, pairs=partners).predict([[0, 1], [1, 0]])
    array([0, 1])
    """

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        weight = cast(Tensor, network.head.weight)
        return lam_penalty(*outputs.split_pairs(outputs.features), weight, outputs.y)

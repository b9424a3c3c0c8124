"""Batched entropic optimal transport between weighted point clouds."""

import math
import warnings
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgkit.errors import InputError, check_number
from dgkit.ops.backends import should_use_triton
from dgkit.ops.checks import check_tensors
from dgkit.ops.devices import copy_to_device
from dgkit.ops.modes import use_default_modes
from dgkit.ops.scalings import Scalings

# Annealing starts where the costs' range is at most this multiple of ε, and divides ε by
# the factor after each stage.
_STAGE_STEPS, _ANNEALING_FACTOR, _MAX_RANGE_OVER_EPSILON = 10, 4, 100
# One program of the fused kernel solves a whole problem.
_MAX_FUSED_POINT_COUNT = 1024


@use_default_modes()
@check_tensors(x="..., n, p", y="..., k, p")
def sinkhorn(
    x: Tensor, y: Tensor, a: Tensor | None = None, b: Tensor | None = None, **options: Any
) -> Tensor:
    r"""Compute the transport cost :math:`\langle \gamma, C \rangle` between point clouds.

    :math:`C` holds squared Euclidean distances, and :math:`\gamma` is the entropic plan of
    :func:`transport_plan`.

    Parameters
    ----------
    x : Tensor of shape (..., n, p)
        The first point cloud. To pad a cloud, add any finite points with weight 0.
    y : Tensor of shape (..., k, p)
        The second point cloud.
    a : Tensor of shape (..., n), optional
        The weights of the points of ``x``, which are scaled to sum to 1; by default
        uniform.
    b : Tensor of shape (..., k), optional
        The weights of the points of ``y``, likewise.
    **options
        The keyword arguments of :func:`transport_plan`.

    Returns
    -------
    Tensor of shape (...)
        The non-negative cost of each pair of clouds.

    References
    ----------
    Cuturi (2013). Sinkhorn Distances: Lightspeed Computation of Optimal Transport. NeurIPS.

    Examples
    --------
    >>> x, y = torch.tensor([[0.0], [1.0]]), torch.tensor([[3.0]])
    >>> sinkhorn(x, y), sinkhorn(x, y, a=torch.tensor([True, False]))
    (tensor(6.5000), tensor(9.))
    """
    if not all(isinstance(value, Tensor | None) for value in (a, b)):
        raise InputError("a and b must be tensors; convert arrays with torch.as_tensor.")
    dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
    x, y = x.to(dtype), y.to(dtype)
    if options.get("unroll"):
        cost = _compute_costs(*_center_clouds(x, y, a, b))
        return (transport_plan(cost, a, b, **options) * cost).sum(dim=(-2, -1))
    return _FixedPlanCost.apply(x, y, a, b, options)


@use_default_modes()
def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Compute batched pairwise squared Euclidean distances.

    The rounding error grows with the squared norms, so first center points that are far
    from the origin.

    Parameters
    ----------
    x, y : Tensor of shape (..., n, p) and (..., k, p)
        The points.

    Returns
    -------
    Tensor of shape (..., n, k)
        Non-negative.
    """
    x_norms, y_norms = (torch.linalg.vector_norm(z, dim=-1).square() for z in (x, y))
    expanded = torch.add(x_norms[..., None], x @ y.mT, alpha=-2).add_(y_norms[..., None, :])
    return expanded.relu_()


def _compute_costs(x: Tensor, y: Tensor) -> Tensor:
    """Return the squared distances, computed in float64 if the smallest cancel in float32."""
    costs = squared_distances(x, y)
    if x.dtype == torch.float32 and costs.numel() and costs.amin() < 1e-3 * costs.amax():
        return squared_distances(x.double(), y.double()).float()
    return costs


def _center_clouds(
    x: Tensor, y: Tensor, a: Tensor | None, b: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Center both clouds if their maximum-weight points are far from the origin."""
    if not x.numel() or not y.numel():
        return x, y
    anchors = []
    for name, weights, points in ("a", a, x.detach()), ("b", b, y.detach()):
        if weights is not None:
            max_weight_index = _normalize_weights(name, weights, points[..., 0]).argmax(
                dim=-1
            )
            points = points.take_along_dim(max_weight_index[..., None, None], dim=-2)
        anchors.append(points[..., :1, :])
    x_anchor, y_anchor = anchors
    # "Far" is relative to the distance between the two anchors.
    if (x_anchor.norm(dim=-1) > 8 * (x_anchor - y_anchor).norm(dim=-1)).any():
        return x - x_anchor, y - x_anchor
    return x, y


class _FixedPlanCost(torch.autograd.Function):
    """The transport cost, differentiated with the plan held constant."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, y: Tensor, a: Tensor | None, b: Tensor | None, options: dict
    ) -> Tensor:
        backend = options.get("backend", "auto")
        ctx.is_fused = _should_fuse(backend, x, x.shape[-2], y.shape[-2]) and x.numel() > 0
        if ctx.is_fused:
            from dgkit.ops.fused.sinkhorn import compute_fused_costs

            cost = compute_fused_costs(x, y)
        else:
            x, y = _center_clouds(x, y, a, b)
            cost = _compute_costs(x, y)
        plan = transport_plan(cost, a, b, **options)
        ctx.save_for_backward(x, y, plan)
        return cost.mul_(plan).sum(dim=(-2, -1))

    @staticmethod
    @once_differentiable
    @use_default_modes()
    def backward(ctx: Any, grad_output: Tensor) -> tuple:
        x, y, plan = ctx.saved_tensors
        if ctx.is_fused:
            from dgkit.ops.fused.sinkhorn import compute_fused_gradients

            return *compute_fused_gradients(x, y, plan, grad_output), None, None, None
        plan = plan * (-2 * grad_output[..., None, None])
        gradients = (
            (mass @ other_points).addcmul_(points, mass.sum(dim=-1, keepdim=True), value=-1)
            for points, other_points, mass in ((x, y, plan), (y, x, plan.mT))
        )
        return *gradients, None, None, None


@use_default_modes()
@check_tensors(cost="..., n, k")
def transport_plan(
    cost: Tensor,
    a: Tensor | None = None,
    b: Tensor | None = None,
    *,
    epsilon: float = 0.1,
    iterations: int = 1000,
    tolerance: float | None = 1e-3,
    anneal: bool = True,
    unroll: bool = False,
    backend: str = "auto",
) -> Tensor:
    r"""Solve a batch of entropic transport problems by Sinkhorn's iteration (Cuturi, 2013).

    .. math:: \min_{\gamma \ge 0}\ \langle \gamma, C \rangle
        + \varepsilon \operatorname{KL}(\gamma \,\Vert\, a b^\top)
        \quad \text{with row sums } a \text{ and column sums } b.

    The iterates are those of the log-domain algorithm, rows first, so no ε underflows.
    Most steps need no exponential: they rescale the last kernel while a bound on the
    scalings guarantees numerical stability.

    Parameters
    ----------
    cost : Tensor of shape (..., n, k)
        The cost matrices C.
    a, b : Tensor of shape (..., n) and (..., k), optional
        Weights or masks, by default uniform. Each is scaled to sum to 1, and gets no
        gradient. If a problem's ``a`` or ``b`` is all zero, its plan is 0.
    epsilon : float
        The regularization strength ε, in the units of the cost C.
    iterations : int
        The maximum number of iterations at ``epsilon``.
    tolerance : float or None
        Stop when the relative error of every row sum is at most this, and warn if that
        never happens. The column sums are always exact. ``None`` never warns, and stops
        early only if more iterations would change nothing but rounding.
    anneal : bool
        First run a few iterations at each of a decreasing sequence of larger ε. The
        solution is the same, and convergence at a small ε is much faster.
    unroll : bool
        By default the plan has no gradient. Differentiating ``(plan * cost).sum()``
        then gives the gradient of the minimum above, KL term included, by the envelope
        theorem. With ``unroll``, gradients pass through the iterations, and give that of
        :math:`\langle \gamma, C \rangle` itself.
    backend : {"auto", "torch", "triton"}
        ``"triton"`` runs all iterations in one launch, and stops each problem separately.
        Clouds of over 1,024 points, and ``unroll``, always use torch.
        ``"auto"`` follows ``DGKIT_BACKEND``.

    Returns
    -------
    Tensor of shape (..., n, k)
        The transport plans γ.

    References
    ----------
    Cuturi (2013). Sinkhorn Distances: Lightspeed Computation of Optimal Transport. NeurIPS.

    Examples
    --------
    >>> transport_plan(torch.tensor([[0.0, 9.0], [9.0, 0.0]])).round(decimals=4).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    cost = cost.to(torch.promote_types(cost.dtype, torch.float32))
    check_number("epsilon", epsilon, strict=True)
    check_number("iterations", iterations, 1, integer=True)
    if tolerance is not None:
        check_number("tolerance", tolerance, strict=True)
    if not cost.numel():
        return torch.zeros_like(cost)
    cost = cost if unroll else cost.detach()
    if _should_fuse(backend, cost, *cost.shape[-2:]) and not unroll:
        from dgkit.ops.fused.sinkhorn import solve_fused_plans

        a = a if a is None else _normalize_weights("a", a, cost[..., 0])
        b = b if b is None else _normalize_weights("b", b, cost[..., 0, :])
        plan, errors = solve_fused_plans(
            *(cost, a, b, epsilon, iterations),
            tolerance or 16 * torch.finfo(cost.dtype).eps,
            (_STAGE_STEPS, _ANNEALING_FACTOR, _MAX_RANGE_OVER_EPSILON),
            anneal,
        )
        error = float(errors.max()) if tolerance else math.nan  # float() waits for the GPU.
    else:
        plan, error = _solve_with_torch(cost, a, b, epsilon, iterations, tolerance, anneal)
    if tolerance is not None and not error <= tolerance:
        warnings.warn(
            f"Sinkhorn did not converge in {iterations} iterations: a row sum has a relative "
            f"error of {error:.2g}. Raise iterations or epsilon, or check the cost.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return plan


def _normalize_weights(name: str, weights: Tensor | None, like: Tensor) -> Tensor:
    """Return weights shaped as ``like`` that sum to 1, or to 0, along the last axis."""
    dtype = torch.promote_types(like.dtype, torch.float32)
    if weights is None:
        return like.new_full(like.shape, 1 / max(1, like.shape[-1]), dtype=dtype)
    is_mask = weights.dtype == torch.bool  # A mask is valid, so no check waits for the GPU.
    try:
        weights = copy_to_device(weights.detach(), like, dtype).expand(like.shape)
    except RuntimeError:
        raise InputError(
            f"{name} must have shape {tuple(like.shape)}, not {tuple(weights.shape)}."
        ) from None
    total = weights.sum(dim=-1, keepdim=True)
    if not is_mask and ((weights < 0).any() or not total.isfinite().all()):
        raise InputError(f"The weights {name} must be finite and non-negative.")
    return (weights / total.masked_fill(total == 0, 1)).contiguous()


def _should_fuse(backend: str, tensor: Tensor, *point_counts: int) -> bool:
    return should_use_triton(backend, tensor) and all(
        0 < count <= _MAX_FUSED_POINT_COUNT for count in point_counts
    )


def _solve_with_torch(
    cost: Tensor,
    a: Tensor | None,
    b: Tensor | None,
    epsilon: float,
    iterations: int,
    tolerance: float | None,
    anneal: bool,
) -> tuple[Tensor, float]:
    """Return the plans, and the largest relative error of a row sum."""
    n, k = cost.shape[-2:]
    is_weighted = a is not None or b is not None
    a = _normalize_weights("a", a, cost[..., 0]).reshape(-1, n)
    b = _normalize_weights("b", b, cost[..., 0, :]).reshape(-1, k)
    if is_weighted:
        is_empty = ~(a.any(dim=1, keepdim=True) & b.any(dim=1, keepdim=True))
        a, b = a.masked_fill(is_empty, 1 / n), b.masked_fill(is_empty, 1 / k)
    stage_count = _count_annealing_stages(cost.detach(), epsilon) if anneal else 0
    scores = cost.reshape(-1, n, k) * (-1 / (epsilon * _ANNEALING_FACTOR**stage_count))
    state = Scalings(scores, a, b)
    for _ in range(stage_count):
        state.run_iterations(_STAGE_STEPS, None)
        state.decrease_epsilon(_ANNEALING_FACTOR)
    error = state.run_iterations(iterations, tolerance)
    plan = (
        state.compute_plan() * ~is_empty[..., None] if is_weighted else state.compute_plan()
    )
    return plan.reshape(cost.shape).contiguous(), error


def _count_annealing_stages(cost: Tensor, epsilon: float) -> int:
    ratio = float(cost.amax() - cost.amin()) / (_MAX_RANGE_OVER_EPSILON * epsilon)
    return math.ceil(math.log(ratio, _ANNEALING_FACTOR)) if 1 < ratio < math.inf else 0

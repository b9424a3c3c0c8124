"""Sinkhorn in three launches: the cost matrices, all iterations, and the gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dgkit.ops.fused import tiles
from dgkit.ops.fused.tiles import load_tile, store_tile


@triton.jit
def _compute_costs(
    x: tl.tensor,
    y: tl.tensor,
    costs: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    p: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program: a tile of squared distances, from differences, which do not cancel."""
    problem = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK, BLOCK), x.dtype.element_ty)
    for start in range(0, p, BLOCK):
        features = start + tl.arange(0, BLOCK)
        left = load_tile(x + problem * n * p, rows, features, n, p)
        right = load_tile(y + problem * k * p, columns, features, k, p)
        differences = left[:, None, :] - right[None, :, :]
        total += differences * differences
    store_tile(costs + problem * n * k, rows, columns, n, k, tl.sum(total, 2))


@triton.jit
def _load_weights(weights: tl.tensor, index: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Load unnormalized weights; ``None`` stands for ones."""
    if weights is None:
        return (index < count).to(tl.float32)
    else:
        return tl.load(
            weights + tl.program_id(0).to(tl.int64) * count + index, index < count, 0
        )


@triton.jit(do_not_specialize=["iterations"])
def _solve_plans(
    costs: tl.tensor,
    a_weights: tl.tensor,
    b_weights: tl.tensor,
    cost_range: tl.tensor,
    plans: tl.tensor,
    row_shifts: tl.tensor,
    final_errors: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    epsilon: tl.float64,
    iterations: tl.tensor,
    tolerance: tl.float64,
    ANNEALING: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program: every annealing stage and every iteration of one problem.

    ``plans`` holds log(plan / b) until the end. A pass over it applies the previous pass's row
    and column shifts, and computes the next ones, with whole rows in registers.
    """
    STAGE_STEPS: tl.constexpr = ANNEALING[0]
    FACTOR: tl.constexpr = ANNEALING[1]
    DTYPE: tl.constexpr = plans.dtype.element_ty
    problem, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    costs, plans = costs + problem * n * k, plans + problem * n * k
    row_shifts += problem * n
    a_total = tl.sum(_load_weights(a_weights, tl.arange(0, HEIGHT), n).to(DTYPE))
    b = _load_weights(b_weights, columns, k).to(DTYPE)[None, :]
    a_scale = tl.where((a_total > 0) & (tl.sum(b) > 0), 1 / a_total, 0.0)
    b /= tl.maximum(tl.sum(b), 1e-37)
    inverse_epsilon, step = (1 / tl.full((), epsilon, tl.float64)).to(DTYPE), 0
    if cost_range is not None:
        spread = (tl.load(cost_range + 1) - tl.load(cost_range)) * inverse_epsilon
        while (spread > ANNEALING[2]) & (spread < float("inf")):
            spread, inverse_epsilon = spread / FACTOR, inverse_epsilon / FACTOR
            step -= STAGE_STEPS
    source, multiplier, is_first = costs, -inverse_epsilon, True
    column_max, column_log_sum = tl.zeros_like(b), tl.zeros_like(b)
    error, is_running = tl.zeros((), DTYPE), True
    while is_running:
        next_max = tl.full(b.shape, float("-inf"), DTYPE)
        next_sum, errors = tl.zeros_like(b), tl.zeros((BLOCK,), DTYPE)
        for start in range(0, n, BLOCK):
            rows = start + tl.arange(0, BLOCK)
            a = _load_weights(a_weights, rows, n).to(DTYPE) * a_scale
            shifts = tl.load(row_shifts + rows, (rows < n) & (not is_first), 0.0)
            scores = load_tile(source, rows, columns, n, k) - shifts[:, None]
            scores = (scores - column_max - column_log_sum) * multiplier
            scores = tl.where((a[:, None] > 0) & (b > 0), scores, float("-inf"))
            row_max = tl.where(a > 0, tl.max(scores, 1), 0.0)
            row_sums = tl.sum(b * tl.exp(scores - row_max[:, None]), 1)
            shifts = row_max + tl.log(tl.where(a > 0, row_sums / a, 1.0))
            tl.debug_barrier()
            store_tile(plans, rows, columns, n, k, scores)
            tl.store(row_shifts + rows, shifts, rows < n)
            errors = tl.maximum(errors, tl.abs(shifts), tl.PropagateNan.ALL)
            scores -= shifts[:, None]
            new_max = tl.maximum(next_max, tl.max(scores, 0, keep_dims=True))
            origin = tl.where(new_max > float("-inf"), new_max, 0.0)
            next_sum *= tl.exp(next_max - origin)
            next_sum += tl.sum(tl.exp(scores - origin), 0, keep_dims=True)
            next_max = new_max
        tl.debug_barrier()
        column_max = tl.where(next_sum == 0, 0.0, next_max)
        column_log_sum = tl.log(tl.where(next_sum == 0, 1.0, next_sum))
        error = tl.max(errors) + 0 * tl.sum(errors)  # tl.max drops NaN.
        is_running = (step < 1) | ((step < iterations) & (error > tolerance))
        step += 1
        multiplier = tl.where((step <= 0) & (step % STAGE_STEPS == 0), FACTOR, 1).to(DTYPE)
        source, is_first = plans, False
    for start in range(0, n, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        plan = b * tl.exp(load_tile(plans, rows, columns, n, k))
        tl.debug_barrier()
        store_tile(plans, rows, columns, n, k, plan)
    tl.store(final_errors + problem, error)


@triton.jit
def _compute_gradient_tile(
    plan: tl.tensor,
    points: tl.tensor,
    targets: tl.tensor,
    gradients: tl.tensor,
    factor: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    p: tl.tensor,
    IS_TRANSPOSED: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Store ``factor · Σ_j plan_ij (points_i − targets_j)`` for one tile."""
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    features = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH)
    tile = load_tile(points, rows, features, n, p)
    total = tl.zeros_like(tile)
    for start in range(0, k, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        if IS_TRANSPOSED:
            mass = tl.trans(load_tile(plan, columns, rows, k, n))
        else:
            mass = load_tile(plan, rows, columns, n, k)
        target_tile = load_tile(targets, columns, features, k, p)
        total += tile * tl.sum(mass, 1)[:, None]
        total -= tl.dot(mass, target_tile, input_precision="ieee", out_dtype=tile.dtype)
    store_tile(gradients, rows, features, n, p, factor * total)


@triton.jit
def _compute_gradients(
    plans: tl.tensor,
    output_gradients: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    x_gradients: tl.tensor,
    y_gradients: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    p: tl.tensor,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One program: a tile of the gradient for each point cloud of one problem."""
    problem = tl.program_id(0).to(tl.int64)
    plan, factor = plans + problem * n * k, 2 * tl.load(output_gradients + problem)
    x, x_gradients = x + problem * n * p, x_gradients + problem * n * p
    y, y_gradients = y + problem * k * p, y_gradients + problem * k * p
    _compute_gradient_tile(plan, x, y, x_gradients, factor, n, k, p, False, BLOCK, DEPTH)
    _compute_gradient_tile(plan, y, x, y_gradients, factor, k, n, p, True, BLOCK, DEPTH)


def compute_fused_costs(x: Tensor, y: Tensor) -> Tensor:
    """Return squared distances (..., n, k) between points (..., n, p) and (..., k, p)."""
    (n, p), k = x.shape[-2:], y.shape[-2]
    costs = x.new_empty(*x.shape[:-1], k)
    grid = costs.numel() // (n * k), triton.cdiv(n, 16), triton.cdiv(k, 16)
    with tiles.select_cuda_device(x):
        _compute_costs[grid](
            x.contiguous(), y.contiguous(), costs, n, k, p, 16, **tiles.LAUNCH_OPTIONS
        )
    return costs


def solve_fused_plans(
    costs: Tensor,
    a: Tensor | None,
    b: Tensor | None,
    epsilon: float,
    iterations: int,
    tolerance: float,
    annealing: tuple[int, int, int],
    anneal: bool,
) -> tuple[Tensor, Tensor]:
    """Return the plans for ``costs`` (..., n, k), and their row-sum errors.

    The weights need no normalization. ``annealing`` is the steps per stage, the factor on ε
    between stages, and the largest range of ``costs / ε`` that needs no further stage.
    """
    costs = costs.contiguous()
    *batch_shape, n, k = costs.shape
    plans, errors = torch.empty_like(costs), costs.new_empty(batch_shape)
    height, width = triton.next_power_of_2(n), triton.next_power_of_2(k)
    block = min(height, 8192 // width)
    cost_range = torch.stack(costs.aminmax()) if anneal else None
    with tiles.select_cuda_device(costs):
        _solve_plans[(costs.numel() // (n * k),)](
            *(costs, a, b, cost_range, plans, costs.new_empty(*batch_shape, n), errors),
            *(n, k, float(epsilon), int(iterations), float(tolerance)),
            *(annealing, height, width, block),
            num_warps=max(1, block * width // 512),
            **tiles.LAUNCH_OPTIONS,
        )
    return plans, errors


def compute_fused_gradients(
    x: Tensor, y: Tensor, plans: Tensor, output_gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of ``Σ output_gradients · ⟨plans, C(x, y)⟩`` for fixed plans."""
    (n, k), p = plans.shape[-2:], x.shape[-1]
    inputs = [tensor.contiguous() for tensor in (plans, output_gradients, x, y)]
    x_gradients, y_gradients = map(torch.empty_like, inputs[2:])
    block, depth = tiles.get_tile_size(max(n, k), 32), tiles.get_tile_size(p, 64)
    grid = output_gradients.numel(), triton.cdiv(max(n, k), block), triton.cdiv(p, depth)
    with tiles.select_cuda_device(x):
        _compute_gradients[grid](
            *(*inputs, x_gradients, y_gradients, n, k, p, block, depth),
            num_stages=2,
            **tiles.LAUNCH_OPTIONS,
        )
    return x_gradients, y_gradients

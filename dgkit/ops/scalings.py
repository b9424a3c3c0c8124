"""Sinkhorn's iteration in torch, with an exponential only when a rescaling would be unsafe."""

import math

import torch
from torch import Tensor

# The kernel is at least exp(−floor), and the log of a scaling changes by at most max_drift.
# So the floor adds at most exp(2·max_drift − floor) to a plan, which is below rounding
# error.
_FLOOR_AND_MAX_DRIFT = {torch.float32: (60.0, 21.0), torch.float64: (400.0, 180.0)}
_STEPS_BETWEEN_CHECKS = 10
# Up to this many entries per problem, vectorizing over problems is faster than bmm.
_MAX_SMALL_ENTRY_COUNT = 400


class Scalings:
    """The plan as ``u · exp(scores) · v``; ``scores`` is −C/ε plus absorbed potentials."""

    def __init__(self, scores: Tensor, a: Tensor, b: Tensor):
        self.is_batch_last = (
            scores[0].numel() <= _MAX_SMALL_ENTRY_COUNT and len(scores) >= 16
        )
        self.row_axis, self.column_axis = (0, 1) if self.is_batch_last else (1, 2)
        arrays = [scores, a[:, :, None], b[:, None, :]]
        if self.is_batch_last:
            arrays = [array.permute(1, 2, 0).contiguous() for array in arrays]
        self.scores, self.a, self.b = arrays
        # These are 1 at points of weight 0. Adding them keeps logarithms and ratios finite.
        self.a_padding, self.b_padding = (
            (self.a == 0).to(a.dtype),
            (self.b == 0).to(b.dtype),
        )
        self.floor, self.max_drift = _FLOOR_AND_MAX_DRIFT[scores.dtype]

    def run_iterations(self, iterations: int, tolerance: float | None) -> float:
        """Run the iterations. With a ``tolerance``, return the final marginal error."""
        self._run_stabilized_step(self.b)
        drift_budget, remaining = self.max_drift, iterations - 1
        rounding_error = 0 if self.v.requires_grad else 16 * torch.finfo(self.v.dtype).eps
        while remaining or tolerance:
            error = self._compute_marginal_error()
            if error <= (tolerance or rounding_error) or not remaining:
                return error
            # Sinkhorn's map is nonexpansive in the supremum norm, so no later step changes
            # the log of a scaling by more than error. That bounds the safe step count.
            if error <= drift_budget:
                step_count = min(
                    remaining, int(drift_budget / error), _STEPS_BETWEEN_CHECKS
                )
                for _ in range(step_count):
                    self._update_scalings()
                drift_budget, remaining = (
                    drift_budget - step_count * error,
                    remaining - step_count,
                )
            else:
                self._absorb_scaling(self.v + self.b_padding)
                self._run_stabilized_step(1 - self.b_padding)
                drift_budget, remaining = self.max_drift, remaining - 1
        return math.nan

    def decrease_epsilon(self, factor: float) -> None:
        """Divide ε by ``factor``, and keep the potentials."""
        self._absorb_scaling((self.v + self.b_padding) / (self.b + self.b_padding))
        self.scores = self.scores * factor

    def compute_plan(self) -> Tensor:
        plan = (self.u * self.kernel).mul_(self.v)
        return plan.permute(2, 0, 1) if self.is_batch_last else plan

    @torch.no_grad()
    def _compute_marginal_error(self) -> float:
        """Return the largest |log| of the ratio of a row sum to its weight."""
        ratio = self.a_padding.addcmul(self.u, self._compute_row_sums()).div_(
            self.a + self.a_padding
        )
        return float(ratio.log_().abs_().max())

    def _update_scalings(self) -> None:
        self.u = self.a / self._compute_row_sums()
        self.v = self.b / self._compute_column_sums()

    def _run_stabilized_step(self, v: Tensor) -> None:
        """Run one iteration from ``v`` on a recomputed kernel; stable for any scores."""
        is_clamped = self._recompute_kernel(self.b_padding, self.column_axis)
        self.v = v
        self.u = self.a / self._compute_row_sums()
        if is_clamped:  # An entire column may be below the floor.
            self._absorb_scaling(self.u + self.a_padding)
            self._recompute_kernel(self.a_padding, self.row_axis)
            self.u = 1 - self.a_padding
        self.v = self.b / self._compute_column_sums()

    def _absorb_scaling(self, scaling: Tensor) -> None:
        self.scores = self.scores + scaling.log()

    def _recompute_kernel(self, padding: Tensor, axis: int) -> bool:
        """Shift the maximum valid score on ``axis`` to 0; return whether it clamped."""
        is_padded, valid_scores = bool(padding.any()), self.scores.detach()
        if is_padded:
            valid_scores = valid_scores + (1 - padding).log()
        self.scores = self.scores - valid_scores.amax(axis, keepdim=True)
        is_clamped = is_padded or bool(self.scores.amin() < -self.floor)
        self.kernel = (
            self.scores.clamp(-self.floor, 1).exp_() if is_clamped else self.scores.exp()
        )
        return is_clamped

    def _compute_row_sums(self) -> Tensor:
        if self.is_batch_last:
            return (self.kernel * self.v).sum(self.column_axis, keepdim=True)
        return torch.bmm(self.v, self.kernel.mT).mT

    def _compute_column_sums(self) -> Tensor:
        if self.is_batch_last:
            return (self.kernel * self.u).sum(self.row_axis, keepdim=True)
        return torch.bmm(self.u.mT, self.kernel)

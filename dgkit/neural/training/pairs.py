"""Pairs: a row and a partner that means the same, given as data or made on the fly."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dgkit.errors import InputError
from dgkit.labels import as_labels, from_tensor
from dgkit.neural.training import extra_inputs
from dgkit.neural.training.batches import Batch, Problem
from dgkit.neural.training.rows import Rows


@dataclass
class PairedProblem(Problem):
    """A problem in which some rows have a partner."""

    paired: np.ndarray
    """Whether each row has one."""
    partners: Callable[[Tensor, np.ndarray], Tensor]
    """From paired rows on the device, and their row numbers, to their partners."""
    given: tuple[Rows, np.ndarray] | None = None
    """If the partners are data: those, and the place of each row's partner among them."""

    def batch(self, index: np.ndarray, progress: float) -> Batch:
        """The paired rows, the other rows, and then the partners, which ``index`` omits."""
        order, first = self._order(index)
        x = self.rows.take(order, self.device)
        if len(first):
            x = torch.cat([x, self.partners(x[: len(first)], first)])
        return Batch(x, *self._codes(np.concatenate([order, first])), order, progress)

    def reads(self, index: np.ndarray) -> list[tuple[Rows, np.ndarray]]:
        order, first = self._order(index)
        reads = [(self.rows, order)]
        if self.given and len(first):
            reads.append((self.given[0], self.given[1][first]))
        return reads

    def _order(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row numbers with the paired ones first; and those alone."""
        paired = self.paired[index]
        return np.concatenate([index[paired], index[~paired]]), index[paired]


def given_pairs(problem: Problem, pairs: Any, paired: Any) -> PairedProblem:
    """Partners from an array or a ``Dataset``: one for each row, or for each paired row."""
    marked = _marked(paired, len(problem.rows))
    if not isinstance(pairs, Dataset):
        pairs = extra_inputs.read_array(pairs, "pairs")
    rows = extra_inputs.rows_like(problem.rows, pairs, "pairs")
    if len(rows) not in (len(marked), marked.sum()):
        wanted = "" if paired is None else f", of which paired marks {marked.sum()}"
        raise InputError(
            f"pairs has {len(rows)} rows, and X has {len(marked)}{wanted}. If only some rows "
            "have a partner, mark them with paired=, or fill the others' with NaN."
        )
    place = np.arange(len(marked)) if len(rows) == len(marked) else marked.cumsum() - 1
    if not isinstance(pairs, Dataset):
        axes = tuple(range(1, pairs.ndim))
        marked = marked & ~np.isnan(pairs).all(axis=axes)[place]
        broken = np.flatnonzero(marked & ~np.isfinite(pairs).all(axis=axes)[place])
        if len(broken):
            raise InputError(
                f"In pairs, the partner of row {broken[0]} holds some NaN or infinity."
            )

    def partners(x: Tensor, index: np.ndarray) -> Tensor:
        return rows.take(place[index], x.device).to(x.dtype)

    result = _with_partners(problem, marked, partners)
    result.given = rows, place
    index = np.flatnonzero(marked)
    most = min(2000, max(1, rows.at_once()))
    index = index[:: -(-len(index) // most)]
    x = problem.rows.take(index)
    if _look_unrelated(x.double(), partners(x, index).double()):
        warnings.warn(
            "pairs seem to be on another scale than X, or in another order. Preprocess both "
            f"alike, unless the change is meant. {extra_inputs.pipeline_hint('pairs')}",
            stacklevel=3,
        )
    return result


def made_pairs(problem: Problem, augment: Any, paired: Any, masks: Any) -> PairedProblem:
    """Fresh partners at each call, from ``augment(x)`` or ``augment(x, mask)``."""
    extra_inputs.check_augment(augment)
    marked = _marked(paired, len(problem.rows))
    if masks is not None:
        masks = extra_inputs.read_array(masks, "masks", keep=[np.bool_])
        if len(masks) != len(marked):
            raise InputError(f"masks has {len(masks)} entries for {len(marked)} rows.")
        if not _takes_mask(augment):
            raise InputError(f"masks were given, but {augment!r} takes no mask.")
        marked = marked & masks.reshape(len(masks), -1).any(axis=1)
        # Bytes run to 255, like images, unless they hold only zeros and ones.
        masks = Rows(masks > 0 if masks.dtype == np.uint8 and masks.max() <= 1 else masks)

    def partners(x: Tensor, index: np.ndarray) -> Tensor:
        extra = [] if masks is None else [masks.take(index, x.device)]
        return extra_inputs.augmented(augment, x, *extra)

    return _with_partners(problem, marked, partners)


def _with_partners(
    problem: Problem, paired: np.ndarray, partners: Callable
) -> PairedProblem:
    if not paired[problem.train].any():
        raise InputError(
            f"No training row has a partner: {paired.sum()} rows have one, and validation "
            "holds those out."
            if paired.any()
            else "No row has a partner in pairs or masks."
        )
    return PairedProblem.extending(problem, paired=paired, partners=partners)


def _takes_mask(augment: Callable) -> bool:
    try:
        inspect.signature(getattr(augment, "forward", augment)).bind("x", "mask")
    except TypeError:
        return False
    return True


def _marked(paired: Any, n_rows: int) -> np.ndarray:
    if paired is None:
        return np.ones(n_rows, dtype=bool)
    # Row numbers are refused, because cross-validation would not renumber them.
    if np.asarray(from_tensor(paired)).dtype != bool:
        raise InputError("paired must be True or False for each row of X.")
    return as_labels(paired, "paired", n_rows)


def _look_unrelated(x: Tensor, partner: Tensor) -> bool:
    """Whether the partners seem preprocessed differently from the rows, or shuffled.

    Images, or a few rows, must span about the same range. In a table, the columns that are
    correlated across a pair vote. If both sides are one quantity plus noise, with
    correlation r, the ratio of their spreads lies between r and 1/r, and their means are
    close. A change to a minority of the columns passes, since an augmentation may mean it.
    """
    if x.ndim > 2 or len(x) < 20:
        return extra_inputs.spans_differ(x, partner)
    spread, other = x.std(dim=0), partner.std(dim=0)
    r = ((x - x.mean(dim=0)) * partner).sum(dim=0) / ((len(x) - 1) * spread * other)
    slack = 1e-3 + 3 * ((1 - r**2).clamp(min=0) / len(x)).sqrt()
    gap = partner - x
    alike = (torch.minimum(spread / other, other / spread) > r - slack) & (
        gap.mean(dim=0).abs() < gap.std(dim=0) / 2 + slack * spread
    )
    votes = alike[r.isfinite() & (r > 3 / len(x) ** 0.5)]
    return not len(votes) or bool(votes.double().mean() < 0.5)

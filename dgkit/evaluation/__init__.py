"""Splits by domain, model selection on the source domains, metrics and statistics."""

from dgkit.evaluation.novelty import auroc, fpr95
from dgkit.evaluation.ranks import rank_test
from dgkit.evaluation.search import SourceSearch, grid_scores
from dgkit.evaluation.set_metrics import score_sets
from dgkit.evaluation.splits import domain_folds, leave_one_domain_out, validation_mask
from dgkit.evaluation.statistics import mean_interval

__all__ = [
    "SourceSearch",
    "auroc",
    "domain_folds",
    "fpr95",
    "grid_scores",
    "leave_one_domain_out",
    "mean_interval",
    "rank_test",
    "score_sets",
    "validation_mask",
]

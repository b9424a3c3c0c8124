"""Class scores from any scikit-learn classifier, with one column per class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from dgkit.errors import InputError
from dgkit.labels import check_labels, convert_tensor_to_array


def is_fitted(estimator: Any) -> bool:
    """Return whether ``estimator`` is a fitted estimator."""
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError):
        return False
    return True


def get_classes(estimator: Any) -> np.ndarray:
    """Return a fitted classifier's classes, in the order of its score columns."""
    if not hasattr(estimator, "classes_"):
        raise InputError(
            f"estimator must be a classifier, but {estimator!r} has no classes_."
        )
    return check_labels(estimator.classes_, "classes_")


def get_score_method_name(estimator: Any) -> str:
    """Return ``"predict_proba"`` if available, or else ``"decision_function"``."""
    for name in ("predict_proba", "decision_function"):
        if hasattr(estimator, name):
            return name
    raise InputError(
        "estimator must be a classifier with predict_proba or decision_function, "
        f"not {estimator!r}."
    )


@dataclass(frozen=True)
class Scorer:
    """A fitted classifier's scores, with minus infinity for the classes that it lacks."""

    estimator: Any
    columns: np.ndarray
    """The index of each of the classifier's classes among all classes."""
    n_classes: int

    def __call__(self, X: Any) -> np.ndarray:
        method = getattr(self.estimator, get_score_method_name(self.estimator))
        raw_scores = np.asarray(
            convert_tensor_to_array(method(convert_tensor_to_array(X))), dtype=float
        )
        if raw_scores.ndim == 1:
            raw_scores = np.column_stack([-raw_scores, raw_scores])
        if raw_scores.shape[1:] != self.columns.shape:
            raise InputError(
                f"The classifier returned scores of shape {raw_scores.shape} for "
                f"{len(self.columns)} classes; it must return one score for each class."
            )
        if np.isnan(raw_scores).any():
            raise InputError("The classifier returned NaN scores.")
        if np.array_equal(self.columns, np.arange(self.n_classes)):
            return raw_scores
        scores = np.full((len(raw_scores), self.n_classes), -np.inf)
        scores[:, self.columns] = raw_scores
        return scores

    def check_columns(self, X: Any) -> None:
        """Raise ``InputError`` unless the top score is usually that of the predicted class."""
        top_classes = get_classes(self.estimator)[self(X)[:, self.columns].argmax(axis=1)]
        if np.mean(top_classes == check_labels(self.estimator.predict(X), "y")) < 0.9:
            raise InputError(
                "The classifier's decision_function disagrees with its predict, so its columns "
                "are not one score for each class. For an SVC, use decision_function_shape='ovr'."
            )

"""A pipeline that preprocesses every input of a dgkit estimator alike."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import pipeline
from sklearn.utils.metaestimators import available_if

from dgkit.base import fit_with_metadata, get_domain_kwargs
from dgkit.indexing import count_samples, select_samples
from dgkit.sample_weights import drop_zero_weight_samples
from dgkit.sparse import count_matches


class Pipeline(pipeline.Pipeline):
    """scikit-learn's ``Pipeline``, for the arguments and methods of dgkit's estimators.

    ``fit`` takes them without a step's prefix, and transforms ``pairs`` and ``wild`` as it
    does ``X``. ``predict_set`` and ``is_novel`` are available if the last step has them.

    Parameters
    ----------
    steps : list of (str, estimator)
        The named transformers, and then the final estimator.
    transform_input, memory, verbose
        Inherited from scikit-learn. ``fit`` does not use them.

    Examples
    --------
    >>> from dgkit import SLW
    >>> from dgkit.data import shifted_gaussians
    >>> from dgkit.scaling import RobustStandardScaler
    >>> sources, target = shifted_gaussians(random_state=0).hold_out("D4")
    >>> model = make_pipeline(RobustStandardScaler(), SLW(steps=20))
    >>> model.fit(sources.X, sources.y, wild=target.X).is_novel(target.X).shape
    (600,)
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the transformers on ``X``, and then the last step.

        Parameters
        ----------
        X, y : array-like
            The training samples and their class labels.
        domains, groups : array of shape (n_samples,), optional
            The domain and the group of each sample, passed to each step that accepts them.
        sample_weight : array of shape (n_samples,), optional
            Samples of weight 0 are dropped first. The other weights go to the last step,
            which must take them, and to each transformer that takes them.
        **params
            Other arguments of the last step's ``fit``, such as ``pairs`` or ``wild``.
        """
        X, sample_weight, params = drop_zero_weight_samples(
            X, sample_weight, y=y, domains=domains, groups=groups, **params
        )
        y, *metadata = *map(params.pop, ("y", "domains", "groups")), sample_weight
        transformers = pipeline.Pipeline(self.steps[:-1] or [("identity", "passthrough")])
        X = transformers.fit_transform(
            X, y, **get_domain_kwargs(transformers, "fit", *metadata)
        )
        params = {name: value for name, value in params.items() if value is not None}
        pairs = params.get("pairs", ())
        if hasattr(pairs, "shape") and pairs.shape[0] == count_samples(X):
            # An imputer would fill the NaN that marks a sample without a pair.
            is_paired = count_matches(pd.isna, pairs) < math.prod(pairs.shape[1:])
            params["paired"] = is_paired & np.asarray(params.get("paired", True))
            params["pairs"] = select_samples(pairs, params["paired"])
        for name in ("pairs", "wild"):
            if name in params and not callable(params[name]):
                params[name] = transformers.transform(params[name])
        fit_with_metadata(self[-1], X, y, *metadata, **params)
        return self

    @available_if(lambda self: hasattr(self[-1], "predict_set"))
    def predict_set(self, X: Any, **params: Any) -> np.ndarray:
        """Transform ``X``, and return the last step's prediction sets.

        Parameters
        ----------
        X : array-like
            The samples, before preprocessing.
        **params
            Passed to :meth:`dgkit.sets.base.SetPredictor.predict_set`.
        """
        return self[-1].predict_set(self._apply_transformers(X), **params)

    @available_if(lambda self: hasattr(self[-1], "is_novel"))
    def is_novel(self, X: Any) -> np.ndarray:
        """Transform ``X``, and return whether the last step finds each sample novel.

        Parameters
        ----------
        X : array-like
            The samples, before preprocessing.
        """
        return self[-1].is_novel(self._apply_transformers(X))

    def _apply_transformers(self, X: Any) -> Any:
        return self[:-1].transform(X) if len(self) > 1 else X


def make_pipeline(*steps: Any) -> Pipeline:
    """Return a :class:`Pipeline` of ``steps``, named as by scikit-learn's ``make_pipeline``.

    Parameters
    ----------
    *steps : estimator
        The transformers, and then the final estimator.
    """
    return Pipeline(pipeline.make_pipeline(*steps).steps)

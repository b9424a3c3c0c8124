"""Update objects that were pickled under earlier versions of Python and scikit-learn."""

import gc
import inspect
import platform
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import BaseDecisionTree

from dgkit.errors import InputError

PYTHON_VERSION_KEY = "_python_version"
"""The key under which an estimator's pickled state records the Python version."""


def migrate_objects(root: Any, python_version: str | None) -> None:
    """Update in place the objects reachable from ``root``, saved under ``python_version``.

    Raise ``InputError`` if they include bytecode, which would crash this interpreter.
    """
    if is_current_python(python_version):
        return
    objects = list(_iterate_reachable_objects(root))
    if any(map(_is_unpickled_function, objects)):
        raise make_bytecode_error("The model", python_version)
    estimators = [item for item in objects if isinstance(item, BaseEstimator)]
    for estimator in estimators:
        if type(estimator).__module__.startswith("sklearn."):
            _migrate_sklearn_estimator(estimator)
    for estimator in estimators:
        if type(estimator).__module__ == "dgkit.evaluation.search":
            _migrate_source_search(estimator)


def migrate_estimator(estimator: Any) -> None:
    """Update one dgkit estimator of 0.2.0 or earlier, so that it predicts and refits alike."""
    # dgkit.evaluation imports the base class, which imports this module.
    from dgkit.evaluation.calibration import subtract_margin

    state = vars(estimator)
    if "grid" in state:
        state["scoring"] = "accuracy"
    if state.get("calibration") == "domains":
        state["failure_rate"] = None
    if "threshold_" in state:
        state["threshold_"] = float(subtract_margin(state["threshold_"], min_scale=1))
    if "thresholds_" in state:
        is_probability = hasattr(getattr(estimator, "estimator_", None), "predict_proba")
        state["thresholds_"] = subtract_margin(state["thresholds_"], not is_probability)


def _migrate_sklearn_estimator(estimator: BaseEstimator) -> None:
    """Convert the state of scikit-learn 1.9, and give new parameters their defaults."""
    state = vars(estimator)
    if type(estimator) is LogisticRegression and "alpha" not in state:
        penalty = state.pop("penalty")
        state["alpha"] = 0.0 if penalty is None else 1 / state["C"]
        state["l1_ratio"] = {"l1": 1.0, "l2": 0.0}.get(penalty, state["l1_ratio"] or 0.0)
        del state["C"]
        for name, old_default in {"dual": False, "intercept_scaling": 1}.items():
            if state[name] == old_default:
                del state[name]
    if isinstance(estimator, BaseDecisionTree) and "tree_" in state:
        state.setdefault("is_categorical_", None)
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if not hasattr(estimator, name):
            state[name] = parameter.default


def _migrate_source_search(search: Any) -> None:
    """Replace a search over ``LogisticRegression.C`` with the same search over ``alpha``."""
    components = {"": search.estimator} | {
        f"{name}__": value for name, value in search.estimator.get_params().items()
    }
    new_names = {
        f"{prefix}C": f"{prefix}alpha"
        for prefix, component in components.items()
        if type(component) is LogisticRegression
    }

    def convert_params(params: dict[str, Any]) -> dict[str, Any]:
        return {
            new_names.get(name, name): np.divide(1, value).tolist()
            if name in new_names
            else value
            for name, value in params.items()
        }

    grid = search.grid
    search.grid = (
        convert_params(grid) if isinstance(grid, dict) else list(map(convert_params, grid))
    )
    if hasattr(search, "best_params_"):
        search.best_params_ = convert_params(search.best_params_)
        search.results_ = type(search.results_)(convert_params(dict(search.results_)))


def _iterate_reachable_objects(root: Any) -> Iterator[Any]:
    """Yield ``root`` and what it refers to, except the contents of modules and functions."""
    stack, visited_ids = [root], set[int]()
    while stack:
        item = stack.pop()
        if id(item) in visited_ids:
            continue
        visited_ids.add(id(item))
        yield item
        if isinstance(item, type):
            # cloudpickle stores these classes by value, with the bytecode of their methods.
            if item.__module__ == "__main__" or "<locals>" in item.__qualname__:
                stack += [*item.__bases__, *filter(inspect.isfunction, vars(item).values())]
        elif isinstance(item, np.ndarray):
            stack += item.flat if item.dtype == object else ()
        elif not isinstance(item, ModuleType | FunctionType):
            stack += gc.get_referents(item)


def _is_unpickled_function(item: Any) -> bool:
    """Detect a function that cloudpickle rebuilt: its globals belong to no module."""
    if not isinstance(item, FunctionType):
        return False
    module = sys.modules.get(item.__globals__.get("__name__", ""))
    return getattr(module, "__dict__", None) is not item.__globals__


def is_current_python(python_version: str | None) -> bool:
    """Return whether ``python_version`` has this interpreter's bytecode format."""
    return (python_version or "").startswith("{}.{}.".format(*sys.version_info))


def make_bytecode_error(name: str, python_version: str | None) -> InputError:
    """Return the error for another Python's bytecode in the file or object ``name``."""
    saved = (
        python_version or "of unknown version (dgkit 0.2.0 or earlier did not record it)"
    )
    return InputError(
        f"{name} contains the bytecode of a lambda or of a definition in __main__. It was "
        f"saved with Python {saved}, and cannot run on Python {platform.python_version()}. Load it "
        "with the Python version that saved it, or fit it again."
    )

"""Load a pickle file of any earlier version, or raise one error that names the versions."""

import io
import pickle
import platform
import re
import warnings
from typing import Any

import numpy as np
import sklearn
from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.tree._tree import NODE_DTYPE, Tree

from dgkit.errors import InputError
from dgkit.migrations import (
    PYTHON_VERSION_KEY,
    is_current_python,
    make_bytecode_error,
    migrate_objects,
)


def load_pickle(content: bytes, name: str, saved_versions: dict[str, str]) -> Any:
    """Load and migrate the output of pickle, cloudpickle or joblib, with at most one warning.

    ``name`` identifies the file in messages. ``saved_versions`` maps libraries to the
    versions that wrote it; those of Python and scikit-learn are read from ``content``.
    """
    try:
        with _validate_fileobject_and_memmap(io.BytesIO(content), name) as (file, _):
            content = file.read()  # Decompressed, if joblib compressed it.
    except Exception as error:  # Each decompressor has its own exception types.
        raise make_corrupt_file_error(name) from error
    if not content.startswith(pickle.PROTO):
        raise make_corrupt_file_error(name)
    python_version = _find_version(content, PYTHON_VERSION_KEY)
    sklearn_version = _find_version(content, "_sklearn_version")
    versions = {"Python": python_version, "scikit-learn": sklearn_version} | saved_versions
    saved = ", ".join(
        f"{library} {number}" for library, number in versions.items() if number
    )
    version_summary = (
        f"It was saved with {saved or 'unknown versions'}; this is Python "
        f"{platform.python_version()} with scikit-learn {sklearn.__version__}."
    )
    try:
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            loaded = _MigratingUnpickler(name, content, python_version).load()
            migrate_objects(loaded, python_version)
    except InputError:
        raise
    except (pickle.UnpicklingError, EOFError) as error:
        raise make_corrupt_file_error(name) from error
    except Exception as error:  # Third-party unpickling code can raise anything.
        reason = " ".join(str(error).split())
        raise InputError(
            f"{name} does not load ({type(error).__name__}: {reason}). {version_summary}"
        ) from error
    if sklearn_version not in (None, sklearn.__version__):
        warnings.warn(
            f"{name} is from another scikit-learn version. {version_summary}", stacklevel=3
        )
    return loaded


def make_corrupt_file_error(name: object) -> InputError:
    """Return the error for a file that is not a complete saved model."""
    return InputError(f"{name} is not a model saved by dgkit, or is damaged.")


class _MigratingUnpickler(NumpyUnpickler):
    """Rejects another Python's bytecode before it can run, and converts old trees."""

    def __init__(self, name: str, content: bytes, python_version: str | None):
        super().__init__(name, io.BytesIO(content), ensure_native_byte_order=True)
        self.python_version = python_version

    def find_class(self, module: str, name: str) -> Any:
        is_bytecode = "cloudpickle" in module and name == "_make_function"
        if is_bytecode and not is_current_python(self.python_version):
            raise make_bytecode_error(self.filename, self.python_version)
        definition = super().find_class(module, name)
        return _create_tree if definition is Tree else definition


def _create_tree(n_features: int, *arguments: Any) -> Tree:
    """Call ``Tree``, which takes ``n_categories`` since scikit-learn 1.10."""
    if len(arguments) == 2:
        return _NumericTree(n_features, *arguments, np.full(n_features, -1, np.intp))
    return Tree(n_features, *arguments)


class _NumericTree(Tree):
    """A tree whose pickled nodes lack the fields for categorical splits."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        nodes = np.zeros(len(state["nodes"]), NODE_DTYPE)
        for field in state["nodes"].dtype.names:
            nodes[field] = state["nodes"][field]
        nodes["split_kind"] = np.where(nodes["left_child"] < 0, -1, 0)  # Leaf or numeric.
        super().__setstate__(state | {"nodes": nodes})


def _find_version(content: bytes, key: str) -> str | None:
    """Return the version that follows ``key`` in a pickle, without loading the pickle."""
    pattern = rb".{1,20}?(\d+(?:\.\d+)+(?:(?:a|b|rc|\.dev)\d+)?)"
    match = re.search(key.encode() + pattern, content, re.DOTALL)
    return match[1].decode() if match else None

"""Load user-supplied features, stored as one file per domain."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dgkit.data.dataset import DomainData
from dgkit.errors import InputError
from dgkit.labels import check_labels


def load_feature_folder(folder: str | Path) -> DomainData:
    """Load a directory that contains one ``DOMAIN.npz`` file per domain.

    Parameters
    ----------
    folder : str or Path
        Directory with two or more files written by ``np.savez(path, X=X, y=y)``, where
        ``X`` is a finite array of shape (n_samples, n_features) and ``y`` has the labels.
        Hidden files are ignored.

    Returns
    -------
    DomainData
        The samples of all files. The domain labels are the file names without suffix.
    """
    paths = Path(folder).expanduser().glob("[!.]*.[nN][pP][zZ]")
    domain_arrays = {path.stem: _read_feature_file(path) for path in sorted(paths)}
    if len(domain_arrays) < 2:
        raise InputError(
            f"{folder} must contain a file DOMAIN.npz for each of two or more domains."
        )
    schemas = {
        name: f"{X.shape[1]} features and {'text' if y.dtype.kind in 'US' else 'numeric'} labels"
        for name, (X, y) in domain_arrays.items()
    }
    if len(set(schemas.values())) > 1:
        details = "; ".join(f"{name} has {schema}" for name, schema in schemas.items())
        raise InputError(f"The files in {folder} do not match: {details}.")
    return DomainData.stack(domain_arrays)


def _read_feature_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file) as content:
            X, y = content["X"].astype(float), content["y"]
        if X.ndim != 2 or not np.isfinite(X).all():
            raise InputError("X must be a 2-D array of finite numbers")
        return X, check_labels(y.ravel(), "y", len(X))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} must contain arrays X and y of numbers or text, from np.savez: {error}"
        ) from error

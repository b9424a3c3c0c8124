"""Loaders of public data sets with natural domains, as published.

Every loader takes ``data_dir``, a directory with one subdirectory per data set, which
defaults to ``$DGKIT_DATA``. If neither is set, the files are downloaded once into the
cache. Features are not scaled or imputed: do that in a ``Pipeline``, so that it is fitted
on source samples only.
"""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from dgkit.data.dataset import DomainData
from dgkit.data.datasets import registry
from dgkit.data.datasets.download import fetch_files
from dgkit.data.datasets.small_images import load_mnist
from dgkit.data.paths import DataDir
from dgkit.errors import check_choice

_OFFICE_CALTECH_CLASSES = np.array(
    "backpack bike calculator headphones keyboard laptop monitor mouse mug projector".split()  # noqa: SIM905
)
_HEART_COLUMNS = tuple(
    "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal".split()  # noqa: SIM905
)


def load_office_caltech(features: str = "surf", data_dir: DataDir = None) -> DomainData:
    """Load Office+Caltech: features of 2,533 images of ten classes in four domains.

    Parameters
    ----------
    features : {"surf", "decaf6"}, default="surf"
        800 visual word counts, or 4,096 activations of a convolutional network.
    data_dir : str or Path, optional
        Directory with one subdirectory per data set; by default ``$DGKIT_DATA``. If
        neither is set, the files are downloaded once into the cache.

    Returns
    -------
    DomainData
        The domains are ``amazon``, ``caltech``, ``dslr`` and ``webcam``.

    References
    ----------
    Gong, Shi, Sha and Grauman (2012). Geodesic Flow Kernel for Unsupervised Domain
    Adaptation. CVPR.

    Saenko, Kulis, Fritz and Darrell (2010). Adapting Visual Category Models to New Domains.
    ECCV.

    Griffin, Holub and Perona (2007). Caltech-256 Object Category Dataset. Technical report
    7694, California Institute of Technology.

    Donahue et al. (2014). DeCAF: A Deep Convolutional Activation Feature for Generic Visual
    Recognition. ICML.
    """
    sources = {"surf": registry.SURF, "decaf6": registry.DECAF6}
    check_choice("features", features, sources)
    domain_arrays = {}
    for name, path in fetch_files(sources[features], data_dir).items():
        X, labels = _read_mat_file(path, "fts" if features == "surf" else "feas")
        domain = name.lower().split("_")[0].removesuffix(".mat").removesuffix("10")
        domain_arrays[domain] = X, _OFFICE_CALTECH_CLASSES[labels - 1]
    return DomainData.stack(dict(sorted(domain_arrays.items())))


def load_amazon_reviews(data_dir: DataDir = None) -> DomainData:
    """Load 7,996 Amazon reviews, with 400 word features and classes 0 and 1.

    Parameters
    ----------
    data_dir : str or Path, optional
        Directory with one subdirectory per data set; by default ``$DGKIT_DATA``. If
        neither is set, the files are downloaded once into the cache.

    Returns
    -------
    DomainData
        The domains are four product types.

    References
    ----------
    Blitzer, Dredze and Pereira (2007). Biographies, Bollywood, Boom-boxes and Blenders:
    Domain Adaptation for Sentiment Classification. ACL.

    Chen, Xu, Weinberger and Sha (2012). Marginalized Denoising Autoencoders for Domain
    Adaptation. ICML.
    """
    files = fetch_files(registry.AMAZON, data_dir)
    return DomainData.stack(
        {name.split("_")[0]: _read_mat_file(path, "fts") for name, path in files.items()}
    )


def load_wisdm(data_dir: DataDir = None) -> DomainData:
    """Load WISDM: 5,418 windows of phone accelerometer data, 43 features, six activities.

    Many (domain, class) groups are empty or very small, and 615 values are NaN. The authors
    ask that you cite them and keep their ``readme.txt`` with any copy.

    Parameters
    ----------
    data_dir : str or Path, optional
        Directory with one subdirectory per data set; by default ``$DGKIT_DATA``. If
        neither is set, the files are downloaded once into the cache.

    Returns
    -------
    DomainData
        The domains are 36 people.

    References
    ----------
    Kwapisz, Weiss and Moore (2010). Activity Recognition using Cell Phone Accelerometers.
    Workshop on Knowledge Discovery from Sensor Data, at KDD.
    """
    path = fetch_files(registry.WISDM, data_dir)["WISDM_ar_v1.1_transformed.arff"]
    lines = path.read_text(encoding="utf-8").splitlines()
    names = [line.split()[1].strip('"') for line in lines if line.startswith("@attribute")]
    table = pd.read_csv(path, names=names, comment="@", na_values="?")
    features = names[2:-1]
    X = table[features].to_numpy(float)
    return DomainData(X, table["class"].to_numpy(str), table["user"], tuple(features))


def load_heart_disease(data_dir: DataDir = None) -> DomainData:
    """Load the UCI heart disease data: 920 patients, with 13 features.

    Missing values are NaN. So is a cholesterol or blood pressure of 0, which two hospitals
    recorded for "not measured".

    Parameters
    ----------
    data_dir : str or Path, optional
        Directory with one subdirectory per data set; by default ``$DGKIT_DATA``. If
        neither is set, the files are downloaded once into the cache.

    Returns
    -------
    DomainData
        The domains are four hospitals, and the classes ``disease`` and ``healthy``.

    References
    ----------
    Janosi, Steinbrunn, Pfisterer and Detrano (1989). Heart Disease. UCI Machine Learning
    Repository, doi:10.24432/C52P4X.
    """
    domain_arrays = {}
    for name, path in fetch_files(registry.HEART, data_dir).items():
        table = pd.read_csv(path, names=[*_HEART_COLUMNS, "grade"], na_values="?")
        y = np.where(table.pop("grade") > 0, "disease", "healthy")
        table = table.replace({"chol": 0, "trestbps": 0}, np.nan)
        domain_arrays[name.split(".")[1]] = table.to_numpy(float), y
    return DomainData.stack(domain_arrays, _HEART_COLUMNS)


def load_mnist_writers(data_dir: DataDir = None) -> DomainData:
    """Load MNIST's 60,000 training digits, with the writer of each from QMNIST.

    The images are read by :func:`load_mnist`.

    Parameters
    ----------
    data_dir : str or Path, optional
        Directory that contains ``MNIST/raw`` and ``qmnist``; by default ``$DGKIT_DATA``.

    Returns
    -------
    DomainData
        ``X`` has uint8 images of shape (1, 28, 28). The domains are 539 writers.

    References
    ----------
    Yadav and Bottou (2019). Cold Case: The Lost MNIST Digits. NeurIPS.
    """
    images, digits = load_mnist(data_dir)
    (path,) = fetch_files(registry.QMNIST, data_dir).values()
    # After a 12-byte header, each row has 8 big-endian integers. Column 2 is the writer.
    writers = np.frombuffer(gzip.decompress(path.read_bytes()), ">i4", offset=12)[2::8]
    return DomainData(images[: len(writers)], digits[: len(writers)], writers.astype(int))


def _read_mat_file(path: Path, key: str) -> tuple[np.ndarray, np.ndarray]:
    content = loadmat(path)
    return content[key].astype(float, order="C"), content["labels"].ravel().astype(int)

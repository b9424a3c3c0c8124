"""Multi-domain data: synthetic generators and loaders of public data sets."""

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.digits import load_digits, rotated_digits
from dgkit.data.datasets.feature_files import load_feature_folder
from dgkit.data.datasets.loaders import (
    load_amazon_reviews,
    load_heart_disease,
    load_mnist_writers,
    load_office_caltech,
    load_wisdm,
)
from dgkit.data.datasets.small_images import (
    load_cifar10,
    load_cifar10_c,
    load_mnist,
    load_svhn,
)
from dgkit.data.generators.background_digits import background_digits
from dgkit.data.generators.corruptions import corrupt
from dgkit.data.generators.drifting_gaussians import drifting_gaussians
from dgkit.data.generators.shifted_gaussians import shifted_gaussians
from dgkit.data.generators.subset_invariance import rotated_colored_digits, subset_gaussians
from dgkit.data.generators.wild_mixtures import WildTask, wild_digits, wild_mixture

__all__ = [
    "DomainData",
    "WildTask",
    "background_digits",
    "corrupt",
    "drifting_gaussians",
    "load_amazon_reviews",
    "load_cifar10",
    "load_cifar10_c",
    "load_digits",
    "load_feature_folder",
    "load_heart_disease",
    "load_mnist",
    "load_mnist_writers",
    "load_office_caltech",
    "load_svhn",
    "load_wisdm",
    "rotated_colored_digits",
    "rotated_digits",
    "shifted_gaussians",
    "subset_gaussians",
    "wild_digits",
    "wild_mixture",
]

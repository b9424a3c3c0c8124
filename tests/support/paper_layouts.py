"""Small copies of the layouts of DomainBed, CIFAR-10, CIFAR-10-C, SVHN and MNIST."""

import gzip
import pickle
import struct

import numpy as np
from pictures import make_image_folder
from scipy.io import savemat

from dgkit.data.domainbed import LAYOUTS

BATCHES = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]


def domainbed(root, name, per_cell=3):
    layout = LAYOUTS[name]
    classes = [f"class {i}" for i in range(layout.classes)]
    return make_image_folder(
        root / layout.folder, layout.domains, classes, per_cell, side=8
    )


def photos(rng, count):
    """Random images as people see them: (rows, height, width, colour)."""
    return rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)


def cifar(root, kind="bin", per_batch=80):
    """Write CIFAR-10, CIFAR-10-C and SVHN. Return each one's images and labels."""
    rng, made = np.random.default_rng(0), {}
    directory = root / f"cifar-10-batches-{kind}"
    for path in directory, root / "CIFAR-10-C", root / "svhn":
        path.mkdir(parents=True)
    for name in BATCHES:
        images, labels = made[name] = (
            photos(rng, per_batch),
            rng.permutation(per_batch) % 10,
        )
        # All of red, then green, then blue, each row by row.
        flat = np.hstack([images[..., c].reshape(per_batch, 1024) for c in range(3)])
        if kind == "bin":
            np.column_stack([labels, flat]).astype(np.uint8).tofile(
                directory / f"{name}.bin"
            )
        else:
            (directory / name).write_bytes(
                pickle.dumps({"data": flat, "labels": labels.tolist()}, 4)
            )
    clean, labels = made["test_batch"]
    copies = np.concatenate([clean] * 5)
    copies[:, -1, -1, 0] = np.repeat([1, 2, 3, 4, 5], per_batch)  # The severity.
    np.save(root / "CIFAR-10-C" / "gaussian_noise.npy", copies)
    np.save(root / "CIFAR-10-C" / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    for split in "train", "test":
        images, labels = made[split] = photos(rng, 50), np.arange(50) % 10 + 1
        content = {"X": np.stack(images, axis=-1), "y": labels[:, None].astype(np.uint8)}
        savemat(root / "svhn" / f"{split}_32x32.mat", content)
    return made


def mnist(directory, images, labels):
    """The four files; the last seventh of the bytes ``images`` is the test set."""
    directory.mkdir(parents=True)
    edge = len(images) * 6 // 7
    for part, rows in ("train", slice(edge)), ("t10k", slice(edge, None)):
        for name, values in ("images-idx3", images[rows]), ("labels-idx1", labels[rows]):
            header = struct.pack(f">{1 + values.ndim}i", 2048 + values.ndim, *values.shape)
            content = header + values.astype(np.uint8).tobytes()
            (directory / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))

"""Image files as a torch ``Dataset`` of RGB tensors with a common size and scale."""

import copy
import hashlib
import io
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torch.utils.data import Dataset
from tqdm import tqdm

from dgkit.errors import InputError, check_number

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = frozenset(
    ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm".split()  # noqa: SIM905
)


class ImageFiles(Dataset):
    """A lazily decoded data set of image files, accepted as ``X`` by the neural estimators.

    ``files[i]`` is a tensor of shape (3, size, size) in [0, 1], oriented by its EXIF tag.
    Transparent pixels are white, and only the first frame of a file is read. A slice, a
    boolean mask or an index array returns an ``ImageFiles`` with the same ``bit_depth``.

    Parameters
    ----------
    paths : iterable of str or Path
        Paths of the image files.
    size : int, default=224
        Height and width to which each image is resized, from 8 to 2,048 pixels. The aspect
        ratio is not preserved.
    allow_truncated : bool, default=False
        Decode truncated JPEG files. The missing region is gray.
    bit_depth : int, optional
        In 16-bit files, ``2**bit_depth - 1`` is scaled to 1. By default it is inferred
        from all of ``paths``.
    """

    def __init__(
        self,
        paths: Iterable[str | Path],
        size: int = 224,
        *,
        allow_truncated: bool = False,
        bit_depth: int | None = None,
    ):
        check_number("size", size, 8, 2048, integer=True)
        check_number(
            "bit_depth", 16 if bit_depth is None else bit_depth, 8, 16, integer=True
        )
        if isinstance(paths, str | Path):
            raise InputError(
                "paths must be an iterable of files. For a directory, use load_image_folder."
            )
        # DataLoader workers share a single string array without copying it.
        self.paths = np.array([str(Path(path).absolute()) for path in paths], dtype=str)
        self.size, self.allow_truncated = int(size), allow_truncated
        # Subsets share this dict, so the scan covers the whole data set and runs once.
        self._scale: dict[str, Any] = {"paths": self.paths, "bit_depth": bit_depth}

    @property
    def bit_depth(self) -> int:
        """The smallest of 8, 10, 12, 14 and 16 bits that represents every pixel value.

        The files are scanned on first access. Reading 8-bit images never accesses it.
        """
        with _SCAN_LOCK:
            if self._scale["bit_depth"] is None:
                depths = _map_files(
                    _infer_bit_depth, self._scale["paths"], "Scanning images"
                )
                self._scale.update(paths=None, bit_depth=max(depths, default=8))
        return self._scale["bit_depth"]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the tensor that ``load`` returns."""
        return len(self), 3, self.size, self.size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: Any) -> Any:
        selected_paths = self.paths[indices]
        if selected_paths.ndim == 0:
            return _to_float_tensor(self._read_image(str(selected_paths)))
        subset = copy.copy(self)
        subset.paths = selected_paths
        return subset

    def __repr__(self) -> str:
        return f"ImageFiles({len(self)} files, size={self.size})"

    def load(self) -> Tensor:
        """Decode all images into one tensor, on ``torch.get_num_threads()`` threads."""
        images = _map_files(self._read_image, self.paths)
        return _to_float_tensor(
            np.array(images, np.uint8).reshape(-1, self.size, self.size, 3)
        )

    def find_unreadable_files(self) -> dict[str, str]:
        """Decode every file, and return ``{path: reason}`` for those that fail."""
        reasons = _map_files(self._get_decoding_error, self.paths, "Checking images")
        return {
            str(path): reason
            for path, reason in zip(self.paths, reasons, strict=True)
            if reason
        }

    def digests(self) -> list[str]:
        """Return each file's SHA-256, which for 16-bit files covers a ``bit_depth`` below 16."""
        return _map_files(self._compute_digest, self.paths, "Reading images")

    def fingerprint(self) -> str:
        """Return a hash of the file contents, their order and ``size``, but not the paths."""
        return hashlib.sha256(f"{self.size} {self.digests()}".encode()).hexdigest()

    def _read_image(self, path: str) -> np.ndarray:
        try:
            return self._decode_image(path, self.size)
        except _DECODING_ERRORS as error:
            raise InputError(
                f"Cannot read the image {path}: {_describe_error(error)}."
            ) from error

    def _get_decoding_error(self, path: str) -> str:
        try:
            self._decode_image(path, 8)
        except _DECODING_ERRORS as error:
            return _describe_error(error)
        return ""

    def _compute_digest(self, path: str) -> str:
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read the image {path}: {_describe_error(error)}."
            ) from error
        if _is_16_bit(content) and self.bit_depth < 16:
            content += b"%d" % self.bit_depth
        return hashlib.sha256(content).hexdigest()

    def _decode_image(self, path: str, size: int) -> np.ndarray:
        # Appending the JPEG end marker avoids Pillow's global LOAD_TRUNCATED_IMAGES flag.
        content = Path(path).read_bytes() + (b"\xff\xd9" if self.allow_truncated else b"")
        image = _open_image(content)
        # A large JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale.
        image.draft(None, (2 * size, 2 * size))
        # Pillow's conversion clips gray values at 255, and keeps only a color's high byte.
        if image.mode[0] in "IF" or (_has_16_bit_color(image) and self.bit_depth < 16):
            image = self._scale_to_8_bit(_read_pixels(content))
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.array(
            image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
        )

    def _scale_to_8_bit(self, values: np.ndarray) -> Image.Image:
        max_value = 1 if values.dtype.kind == "f" else 2**self.bit_depth - 1
        # Full-range 16-bit files have the same scale as 8-bit files.
        if max_value == 255 and values.max() >= 2**14:
            max_value = 65535
        if not 0 <= values.min() <= values.max() <= max_value:
            raise ValueError(
                f"its pixels run from {values.min()} to {values.max()}, outside the data "
                f"set's range of 0 to {max_value}; rescale it, or save it with 8 bits"
            )
        return Image.fromarray(np.rint(values * (255 / max_value)).astype(np.uint8))


def _map_files(function: Callable, paths: Any, title: str = "") -> list:
    """Map ``function`` over ``paths`` in threads; a ``title`` enables a progress bar."""
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        results = pool.map(function, map(str, paths))
        return list(
            tqdm(results, title, len(paths), leave=False, delay=2, disable=not title)
        )
    finally:
        pool.shutdown(cancel_futures=True)


# Pillow's PNG reader raises SyntaxError for a corrupt chunk.
_DECODING_ERRORS = OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError


_SCAN_LOCK = threading.Lock()


def _open_image(content: bytes) -> Any:
    return Image.open(io.BytesIO(content), formats=FORMATS)


def _has_16_bit_color(image: Any) -> bool:
    return image.format in ("PNG", "TIFF") and "RGB;16" in str(image.tile[:1])


def _is_16_bit(content: bytes) -> bool:
    """Return whether the file's pixels are scaled by ``bit_depth``, without decoding them."""
    # Only TIFF, PGM, and PNG with bit depth 16 in its header can be 16-bit.
    if content[:2] in (b"II", b"MM", b"P2", b"P5") or content[24:25] == b"\x10":
        with suppress(*_DECODING_ERRORS):
            return (image := _open_image(content)).mode[0] == "I" or _has_16_bit_color(
                image
            )
    return False


def _read_pixels(content: bytes) -> np.ndarray:
    """Return the EXIF-oriented pixels of an image with over 8 bits per channel, losslessly."""
    image, swapped = _open_image(content), _open_image(content)
    if not _has_16_bit_color(image):
        return np.asarray(ImageOps.exif_transpose(image))
    # Pillow decodes only the high bytes. With the opposite byte order, it gives the low bytes.
    swapped_modes = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
    swapped.tile = [
        tile._replace(
            args=swapped_modes.get(tile.args)
            or (swapped_modes[tile.args[0]], *tile.args[1:])
        )
        for tile in swapped.tile
    ]
    high_bytes, low_bytes = (
        np.asarray(ImageOps.exif_transpose(source), np.uint16)
        for source in (image, swapped)
    )
    return 256 * high_bytes + low_bytes


def _infer_bit_depth(path: str) -> int:
    """Return the smallest even bit depth that represents a file's pixels; 8 if unreadable."""
    with suppress(*_DECODING_ERRORS):
        if _is_16_bit(content := Path(path).read_bytes()):
            maximum = _read_pixels(content).max()
            return next((bits for bits in range(8, 17, 2) if maximum < 2**bits), 8)
    return 8


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, damaged or not an image"
    if isinstance(error, Image.DecompressionBombError):
        return "it has too many pixels; save a smaller copy"
    return getattr(error, "strerror", None) or str(error).rstrip(".")


def _to_float_tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels).movedim(-1, -3).contiguous() / 255

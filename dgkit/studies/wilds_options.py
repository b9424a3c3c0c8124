"""Validate the parameters of the chapters that can run on WILDS."""

from dgkit.errors import InputError
from dgkit.studies.scale import Scale


def check_wilds_options(is_wilds: bool, scale: Scale, backbone: str, size: int) -> None:
    """Raise ``InputError`` for WILDS at book scale, or for options that have no effect."""
    if is_wilds and not scale.is_paper:
        raise InputError(
            "A WILDS dataset needs scale paper. For a short run, set steps too."
        )
    if not is_wilds and (backbone or size):
        raise InputError(
            "backbone and size apply only to a WILDS dataset: set dataset too."
        )
    if 0 < size < 32:
        raise InputError(f"size must be 0 (the paper's size) or at least 32, got {size}.")

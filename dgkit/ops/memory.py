"""Measure free memory, and reject an allocation that does not fit in it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch

from dgkit.errors import InputError
from dgkit.ops.devices import CPU

_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller (version 2 names none): the limit's file, the usage's file, and the prefix
# of the keys in memory.stat that include descendant groups.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(
    n_bytes: float, purpose: str, remedy: str, device: torch.device = CPU
) -> None:
    """Raise ``InputError`` if ``n_bytes`` exceeds the free memory of ``device``.

    Parameters
    ----------
    n_bytes : float
        The size of the planned allocation. Sizes below 256 MiB are not checked.
    purpose : str
        What needs the memory; the start of the error message.
    remedy : str
        What the user can change; the end of the error message.
    device : torch.device
        The device to allocate on; by default the CPU.
    """
    if n_bytes >= 2**28 and n_bytes > (free_bytes := get_free_memory(device)):
        raise InputError(
            f"{purpose} needs about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:,.1f} GB is free. {remedy}"
        )


def get_free_memory(device: torch.device = CPU) -> int:
    """Return the bytes that can be allocated, within any container's or batch job's limit."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *_read_cgroup_free_bytes()])


def _read_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes under each memory limit of this process's control groups."""
    lines = _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        *file_names, prefix = _CGROUP_FILES[controller]
        path = PurePosixPath(group.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / p for p in (path, *path.parents)):
            # A container mounts only its own subtree, and a group without a limit has "max".
            with suppress(OSError, ValueError):
                limit, usage = (int((directory / name).read_text()) for name in file_names)
                stat_lines = (directory / "memory.stat").read_text().splitlines()
                counters = dict(line.split() for line in stat_lines)
                page_cache = (f"{prefix}{state}_file" for state in ("active", "inactive"))
                yield limit - usage + sum(int(counters.get(key, 0)) for key in page_cache)

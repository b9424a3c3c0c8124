"""The environment variables of a kernel that runs a chapter."""

import os
from pathlib import Path

from dgkit.runtime.threads import SINGLE_THREAD_ENVIRONMENT


def get_kernel_environment(as_record: bool) -> dict[str, str]:
    """Return the variables to add to this process's. A record uses one CPU thread."""
    environment = {"TQDM_DISABLE": "1", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    environment["PYTHONUTF8"] = "1"
    # OpenBLAS threads busy-wait between calls, and compete with torch's threads for cores.
    environment["OPENBLAS_NUM_THREADS"] = os.environ.get("OPENBLAS_NUM_THREADS", "1")
    if as_record:
        environment |= SINGLE_THREAD_ENVIRONMENT | {
            "CUDA_VISIBLE_DEVICES": "",
            "DGKIT_DEVICE": "cpu",
            "DGKIT_FIT_CACHE": "off",
        }
    if data_directory := os.environ.get("DGKIT_DATA"):
        environment["DGKIT_DATA"] = str(Path(data_directory).expanduser().resolve())
    return environment

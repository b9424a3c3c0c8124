"""Compute-intensive tensor operations, on the CPU or on CUDA."""

from dgkit.ops.bandwidth import median_squared_distance
from dgkit.ops.devices import map_over_cores, resolve_device, to_tensor
from dgkit.ops.kernels import GaussianBlocks, gram_matrix, kernel_product
from dgkit.ops.memory import require_memory
from dgkit.ops.neighbours import nearest_neighbours
from dgkit.ops.nuclear import block_nuclear_norm, centred_nuclear_norm
from dgkit.ops.sinkhorn import sinkhorn, squared_distances, transport_plan

__all__ = [
    "GaussianBlocks",
    "block_nuclear_norm",
    "centred_nuclear_norm",
    "gram_matrix",
    "kernel_product",
    "map_over_cores",
    "median_squared_distance",
    "nearest_neighbours",
    "require_memory",
    "resolve_device",
    "sinkhorn",
    "squared_distances",
    "to_tensor",
    "transport_plan",
]

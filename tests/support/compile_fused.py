"""Compile the fused kernels without a GPU, and print each one's name and resource usage.

The library's own launches are turned into compilations, so the tile shapes and Triton's
specializations are those that the GPU would get. Triton must not be interpreting.

Usage: python tests/support/compile_fused.py COMPUTE_CAPABILITY, such as 90
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from dgkit import ops
from dgkit.ops import backends
from dgkit.ops.fused import neighbours, product, sinkhorn, tiles

launch = triton.JITFunction.run


def compile_kernel(self, *arguments, **options):
    kernel = launch(self, *arguments, **options | {"warmup": True})
    usage = {"cubin": len(kernel.asm["cubin"]), "shared": kernel.metadata.shared}
    store_count = kernel.asm["ttir"].count("tt.store ")
    print(json.dumps({"name": kernel.name, "stores": store_count} | usage))


def compile_all_kernels():
    """Launch each kernel with its largest tiles, and with sizes of 1."""
    for dtype, size in [(torch.float32, 128), (torch.float64, 256), (torch.float32, 1)]:
        square = torch.ones(size, size, dtype=dtype)
        ops.sinkhorn(square, square, tolerance=None, backend="triton")
        sinkhorn.compute_fused_gradients(square, square, square, square[0, 0])
    for dtype, depth, column_count in [
        (torch.float32, 128, 1),
        (torch.float32, 128, 64),
        (torch.float32, 256, 64),
        (torch.float64, 64, 64),
    ]:
        x = product.prepare_operand(torch.ones(256, depth, dtype=dtype))
        weights = torch.ones(256, column_count, dtype=dtype)
        product.compute_fused_product(x, x, weights[:, 0], weights[:, 0], weights)
    for depth, count in [(1, 1), (128, 20), (256, 20)]:
        z = torch.ones(256, depth)
        neighbours.FusedIndex(z, z[0]).find_candidates(z, count)


if __name__ == "__main__":
    capability = int(sys.argv[1])
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_kernel
    backends._find_missing_requirement = lambda *arguments: None
    tiles.has_large_shared_memory = lambda tensor: capability == 90
    compile_all_kernels()

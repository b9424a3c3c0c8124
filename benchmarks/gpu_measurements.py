"""The measurements behind gpu.py. Each prints its table rows as JSON, one per line.

Usage: python benchmarks/gpu_measurements.py FUNCTION [ARGUMENT]
"""

import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import interfaces
import numpy as np
import torch
from timing import time_call, time_interleaved

# isort: split
from problems import make_domain_blobs

import dgkit
from dgkit import ops

WARMUP_STEPS, TIMED_STEPS, BATCH_SIZE = 8, 20, 96


def print_row(*cells):
    print(json.dumps(cells), flush=True)


def format_duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def format_outcome(is_met, target):
    return f"{'met' if is_met else 'missed'}: {target}"


def print_speedup(work, seconds, min_speedup, note=""):
    """Print the speedup of ``seconds["dgkit"]`` over the fastest other entry."""
    peers = {name: value for name, value in seconds.items() if name != "dgkit"}
    speedup = min(peers.values()) / seconds["dgkit"]
    print_row(
        work,
        format_duration(seconds["dgkit"]) + note,
        ", ".join(f"{name} {format_duration(value)}" for name, value in peers.items()),
        f"{speedup:.1f}×",
        format_outcome(speedup >= min_speedup, f"{min_speedup}×"),
    )


def time_warm_calls(functions):
    """Return each function's best time of five and its result, after it has compiled."""
    for function in functions.values():
        function()
    return time_interleaved(functions, rounds=5, max_repeat_seconds=0.5, pause_seconds=0)


def check_estimator(name):
    model = getattr(dgkit, name)(device="cuda")
    if hasattr(model, "steps"):
        model.set_params(steps=50)
    interfaces.fit_and_predict(model, 2000)
    print_row(f"{name} in a fresh process", "", "", "", "passed")


def multiply_in_tiles(x, weights, bandwidth):
    """The kernel product in plain torch: one product, one exponential and one more product."""
    scaled = x * (2 / bandwidth) ** 0.5
    biases, ones = -scaled.square().sum(1, keepdim=True) / 2, torch.ones_like(x[:, :1])
    left, right = torch.cat([scaled, biases, ones], 1), torch.cat([scaled, ones, biases], 1)
    return torch.cat([(tile @ right.T).exp_() @ weights for tile in left.split(8192)])


def time_product(n=100_000):
    import kernel_product

    square = torch.randn(8192, 8192, device="cuda").half()
    seconds = time_warm_calls({"mm": lambda: [square @ square for _ in range(10)]})[0]["mm"]
    float16_rate = 10 * 2 * len(square) ** 3 / seconds
    for p, is_dense in [(p, False) for p in (2, 16, 64, 128, 512)] + [
        (2, True),
        (128, True),
    ]:
        x, weights, h = kernel_product.make_problem(n, p, "cuda")
        weights = torch.rand_like(weights) * 2 / n if is_dense else weights
        seconds, results = time_warm_calls(
            {
                "dgkit": partial(ops.kernel_product, x, None, weights, h),
                "tiled torch": partial(multiply_in_tiles, x, weights, h),
                "KeOps": partial(kernel_product.multiply_with_keops, x, weights, h),
            }
        )
        exact = ops.gram_matrix(x[:500].double(), x.double(), h) @ weights.double()
        error = float(((results["dgkit"][:500] - exact) / exact).abs().max())
        assert error < 1e-5, f"relative error {error:.0e} with {p} features"
        work = f"Kernel product, {p} features" + ", dense weights" * is_dense
        print_speedup(work, seconds, 2, f" (error {error:.0e})")
        if p == 128 and not is_dense:
            rate = 3 * 2 * n * n * p / seconds["dgkit"]
            rates = (f"{value / 1e12:.0f} TFLOP/s" for value in (rate, float16_rate))
            outcome = format_outcome(rate >= float16_rate / 2, "50%")
            work = "Its three passes, against a float16 matrix product"
            print_row(work, *rates, f"{rate / float16_rate:.0%}", outcome)


def search_with_cdist(x, z, k):
    return torch.cat([torch.cdist(q, z).topk(k, largest=False)[1] for q in x.split(2000)])


def search_with_keops(x, z, k):
    from pykeops.torch import LazyTensor

    return LazyTensor(x[:, None]).sqdist(LazyTensor(z[None])).argKmin(k, dim=1)


def time_neighbors(n=500_000):
    for p, k in [(p, k) for p in (4, 64, 512) for k in (1, 50)]:
        x, z = (torch.randn(count, p, device="cuda") for count in (n // 50, n))
        seconds, results = time_warm_calls(
            {
                "dgkit": partial(ops.nearest_neighbours, x, z, k),
                "cdist": partial(search_with_cdist, x, z, k),
                "KeOps": partial(search_with_keops, x, z, k),
            }
        )
        assert results["dgkit"][1].equal(search_with_cdist(x.double(), z.double(), k))
        print_speedup(f"Nearest neighbors, {p} features, k = {k}", seconds, 5)


def time_sinkhorn():
    import sinkhorn

    warnings.simplefilter("ignore")
    for shape in sinkhorn.SHAPES:
        seconds = sinkhorn.time_solvers(*shape, device="cuda")[0]
        fastest = {"dgkit": seconds["dgkit"]}
        for library in ("POT", "geomloss"):
            if times := [s for name, s in seconds.items() if name.startswith(library)]:
                fastest[library] = min(times)
        print_speedup("Sinkhorn, {} × {} points in {}, ε = {}".format(*shape), fastest, 2)


def time_dfdg(n=1_000_000):
    X, y, domains = make_domain_blobs(n, 128, m=4, c=5)
    X = X.astype("float32")
    for standardization, max_seconds in ("cov", 3), ("eig", 15):
        fit = partial(dgkit.DFDG(standardization).fit, X, y, domains)
        first, second = (time_call(fit)[0] for _ in range(2))
        print_row(
            f"DFDG-{standardization.title()} fit, {n:,} × 128",
            f"{format_duration(second)} (first call {format_duration(first)})",
            *("", "", format_outcome(second <= max_seconds, f"{max_seconds} s")),
        )


def build_backbone(name):
    """Return a ``Pretrained`` with random weights, which take as long as trained ones."""
    import transformers

    from dgkit.neural.pretrained import Pretrained

    if name == "DeiT-S":
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
        model = transformers.ViTModel(transformers.ViTConfig(**sizes))
    else:
        model = transformers.ResNetModel(transformers.ResNetConfig())
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(directory)
        Path(directory, "preprocessor_config.json").write_text('{"do_normalize": false}')
        return Pretrained(directory)


class StepTimer(list):
    """A constant learning-rate schedule that records a CUDA event at every step."""

    def __call__(self, progress=None):
        self.append(torch.cuda.Event(enable_timing=True))
        self[-1].record()
        return 1.0

    def get_mean_seconds(self):
        torch.cuda.synchronize()
        return self[WARMUP_STEPS].elapsed_time(self[-1]) / 1000 / TIMED_STEPS


def time_plain_loop(backbone, images, y):
    """Time a float32 loop with torch's defaults, and its batch already on the GPU."""
    network = (
        torch.nn.Sequential(backbone, torch.nn.Linear(backbone.width, 7)).cuda().train()
    )
    optimizer, timer = torch.optim.AdamW(network.parameters(), lr=1e-6), StepTimer()
    x, y = (torch.as_tensor(array[:BATCH_SIZE]).cuda() for array in (images, y))
    x = x / 255
    for _ in range(WARMUP_STEPS + TIMED_STEPS + 1):
        timer()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y).backward()
        optimizer.step()
    return timer.get_mean_seconds()


def time_training():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(960, 3, 224, 224), dtype=np.uint8)
    y, domains = rng.integers(7, size=960), rng.integers(3, size=960)

    def time_step(estimator_class, backbone, precision):
        timer = StepTimer()
        estimator_class(
            backbone=backbone, precision=precision, schedule=timer, batch_size=BATCH_SIZE,
            steps=WARMUP_STEPS + TIMED_STEPS + 1, checkpoints=1, validation=0,
            learning_rate=1e-6, progress=False,
        ).fit(images, y, domains)  # fmt: skip
        return timer.get_mean_seconds()

    for name in ("DeiT-S", "ResNet-50"):
        backbone = build_backbone(name)
        float32, erm = (time_step(dgkit.ERM, backbone, p) for p in ("float32", "bfloat16"))
        messi = time_step(dgkit.MESSI, backbone, "bfloat16")
        seconds = {"dgkit": erm, "plain loop": time_plain_loop(backbone, images, y)}
        note = f" (float32 {format_duration(float32)})"
        print_speedup(f"ERM step, {name}, bfloat16", seconds, 2, note)
        print_row(
            f"MESSI-OT step, {name}, bfloat16",
            *(format_duration(messi), f"ERM {format_duration(erm)}"),
            *(f"{messi / erm:.2f}×", format_outcome(messi <= 1.5 * erm, "at most 1.5×")),
        )


def time_small_tables():
    """Time fit and predict where "auto" selects the CPU, and where it selects the GPU."""
    for name, n in ("ERM", 5000), ("MESSI", 5000), ("DFDG", 5000), ("MDA", 5000):
        models = {d: getattr(dgkit, name)(device=d) for d in ("auto", "cpu", "cuda")}
        calls = {d: partial(interfaces.fit_and_predict, m, n) for d, m in models.items()}
        seconds = time_interleaved(calls, rounds=2)[0]
        print_row(
            f'{name}, {n:,} × 64, device="auto"',
            format_duration(seconds["auto"]),
            ", ".join(f"{d} {format_duration(seconds[d])}" for d in ("cpu", "cuda")),
            *(f"{seconds['cpu'] / seconds['auto']:.1f}×", "measured"),
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])

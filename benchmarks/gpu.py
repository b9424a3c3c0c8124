"""Run every GPU check and timing, each in a fresh process, and write one table.

A section that fails becomes a row of the table, and the others still run.

Usage: make gpu, or python benchmarks/gpu.py [--out FILE] [SECTION ...]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
CHAPTERS = ["dfdg/method", "setcover/synthetic", "lam/distractors", "slw/wild"]
GPU_TESTS = "cuda or (test_fused and not compile)"
SECTION_TIMEOUT = 1200


def run_python(*arguments):
    """Return the standard output of a fresh interpreter, or raise its last error line."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        capture_output=True,
        encoding="utf-8",
        timeout=SECTION_TIMEOUT,
    )
    if process.returncode:
        print(process.stdout[-8000:], process.stderr[-4000:], file=sys.stderr)
        raise RuntimeError((process.stderr or process.stdout).strip().splitlines()[-1])
    return process.stdout


def run_measurement(*arguments):
    """Return the table rows that one function of gpu_measurements.py prints."""
    output = run_python(ROOT / "benchmarks" / "gpu_measurements.py", *arguments)
    return [json.loads(line) for line in output.splitlines() if line.startswith('["')]


def check_readme(device):
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S
    )
    setup = f"import os; os.environ['DGKIT_DEVICE'] = {device!r}\n"
    accuracy = float(run_python("-c", setup + example[1]))
    return [
        [f"README example, device {device}", f"accuracy {accuracy:.3f}", "", "", "passed"]
    ]


def check_tests():
    options = "-q", "-n", 4, "--ignore=tests/companion"
    output = run_python("-m", "pytest", *options, "-k", GPU_TESTS, "tests")
    return [["Tests on the GPU", output.strip().splitlines()[-1], "", "", "passed"]]


def check_estimator(name):
    return run_measurement("check_estimator", name)


def check_chapter(name):
    with tempfile.TemporaryDirectory() as directory:
        run_python("-m", "dgkit", "run", name, "--device", "cuda", "--out", directory)
    return [[f"Chapter {name}", "", "", "", "passed"]]


def list_sections():
    """Return each section's calls, and how many can run at once: timings run alone."""
    import dgkit

    estimators = [name for name in dgkit.__all__ if hasattr(getattr(dgkit, name), "device")]
    timings = "product", "neighbors", "sinkhorn", "dfdg", "training", "small_tables"
    return {
        "readme": ([(check_readme, device) for device in ("auto", "cuda", "cpu")], 3),
        "tests": ([(check_tests,)], 1),
        "estimators": ([(check_estimator, name) for name in estimators], 6),
        **{name: ([(run_measurement, f"time_{name}")], 1) for name in timings},
        "chapters": ([(check_chapter, name) for name in CHAPTERS], 2),
    }


def collect_rows(call):
    function, *arguments = call
    try:
        return function(*arguments)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return [[" ".join([function.__name__, *arguments]), str(error), "", "", "FAILED"]]


def main():
    sections = list_sections()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: {' '.join(sections)}")
    parser.add_argument("--out", type=Path, default=ROOT / "out" / "gpu.md")
    options = parser.parse_args()
    if unknown := set(options.sections) - sections.keys():
        parser.error(f"unknown sections: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    os.environ.setdefault("DGKIT_BACKEND", "triton")
    lines = [
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n",
        "| Work | dgkit | Reference | Ratio | Outcome |\n|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for calls, process_count in map(sections.get, options.sections or sections):
        with ThreadPoolExecutor(process_count) as pool:
            for rows in pool.map(collect_rows, calls):
                for row in rows:
                    lines.append(f"| {' | '.join(row)} |")
                    print(lines[-1], flush=True)
                options.out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    sys.exit(any(line.endswith("FAILED |") for line in lines))


if __name__ == "__main__":
    main()

import io
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from processes import get_job_mtimes, is_alive, start_cluster, start_python, wait_until
from toybook import add_chapter, make_book, replace_in_file

from dgkit.cli import main
from dgkit.companion.chapters import Book
from dgkit.companion.execution.grid import expand_grid, parse_grid
from dgkit.errors import InputError
from dgkit.runtime.spreadsheets import from_csv, to_csv
from dgkit.studies import sweeps
from dgkit.studies.sweep_plots import plot_claims
from dgkit.studies.sweeps import sweep

# A fast chapter that logs each run, and blocks while the file `hold-SEED` exists.
LIGHT_CHAPTER = """\
# %% [markdown]
# # A light chapter

# %% tags=["parameters"]
# The seed.
seed = 0
# A rate.
lr = 0.5
# Some sizes.
sizes = [1, 2]
# The data.
data_dir = ""
# More data.
extra = ""
# Where it saves its state.
checkpoint_dir = ""
# Weights that it reads.
initial_checkpoint = ""

# %%
import os
import time
from pathlib import Path

check_parameters = lambda *arguments, **constraints: None  # dgkit would import slowly.
check_parameters("part/light", globals(), seed=(0, 999))
with open("runs", "a") as log:
    print(seed, os.getppid(), file=log)
while Path(f"hold-{seed}").exists():
    time.sleep(0.02)
base = int(Path(data_dir, "base").read_text()) if data_dir else 0
table = {"name": "sums", "csv": f"seed,sum\\n7,{base + seed}\\n"}
display({"application/vnd.dgkit+json": table}, raw=True)
"""


@pytest.fixture
def book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DGKIT_DATA", raising=False)
    add_chapter(make_book(tmp_path / "toy"), "part/light", LIGHT_CHAPTER)
    (tmp_path / "runs").touch()
    return tmp_path / "toy"


def read_run_log(directory):
    """Return the seed and the worker's pid of each run that started in ``directory``."""
    lines = (directory / "runs").read_text().splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def test_sweep_table_has_parameters_results_claims_and_failures(book, tmp_path, capsys):
    grid = ["-p", "lr", "0,-0.25", "-p", "site", '"=1,2"', "--workers", "1"]
    assert main(["sweep", "part/toy", *grid, "--book", str(book)]) == 1
    assert "At lr = 0.0, site = '=1,2': part/toy" in capsys.readouterr().err
    table = pd.read_csv(tmp_path / "out/part-toy-sweep.csv")
    assert table.iloc[:, :3].values.tolist() == [
        [0, "'=1,2", "failed"],
        [-0.25, "'=1,2", "scores"],
        [-0.25, "'=1,2", "claims"],
    ]
    assert "ZeroDivisionError" in table.error[0]
    assert (table.score[1], table["table.site"][1]) == (-4, "'=1,2")
    assert (table.verdict[2], table["mean"][2]) == ("holds", 1)
    tidy_tables = {
        name: pd.read_csv(tmp_path / f"out/part-toy-sweep-{name}.csv")
        for name in ("scores", "claims", "failed")
    }
    assert tidy_tables["scores"].to_dict("records") == [
        {"lr": -0.25, "site": "'=1,2", "table.site": "'=1,2", "score": -4}
    ]
    assert list(tidy_tables["failed"]) == ["lr", "site", "error"]
    assert tidy_tables["claims"].verdict.tolist() == ["holds"]
    assert not {"table", "score", "error"} & set(tidy_tables["claims"])
    assert (tmp_path / "out/part-toy-sweep.png").read_bytes().startswith(b"\x89PNG")

    frame = sweep("part/toy", {"lr": [-0.25], "site": ["=1,2"]}, "out", book=book)
    assert frame.site[0] == frame["table.site"][0] == "=1,2"
    assert not (tmp_path / "out/part-toy-sweep-failed.csv").exists()
    replace_in_file(tmp_path / "out/part-toy-sweep.csv", "holds", "holds, I think")
    with pytest.raises(InputError, match="was changed"):
        sweep("part/toy", {"lr": [1]}, "out", book=book)
    assert len(get_job_mtimes(tmp_path / "out")) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "at least one of: seed, lr"),
        ("-p sead 1", "Did you mean 'seed'?"),
        ("-p seed 1,2,1000", "from 0 to 999, not 1000"),
        ("-p seed 1,,2", "a whole number"),
        ("-p lr 1,1.0", "lr = 1.0 twice"),
        ("-p seed 1 -p seed 2", "given twice"),
        ("-p sizes 1,2", "in brackets"),
        ("-p sizes [1],[x]", "Each item of sizes"),
        ('-p extra "a', "Cannot read"),
        ("-p seed MANY -p lr MANY -p extra MANY", "1,000,000,000 points"),
        ("-p seed 1 --workers 0", "workers must be"),
        ("-p seed 1 --out runs", "not a writable directory"),
    ],
)
def test_sweep_command_rejects_invalid_arguments_before_running(
    book, tmp_path, capsys, arguments, expected_message
):
    argv = arguments.replace("MANY", ",".join(map(str, range(1000)))).split()
    status = main(["sweep", "part/light", *argv, "--book", str(book)])
    message = capsys.readouterr().err
    assert (status, message.count("\n")) == (2, 1) and expected_message in message
    assert not read_run_log(tmp_path) and not (tmp_path / "out").exists()


def test_grids_from_text_and_from_python_agree(book):
    parameters = Book(book).get_chapter("part/light").parameters
    parsed_grid = parse_grid(parameters, [("sizes", "[1, 2], [3]"), ("lr", "1,2")])
    points = expand_grid(parameters, {"sizes": [(1, 2), [3]], "lr": np.arange(1, 3)})
    assert repr(points) == repr(expand_grid(parameters, parsed_grid))
    assert [tuple(p.values()) for p in points] == [
        ([1, 2], 1),
        ([1, 2], 2),
        ([3], 1),
        ([3], 2),
    ]
    for grid in ({"lr": 1}, {"extra": "ab"}, {"lr": []}, {"lr": range(10**12)}):
        with pytest.raises(InputError, match=next(iter(grid))):
            expand_grid(parameters, grid)


def test_tidy_table_has_one_row_per_cell_if_columns_vary():
    rows = [
        {"n": 1, "table": "t", "method": "ERM", "a": 0.1},
        {"n": 1, "table": "t", "method": "IRM", "a": 0.2},
        {"n": 2, "table": "t", "method": "ERM", "a": 0.3, "b": 0.4},
    ]
    assert sweeps._make_tidy_table(rows, ["n"]).to_dict("list") == {
        "n": [1, 1, 2, 2],
        "table.row": [0, 1, 0, 0],
        "method": ["ERM", "IRM", "ERM", "ERM"],
        "table.column": ["a", "a", "a", "b"],
        "table.value": [0.1, 0.2, 0.3, 0.4],
    }


def test_plot_claims_draws_each_mean_and_interval():
    def make_claims(x):
        text = {"statement": r"It costs $\x$.", "claimed": "above 0", "measure": "cost"}
        return [
            text | {"mean": x, "low": x - 1, "high": x + 3},
            text | {"mean": -x, "low": None, "high": None},
            text | {"statement": "Not run.", "mean": None, "low": None, "high": None},
        ]

    points = [{"seed": seed, "lr": lr} for seed in (0, 1) for lr in (10, 2, 5)]
    claims = [make_claims(point["lr"] + 100 * point["seed"]) for point in points]
    claims[1] = []  # A failed point.
    rc_before = dict(mpl.rcParams)
    figure = plot_claims(points, claims)
    figure.savefig(io.BytesIO())  # Raises if the statement is parsed as mathtext.
    assert dict(mpl.rcParams) == rc_before
    sampled, exact = figure.axes
    assert sampled.get_xlabel() == "lr"
    assert [label.get_text() for label in sampled.get_xticklabels()] == ["10", "2", "5"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["seed = 0", "seed = 1"]

    def get_line_values(ax):
        lines = [[y for y in line.get_ydata() if np.isfinite(y)] for line in ax.lines]
        return list(filter(None, lines))

    assert get_line_values(sampled) == [
        *([10, 5], [9, 13], [4, 8]),
        *([110, 102, 105], [109, 113], [101, 105], [104, 108]),
    ]
    assert get_line_values(exact) == [[-10, -5], [-110, -102, -105]]
    assert plot_claims(points[:1], [claims[0][2:]]) is None


def test_csv_round_trip_preserves_table():
    frame = pd.DataFrame(
        {"=text": ["007", "NA", "-5", 'a,"b"\nc'], "x": [-8, 1e-9, np.inf, 0.5]}
    )
    assert from_csv(to_csv(frame)) == frame.to_dict("records")


def test_sweep_reruns_after_data_change(book, tmp_path):
    def compute_sum():
        grid = {"seed": [1], "data_dir": [tmp_path / "data"]}
        return sweep("part/light", grid, "data/out", book=book)["sum"].item()

    base = tmp_path / "data" / "base"
    base.parent.mkdir()
    base.write_text("10")
    assert (compute_sum(), compute_sum(), len(read_run_log(tmp_path))) == (11, 11, 1)
    before = base.stat()
    base.write_text("20")
    os.utime(base, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compute_sum() == 21


@pytest.mark.parametrize("limit", [2**28, 0])
def test_job_key_depends_on_data_parameters_and_source(book, tmp_path, monkeypatch, limit):
    def make_job(**point):
        return sweeps._make_jobs(Book(book).get_chapter("part/light"), [point], None)[0]

    def is_invalidated_by(path, **point):
        before = make_job(**point)
        path.write_text(f"{path.name} was {path.exists()}")
        return make_job(**point) != before

    monkeypatch.setattr(sweeps, "_MAX_BYTES_READ", limit)
    data, linked = tmp_path / "data", tmp_path / "linked"
    data.mkdir()
    linked.mkdir()
    (data / "link").symlink_to(linked)
    (linked / "loop").symlink_to(data)
    assert is_invalidated_by(data / "a", data_dir="data") and is_invalidated_by(
        data / "a", data_dir="data"
    )
    assert is_invalidated_by(linked / "b", data_dir="data")
    assert is_invalidated_by(tmp_path / "file", extra="file")
    assert not is_invalidated_by(data / ".DS_Store", data_dir="data")
    assert not is_invalidated_by(data / "c", checkpoint_dir="data")
    assert is_invalidated_by(data / "c", initial_checkpoint="data")
    monkeypatch.setenv("DGKIT_DATA", str(data))
    assert is_invalidated_by(data / "d")
    assert not is_invalidated_by(data / "e", data_dir="elsewhere")
    before = make_job()
    assert make_job(lr=0.5) == before != make_job(lr=0.6)
    replace_in_file(book / "notebooks/part/light.py", "base + seed", "base - seed")
    assert make_job() != before
    before = make_job()
    monkeypatch.setattr(sweeps, "read_source_digest", lambda _: "edited since")
    with pytest.raises(InputError, match="dgkit changed"):
        before.function(*before.arguments)


def test_sweep_discards_result_if_data_change_during_run(book, tmp_path):
    with pytest.warns(UserWarning, match="At extra = 'runs': The data or dgkit changed"):
        frame = sweep("part/light", {"extra": ["runs"]}, "out", book=book)
    assert frame.table.tolist() == ["failed"] and not get_job_mtimes(tmp_path / "out")


def test_sweep_resumes_after_kill_and_leaves_no_process(book, tmp_path):
    command = ["sweep", "part/light", "-p", "seed", "0,1,2", "--book", str(book)]
    (tmp_path / "hold-1").touch()
    with start_python("-m", "dgkit", *command, "--workers", 2) as process:
        wait_until(
            lambda: (
                len(get_job_mtimes(tmp_path / "out")) == 2
                and len(read_run_log(tmp_path)) == 3
            )
        )
        descendants = process.children(recursive=True)
        process.kill()
        wait_until(lambda: not any(map(is_alive, descendants)), timeout=20)
    (tmp_path / "hold-1").unlink()
    assert main(command) == 0
    assert sorted(seed for seed, _ in read_run_log(tmp_path)) == [0, 1, 1, 2]
    assert pd.read_csv("out/part-light-sweep.csv")["sum"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [1, 2])
def test_sweep_exits_on_sigint_without_traceback(book, tmp_path, workers):
    command = ["sweep", "part/light", "-p", "seed", "0,1,2", "--book", book]
    for seed in range(3):
        (tmp_path / f"hold-{seed}").touch()
    popen_options = {"start_new_session": True, "stderr": subprocess.PIPE}
    with start_python(
        "-m", "dgkit", *command, "--workers", workers, **popen_options
    ) as process:
        wait_until(lambda: len(read_run_log(tmp_path)) == workers)
        descendants = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode == 130
        wait_until(lambda: not any(map(is_alive, descendants)), timeout=20)
    assert len(read_run_log(tmp_path)) == workers and not get_job_mtimes(tmp_path / "out")


def test_sweep_on_cluster_uses_remote_files_and_survives_killed_worker(book, tmp_path):
    remote = tmp_path / "remote"
    (remote / "data").mkdir(parents=True)
    (remote / "data" / "base").write_text("100")
    for name in ("runs", "hold-0", "hold-1", "hold-2"):
        (remote / name).touch()
    grid = {"seed": range(3), "data_dir": ["data"]}
    with (
        ThreadPoolExecutor(1) as pool,
        start_cluster(remote) as (address, scheduler, workers),
    ):
        future = pool.submit(sweep, "part/light", grid, "out", scheduler=address, book=book)
        wait_until(lambda: len(read_run_log(remote)) == 2 or future.done())
        assert {pid for _, pid in read_run_log(remote)} == {
            worker.pid for worker in workers
        }
        descendants = workers[0].children(recursive=True)
        workers[0].kill()
        wait_until(lambda: not any(map(is_alive, descendants)), timeout=20)
        for hold in remote.glob("hold-*"):
            hold.unlink()
        frame = future.result(timeout=90)
        assert frame["sum"].tolist() == [100, 101, 102] and len(read_run_log(remote)) == 4
        repeated = sweep("part/light", grid, "out", scheduler=address, book=book)
        assert repeated.equals(frame) and len(read_run_log(remote)) == 4

        (remote / "hold-3").touch()
        grid["seed"] = range(4)
        future = pool.submit(sweep, "part/light", grid, "out", scheduler=address, book=book)
        wait_until(lambda: len(read_run_log(remote)) == 5 or future.done())
        scheduler.kill()
        with pytest.raises(InputError, match="Lost the Dask scheduler"):
            future.result(timeout=90)
    assert not read_run_log(tmp_path) and len(get_job_mtimes(tmp_path / "out")) == 3

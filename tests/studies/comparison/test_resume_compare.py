import numpy as np
import pandas as pd
from processes import get_job_mtimes, start_python, wait_until

from dgkit.cli import main


def test_compare_resumes_after_kill_only_with_same_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 2)).round(3), columns=["u", "v"])
    table["y"] = np.where(table.u + rng.normal(size=120) > 0, "ill", "well")
    table["site"] = np.repeat(list("abc"), 40)
    table.to_csv("rows.csv", index=False)
    command = (
        "compare rows.csv --label y --domain site --methods svm --repeats 2 --workers 1"
    )
    output_directory, job_count = (
        tmp_path / "out",
        2 * 2 * 3,
    )  # Methods, repeats and targets.

    with start_python("-m", "dgkit", *command.split()) as process:
        wait_until(
            lambda: len(get_job_mtimes(output_directory)) >= 2 or process.poll() is not None
        )
        process.kill()
    finished_before = get_job_mtimes(output_directory)
    assert 2 <= len(finished_before) < job_count
    assert main(command.split()) == 0
    assert (
        finished_before.items() < get_job_mtimes(output_directory).items()
        and len(get_job_mtimes(output_directory)) == job_count
    )
    assert main([*command.split(), "--out", "uninterrupted"]) == 0
    assert pd.read_csv("out/results.csv").equals(pd.read_csv("uninterrupted/results.csv"))

    table.loc[0, "v"] += 0.001
    table.to_csv("rows.csv", index=False)
    assert main(command.split()) == 0
    assert len(get_job_mtimes(output_directory)) == 2 * job_count

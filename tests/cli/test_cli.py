import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from toybook import ROOT, make_book, replace_in_file

from dgkit import compare
from dgkit.cli import command_group, main
from dgkit.companion.chapters import Book
from dgkit.data import shifted_gaussians
from dgkit.errors import InputError
from dgkit.runtime import workers
from dgkit.runtime.flags import FLAGS

SOURCE_PATH, RECORD_PATH = "notebooks/part/toy.py", "book/part/toy.ipynb"


@pytest.fixture(scope="module")
def recorded_book(tmp_path_factory):
    root = make_book(tmp_path_factory.mktemp("toy"))
    assert main(["record", "--book", str(root)]) == 0
    return root


@pytest.fixture
def run_cli(recorded_book, tmp_path, monkeypatch, capsys):
    """Run a command in a fresh copy of the toy book; return its exit code and output."""
    shutil.copytree(recorded_book, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments):
        return main([*arguments, "--book", "."]), "".join(capsys.readouterr())

    return run_main


def test_list_shows_chapters_and_parameters(run_cli):
    assert run_cli("list") == (0, "part/toy  A toy chapter\n")
    assert "lr = 0.5\n    A rate." in run_cli("list", "part/toy")[1]


def test_version_is_the_distribution_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"dgkit {version('dgkit')}\n"


def test_output_is_utf8_under_another_encoding():
    output = subprocess.check_output(
        [sys.executable, "-m", "dgkit", "list", "dfdg/method"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert "γ" in output.decode("utf-8")


def test_package_imports_eagerly_as_on_python_3_12():
    code = (
        "import sys; sys.set_lazy_imports_filter(lambda *_: False); import dgkit;"
        "print('dgkit.studies.comparison.methods' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"True"]


def test_data_subpackage_is_a_lazy_attribute():
    code = (
        "import sys, dgkit; print('numpy' in sys.modules, dgkit.data.DomainData.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [
        b"False",
        b"DomainData",
    ]


def test_device_reaches_chapters_but_records_use_the_cpu(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "resolve_device", torch.device)
    monkeypatch.setenv("DGKIT_DEVICE", "cuda:1")
    replace_in_file(
        tmp_path / SOURCE_PATH, '"site": [site]', '"site": [os.environ["DGKIT_DEVICE"]]'
    )
    assert run_cli("run", "part/toy", "--device", "cuda:2")[0] == 0
    assert pd.read_csv("out/part-toy-scores.csv").site[0] == "cuda:2"
    assert run_cli("sweep", "part/toy", "-p", "seed", "1", "--device", "cuda:3")[0] == 0
    assert pd.read_csv("out/part-toy-sweep.csv").site[0] == "cuda:3"
    assert run_cli("record")[0] == run_cli("verify")[0] == 0
    record = (tmp_path / RECORD_PATH).read_text(encoding="utf-8")
    assert "cpu" in record and "cuda" not in record


def test_device_option_overrides_the_variable_in_compare_and_predict(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DGKIT_DEVICE", "cuda:99")
    data = shifted_gaussians(rows=30, random_state=0)
    pd.DataFrame(data.X, columns=["u", "v"]).assign(y=data.y, site=data.domains).to_csv(
        "rows.csv", index=False
    )
    for command in (
        "compare rows.csv --label y --domain site --methods dfdg --choose dfdg --workers 1",
        "predict out/model.dgkit rows.csv",
    ):
        assert main([*command.split(), "--device", "gpu"]) == 2
        assert "device 'gpu' is not available" in capsys.readouterr().err
        assert main([*command.split(), "--device", "cpu"]) == 0
    assert "failed" not in set(pd.read_csv("out/results.csv").query("value > 0").metric)
    assert len(pd.read_csv("predictions.csv")) == len(data)


def test_help_and_list_do_not_import_torch():
    code = (
        "import sys, dgkit.cli as c;"
        "assert not any(c.main([name, '-h']) for name in c.command_group.commands);"
        "assert c.main(['--help']) == 0 and 'numpy' not in sys.modules;"
        "assert c.main(['list']) == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_translated_flags_are_options_of_compare():
    options = {
        option.name: option.opts[0] for option in command_group.commands["compare"].params
    }
    assert FLAGS.items() <= options.items()


def test_errors_name_flags_only_on_the_command_line(tmp_path, capsys):
    (path := tmp_path / "rows.csv").write_text("y,site\n")
    assert main(["compare", str(path), "--out", str(tmp_path)]) == 2
    assert "needs --label and --domain" in capsys.readouterr().err
    with pytest.raises(InputError, match="needs `label=` and `domain=`"):
        compare(path)


@pytest.mark.parametrize(
    ("error_class", "expected_status"), [(KeyboardInterrupt, 130), (BrokenPipeError, 141)]
)
def test_signals_set_exit_status_silently(
    run_cli, monkeypatch, error_class, expected_status
):
    monkeypatch.setattr(Book, "get_chapter", Mock(side_effect=error_class))
    assert run_cli("list", "part/toy") == (expected_status, "")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run part/toy -p sead 3", "Did you mean 'seed'? Choose from: seed, lr, site"),
        ("run part/toy -p seed 1.5", "seed must be a whole number"),
        ("run part/toy -p seed -1", "from 0 to 9"),
        ("run part/toy -p seed 1 -p seed 2", "given twice"),
        ("run part/toy -p seed", "but found the option --book"),
        ("run part/toy -p site --out", "but found the option --out"),
        ("sweep part/toy -p seed -p lr 1", "but found the option -p"),
        ("run part/toy --device gpu", "device 'gpu' is not available"),
        ("sweep part/toy -p seed 1 --device cuda:99", "device 'cuda:99' is not available"),
        ("run part/tyo", "Did you mean 'part/toy'?"),
        ("run part/toy --out _config.yml/x", "not a writable directory"),
        ("run part/toy --out --device", "but found the option --device"),
        ("run", "Missing argument 'CHAPTER'. See `dgkit run --help`."),
        ("sweep part/toy -p seed 1 --workers two", "'two' is not a valid integer"),
        ("run part/toy --ot x", "No such option"),
        ("fly", "No such command 'fly'"),
    ],
)
def test_invalid_arguments_print_one_line_and_run_nothing(
    run_cli, tmp_path, arguments, expected_message
):
    exit_code, output = run_cli(*arguments.split())
    assert (exit_code, output.count("\n")) == (2, 1)
    assert expected_message in output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [("# # A toy", "# A toy", "its title"), ("lr = 0.5", "lr = (", "part/toy, parameters")],
)
def test_list_reports_malformed_chapter(run_cli, tmp_path, old, new, expected_message):
    replace_in_file(tmp_path / SOURCE_PATH, old, new)
    exit_code, output = run_cli("list", "part/toy")
    assert exit_code == 2 and expected_message in output


def test_run_writes_outputs_escapes_text_and_keeps_user_edits(run_cli, tmp_path):
    site = "=1+1 <script>x</script> *007*"
    arguments = ["-p", "seed", "2", "-p", "lr", "-1e-1", "-p", "site", site]
    assert run_cli("run", "part/toy", *arguments)[0] == 0
    output_directory = tmp_path / "out"
    assert pd.read_csv(output_directory / "part-toy-scores.csv").values.tolist() == [
        [f"'{site}", -8]
    ]
    assert pd.read_csv(output_directory / "part-toy-claims.csv").verdict.tolist() == [
        "holds"
    ]
    latex = (output_directory / "part-toy-scores.tex").read_text(encoding="utf-8")
    assert r"=1+1 $<$script$>$x$<$/script$>$ *007* & $-$8.0 \\" in latex
    article = (
        (output_directory / "part-toy.html")
        .read_text(encoding="utf-8")
        .split("<article")[1]
    )
    assert "<script>x" not in article
    assert "We are at =1+1 &lt;script&gt;x&lt;/script&gt; *007*." in article
    assert 'alt="A line."' in article and 'src="data:image/png' in article

    replace_in_file(
        output_directory / "part-toy.ipynb", "toy chapter", "toy chapter, with my notes"
    )
    exit_code, output = run_cli("run", "part/toy")
    assert exit_code == 2 and "was changed" in output
    assert "my notes" in (output_directory / "part-toy.ipynb").read_text(encoding="utf-8")


def test_build_reports_failed_cell_and_keeps_record(run_cli, tmp_path):
    original_record = (tmp_path / RECORD_PATH).read_bytes()
    replace_in_file(tmp_path / SOURCE_PATH, "lr = 0.5", "lr = 0.0")
    exit_code, output = run_cli("build")
    assert exit_code == 1
    assert "part/toy, code cell 2 (`import os`) failed: ZeroDivisionError" in output
    assert (tmp_path / RECORD_PATH).read_bytes() == original_record
    assert not (tmp_path / "_build").exists()


def test_record_is_byte_reproducible(run_cli, tmp_path):
    original_record = (tmp_path / RECORD_PATH).read_bytes()
    (tmp_path / RECORD_PATH).unlink()
    assert run_cli("record")[0] == 0
    assert (tmp_path / RECORD_PATH).read_bytes() == original_record


def test_build_updates_markdown_without_execution_and_collects_claims(run_cli, tmp_path):
    replace_in_file(tmp_path / SOURCE_PATH, "Its formula", "Its one formula")
    exit_code, output = run_cli("build")
    assert exit_code == 0 and "Running" not in output and "Open file://" in output
    assert "Its one formula" in (tmp_path / RECORD_PATH).read_text(encoding="utf-8")
    assert "It rises." in (tmp_path / "_build/html/claims.html").read_text(encoding="utf-8")
    replace_in_file(tmp_path / SOURCE_PATH, "../claims.md", "../nowhere.md")
    exit_code, output = run_cli("build")
    assert exit_code == 1 and "nowhere.md" in output


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (SOURCE_PATH, "seed + drift", "seed - drift"),
        (SOURCE_PATH, "Its formula", "A formula"),
        (RECORD_PATH, '"execution_count": 2', '"execution_count": null'),
        (RECORD_PATH, '"cells"', "<<<<<<<"),
    ],
)
def test_verify_fails_on_stale_or_invalid_record(run_cli, tmp_path, path, old, new):
    replace_in_file(tmp_path / path, old, new)
    exit_code, output = run_cli("verify")
    assert exit_code == 1 and "does not match its source" in output


@pytest.mark.parametrize(
    ("name", "value", "exit_code", "expected_message"),
    [
        ("DRIFT", "0.05", 0, "1 passed"),
        ("DRIFT", "0.2", 1, "recorded 2.0, now 2.2"),
        ("SLOPE", "1.1", 1, "panel 1, line 1 y"),
    ],
)
def test_verify_applies_tolerance_to_tables_and_figures(
    run_cli, monkeypatch, name, value, exit_code, expected_message
):
    monkeypatch.setenv(name, value)
    result = run_cli("verify")
    assert result[0] == exit_code and expected_message in result[1]


def test_verify_fails_on_library_regression(tmp_path):
    """The injected bug fails no assertion in the chapter: only the record detects it."""
    shutil.copytree(ROOT / "dgkit", tmp_path / "dgkit")
    replace_in_file(
        tmp_path / "dgkit/kernel/svm.py",
        "gamma=1 / self.bandwidth_",
        "gamma=9 / self.bandwidth_",
    )
    result = subprocess.run(
        [sys.executable, "-m", "dgkit", "verify", "dfdg/method", "--book", ROOT],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "Cell outputs differ" in result.stdout and "recorded" in result.stdout

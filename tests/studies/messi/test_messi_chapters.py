"""MESSI's experiment chapters, for a few steps on small copies of their data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import paper_layouts
import pytest
from chapter_runs import InProcessChapter
from pictures import save_tiny_backbone
from torch import nn
from wilds_layouts import camera_traps

from dgkit import ERM, MESSI
from dgkit.data import load_digits
from dgkit.errors import InputError
from dgkit.studies import run_experiment
from dgkit.studies.messi import growth
from dgkit.studies.messi.paper import load_benchmarks
from dgkit.studies.scale import Scale


@pytest.fixture(autouse=True)
def checkpoint_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "checkpoints"


@pytest.fixture(scope="module")
def deit(tmp_path_factory):
    return str(save_tiny_backbone(tmp_path_factory.mktemp("deit"), "deit"))


def write_table(directory, domain_names):
    """Write a CSV file in which ``x`` separates the classes; return the chapter's parameters."""
    rng, path = np.random.default_rng(0), directory / "table.csv"
    y = np.tile([0, 1], 20 * len(domain_names))
    columns = {
        "x": 4 * y + rng.random(len(y)),
        "category": rng.choice(["a", "b", None], len(y)),
        "outcome": np.array(["no", "yes"])[y],
        "site": np.repeat(domain_names, 40),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return {"data": str(path), "label": "outcome", "domain": "site"}


def test_routing_chapter_runs_extra_methods_on_user_table(tmp_path, run_chapter):
    names = ["sklearn.linear_model:LogisticRegression", "dgkit:CORAL"]
    domain_names = ["<b>north</b>", "mean", "south"]
    variables, claims, tables = run_chapter(
        "messi/routing",
        **write_table(tmp_path, domain_names),
        extra_methods=",".join(names),
        steps=2,
        repeats=2,
    )
    runs = tables["user_data"]
    assert len(runs) == 14 * 3 * 2 and set(runs.target) == set(domain_names)
    assert (runs[runs.method == names[0]].accuracy == 100).all()
    assert variables["user_methods"]["dgkit:CORAL"].steps == 2
    assert set(names) < set(tables["published_accuracy"].method)
    assert "demonstration" not in tables and set(claims["where"]) == {"This book"}
    means = runs.groupby("method").accuracy.mean()
    for name in names:
        difference = claims["mean"][f"{name} beats ERM."]
        assert difference == pytest.approx(means[name] - means["ERM"], abs=1e-5)


def test_routing_chapter_raises_on_two_user_domains(tmp_path, run_chapter):
    with pytest.raises(InputError, match="at least 3 domains"):
        run_chapter("messi/routing", **write_table(tmp_path, ["north", "south"]))


@pytest.mark.parametrize("name", ["messi/routing", "messi/growth"])
def test_chapter_raises_on_missing_data_before_training(
    name, tmp_path, monkeypatch, batch_sizes
):
    with pytest.raises(InputError, match=f"is missing: expected {tmp_path}"):
        InProcessChapter(monkeypatch, name, data_dir=str(tmp_path))
    assert not batch_sizes


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("messi/routing", {"scale": "book", "dataset": ["terra"]}, "for paper scale"),
        ("messi/growth", {"steps": 1}, "0 or at least 2"),
        ("messi/routing", {"data": "table.csv"}, "data is for book scale"),
        ("messi/routing", {"label": "outcome"}, "set data too"),
        ("messi/routing", {"extra_methods": "dgkit:SVM"}, "must be a NeuralClassifier"),
    ],
)
def test_chapter_raises_on_incompatible_parameters(name, values, message, monkeypatch):
    with pytest.raises(InputError, match=message):
        InProcessChapter(monkeypatch, name, **values)


def test_routing_chapter_on_pacs_sets_claim_scopes(tmp_path, monkeypatch, deit):
    paper_layouts.domainbed(tmp_path, "pacs")
    run = InProcessChapter(
        monkeypatch, "messi/routing", data_dir=str(tmp_path), backbone=deit, workers=0
    )
    runs = run.names["benchmark_runs"]["pacs"]
    assert len(runs) == 13 * 4 * 2 and run.scopes() == {"reduced", "not run"}
    means = runs.groupby("method").accuracy.mean()
    ablation = "The alignment term improves accuracy."
    assert run.claims()[ablation]["mean"] == pytest.approx(
        means["MESSI"] - means["no alignment"]
    )

    full = {"plan": Scale("paper"), "backbone": "", "repeats": 3}
    claims = run.claims(**full)
    assert claims[ablation]["scope"] == "as published"
    assert (
        claims["MESSI beats the same mixture with global weights."]["scope"]
        == "reconstructed"
    )
    assert claims[ablation]["published_size"] == pytest.approx(90.9 - 86.89)
    assert claims[ablation]["data"] == "real"
    assert claims["The repair also improves accuracy."]["data"] == "generated"
    average = "MESSI-OT beats ERM on average over four DomainBed data sets."
    assert (claims[average]["scope"], claims[average]["published_size"]) == (
        "reduced",
        None,
    )
    assert claims[average]["mean"] == pytest.approx(means["MESSI"] - means["ERM"], abs=1e-5)
    assert claims[average.replace("ERM", "GMoE")]["scope"] == "not run"
    runs_by_dataset = dict.fromkeys(["pacs", "officehome", "terra", "domainnet"], runs)
    complete = run.claims(**full, benchmark_runs=runs_by_dataset)[average]
    assert (complete["scope"], complete["published_size"]) == ("as published", 4.3)
    for reduction in {"backbone": deit}, {"repeats": 2}:
        assert run.claims(**full | reduction)[ablation]["scope"] == "reduced"


@pytest.mark.parametrize(
    ("name", "batch"), [("vlcs", 96), ("officehome", 96), ("terra", 96), ("domainnet", 160)]
)
def test_benchmark_batch_has_32_images_per_source(name, batch, tmp_path, deit, batch_sizes):
    paper_layouts.domainbed(tmp_path, name, per_cell=1)
    [benchmark] = load_benchmarks([name], Scale("paper", 2), tmp_path, deit)
    target = next(iter(benchmark.targets.items()))
    tasks = replace(benchmark, targets=dict([target])).make_tasks()
    runs = run_experiment({"ERM": ERM(), "MESSI": MESSI()}, tasks)
    assert runs.accuracy.between(0, 1).all() and batch_sizes == 4 * [batch]


def test_iwildcam_is_scored_by_macro_f1_on_its_test_cameras(tmp_path, monkeypatch, deit):
    camera_traps(tmp_path)
    options = {"dataset": ["iwildcam"], "backbone": deit, "workers": 0}
    monkeypatch.setattr(MESSI, "predict", lambda model, X: np.zeros(len(X), dtype=int))
    run = InProcessChapter(monkeypatch, "messi/routing", data_dir=str(tmp_path), **options)
    [benchmark] = run.names["benchmarks"]
    assert benchmark.targets == {"unseen cameras": [3]} and len(benchmark.data) == 14 + 8
    # One class of four has precision 1/4 and recall 1, and so an F1 of 2/5.
    claim = run.claims()["MESSI beats other mixtures of experts on iWildCam."]
    assert (claim["mean"], claim["scope"]) == (10, "reduced")


def test_benchmark_reuses_finished_fits_unless_stale(tmp_path, deit, batch_sizes):
    root = paper_layouts.domainbed(tmp_path, "vlcs")

    def run_benchmark(steps=2, directory="", store=None):
        batch_sizes.clear()
        [benchmark] = load_benchmarks(
            ["vlcs"], Scale("paper", steps, directory), tmp_path, deit
        )
        return run_experiment({"ERM": ERM()}, benchmark.make_tasks(), store=store)

    batch_sizes.limit = 5
    with pytest.raises(KeyboardInterrupt):
        run_benchmark()
    batch_sizes.limit = None
    resumed = run_benchmark(store=tmp_path)
    assert len(batch_sizes) == 4
    assert run_benchmark().equals(resumed) and not batch_sizes
    assert (
        run_benchmark(directory=str(tmp_path / "elsewhere")).equals(resumed)
        and len(batch_sizes) == 8
    )
    images = sorted(root.glob("SUN09/*/0.png"))
    images[0].write_bytes(images[1].read_bytes())
    run_benchmark(store=tmp_path)
    assert len(batch_sizes) == 6  # SUN09 is a source of three fits.
    run_benchmark(steps=3)
    assert len(batch_sizes) == 12


def test_growth_chapter_runs_on_mnist_with_extra_method(
    tmp_path, monkeypatch, checkpoint_dir
):
    images, digits = (array[::12] for array in load_digits())
    paper_layouts.mnist(tmp_path / "MNIST" / "raw", 255 * images, digits)
    configure_for_sources = growth.configure_for_sources
    backbone = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(2 * 7 * 7, 8))

    def configure_small_network(method, n_sources, seed, is_paper):
        method = configure_for_sources(method, n_sources, seed, is_paper)
        assert method.batch_size == 64 * n_sources
        return method.set_params(backbone=backbone, batch_size=16)

    monkeypatch.setattr(growth, "configure_for_sources", configure_small_network)
    name = "sklearn.linear_model:RidgeClassifier"
    run = InProcessChapter(
        monkeypatch, "messi/growth", data_dir=str(tmp_path), extra_methods=name
    )
    runs = run.names["runs"]
    assert len(runs) == 8 * 8 * 2 and runs.accuracy.between(25, 75).all()
    means = runs.groupby("method").accuracy.mean()
    assert run.claims()[f"{name} beats ERM."]["mean"] == pytest.approx(
        means[name] - means["ERM"], abs=1e-5
    )
    candidates, tuned_runs = run.names["candidates"], run.names["tuned_runs"]
    assert set(candidates.query("method == 'MESSI-OT'").weight) == {0, 0.001, 0.01, 0.1}
    assert set(candidates.query("method == 'CORAL'").weight) == {0, 1, 10, 100, 250, 500}
    best_scores = candidates.groupby(["method", "sources", "seed"]).validation.max()
    assert tuned_runs.validation.tolist() == best_scores.tolist()
    # The curves, the tuning and the class imbalance save checkpoints; the timed fits do not.
    assert len(list(checkpoint_dir.glob("*.pt"))) == (7 * 8 + 3 * 2 + 2) * 2
    assert run.scopes() == {"reduced", "not run"}
    claims = run.claims(plan=Scale("paper"))
    assert claims["MESSI is more accurate than CORAL."]["scope"] == "reconstructed"

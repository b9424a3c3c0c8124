"""The LAM experiments and their chapters, for a few steps on generated data."""

import numpy as np
import pandas as pd
import pytest
import wilds_layouts as layouts
from chapter_runs import InProcessChapter
from pictures import save_tiny_backbone
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB

from dgkit import LAM
from dgkit.data import background_digits
from dgkit.errors import InputError
from dgkit.neural import CORAL, AugmentedERM
from dgkit.neural.convnets import DenseNet
from dgkit.studies import lam_wilds
from dgkit.studies.lam import experiment as experiment_module
from dgkit.studies.lam import methods as methods_module
from dgkit.studies.lam.digits import BackgroundDigitsExperiment
from dgkit.studies.lam.experiment import METRICS, SEARCH_SEED
from dgkit.studies.lam.methods import METHODS, make_grid
from dgkit.studies.lam_wilds import WildsStudy, make_pair_experiment
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods

TWO_STEP_SCALE = Scale("paper", 2)


@pytest.fixture(autouse=True)
def isolate_jobs(tmp_path, monkeypatch):
    """Run fits in this process, so that patches apply, and store them under ``tmp_path``."""
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DGKIT_WORKERS", "1")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return str(save_tiny_backbone(tmp_path_factory.mktemp("resnet")))


def slice_grids(monkeypatch, start, stop):
    def make_sliced_grid(*arguments):
        return {name: values[start:stop] for name, values in make_grid(*arguments).items()}

    for module in experiment_module, methods_module:
        monkeypatch.setattr(module, "make_grid", make_sliced_grid)


def run_iwildcam_chapter(name, directory, monkeypatch, backbone, **values):
    layouts.camera_traps(directory)
    slice_grids(monkeypatch, -3, -2)
    values |= {"data_dir": str(directory), "backbone": backbone, "size": 32, "workers": 0}
    return InProcessChapter(monkeypatch, name, dataset="iwildcam", **values)


def test_regularizers_chapter_runs_on_iwildcam(tmp_path, monkeypatch, backbone):
    run = run_iwildcam_chapter("lam/regularizers", tmp_path, monkeypatch, backbone)
    runs = run.names["runs"]
    hyperparameters = runs.groupby("method").hyperparameter.first()[["ERM", "LAM"]]
    assert hyperparameters.tolist() == ["learning rate = 3.49e-05", "λ = 5"]
    (claim,) = (c for text, c in run.claims().items() if "score on iWildCam" in text)
    assert claim["mean"] == pytest.approx(runs[runs.method == "LAM"]["macro F1"].mean())
    assert run.scopes() == {"reduced", "not run"}


def test_distractors_chapter_runs_on_iwildcam(tmp_path, monkeypatch, backbone):
    extra = "dgkit.neural:FeatureMatching"
    run = run_iwildcam_chapter(
        "lam/distractors", tmp_path, monkeypatch, backbone, extra_methods=extra
    )
    assert run.names["chance_rate"] == 50
    assert np.shape(run.names["inspected"]["saliency maps"]["LAM"]) == (4, 32, 32)
    claims = run.claims()
    statement = "On iWildCam-N itself, only LAM beats ERM+DA, with either augmentation."
    assert claims[statement]["verdict"] == "not run"
    assert claims["With distractors, LAM beats ERM+DA."]["scope"] == "reduced"
    assert claims[f"{extra} beats ERM+DA."]["runs"] == 2


def test_regularizers_chapter_runs_extra_methods_on_user_table(tmp_path, monkeypatch):
    y = np.arange(80) % 2
    table = {"x": 9 * y + np.random.default_rng(0).random(80), "class": y}
    sites = np.repeat(["<b>a", "b"], 40)
    pd.DataFrame(table | {"site": sites}).to_csv(tmp_path / "table.csv", index=False)
    slice_grids(monkeypatch, -3, -2)
    plain, paired = "sklearn.naive_bayes:GaussianNB", "dgkit:LAM"
    run = InProcessChapter(
        monkeypatch,
        "lam/regularizers",
        scale="book",
        data=str(tmp_path / "table.csv"),
        label="class",
        domain="site",
        extra_methods=f"{plain},{paired}",
    )
    scores = run.names["runs"].pivot_table("accuracy", ["target", "seed"], "method")
    assert scores.shape == (4, len(METHODS) + 2) and "<b>a" in scores.index
    assert (scores[plain] == 100).all() and scores[paired].equals(scores["LAM"])
    assert {text: claim["where"] for text, claim in run.claims().items()} == {
        f"{name} beats ERM+DA.": "This book" for name in ("LAM", plain, paired)
    }


@pytest.mark.parametrize(
    ("name", "is_wilds", "message"),
    [("dgkit:SLW", False, "needs wild"), ("dgkit:SVM", True, "NeuralClassifier")],
)
def test_import_methods_raises_on_unsupported_method(name, is_wilds, message):
    with pytest.raises(InputError, match=message):
        import_methods(name, available=["pairs"], is_lazy=is_wilds)


def test_make_grid_gives_every_method_five_positive_values():
    for method in *METHODS.values(), RidgeClassifier():
        (values,) = make_grid(method, 0.01).values()
        assert np.count_nonzero(values) == 5
        assert (0 in values) == hasattr(method, "penalty")
    assert make_grid(LAM(), 0.01) == {"penalty": [0, 0.1, 0.3, 1, 3, 10]}
    assert make_grid(METHODS["ERM"], 0.01)["learning_rate"][2] == 0.01


def test_choose_scores_only_validation_split_of_search_seed(monkeypatch):
    validation = background_digits(random_state=SEARCH_SEED).validation.data
    scored_inputs = []

    def predict(model, X):
        scored_inputs.append(X)
        return validation.y + (getattr(model, "penalty", 0) not in (0.3, 3))

    monkeypatch.setattr(AugmentedERM, "predict", predict)
    experiment = BackgroundDigitsExperiment(Scale(steps=2))
    assert experiment.choose(["LAM"])["LAM"].penalty == 1 and not scored_inputs
    assert experiment.choose(["LAM"], search=True)["LAM"].penalty == 0.3
    assert [np.array_equal(X, validation.X) for X in scored_inputs] == [True] * 6


@pytest.mark.parametrize(
    ("optimum", "expected_penalty", "added_penalties"),
    [
        (0, 0, []),
        (0.03, 0.03, [0.03, 0.01]),
        (1, 1, []),
        (100, 100, [30, 100, 300]),
        (1e9, 1000, [30, 100, 300, 1000]),
    ],
)
def test_choose_extends_grid_while_edge_wins(
    monkeypatch, optimum, expected_penalty, added_penalties
):
    fitted_penalties = []

    def score_penalty(model, data):
        fitted_penalties.append(getattr(model, "penalty", 0))
        distance = np.log((fitted_penalties[-1] + 1e-6) / (optimum + 1e-6))
        return {"accuracy": -abs(distance)}

    monkeypatch.setattr(BackgroundDigitsExperiment, "fit_model", lambda _, model, *a: model)
    monkeypatch.setattr(experiment_module, "_compute_scores", score_penalty)
    selected = BackgroundDigitsExperiment().choose(["LAM"], search=True, store=None)
    assert selected["LAM"].penalty == expected_penalty
    assert fitted_penalties == [0, 0.1, 0.3, 1, 3, 10, *added_penalties]


def test_run_methods_shares_one_fit_at_zero_penalty(monkeypatch):
    experiment, fitted_types = BackgroundDigitsExperiment(Scale(steps=20)), []
    fit_model, task = BackgroundDigitsExperiment.fit_model, experiment.make_task()

    def record_fit(self, method, *arguments):
        fitted_types.append(type(method))
        return fit_model(self, method, *arguments)

    monkeypatch.setattr(BackgroundDigitsExperiment, "fit_model", record_fit)
    methods = {
        "LAM": LAM(penalty=0, learning_rate=0.01),
        "ERM+DA": AugmentedERM(learning_rate=0.01),
        "other rate": LAM(penalty=0, learning_rate=0.1),
    }
    runs = experiment.run_methods(methods, {"targeted": task}, [0], workers=1)
    assert fitted_types == [AugmentedERM, LAM]
    assert runs.hyperparameter.tolist() == ["λ = 0", "learning rate = 0.01", "λ = 0"]
    expected_accuracy = task(methods["LAM"], 0)["accuracy"]
    assert runs.accuracy[:2].tolist() == [expected_accuracy] * 2


@pytest.mark.parametrize(
    ("method", "hyperparameter"),
    [(METHODS["DANN"], "λ = 0.3"), (CORAL(penalty=2), "λ = 2"), (GaussianNB(), "none")],
    ids=["paired", "multi-domain", "non-neural"],
)
def test_task_returns_fractions(method, hyperparameter):
    task = BackgroundDigitsExperiment(Scale(steps=2)).make_task("generic", 0.5)
    scores = task(method, 0)
    assert scores["hyperparameter"] == hyperparameter
    assert all(0 < scores[metric] <= 1 for metric in METRICS)


def test_iwildcam_uses_training_split_and_published_hyperparameters(tmp_path, backbone):
    layouts.camera_traps(tmp_path)
    options = {"backbone": backbone, "size": 32, "workers": 1}
    study = WildsStudy("iwildcam", tmp_path, TWO_STEP_SCALE, **options)
    model = study.fit_model(study.choose(["LAM"])["LAM"], 0)
    assert (model.optimizer, model.schedule, model.batch_size) == ("adam", "drop", 12)
    assert (model.penalty, model.learning_rate) == (5, 3.49e-5)
    assert not model.backbone.freeze_batch_norm
    assert model.validation.tolist() == [False] * 14 + [True] * 8
    paired = study._sample_paired_mask(np.ones(22, dtype=bool), 0.5, 0)
    assert paired[:14].sum() == paired.sum() == 7
    study.scale = Scale("paper")
    params = study._get_training_setup(0)[1]
    assert (params["steps"], params["checkpoints"]) == (20 * 2, 20)


def test_camelyon_search_never_decodes_test_hospital(tmp_path, monkeypatch):
    directory = layouts.camelyon17(tmp_path)
    monkeypatch.setattr(lam_wilds, "DenseNet", lambda: DenseNet((1, 1), 2))
    slice_grids(monkeypatch, -3, -1)
    monkeypatch.setattr(experiment_module, "MAX_GRID_EXTENSIONS", 0)
    study = WildsStudy("camelyon17", tmp_path, TWO_STEP_SCALE, size=32, workers=0)
    runs = study.compare(study.choose(["ERM", "ERM+DA"]), seeds=range(1))
    assert runs.hyperparameter.tolist() == ["learning rate = 0.00307"] * 2
    assert runs.accuracy.between(1, 100).all()
    for image in directory.glob("patches/patient_044*/*.png"):
        image.write_text("The test hospital cannot be decoded.")
    study = WildsStudy("camelyon17", tmp_path, TWO_STEP_SCALE, size=32, workers=0)
    selected = study.choose(["LAM"])
    assert selected["LAM"].penalty in (1, 3)
    with pytest.raises(InputError, match="patient_044"):
        study.compare(selected, [0])


def test_digits_use_wider_network_at_paper_scale():
    options = {"backbone": "", "size": 0, "workers": 0}
    experiment = make_pair_experiment("digits", None, TWO_STEP_SCALE, 0.9, **options)
    assert experiment.fit_model(LAM(), 0).hidden == (32, 64, 128)

# %% [markdown]
# # Replication: SLW beats SCONE, not SharpDRO, in OOD accuracy
#
# [Wang and Li (2024)](../references.md) train on CIFAR-10 and on unlabeled **wild data**, in which half of the images are noisy and a tenth
# are of novel classes. They report that {term}`SLW` classifies the noisy images better than methods built for that, and that it detects the
# novel ones better than SCONE ([Bai et al. 2023](../references.md)), which has the same wild data. [The last chapter](wild.ipynb) tested this on small digits, and
# defines the metrics: the out-of-distribution (OOD) accuracy on the noisy images, and {term}`FPR95` and {term}`AUROC` for detection. Does it hold on all of CIFAR-10?
#
# **We know this paper only in part:** from its authors' code and their responses to reviews, and from other people's reviews and summaries.
# [](#figure-slw-published) draws on the one table that the responses print. SCONE's numbers come from reviews. [The index](../papers/slw.md) lists what we lack.
#
# The paper trains a wide residual network for 1,000 epochs, which two cores cannot do. A {term}`contrastive loss` that is trained briefly from
# scratch would be an unfair test. So every method here trains the same small network on the features of one frozen, pretrained {term}`backbone`.

# %% tags=["hide-input", "figure-slw-published"]
import math
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.base import clone
from torch import nn

from dgkit import EQRM, SCONE, SLW, EnergyMargin, NoveltyERM, OutlierExposure, SharpDRO
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least, below, within
from dgkit.companion.replication import Replication
from dgkit.data import DomainData, corrupt
from dgkit.data.datasets.archives import fetch_archive
from dgkit.data.datasets.registry import CIFAR10_IMAGES, OFFICE_CALTECH_IMAGES, PACS
from dgkit.data.image_files import ImageFiles
from dgkit.evaluation import auroc, fpr95
from dgkit.neural.feature_cache import cached_features
from dgkit.neural.pretrained import Pretrained
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.neural.wild import WildClassifier
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import lead, to_percent
from dgkit.studies.scale import Scale
from dgkit.studies.slw.experiment import METRICS, PUBLISHED, score_variants
from dgkit.studies.slw.methods import AUTHORS_RECIPE, get_shared_params

published = PUBLISHED.rename(index={"SLW": AUTHORS_RECIPE})
published.loc["SCONE", "FPR95"] = 10.86
published = published.loc[["EQRM", "SharpDRO", "SCONE", AUTHORS_RECIPE]]
AXIS_LABELS = {
    "OOD accuracy": "accuracy on noisy images (%)",
    "FPR95": "FPR95 (%), lower is better",
}
fig, axes = style.subplots(1, 2, height=2.2, sharey=True)
for ax, (metric, axis_label) in zip(axes, AXIS_LABELS.items(), strict=True):
    values = published[metric]
    bars = ax.barh(published.index, values.fillna(0), color=style.GREY, height=0.6)
    ax.bar_label(bars, values.map("{:.2f}".format).replace("nan", "unknown"), padding=3)
    ax.set(xlabel=axis_label, xlim=(0, 100))
ax.invert_yaxis()
show.figure(
    fig,
    "The published results, with CIFAR-10 in distribution, its Gaussian noise from CIFAR-10-C as "
    "the covariate shift, and the house numbers of SVHN as the semantic shift.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits, the initial weights and the batches.
repeats: int = 5  # The number of repetitions, each with its own seed.
rerun: bool = False  # Whether to run the fits, instead of reading the committed table.

# Fits whose scores it already has are skipped.
scores_file: str = ""  # A CSV file of scores, to which a rerun adds after each seed.

# If empty, DGKIT_DATA, and then the download cache.
data_dir: str = ""  # The directory of cifar-10-images, office-caltech-images and pacs.

backbone: str = "microsoft/resnet-18"  # The frozen network: a name or a directory.
size: int = 96  # The height and width of the backbone's input, in pixels.
steps: int = 1500  # The training steps of each fit, fine-tuning included.
image_fraction: float = 1.0  # The fraction of each class's images that is used.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "slw/replication",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 30),
    size=(28, 224),
    steps=(3, 1000000),
    image_fraction=(0.01, 1),
)

# %% [markdown]
# ## The protocol
#
# ### The images
#
# | Set | Images | Count |
# |---|---|---|
# | labeled | CIFAR-10's training set | 25,000 |
# | validation | other training images; they set each detector's threshold | 2,500 |
# | wild, in-distribution (ID) | other training images | 10,000 |
# | wild, {term}`covariate-shifted <covariate shift>` | other training images, with Gaussian noise | 12,500 |
# | wild, {term}`semantic-shifted <semantic shift>` | 70% of the novel images, repeated where needed | 2,500 |
# | test | CIFAR-10's test set, clean and noisy; the other novel images | |
# | control | PACS's photographs of dogs and horses | |
#
# No image is in two of these sets. The wild data has the paper's proportions. Each noisy image has one of the five standard deviations of CIFAR-10-C.
#
# Our CIFAR-10 is a copy in **JPEG files, and so not the original pixels**. The novel images are Office+Caltech's ten kinds of object, from Amazon and Caltech, and
# PACS's photographs of elephants, giraffes, guitars, houses and people. None of these is a class of CIFAR-10. We leave out the webcam and DSLR images, which show
# the same objects many times, and exact copies.
#
# A detector might learn how an image was processed, and not what it shows. So each novel image is resized to 32 × 32 pixels and compressed as the CIFAR-10
# files were. The **control** images come from the same collection as the novel photographs, and are processed alike, but their classes are known.
# A detector that responds to resizing or compression would reject them too.
#
# The backbone is a ResNet-18 ([He et al. 2016](../references.md)) that was pretrained on ImageNet, whose classes include some of the known and some of the novel ones. It encodes each training image three times: as it is, and in two random
# {term}`views <view>` with the authors' crops, flips and color changes. A sample is the array of these three feature vectors.
#
# `load_features` prepares the images and encodes them. It is called only when `rerun` is set.

# %%
NOISE_LEVELS = (0.04, 0.06, 0.08, 0.09, 0.1)
CONTROL_CLASSES = ("dog", "horse")
VIEW_COUNT = 3
paper_params = get_shared_params(Scale("paper"))


def list_images(directory):
    """Return the first `image_fraction` of each class's paths, shuffled with seed 0."""
    paths = []
    for class_directory in sorted(directory.glob("[!.]*/")):
        class_paths = sorted(class_directory.glob("[!.]*.*g"))
        paths += class_paths[: math.ceil(image_fraction * len(class_paths))]
    return np.random.default_rng(0).permutation(np.array(paths))


def get_class_names(paths):
    return np.array([path.parent.name for path in paths])


def save_images(pixels, directory, suffix):
    """Write images with values in [0, 1] to a new `directory`, and return their paths."""
    directory.mkdir()
    paths = [directory / f"{index}{suffix}" for index in range(len(pixels))]
    for image, path in zip(pixels, paths, strict=True):
        # For JPEG, these are the quality and the chroma subsampling of the CIFAR-10 files.
        array = np.rint(255 * image).astype(np.uint8).transpose(1, 2, 0)
        Image.fromarray(array).save(path, quality=75, subsampling="4:2:0")
    return paths


def save_noisy_images(paths, directory):
    """Write a noisy copy of each image without compression, and return the new paths."""
    pixels, stride = ImageFiles(paths, 32).load().numpy(), len(NOISE_LEVELS)
    for offset, level in enumerate(NOISE_LEVELS):
        noise_seed = derive_seed(offset, directory.name)
        pixels[offset::stride] = corrupt(pixels[offset::stride], "noise", level, noise_seed)
    return save_images(pixels, directory, ".png")


def encode_images(paths, model, has_views):
    """Return features of shape (n_images, VIEW_COUNT, n_features), or one view of them."""
    files, augment = ImageFiles(paths, size), paper_params["augment"]
    views = [cached_features(files, model)]
    for view_seed in range(1, VIEW_COUNT if has_views else 1):
        views.append(cached_features(files, model, augment=augment, seed=view_seed))
    return np.stack(views, axis=1)


@cache
def load_features():
    """Return the features of each group of images. They do not depend on the seed."""
    cifar, office, pacs = (
        fetch_archive(archive, data_dir)
        for archive in (CIFAR10_IMAGES, OFFICE_CALTECH_IMAGES, PACS)
    )
    train, test = list_images(cifar / "train"), list_images(cifar / "test")
    noisy, clean = np.split(train, [len(train) // 4])
    collections = office / "amazon", office / "caltech10", pacs / "photo"
    other = np.concatenate([list_images(directory) for directory in collections])
    pixels = ImageFiles(other, 32).load().numpy()
    unique_indices = np.sort(np.unique(pixels, axis=0, return_index=True)[1])
    other, pixels = other[unique_indices], pixels[unique_indices]
    is_control = np.isin(get_class_names(other), CONTROL_CLASSES)

    model, features = Pretrained(backbone, data_dir=data_dir), {}
    with TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        resized = np.array(save_images(pixels, root / "resized", ".jpg"))
        groups = {  # The original paths, the files to encode, and whether they get views.
            "clean": (clean, clean, True),
            "noisy": (noisy, save_noisy_images(noisy, root / "noisy"), True),
            "novel": (other[~is_control], resized[~is_control], True),
            "clean test": (test, test, False),
            "noisy test": (test, save_noisy_images(test, root / "test"), False),
            "control": (other[is_control], resized[is_control], False),
        }
        for name, (originals, paths, has_views) in groups.items():
            domains = [path.parent.parent.name for path in originals]
            if name == "clean":
                file_sizes = pd.Series([path.stat().st_size for path in originals])
                domains = pd.qcut(file_sizes.rank(method="first"), 4, labels=False)
            X = encode_images(paths, model, has_views)
            features[name] = DomainData(X, get_class_names(originals), np.array(domains))
    return features


# %% [markdown]
# Each seed splits these features anew. In training, a sample's two views are drawn from its three cached vectors, and pass through a multilayer perceptron (MLP).


# %%
def split_features(features, seed):
    """Return the labeled set with its validation mask, the wild samples and the test sets."""
    rng = np.random.default_rng(derive_seed(seed, "split"))
    clean, noisy, novel = features["clean"], features["noisy"], features["novel"]
    wild_size = 2 * len(noisy)
    wild_indices, labeled_indices = np.split(
        rng.permutation(len(clean)), [round(0.4 * wild_size)]
    )
    is_validation = np.arange(len(labeled_indices)) % 11 == 0
    novel_indices, test_indices = np.split(
        rng.permutation(len(novel)), [round(0.7 * len(novel))]
    )
    novel_indices = np.resize(novel_indices, round(0.1 * wild_size))
    wild = np.concatenate([clean.X[wild_indices], noisy.X, novel.X[novel_indices]])
    test_sets = {name: features[name] for name in ("clean test", "noisy test", "control")}
    test_sets["novel"] = novel[test_indices]
    return clean[labeled_indices], is_validation, wild, test_sets


def sample_cached_views(x):
    """Return two different cached views of each sample, given the batch twice.

    The estimators add a channel axis, so `x` has shape (2n, 1, VIEW_COUNT, n_features).
    """
    sample_count = len(x) // 2
    first = torch.randint(VIEW_COUNT, (sample_count,), device=x.device)
    second = (first + torch.randint_like(first, 1, VIEW_COUNT)) % VIEW_COUNT
    views = x[torch.arange(len(x), device=x.device), 0, torch.cat([first, second])]
    return views[:, None, None].expand_as(x)


class ViewEncoder(nn.Sequential):
    """The trained network: an MLP on a sample's first view, with the paper's 128 outputs."""

    def __init__(self, feature_count):
        super().__init__()
        for input_count, output_count in ((feature_count, 256), (256, 128)):
            linear = nn.Linear(input_count, output_count)
            self.extend([linear, nn.BatchNorm1d(output_count), nn.ReLU()])

    def forward(self, x):
        return super().forward(x[:, 0, 0])


# %% [markdown]
# ### The methods
#
# Every method starts from the same weights, and gets the same views, batch size and number of steps. No {term}`hyperparameter` is searched. Each method has the values that
# its authors published, and SLW's loss weights are those of its released network for SVHN. The optimizer is that of SLW's code, SGD with Nesterov momentum.
#
# - **The authors' recipe** minimizes their loss, with its [factor 4](loss.ipynb#expand-the-square), for two thirds of the steps. Then it fine-tunes by cross-entropy, with their learning rate and batch size. Beside
#   it are **the theorem's loss**, [](#slw-spectral-loss) with its factor 2, and both losses with a {term}`linear probe` on the **frozen** embedding in place of fine-tuning.
# - **SCONE** and **WOODS** train a classifier for a third of the steps, and then add their constraints. As in their authors' code, the cross-entropy is constrained to at most twice that of the trained classifier.
#   They use AdamW, because their penalty weights grow by orders of magnitude.
# - **EQRM** and **SharpDRO** need {term}`domains <domain>`, and we do not know the paper's. Ours are the quartiles of the JPEG file size, which measures fine detail.
#
# [The last chapter](wild.ipynb#the-baselines) describes each baseline and its {term}`in-distribution score`.

# %%
shared_params = paper_params | {
    "augment": sample_cached_views,
    "steps": steps,
    "checkpoints": 30,  # At each, SCONE and WOODS update their multipliers.
    "checkpoint_dir": None,
    "progress": False,
}
constrained_params = {"optimizer": "adamw", "learning_rate": 1e-3, "warmup": 1 / 3}
baselines = {
    "ERM": NoveltyERM(**shared_params),
    "EQRM": EQRM(quantile=0.75, **shared_params),
    "SharpDRO": SharpDRO(radius=0.05, **shared_params),
    "outlier exposure": OutlierExposure(penalty=0.5, **shared_params),
    "energy margin": EnergyMargin(penalty=0.1, **shared_params),
    "WOODS": SCONE(margin=0, **shared_params | constrained_params),
    "SCONE": SCONE(margin=-10, **shared_params | constrained_params),
}


def make_slw(cross, is_fine_tuned):
    return SLW(
        eta_l=0.5,
        eta_u=2,
        cross=cross,
        n_components=0,
        finetune=steps // 3 if is_fine_tuned else 0,
        finetune_rate=0.005,
        finetune_batch_size=512,
        **shared_params | {"steps": steps - steps // 3, "checkpoints": 1},
    )


# Each entry is one training run, and maps the names of its variants to estimators.
methods = {name: {name: estimator} for name, estimator in baselines.items()}
methods["SLW, factor 4"] = {
    AUTHORS_RECIPE: make_slw(4, True),
    "SLW, authors' loss, frozen": make_slw(4, False),
}
methods["SLW, factor 2"] = {
    "SLW, theorem's loss, fine-tuned": make_slw(2, True),
    "SLW, theorem's loss, frozen": make_slw(2, False),
}


def fit_method(estimator, labeled, is_validation, wild, seed):
    """Return a fitted clone of `estimator`. It sees no test sample and no wild label."""
    with use_torch_seed(seed):
        encoder = ViewEncoder(labeled.X.shape[-1])
    params = {"backbone": encoder, "validation": is_validation, "random_state": seed}
    model = clone(estimator).set_params(**params)
    if isinstance(model, SCONE):
        warmup_params = {"steps": steps // 3, "checkpoints": 10, "schedule": "constant"}
        warmup_params |= {
            "optimizer": model.optimizer,
            "learning_rate": model.learning_rate,
        }
        classifier = NoveltyERM(
            familiarity="energy", **shared_params | params | warmup_params
        )
        training_loss = classifier.fit(labeled.X, labeled.y).history_.loss.iloc[-1]
        model.set_params(max_risk=2 * float(training_loss))
    if isinstance(model, WildClassifier):
        return model.fit(labeled.X, labeled.y, wild=wild)
    domains = labeled.domains if isinstance(model, EQRM | SharpDRO) else None
    return model.fit(labeled.X, labeled.y, domains)


def score_method(features, estimator, seed):
    """Fit `estimator` on one seed's split, and return its metrics as fractions."""
    labeled, is_validation, wild, test_sets = split_features(features, seed)
    model = fit_method(estimator, labeled, is_validation, wild, seed)
    accuracies, scores = {}, {}
    for name, data in (test_sets | {"validation": labeled[is_validation]}).items():
        X = data.X[:, :1].repeat(VIEW_COUNT, axis=1)
        accuracies[name], scores[name] = model.score(X, data.y), model.score_samples(X)
    is_photo = test_sets["novel"].domains == "photo"
    return {
        "validation accuracy": accuracies["validation"],
        "ID accuracy": accuracies["clean test"],
        "OOD accuracy": accuracies["noisy test"],
        "FPR95": fpr95(scores["clean test"], scores["novel"]),
        "AUROC": auroc(scores["clean test"], scores["novel"]),
        "ID": np.mean(scores["clean test"] >= model.threshold_),
        "noisy": np.mean(scores["noisy test"] >= model.threshold_),
        "control": np.mean(scores["control"] >= model.threshold_),
        "novel photographs": np.mean(scores["novel"][is_photo] >= model.threshold_),
        "novel objects": np.mean(scores["novel"][~is_photo] >= model.threshold_),
    }


def make_tasks(seed):
    return {"CIFAR-10": partial(score_variants, partial(score_method, load_features()))}


replication = Replication("slw/replication", rerun, scores_file)
runs = replication.get_scores(
    "wild CIFAR-10",
    methods,
    make_tasks,
    spawn_seeds(seed, repeats),
    backbone=backbone,
    size=size,
    steps=steps,
    image_fraction=image_fraction,
)
ACCEPTANCE_COLUMNS = ["ID", "noisy", "control", "novel photographs", "novel objects"]
if has_results := not runs.empty:
    runs = to_percent(runs.assign(method=runs.variant), [*METRICS, *ACCEPTANCE_COLUMNS])

# %% [markdown]
# A seed sets the split of the clean images, the split of the novel ones, the initial weights and the batches. The backbone, the noise, the cached views and
# CIFAR-10's test set are the same for all seeds, so the intervals do not cover them.
#
# ## Results
#
# The results come from a table of every fit's scores. This command runs the fits, on a GPU if there is one. It resumes if it is interrupted. On one core it takes about an hour, half of
# it for the features.
#
# ```bash
# dgkit run slw/replication -p rerun true -p scores_file scores.csv --out replication
# ```

# %% tags=["remove-input"]
replication.show_provenance("OOD accuracy")
if has_results:
    show.results(
        runs.melt(["method", "seed"], METRICS, "metric", "percent"),
        "cifar",
        "In percent, as mean ± standard deviation over the seeds. OOD accuracy is on the noisy "
        "test images. Lower is better for FPR95 only.",
        rows="method",
        columns="metric",
        value="percent",
    )

# %% tags=["hide-input"]
if has_results:
    fig, axes = style.subplots(1, 2, height=4.2, sharey=True)
    for ax, (metric, axis_label) in zip(axes, AXIS_LABELS.items(), strict=True):
        style.intervals(ax, runs, metric, "method", label="this replication")
        values = published[metric].reindex(runs.method.unique())
        ax.plot(
            values.to_numpy(), range(len(values)), ls="", label="published", **style.look(1)
        )
        ax.set(xlabel=axis_label, xlim=(-2, 102))
    fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    show.figure(
        fig,
        "Our means with their 95% intervals, beside the published values that we know. The network "
        "and the novel images differ, so compare the order of the methods, not their values.",
    )

# %% tags=["remove-input"]
if has_results:
    erm_means = runs[runs.method == "ERM"][METRICS].mean()
    show.text(
        "A comparison needs room for a difference. Without wild data, ERM classifies {clean:.1f}% "
        "of the clean test images and {noisy:.1f}% of the noisy ones, where chance is 10%. Its "
        "FPR95 is {fpr:.1f}%, where a perfect detector has 0% and a random one 95%.",
        clean=erm_means["ID accuracy"],
        noisy=erm_means["OOD accuracy"],
        fpr=erm_means["FPR95"],
    )
    show.results(
        runs.melt(["method", "seed"], ACCEPTANCE_COLUMNS, "images", "accepted"),
        "acceptance",
        "The percentage of the test images that each method's own threshold accepts. An ideal "
        "detector accepts the first three kinds, and rejects the last two. The control images and "
        "the novel photographs differ in their classes, and not in their processing.",
        rows="method",
        columns="images",
        value="accepted",
        digits=0,
    )

# %% [markdown]
# ## Claims
#
# The paper's claims are judged on the authors' recipe. A difference of under one point counts as none. Each headline's card gives the smallest effect that
# this many seeds would detect four times in five: a verdict of *inconclusive* says nothing about smaller ones. Only the accuracy on noisy images has a published size
# to compare with, since our novel images are not the paper's.
#
# The last three claims check the test itself. If the first of them fails, detection may rest on how the images were processed. If one of the others
# fails, that metric is too near its ceiling or chance to separate the methods.

# %% tags=["remove-input"]
REDUCTION_NOTE = "An MLP on a frozen backbone, not a whole network."


def make_claim(compute_values, where="This book", note="", **fields):
    """Return a claim on `compute_values()`, or one that is not run if there are no scores."""
    if not has_results:
        note = "The table has no scores for these parameters; set rerun to True."
        return Claim(where=where, scope="not run", note=note, **fields)
    note = f"{REDUCTION_NOTE} {note}".strip()
    return Claim(where=where, scope="reduced", values=compute_values(), note=note, **fields)


def make_comparison_claim(metric, competitors, method=AUTHORS_RECIPE, **fields):
    """Return the claim that `method` beats whichever of `competitors` has the best mean."""
    is_detection = metric == "FPR95"

    def compute_differences():
        means = runs.groupby("method")[metric].mean()[competitors]
        return lead(
            runs, method, means.idxmin() if is_detection else means.idxmax(), metric
        )

    competitor = competitors[0] if len(competitors) == 1 else "the best other baseline"
    return make_claim(
        compute_differences,
        measure=f"{metric} of {method}, minus that of {competitor}, in points",
        region=below(0) if is_detection else above(0),
        margin=1,
        **fields,
    )


def get_seed_values(method, column):
    return runs[runs.method == method][column].to_numpy()


other_baselines = [name for name in baselines if name != "SCONE"]
table_fields = {"where": "SLW, the results on CIFAR-10"}
selection_note = "That baseline is selected on the test scores, which is against SLW."
show.claims(
    make_comparison_claim(
        "FPR95",
        ["SCONE"],
        statement="On CIFAR-10, SLW detects novel images better than SCONE.",
        published="FPR95 of 0.13 against 10.86, on SVHN",
        note="The novel images are not the paper's, and its numbers are from a review.",
        headline=True,
        **table_fields,
    ),
    make_comparison_claim(
        "OOD accuracy",
        ["SharpDRO"],
        statement="On noisy CIFAR-10, SLW is more accurate than SharpDRO.",
        published="86.62 against 79.03",
        published_size=7.59,
        note="SharpDRO's domains are our own.",
        headline=True,
        **table_fields,
    ),
    make_comparison_claim(
        "OOD accuracy",
        ["SCONE"],
        statement="On noisy CIFAR-10, SLW is more accurate than SCONE.",
        published="mixed: 81.40 against 85.56 with Textures",
        note="The paper's numbers are from a review, and depend on the novel images.",
        headline=True,
        **table_fields,
    ),
    make_comparison_claim(
        "FPR95",
        other_baselines,
        statement="On CIFAR-10, SLW detects novel images better than the other baselines.",
        published="FPR95 of 0.13, against 21.24 for SharpDRO and 51.86 for EQRM",
        note=selection_note,
        **table_fields,
    ),
    make_comparison_claim(
        "OOD accuracy",
        other_baselines,
        statement="On noisy CIFAR-10, SLW is more accurate than the other baselines.",
        published="86.62, against 79.03 for SharpDRO and 75.71 for EQRM",
        note=selection_note,
        **table_fields,
    ),
    make_comparison_claim(
        "FPR95",
        [AUTHORS_RECIPE],
        "SLW, authors' loss, frozen",
        statement="On CIFAR-10, SLW detects novel images better before fine-tuning.",
        published="the same comparison on digits",
    ),
    make_comparison_claim(
        "OOD accuracy",
        [AUTHORS_RECIPE],
        "SLW, theorem's loss, fine-tuned",
        statement="On noisy CIFAR-10, the theorem's factor 2 is more accurate than the factor 4.",
        published="the same comparison on digits",
    ),
    make_claim(
        lambda: np.minimum(
            get_seed_values(AUTHORS_RECIPE, "control"), get_seed_values("SCONE", "control")
        ),
        statement="SLW and SCONE accept known classes that were processed like the novel images.",
        published="the control images",
        measure="the lower of their two percentages of accepted control images",
        region=at_least(75),
    ),
    make_claim(
        lambda: get_seed_values("SCONE", "FPR95"),
        statement="SCONE's detection is neither perfect nor at chance.",
        published="a check of the task",
        measure="SCONE's FPR95, in percent",
        region=within(44, of=46),
    ),
    make_claim(
        lambda: (
            get_seed_values("ERM", "OOD accuracy") / get_seed_values("ERM", "ID accuracy")
        ),
        statement="The noise lowers ERM's accuracy, but not to chance.",
        published="a check of the task",
        measure="ERM's OOD accuracy divided by its ID accuracy",
        region=within(0.35, of=0.6),
    ),
    paper="SLW",
    data="real",
)

# %% [markdown]
# ## Departures from the paper
#
# | | The paper, or its code | Here |
# |---|---|---|
# | Network | WRN-40-2, from scratch | two trained layers on a frozen ResNet-18, at 96 × 96 pixels |
# | Steps of SLW | about 117,000, then 980 of fine-tuning | 1,000, then 500 |
# | Views | new ones in every batch | the image and two views, cached |
# | CIFAR-10 | the original pixels | JPEG copies |
# | Novel images | SVHN, LSUN, Places365 or Textures | Office+Caltech and PACS; some people appear in both the wild and the test photographs |
# | Batch estimates of the loss | biased | [unbiased](loss.ipynb#a-loss-that-needs-only-a-batch), with every class in each batch |
# | Baselines | as in SCONE's paper, with the same wide residual network | all on the frozen backbone; outlier exposure and the energy margin without a trained classifier to start from |
#
# The network matters most. SLW cannot teach the frozen layers to ignore noise, and the pretrained features give every baseline part of what SLW's
# self-supervised edges would have to learn. So an advantage here supports the paper, but its absence does not refute the result for a whole network.
# [Paper scale](../paper-scale.md#slw) runs that experiment, on a GPU.
#
# **Before the protocol was committed,** we piloted it on a small part of the images, and read only the validation accuracy on clean images and the processor time. The time set
# the input size and the number of steps. The pilot's backbone was DINOv2-S at 56 × 56 pixels. After the commit we read its test scores, to check the figures and tables.
#
# **One change followed,** before the full run. That backbone classified clean images poorly. ResNet-18 at 96 × 96 pixels was faster, and ten points more accurate in
# a linear probe on 1,000 clean training images, so it took its place.
#
# ## What to take away
#
# - In the committed run, every method with wild data detected novel images far better than those without, and classified the noisy images *worse*
#   than plain {term}`ERM`. Fine-tuned SLW lost the least, so it was more accurate than SCONE, but it was well behind SharpDRO, which it beats in the paper ([](#slw-replication-table-cifar)).
# - Its detection was not shown to be better than SCONE's. It varied so much between seeds that the test could not have detected the published difference.
# - Of the methods with wild data, only fine-tuned SLW accepted most of the noisy images ([](#slw-replication-table-acceptance)). The others treated noise as novelty.
# - A method is its loss together with its recipe. Judge a paper on its authors' recipe, and report the theorem's loss beside it.
# - Novel images from another collection differ in more than their classes. Known classes from that collection show what a detector responds to.
# - FPR95 ignores the covariate-shifted images. Read their acceptance rate beside it.
# - A frozen backbone makes the comparison affordable and equal, and narrows what it can show.
#
# That is the last of the five papers. Next, [all of them are compared on one task](../practice/pacs.ipynb).
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Why hold out novel images?
#
# Suppose that the novel test images were also in the wild data. None of them would have a label. Why would the FPR95 of SCONE still be optimistic?

# %% [markdown] tags=["solution"]
# SCONE's objective is to reject as many wild samples as its constraints allow. A network can do so by memorizing them, and would then reject those test images whatever they
# show. The clean test images would not be in the wild data, so the score would separate seen from unseen images, and not novel from known classes.

# %% [markdown] tags=["exercise"]
# ### 2. Pair the seeds
#
# Methods with the same seed share their split and their initial weights. Complete `compute_standard_error`, which gets a table such as `runs` and returns
# the standard error of the mean *paired* difference in FPR95 between two methods.


# %% tags=["exercise"]
def compute_standard_error(table, first, second):
    return 0.0  # Replace this.


# %% tags=["solution"]
def compute_standard_error(table, first, second):
    return lead(table, first, second, "FPR95").sem()


# %% tags=["check"]
example = pd.DataFrame(
    {"method": [*"aaabbb"], "seed": [0, 1, 2, 2, 1, 0], "FPR95": [11, 22, 33, 30, 20, 10]}
)
assert np.isclose(compute_standard_error(example, "a", "b"), 1 / math.sqrt(3)), (
    "Subtract within each seed, and divide the differences' standard deviation by √n."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Half of the wild data is noisy images of known classes. Which methods do you expect to accept the fewest noisy test images? Compare with [](#slw-replication-table-acceptance).

# %% [markdown] tags=["solution"]
# Outlier exposure, the energy margin and WOODS are rewarded for rejecting every wild sample that they can distinguish from the labeled ones, and noise is easy to distinguish. SCONE's margin
# is meant to prevent this, and does so only for noisy images that lie near clean ones. SLW has no such reward, but no view adds or removes noise, so its graph may give the noisy images
# directions of their own.

# %% [markdown]
# # Replication: LAM is not the best method on frozen features
#
# [Gao et al. (2024)](../references.md) train every method on the same {term}`pairs <semantic sharing pair>`, and report that {term}`LAM` generalizes
# better than data {term}`augmentation` alone (ERM+DA), than four other {term}`consistency regularizers <consistency regularization>`, and than the
# domain-adversarial network ({term}`DANN`). [The earlier chapters](regularizers.ipynb) define these methods, and compare
# them on digits. Here we compare them on real images, with a pretrained ResNet-50, in two experiments:
#
# - **PACS**, one of the paper's five benchmarks, with all 9,991 images and generic pairs, from an augmentation that ignores the task.
# - **Photographs with a planted background {term}`shortcut`**, where targeted pairs, which differ in the shortcut, exist as they do on iWildCam.
#
# **We know this paper only in part.** We read its abstract, the public reviews of an earlier submission, the
# authors' responses without their tables, and their code, which covers iWildCam and ImageNet-9. We do not have
# its scores on PACS, or its network and pairs there. So this chapter tests the reported *ordering* of the
# methods. It cannot reproduce a published number. [](#figure-lam-published-gains) shows the differences that we do know.

# %% tags=["hide-input", "figure-lam-published-gains"]
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import clone

from dgkit import ERM
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.companion.replication import Replication
from dgkit.data.augment import RandAugment
from dgkit.data.datasets.archives import fetch_archive
from dgkit.data.datasets.registry import CIFAR10_IMAGES, OFFICE_CALTECH_IMAGES
from dgkit.data.image_files import ImageFiles
from dgkit.data.pacs import load_pacs
from dgkit.evaluation import validation_mask
from dgkit.evaluation.statistics import compute_detectable_effect
from dgkit.neural.backbones import make_mlp
from dgkit.neural.feature_cache import cached_features
from dgkit.neural.pretrained import Pretrained
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.seeds import spawn_seeds
from dgkit.studies.lam.methods import METHODS, PUBLISHED_BASELINES, find_grid_extensions
from dgkit.studies.protocol import lead, to_percent

published = pd.DataFrame(
    [
        ("iWildCam", "targeted", "macro F1", 36.5, 41.2),
        ("Camelyon17", "targeted", "accuracy", 90.5, 93.5),
        ("ImageNet-9", "targeted", "accuracy", 75.20, 76.56),
        ("Camelyon17", "generic", "accuracy", 84.3, 89.0),
    ],
    columns=["data", "pairs", "metric", "ERM+DA", "LAM"],
)
published["gain"] = published.LAM - published["ERM+DA"]

fig, ax = style.subplots(height=2.1)
bars = ax.barh(published.data + ", " + published.pairs + " pairs", published.gain, 0.6)
score_labels = [
    f"{row['metric']} {row['ERM+DA']} → {row['LAM']}" for _, row in published.iterrows()
]
ax.bar_label(bars, score_labels, padding=4)
ax.set(xlabel="published gain of LAM over ERM+DA (points)", xlim=(0, 7))
ax.invert_yaxis()
show.figure(
    fig,
    "The published out-of-distribution scores of ERM+DA and LAM. Those on ImageNet-9 are from the "
    "authors' code, and the others from their responses to reviews.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the splits and the training.
repeats: int = 5  # The number of seeds.
rerun: bool = False  # Run the fits, instead of reading the committed scores.
scores_file: str = ""  # A CSV file to which a rerun adds scores, and from which it resumes.
data_dir: str = ""  # The directory of the data. If empty, DGKIT_DATA or the download cache.
backbone: str = "microsoft/resnet-50"  # A model on Hugging Face, or its directory.
size: int = 128  # The height and width of the images, in pixels.
steps: int = 240  # The training steps of every fit.
per_cell: int = 0  # The maximum number of PACS images per domain and class, or 0 for all.

# A quarter as many are used for validation, and half as many for testing.
photo_count: int = 4000  # The number of training photographs with a planted background.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "lam/replication",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 20),
    size=(32, 448),
    steps=(2, 1000000),
    per_cell=(0, 10000),
    photo_count=(100, 20000),
)

# %% [markdown]
# ## The protocol
#
# The protocol, with its grids, seeds, claims and margins, was committed before the full run.
# To run it, on a GPU if there is one:
#
# ```bash
# dgkit run lam/replication -p rerun true -p scores_file scores.csv --out lam-replication
# ```
#
# ### The network
#
# The authors fine-tune their whole network. Our protocol has about 900 fits, and is sized for 80 minutes on one
# processor core, in which even the last residual block could be trained fewer than 20 times. So **the ResNet is
# frozen**: its weights are not trained. We compute its pooled output once for each image and once for its paired image. On that we train a new
# layer of 256 rectified linear units, and the linear head $W$. The new layer's output is the feature vector $f$ of
# every penalty, so a penalty can shape both $f$ and $W$. It cannot recover what the ResNet discards.
#
# ### The methods and their grids
#
# Every method has four positive candidates, a factor of 5 apart. They are values of $\lambda$, or of the learning rate for {term}`ERM`
# and ERM+DA, which have no $\lambda$; the other methods keep the rate 0.001. LAM's candidates include the authors' 1 for ImageNet-9 and 5 for iWildCam. Every grid of
# $\lambda$ also has 0, which is one shared fit of ERM+DA. As in the paper, DANN's two domains are the original and
# the augmented images.

# %%
LEARNING_RATE, BATCH_SIZE, FEATURE_COUNT = 0.001, 64, 256
GRIDS = {
    "ERM": [0.00004, 0.0002, 0.001, 0.005],
    "ERM+DA": [0.00004, 0.0002, 0.001, 0.005],
    "DANN": [0, 0.04, 0.2, 1, 5],
    "KL": [0, 0.2, 1, 5, 25],
    "JS": [0, 1, 5, 25, 125],
    "Logit": [0, 0.008, 0.04, 0.2, 1],
    "Feature": [0, 0.0016, 0.008, 0.04, 0.2],
    "LAM": [0, 0.2, 1, 5, 25],
}


def make_candidate(name, value):
    """Return the name and the estimator of the fit for one grid value of a method."""
    if value == 0:
        return make_candidate("ERM+DA", LEARNING_RATE)
    param_name = "learning_rate" if name in ("ERM", "ERM+DA") else "penalty"
    params = {"learning_rate": LEARNING_RATE, "batch_size": BATCH_SIZE, "steps": steps}
    params |= {"validation": 0, "checkpoints": 1, "progress": False, param_name: value}
    return f"{name} {param_name}={value:g}", clone(METHODS[name]).set_params(**params)


def score_candidate(split, method, run_seed):
    """Fit ``method`` on the training samples, and return its validation and test accuracy."""
    X, y = split["train"]
    with use_torch_seed(run_seed):
        feature_layer = make_mlp(X.shape[1], [FEATURE_COUNT])
    model = clone(method).set_params(backbone=feature_layer, random_state=run_seed)
    pairs = {} if isinstance(model, ERM) else {"pairs": split["pairs"]}
    model.fit(X, y, domains=np.zeros(len(y)), **pairs)
    return {
        "validation": model.score(*split["validation"]),
        "accuracy": model.score(*split["test"]),
    }


# %% [markdown]
# ### PACS
#
# Each of the four domains is the {term}`target <target domain>` in turn. The other three are pooled, and a fifth of their images are held
# out for validation. PACS has no masks, so each training image is paired with one RandAugment view of itself.


# %%
def make_split(features, paired_features, y, masks):
    """Return the samples of each mask, scaled by the training samples' statistics."""
    train_features = features[masks["train"]]
    mean = train_features.mean(axis=0)
    deviation = (train_features - mean).std()
    split = {
        name: ((features[mask] - mean) / deviation, y[mask]) for name, mask in masks.items()
    }
    return split | {"pairs": (paired_features[masks["train"]] - mean) / deviation}


@cache
def load_pacs_features():
    data = load_pacs(size, per_cell or None, data_dir or None)
    network = Pretrained(backbone, data_dir=data_dir or None)
    paired_features = cached_features(data.X, network, augment=RandAugment())
    return data, cached_features(data.X, network), paired_features


def make_pacs_split(target, run_seed):
    data, features, paired_features = load_pacs_features()
    is_source, is_held_out = data.domains != target, np.zeros(len(data), dtype=bool)
    is_held_out[is_source] = validation_mask(
        data.y[is_source],
        data.domains[is_source],
        0.2,
        run_seed,
        data.group_codes[is_source],
    )
    masks = {
        "train": is_source & ~is_held_out,
        "validation": is_held_out,
        "test": ~is_source,
    }
    return make_split(features, paired_features, data.y, masks)


# %% [markdown]
# ### Photographs with a planted shortcut
#
# We imitate camera traps. A **site** is one Caltech photograph from Office+Caltech, and a background is a random
# crop of it. On each background we paste a CIFAR-10 photograph, which covers a quarter of the area and determines
# the label. There are 50 training sites, five for each class, and 95% of the training photographs are at a site of
# their class. The rest are at a random one. The targeted pair is the same photograph, in the same position, at a
# random training site: the authors' copy-paste, with a box for a mask.
#
# The validation and test photographs are at 100 and 200 other sites, independently of their labels. As on the
# digits, validation needs new sites, because the shortcut works at the training sites. For reference we also
# train ERM on the paired images alone, which have no shortcut.


# %%
def sample_sites(labels, roles, rng):
    """Return each photograph's site index, and that of its paired image."""
    own_site = 5 * labels + rng.integers(5, size=len(labels))
    random_site, paired_site = rng.integers(50, size=(2, len(labels)))
    sites_by_role = {
        "train": np.where(rng.random(len(labels)) < 0.95, own_site, random_site),
        "validation": rng.integers(50, 150, len(labels)),
        "test": rng.integers(150, 350, len(labels)),
    }
    conditions = [roles == role for role in sites_by_role]
    return np.select(conditions, list(sites_by_role.values())), paired_site


def paste_photograph(path, position, site_image, rng):
    """Return the photograph at ``position`` on a random crop of ``site_image``."""
    left, top = rng.integers(site_image.width - size + 1, size=2).tolist()
    image = site_image.crop((left, top, left + size, top + size))
    with Image.open(path) as photograph:
        image.paste(photograph.resize((size // 2, size // 2)), tuple(position))
    return image


def load_site_images(rng):
    directory = fetch_archive(OFFICE_CALTECH_IMAGES, data_dir or None) / "caltech10"
    # The dictionary drops duplicate files, so that no two sites are the same.
    paths = {path.read_bytes(): path for path in sorted(directory.glob("*/*.jpg"))}
    return [
        Image.open(path).convert("RGB").resize((3 * size // 2, 3 * size // 2))
        for path in rng.choice(list(paths.values()), 350, replace=False)
    ]


@cache
def load_photograph_features():
    rng = np.random.default_rng(0)  # The data set is the same for every seed.
    directory, site_images = (
        fetch_archive(CIFAR10_IMAGES, data_dir or None),
        load_site_images(rng),
    )
    counts = {
        "train": photo_count,
        "validation": photo_count // 4,
        "test": photo_count // 2,
    }
    roles = np.repeat(list(counts), list(counts.values()))
    paths = []
    for name, count in ("train", (roles != "test").sum()), ("test", counts["test"]):
        paths += list(
            rng.choice(sorted(directory.glob(f"{name}/*/*.jpg")), count, replace=False)
        )
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    sites, paired_sites = sample_sites(labels, roles, rng)
    positions = rng.integers(size // 2 + 1, size=(len(paths), 2)).tolist()

    # All images, then the paired images of the training photographs.
    placements = [*enumerate(sites), *enumerate(paired_sites[:photo_count])]
    with TemporaryDirectory() as temporary_directory:
        files = [Path(temporary_directory, f"{i}.bmp") for i in range(len(placements))]
        for file, (index, site) in zip(files, placements, strict=True):
            paste_photograph(paths[index], positions[index], site_images[site], rng).save(
                file
            )
        network = Pretrained(backbone, data_dir=data_dir or None)
        features = cached_features(ImageFiles(files, size), network)
    features, paired_features = np.split(features, [len(paths)])
    return features, np.vstack([paired_features, features[photo_count:]]), labels, roles


def make_photograph_split(target, run_seed):
    features, paired_features, labels, roles = load_photograph_features()
    masks = {role: roles == role for role in ("train", "validation", "test")}
    masks["train"] &= np.random.default_rng(run_seed).random(len(roles)) < 0.8
    if target == "no shortcut":
        features = paired_features
    return make_split(features, paired_features, labels, masks)


# %% [markdown]
# ### The search
#
# For each target and seed, each method takes the candidate with the highest validation accuracy. The smaller value
# wins a tie. If the smallest or largest positive value wins outright, the grid is extended beyond it, up to
# twice. No test label affects any of this.
#
# A seed determines the initial weights, the batches, and which four fifths of the source images are trained on.
# The test images and the pairs are fixed. So an interval covers the randomness of training and selection, and not
# that of the choice of test images, domains or sites.

# %%
replication = Replication("lam/replication", rerun, scores_file)
EXPERIMENTS = {
    "PACS": (make_pacs_split, {"per_cell": per_cell}),
    "Photographs": (make_photograph_split, {"photo_count": photo_count}),
}


def get_grid_scores(experiment, target, run_seed, grids):
    """Return a row for each value of ``grids``, or no rows if the table lacks a fit."""
    make_task_split, parameters = EXPERIMENTS[experiment]
    keys = [(name, value) for name in grids for value in sorted(grids[name])]
    candidates = [make_candidate(*key) for key in keys]
    rows = replication.get_scores(
        experiment,
        dict(candidates),
        lambda s: {target: partial(score_candidate, make_task_split(target, s))},
        [run_seed],
        **parameters | {"task": target, "backbone": backbone, "size": size, "steps": steps},
    )
    if rows.empty:
        return rows
    rows = rows.set_index("method").loc[[fit_name for fit_name, _ in candidates]]
    names, values = zip(*keys, strict=True)
    return to_percent(rows.assign(method=names, value=values), ["validation", "accuracy"])


def shift_value(value, offset):
    return float(f"{value * 5**offset:.3g}")


def search_grids(experiment, target, run_seed, grids):
    rows = get_grid_scores(experiment, target, run_seed, grids)
    for _ in range(2):
        if rows.empty:
            break
        grids = {
            name: [*group.index, *find_grid_extensions(group.to_dict(), shift_value)]
            for name, group in rows.set_index("value")
            .groupby("method", sort=False)
            .validation
        }
        rows = get_grid_scores(experiment, target, run_seed, grids)
    return rows


def select_candidates(scores, column="validation"):
    """Return the first row with the highest ``column``, for each method, target and seed."""
    groups = scores.groupby(["method", "target", "seed"], sort=False)
    return scores.loc[groups[column].idxmax()]


searches = [
    ("PACS", name, GRIDS) for name in ("art_painting", "cartoon", "photo", "sketch")
]
searches += [("Photographs", "new sites", GRIDS)]
searches += [("Photographs", "no shortcut", {"ERM": GRIDS["ERM"]})]
tables = [
    search_grids(experiment, target, run_seed, grids)
    for run_seed in spawn_seeds(seed, repeats)
    for experiment, target, grids in searches
]
has_results = not any(table.empty for table in tables)
if has_results:
    scores = pd.concat(tables, ignore_index=True)
    is_reference = scores.target == "no shortcut"
    reference, scores = select_candidates(scores[is_reference]), scores[~is_reference]
    selected = select_candidates(scores)

# %% [markdown]
# ## Results

# %% tags=["remove-input"]
replication.show_provenance()
if has_results:
    runs = {name: selected[selected.experiment == name] for name in EXPERIMENTS}
    pacs_means = runs["PACS"].groupby(["method", "seed"], sort=False).accuracy.mean()
    pacs_means = pacs_means.reset_index().assign(target="mean")
    summary = pd.concat([runs["PACS"], pacs_means, runs["Photographs"]])
    summary["test set"] = summary.target.replace(
        {"art_painting": "art", "mean": "PACS mean", "new sites": "Photographs"}
    )
    show.results(
        summary[["method", "test set", "seed", "accuracy"]],
        "accuracy",
        "Test accuracy in percent, on each PACS target and at the photographs' test sites.",
        rows="method",
        columns="test set",
    )
    show.text(
        "A comparison is informative only if the baseline is far from chance and from 100%. On "
        "PACS, chance is 14% and ERM+DA has {pacs:.1f}%. On the photographs, chance is 10%, ERM "
        "has {erm:.1f}% and ERM+DA {augmented:.1f}%. Trained without the shortcut, ERM has "
        "{reference:.1f}%.",
        pacs=pacs_means.query("method == 'ERM+DA'").accuracy.mean(),
        erm=runs["Photographs"].query("method == 'ERM'").accuracy.mean(),
        augmented=runs["Photographs"].query("method == 'ERM+DA'").accuracy.mean(),
        reference=reference.accuracy.mean(),
    )
else:
    show.text(
        "**The experiments have not been run with these parameters,** so no claim has a verdict."
    )

# %% tags=["hide-input", "figure-lam-replication-gains"]
PENALIZED_METHODS = ["DANN", *PUBLISHED_BASELINES, "LAM"]
if has_results:
    fig, axes = style.subplots(2, 1, height=5.2, sharex=True, height_ratios=[7, 9])
    for ax, experiment, pairs in zip(
        axes, EXPERIMENTS, ["generic", "targeted"], strict=True
    ):
        gains = pd.concat(
            lead(runs[experiment], name, "ERM+DA").to_frame("gain").assign(method=name)
            for name in PENALIZED_METHODS
        )
        style.intervals(ax, gains, "gain", by="method")
        comparable = published[published.pairs == pairs]
        labels = [*PENALIZED_METHODS, *("LAM, published on " + comparable.data)]
        rows = range(len(PENALIZED_METHODS), len(labels))
        ax.plot(comparable.gain, rows, linestyle="", **style.look(1))
        ax.set_yticks(range(len(labels)), labels)
        ax.set(title=f"{experiment}, {pairs} pairs", ylim=(len(labels) - 0.5, -0.5))
        ax.set_xlabel("gain over ERM+DA (points)")
        ax.axvspan(-1, 1, color=style.GREY, alpha=0.15, linewidth=0)
        ax.axvline(0, color=style.GREY)
    show.figure(
        fig,
        "Our gains in test accuracy over ERM+DA (circles, with 95% intervals over seeds), and "
        "LAM's published gains with the same kind of pairs on other data sets (squares). The "
        "shaded band is the margin of one point.",
    )

# %% [markdown]
# A method can fail because its penalty does not help, or because validation selects the wrong $\lambda$. On PACS the
# second is a real risk, since the validation images come from the {term}`source domains <source domain>`. To separate the two, [](#figure-lam-penalty-curves)
# shows the accuracy at every $\lambda$ of the initial grids. These test scores select nothing.

# %% tags=["hide-input", "figure-lam-penalty-curves"]
if has_results:
    fig, axes = style.subplots(2, 6, height=4.4, sharey="row", sharex="col")
    for row_axes, experiment in zip(axes, EXPERIMENTS, strict=True):
        for ax, name in zip(row_axes, PENALIZED_METHODS, strict=True):
            rows = scores[(scores.experiment == experiment) & (scores.method == name)]
            means = (
                rows.groupby("value")[["accuracy", "validation"]].mean().loc[GRIDS[name]]
            )
            changes = (means - means.iloc[0]).to_numpy()
            ax.plot(changes[:, 0], label="test", **style.look(0))
            ax.plot(changes[:, 1], label="validation", linestyle="--", **style.look(2))
            ax.axhline(0, color=style.GREY, linewidth=0.8)
            ax.set_xticks(range(len(means)), [f"{v:g}" for v in GRIDS[name]], rotation=90)
        row_axes[0].set_ylabel(f"{experiment}:\nchange (points)")
        row_axes[0].set_ylim(bottom=max(-10, row_axes[0].get_ylim()[0]))
    for ax, name in zip(axes[0], PENALIZED_METHODS, strict=True):
        ax.set_title(name)
    fig.supxlabel("$\\lambda$", size=10)
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    show.figure(
        fig,
        "The change in accuracy from $\\lambda = 0$, averaged over seeds and targets. Losses of "
        "more than 10 points are cut off.",
    )

# %% tags=["remove-input"]
if has_results:
    grid_ends = scores[scores.value > 0].groupby(["method", "target", "seed"]).value
    ends = selected.join(grid_ends.agg(["min", "max"]), on=["method", "target", "seed"])
    ends["at an end"] = (ends.value == ends["min"]) | (ends.value == ends["max"])
    selections = ends.groupby(["experiment", "method"], sort=False).agg(**{
        "searches": ("value", "size"),
        "median value": ("value", lambda v: f"{v.quantile(interpolation='lower'):g}"),
        "at 0": ("value", lambda v: (v == 0).sum()),
        "at an end": ("at an end", "sum"),
    })  # fmt: skip
    show.table(
        selections,
        "selections",
        "The selected $\\lambda$, or learning rate for ERM and ERM+DA. The last columns count the "
        "searches that selected 0, and the smallest or largest positive value of the final grid.",
    )

# %% [markdown]
# ## Claims
#
# Each claim is a difference in test accuracy, paired by seed, and on PACS averaged over the targets. An interval
# within ±1 point counts as no difference, unless it lies above 0. Where LAM must beat several methods, we subtract the one with the highest mean
# test accuracy, which slightly favors that method. No claim has a published size, since we know none for these data.


# %% tags=["remove-input"]
def compute_differences(experiment, method, baselines, penalty=None):
    """Return ``method``'s accuracy minus the best baseline's, optionally at a fixed λ."""
    rows = runs[experiment]
    if penalty is not None:
        fixed = scores[(scores.method == method) & (scores.value == penalty)]
        rows = pd.concat(
            [rows[rows.method != method], fixed[fixed.experiment == experiment]]
        )
    return lead(rows, method, rows.groupby("method").accuracy.mean()[baselines].idxmax())


def make_claim(
    experiment, statement, published, baselines, method="LAM", penalty=None, **fields
):
    baseline = baselines[0] if len(baselines) == 1 else "the best of them"
    note = {
        "PACS": "One layer and the head are trained on a frozen network, with generic pairs. We do not know the paper's network or pairs for PACS.",
        "Photographs": "One layer and the head are trained on a frozen network. The task is our analog of iWildCam, on which the paper fine-tunes every layer.",
    }[experiment]
    if has_results:
        values = compute_differences(experiment, method, baselines, penalty)
        fields |= {"scope": "reconstructed", "values": values, "note": note}
    else:
        fields |= {
            "scope": "not run",
            "note": "The table has no scores for these parameters; set rerun to True.",
        }
    return Claim(
        statement=statement,
        published=published,
        measure=f"accuracy of {method} minus that of {baseline}, in points",
        region=above(0),
        margin=1,
        **{"where": "LAM, Tables 1 and 2"} | fields,
    )


on_pacs, on_photographs = (
    "On PACS",
    "On CIFAR-10 photographs with a planted background shortcut",
)
iwildcam_scores = "macro F1 41.2 against 36.5, on iWildCam"
show.claims(
    make_claim(
        "PACS",
        f"{on_pacs}, LAM beats ERM+DA, DANN and four other consistency regularizers.",
        "LAM is reported best overall; we lack the figures for PACS",
        ["ERM+DA", "DANN", *PUBLISHED_BASELINES],
        headline=True,
    ),
    make_claim(
        "Photographs",
        f"{on_photographs}, LAM beats ERM+DA.",
        iwildcam_scores,
        ["ERM+DA"],
        headline=True,
    ),
    make_claim(
        "Photographs",
        f"{on_photographs}, LAM beats DANN and four other consistency regularizers.",
        "macro F1 41.2 on iWildCam, reported as the best",
        ["DANN", *PUBLISHED_BASELINES],
        headline=True,
    ),
    make_claim(
        "PACS", f"{on_pacs}, LAM beats ERM+DA.", "we lack the figures for PACS", ["ERM+DA"]
    ),
    make_claim(
        "PACS",
        f"{on_pacs}, LAM beats DANN.",
        "significantly, on PACS; we lack the figures",
        ["DANN"],
    ),
    make_claim(
        "Photographs",
        "On the photographs, LAM beats DANN.",
        "significantly, on iWildCam; we lack the figures",
        ["DANN"],
    ),
    make_claim(
        "Photographs",
        "On the photographs, ERM+DA beats ERM.",
        "macro F1 36.5 against 30.2, on iWildCam",
        ["ERM"],
        "ERM+DA",
    ),
    make_claim(
        "Photographs",
        "On the photographs, LAM with the authors' λ = 5 and no search beats ERM+DA.",
        iwildcam_scores,
        ["ERM+DA"],
        penalty=5,
    ),
    make_claim(
        "PACS",
        f"{on_pacs}, LAM with λ = 5 and no search beats ERM+DA.",
        "no such result; λ = 5 is the authors' value for iWildCam",
        ["ERM+DA"],
        penalty=5,
        where="This book",
    ),
    paper="LAM",
    data="real",
)

# %% tags=["remove-input"]
if has_results:
    show.text(
        "With {repeats} seeds, the smallest gain of LAM over ERM+DA that we would detect four times "
        "in five is {PACS:.1f} points on PACS, and {Photographs:.1f} on the photographs. The "
        "published gains on other data range from {low:.1f} to {high:.1f}.",
        repeats=repeats,
        low=published.gain.min(),
        high=published.gain.max(),
        **{
            name: compute_detectable_effect(lead(runs[name], "LAM", "ERM+DA"))
            for name in runs
        },
    )

# %% [markdown]
# ## Departures from the paper
#
# | | The authors, as far as we know | Here |
# |---|---|---|
# | Trained layers | all, on iWildCam | one new layer and the head |
# | Images | 448 pixels, on iWildCam | 128 pixels |
# | Optimizer | Adam, batches of 12, 20 epochs, on iWildCam | AdamW, 240 batches of 64, cosine schedule |
# | Checkpoint | the best at the training sites | the last |
# | Pairs | drawn anew at every step | one fixed pair for each image |
# | Pairs on PACS | chosen for that data set; we do not know how | RandAugment |
# | Targeted pairs | animals, cut out by a mask or a box | whole CIFAR-10 photographs, from a JPEG copy of that data set |
# | The baselines' $\lambda$ | unknown | searched like LAM's |
# | Other baselines | further methods, which the responses do not name | none |
#
# A pilot checked the learning rate, the range of the grids and the difficulty of the planted task, and its timings set
# the number of steps. It used subsets of the images, and computed validation accuracy only. Every PACS domain is a source
# for some target, so these shared settings are not independent of the targets' images. A test of the code, with five steps
# on subsets, computed test scores that set nothing. [Another chapter](../practice/pacs.ipynb) had already scored LAM and
# DANN on a subset of PACS.
#
# **Changes after the protocol was committed:** none.
#
# ## What to take away
#
# - In the committed run, LAM was not the best regularizer on either task. With targeted pairs, each of the other four beat ERM+DA by more than LAM did ([](#figure-lam-replication-gains)).
#   DANN gained nothing there, which agrees with the paper's case for matching examples over matching distributions.
# - On PACS all the differences were small. Part of each gain over ERM+DA comes from that baseline's noisy choice of a learning rate: DANN
#   gains too, though its accuracy does not rise with $\lambda$.
# - A gain over ERM mixes two effects: more data, and the pairing. Only the gain over ERM+DA measures the penalty.
# - With 0 in its grid, a penalty that validation rejects becomes ERM+DA. Read a tie together with the selected $\lambda$ ([](#lam-replication-table-selections)).
# - Read a verdict together with the {term}`smallest detectable effect`. An inconclusive result says little about
#   effects below that size.
# - The verdicts concern a frozen network and our pairs. They do not exclude the paper's ordering under full fine-tuning.
#
# LAM relaxes invariance within a pair. [MESSI](../messi/overview.ipynb) returns to many {term}`source domains <source domain>`,
# and relaxes invariance across them.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. The cost of selection
#
# An *{term}`oracle <oracle selection>`* selects $\lambda$ by test accuracy. Write `compute_regret(scores)`: for each method, the oracle's mean
# accuracy minus that of selection by validation. Apply it to this chapter's `scores`.


# %% tags=["exercise"]
def compute_regret(scores):
    return 0 * scores.groupby("method").accuracy.mean()  # Replace this.


# %% tags=["solution"]
def compute_regret(scores):
    oracle, validated = (
        select_candidates(scores, column).groupby("method", sort=False).accuracy.mean()
        for column in ("accuracy", "validation")
    )
    return oracle - validated


if has_results:
    regrets = {name: compute_regret(rows) for name, rows in scores.groupby("experiment")}
    show.table(pd.DataFrame(regrets), "regret", "The oracle's advantage, in points.")

# %% tags=["check"]
example_scores = pd.DataFrame(
    {"seed": [0, 0, 1, 1], "validation": [90, 80, 80, 90], "accuracy": [60, 64, 50, 70]}
).assign(method="LAM", target="sketch")
assert compute_regret(example_scores)["LAM"] == 2, (
    "Select a candidate for each target and seed, and then average the differences."
)

# %% [markdown] tags=["exercise"]
# ### 2. The best of several
#
# Suppose that LAM and five baselines have the same expected accuracy, and that each one's mean over seeds has
# independent Gaussian noise of standard deviation $\sigma$. What is the expected difference between LAM and the best baseline?

# %% [markdown] tags=["solution"]
# The expected maximum of five standard Gaussians is about 1.16, so the difference is about $-1.16\sigma$. A positive
# difference is therefore conservative evidence for LAM, and a negative one of that size is no evidence against it.

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Use only the first three seeds: set `repeats = 3`. If the standard deviation stays the same, by what factor does each
# interval of [](#figure-lam-replication-gains) widen?

# %% [markdown] tags=["solution"]
# The half-width is $t_{n-1}\, s / \sqrt{n}$, with $t_4 = 2.78$ and $t_2 = 4.30$. The factor is
# $(4.30 / \sqrt 3) / (2.78 / \sqrt 5) \approx 2$. The estimate $s$ changes too, so the actual factors vary.

# %% [markdown]
# # On PACS, the target domain matters more than the method
#
# A child who has seen dogs in photographs, paintings and cartoons knows one in a sketch. Can a
# classifier do the same? **PACS** ([Li et al. 2017](../references.md)) asks just that. It has seven
# classes in four {term}`domains <domain>`, which are visual styles: **p**hoto, **a**rt painting, **c**artoon and **s**ketch.
#
# So far each method was tested on tasks of its own. Here they are all compared
# on the same images, with the same split and the same search budget. The chapter ends in a
# [guide](#which-method-when) to choosing among them. You need [the problem of domain generalization](../foundations/shift.ipynb);
# each method gets a one-line reminder.
#
# The features come from a pretrained network, which needs an extra: run `pip install ".[pretrained]"`
# in your clone. The first run downloads the images and the network, about 300 MB in all.

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits and the networks.
repeats: int = 4  # The number of repetitions, each with a new validation split.
scale: str = "book"  # Frozen features of a subset, or fine-tuning on all images.
budget: int = 3  # The number of hyperparameter values that each method tries.
recall: float = 0.9  # The target recall of the prediction sets.
novel: str = "person"  # The class that is unlabeled in the detection experiment.

# If empty, microsoft/resnet-50.
backbone: str = ""  # A model on Hugging Face, or in a directory.

# At least 12, or 0 for the scale's default.
per_cell: int = 0  # The number of images in each (domain, class) group.

pixels: int = 0  # The image size in pixels: at least 32, or 0 for the scale's default.
steps: int = 0  # The training steps of each network, or 0 for the scale's default.

# A network of dgkit's gets the shared backbone; any other classifier gets the features.
extra_methods: str = ""  # Your classifiers, as package.module:Class, comma-separated.

# They are not ours, so the book omits them.
pictures: bool = False  # Whether to show example images.

# If empty, DGKIT_DATA, and then the download cache.
data_dir: str = ""  # The directory that contains `pacs`.

# If empty, dgkit's cache.
checkpoint_dir: str = ""  # The directory of finished fits and paper-scale checkpoints.

workers: int = 8  # At paper scale, the number of processes that read images.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "practice/pacs",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 50),
    scale=["book", "paper"],
    budget=(1, 5),
    recall=(0.5, 0.95),
    novel=["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
    per_cell=(0, 80),
    pixels=(0, 448),
    steps=(0, 1000000),
    workers=(0, 64),
)

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from dgkit.companion import show, style
from dgkit.companion.claims import (
    Claim,
    above,
    at_least,
    at_most,
    make_advantage_claims,
    within,
)
from dgkit.data.pacs import load_pacs
from dgkit.errors import InputError
from dgkit.evaluation.calibration import compute_min_cell_size
from dgkit.neural.feature_cache import cached_features
from dgkit.neural.pretrained import DEFAULT_BACKBONE, Pretrained
from dgkit.seeds import spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.pacs.experiment import (
    BY_DOMAIN,
    ERM_WITH_PAIRS,
    ERM_WITH_VIEWS,
    NEAREST_NEIGHBORS,
    SIZES,
    compute_transfer_accuracy,
    make_methods,
    score_classifier,
    score_detector,
)
from dgkit.studies.pacs.tasks import SEARCH_FACTORS, VIEW_AUGMENTATION, make_tasks
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods

# %% [markdown]
# The {term}`scale` sets the number and the size of the images, unless `per_cell` or `pixels` overrides them.

# %%
plan, sizes = Scale(scale, steps, checkpoint_dir), SIZES[scale]
user_methods = import_methods(extra_methods)
for name, value, minimum in (("per_cell", per_cell, 12), ("pixels", pixels, 32)):
    if 0 < value < minimum:
        raise InputError(f"{name} must be 0 or at least {minimum}, not {value}.")
group_size, image_size = per_cell or sizes.group_size, pixels or sizes.pixels

# %% tags=["hide-input"]
min_count = compute_min_cell_size(recall)
if group_size and 3 * int(sizes.validation * group_size + 0.5) < min_count:
    raise InputError(
        f"With per_cell={group_size}, too few images are held out to calibrate "
        f"recall={recall}. Raise per_cell, or lower recall."
    )

# %% [markdown]
# ## Frozen features of the four styles
#
# We pass each image through a frozen **backbone**: a network that was pretrained on other images, and whose weights we do not change. Its features are
# [cached](../images.md), so this is slow only once. Some methods need an augmented {term}`view`, so we also take the features
# of one copy of each image that RandAugment has rotated, translated or recolored.

# %%
load_backbone = partial(Pretrained, backbone or DEFAULT_BACKBONE, data_dir=data_dir)
network = load_backbone()
data = load_pacs(image_size, group_size, data_dir)
features = normalize(cached_features(data.X, network))  # Unit norm for each image.
views = normalize(cached_features(data.X, network, augment=VIEW_AUGMENTATION))
short_names = {name: name.removesuffix("_painting") for name in data.domain_names}

# %% tags=["hide-input"]
if pictures:
    fig, axes = style.subplots(4, 7, height=4.8)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
    for row, domain in zip(axes, short_names, strict=True):
        row[0].set_ylabel(short_names[domain])
        for ax, label in zip(row, np.unique(data.y), strict=True):
            images = data.X[(data.domains == domain) & (data.y == label)]
            ax.imshow(images[0].permute(1, 2, 0))
            ax.set_title(label if ax in axes[0] else "")
    show.figure(fig, "One image of each domain and class, from PACS (Li et al. 2017).")

# %% [markdown]
# To see how the domains differ, we project the features on two principal components. We also train logistic regression on each domain alone, and test it on all four.

# %%
projection = PCA(2, svd_solver="arpack", random_state=0).fit_transform(features)
transfer = compute_transfer_accuracy(features, data.y, data.domains).rename(
    index=short_names, columns=short_names
)

# %% tags=["hide-input", "figure-pacs-transfer"]
fig, (left, right) = style.subplots(1, 2, height=3.7, width_ratios=[1.15, 1])
for index, (domain, name) in enumerate(short_names.items()):
    points = projection[data.domains == domain].T
    left.scatter(*points, s=9, linewidths=0, alpha=0.7, label=name, **style.look(index))
left.set(xlabel="first principal component", ylabel="second", xticks=[], yticks=[])
left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, markerscale=2,
            columnspacing=0.8, handletextpad=0)  # fmt: skip
sns.heatmap(
    transfer, cmap="Blues", vmin=0, vmax=170, annot=True, fmt=".0f", cbar=False, ax=right
)
right.tick_params(rotation=0)
right.set(xlabel="test domain", ylabel="training domain", title="Accuracy (%)")
show.figure(
    fig,
    "Left: every image, projected on the first two principal components of the features. "
    "Right: logistic regression, trained on half the images of one domain and tested on the "
    "other half of each. Chance accuracy is 14%.",
    tolerance=0.03,
)

# %% tags=["remove-input"]
is_diagonal = np.eye(4, dtype=bool)
show.text(
    "These are {images:,} images of {size} × {size} pixels, as {width:,} features of {name}. "
    "Within its training domain, a linear classifier has an accuracy of {in_domain:.0f}%. In "
    "another domain it has {out_of_domain:.0f}%. Three sources should do better than one. How "
    "much better, and does it matter how we use them?",
    images=len(data),
    size=image_size,
    width=network.width,
    name=network.name,
    in_domain=transfer.to_numpy()[is_diagonal].mean(),
    out_of_domain=transfer.to_numpy()[~is_diagonal].mean(),
    tolerance=1,
)

# %% [markdown]
# ## One protocol
#
# The protocol is **leave-one-domain-out**: each domain in turn is the {term}`target <target domain>`. A *task* is one target and one split of the {term}`sources <source domain>`:
#
# 1. Hold out a fraction of each source {term}`(domain, class) group` as the validation set. The rest is the training set.
# 2. Project the features on at most 128 principal components of the training images.
# 3. Each method multiplies one of its {term}`hyperparameters <hyperparameter>` by 1, 0.1, 10, 0.3 and 3, as far as `budget`
#    allows. It keeps the first fit that has the highest validation accuracy. This is **training-domain validation**.
# 4. Only then is it scored on the target.
#
# At book scale every network has one hidden layer of 64 units on these components. Its learning rate and its steps
# are the same for all, and were set so that no method scored poorly on source validation images.
# Here are steps 3 and 4 for logistic regression, by hand and through the library. Its regularization strength `alpha` is $1/C$.

# %%
seeds = spawn_seeds(seed, repeats)
fine_tuned = load_backbone if plan.is_paper else None
tasks = {
    repeat_seed: make_tasks(
        data, features, views, sizes.validation, repeat_seed, fine_tuned
    )
    for repeat_seed in seeds
}
task = tasks[seed]["art_painting"]
X, y, train, valid = task.features, data.y, task.train, task.valid

candidates = [
    LogisticRegression(alpha=1 / factor, max_iter=1000).fit(X[train], y[train])
    for factor in SEARCH_FACTORS[:budget]
]
best = max(candidates, key=lambda model: model.score(X[valid], y[valid]))

estimator = LogisticRegression(max_iter=1000)
selected, _ = task.select_model(estimator, "alpha", budget, seed)
assert np.array_equal(best.predict(X[task.target]), selected.predict(X[task.target]))

# %% [markdown]
# Every method gets the class labels of the same training images, and nothing at all from the target.
# They differ in what else they use.
#
# | Method | Idea | Also uses | Searches |
# |---|---|---|---|
# | Logistic regression, support vector machine (SVM) | pool the sources | nothing | $C$ |
# | ERM | empirical risk minimization with a network | domain labels, to balance its batches | learning rate |
# | [DFDG](../dfdg/method.ipynb); DICA, SCA, MDA, CIDG | a domain-invariant {term}`kernel` projection, then an SVM | domain labels | the weight of invariance |
# | CORAL, IRM, VREx, GroupDRO, DANN | penalize a difference between domains | domain labels | the penalty weight or step size |
# | [MESSI](../messi/routing.ipynb) | {term}`align <alignment>` domains within each of several {term}`experts <mixture of experts>` | domain labels | the penalty weight |
# | [SET-COVER](../setcover/synthetic.ipynb) | {term}`prediction sets <prediction set>` that reach a given {term}`recall` in each domain | domain labels | the initial {term}`Lagrange multiplier` |
# | [LAM](../lam/regularizers.ipynb) | match the {term}`logit` attributions of an image and its view | views | the penalty weight |
# | [SLW](../slw/wild.ipynb) | a {term}`spectral embedding` of the graph that connects an image's views | views, unlabeled images | the weight of the self-supervised edges |
#
# Three of the baselines are new. **IRM** (invariant risk minimization) requires that no domain could lower its {term}`risk` by rescaling the logits. **VREx** (variance risk extrapolation) penalizes the variance of the
# domains' risks, and **GroupDRO** (group distributionally robust optimization) shifts weight to the domain with the highest. [CORAL](../messi/growth.ipynb)
# matches the features' means and covariances, and [DANN](../lam/regularizers.ipynb) trains the features adversarially against a domain classifier.
#
# The methods have the library's defaults, which are not always their authors'. SLW is [the book's variant](../slw/wild.ipynb#the-baselines), with the theorem's loss and
# no fine-tuning by cross-entropy. IRM and VREx warm up without their penalty, where those of the DomainBed benchmark have a weight of 1, and IRM's default weight is 10, where DomainBed's is 100.
# No grid includes a penalty of 0, so compare each penalized method with its unpenalized baseline.
#
# Views can help by themselves, so LAM and SLW each have a control. *ERM with pairs* trains on LAM's
# views, and *ERM with views* on SLW's. SLW's unlabeled {term}`wild data` is just the training images
# again. Its paper draws it partly from the shifted domain, but here that would leak the target.
#
# `extra_methods` adds your classifiers. A dgkit network gets the same backbone and training parameters; any other classifier gets the principal components. The search is over
# the first of `penalty`, `learning_rate`, `C`, `alpha` and `gamma` that it has. With `predict_set` it also enters the table of prediction sets, and with `score_samples` that of novel classes.
#
# `make_methods` returns the estimators of this table, each with the name of the hyperparameter that it searches. `score_classifier` runs steps 3 and 4 for one of them.


# %%
def run_on_targets(methods, score, *arguments):
    """Call score(task, *arguments, method, seed) for each task, method and seed."""

    def bind_tasks(seed):
        return {
            short_names[target]: partial(score, task, *arguments)
            for target, task in tasks[seed].items()
        }

    return run_experiment(methods, bind_tasks, seeds, **plan.get_job_options())


classifiers, detectors = make_methods(plan, recall, workers, user_methods)
results = run_on_targets(classifiers, score_classifier, budget)
runs = to_percent(
    results.dropna(subset="accuracy").dropna(axis=1), ["accuracy", "validation"]
)
sets = to_percent(results.dropna(subset="size"), ["coverage", "min-recall", "empty"])

# %% [markdown]
# ## Accuracy on the target domains

# %% tags=["hide-input", "figure-pacs-accuracy-differences"]
BASELINE, FAMILIES = "logistic regression", ["DFDG", "SET-COVER", "LAM", "MESSI", "SLW"]


def append_target_mean(table, value):
    """Append each method's mean over the four targets, for each seed."""
    means = table.groupby(["method", "seed"], sort=False)[value].mean().reset_index()
    return pd.concat([table, means.assign(target="mean")])


names = runs.method.unique()
differences = pd.DataFrame({name: lead(runs, name, BASELINE) for name in names})
fig, ax = style.subplots(height=5)
style.intervals(ax, differences.melt(var_name="method"), "value", "method")
ax.axvline(0, color=style.GREY, linestyle="--")
ax.set_xlabel("target accuracy, minus that of logistic regression (points)")
for label in ax.get_yticklabels():
    label.set_fontweight("bold" if label.get_text() in FAMILIES else "normal")
show.figure(
    fig,
    "Each method's accuracy minus that of logistic regression, averaged over the four targets, "
    "with 95% confidence intervals over splits. The book's five families are in bold. SET-COVER "
    "predicts its top class.",
    tolerance=0.1,
)

# %% tags=["remove-input"]
show.results(
    append_target_mean(runs, "accuracy"),
    "accuracy",
    "Accuracy (%) on each target: the mean and standard deviation over splits. Hyperparameters "
    "were selected on held-out source images.",
    rows="method",
    columns="target",
    tolerance=3,
)

# %% tags=["remove-input"]
by_method = runs.groupby("method").accuracy.mean()
by_target = runs.groupby("target").accuracy.mean()
baseline_runs = runs[runs.method == BASELINE]
best_method = by_method.drop(BASELINE).idxmax()
show.text(
    "Logistic regression scores {validation:.1f}% on held-out images of its sources, and "
    "{target:.1f}% on the target domain. That generalization gap is what the other methods aim "
    "to reduce. The best of them, {best}, differs from it by {gain:+z.1f} points, and as the "
    "maximum of {count} estimates that is biased upward. The methods span {method_range:.0f} "
    "points, while the easiest target, {easiest}, and the hardest, {hardest}, differ by "
    "{target_range:.0f}.",
    validation=baseline_runs.validation.mean(),
    target=baseline_runs.accuracy.mean(),
    best=best_method,
    gain=by_method[best_method] - by_method[BASELINE],
    count=len(names) - 1,
    method_range=np.ptp(by_method),
    easiest=by_target.idxmax(),
    hardest=by_target.idxmin(),
    target_range=np.ptp(by_target),
    tolerance=2,
)

# %% [markdown]
# Read the small differences in [](#figure-pacs-accuracy-differences) with care. The confidence intervals cover the split and the training, but not the choice of
# images, which is the same in every repeat. And on frozen features a method can only reweight what the
# backbone already extracts. It cannot make the backbone sensitive to the outlines of a sketch. If MDA and CIDG tie exactly, that is no
# error: while their invariance terms are weak, both reduce to the same kernel discriminant analysis.
#
# ## Prediction sets
#
# Now we allow a **prediction set** of several classes, and require that it contain the true class for a fraction `recall`
# of each class's images, the {term}`target recall`. The lowest such fraction among the classes is the *min-recall*. Pooled {term}`conformal prediction` and {term}`robust conformal` {term}`calibrate <calibration>` thresholds for the ERM that we just selected, using the
# validation images again. SET-COVER checks its own thresholds on them too. Calibration *by domain* trains three more networks, each
# without one source, to see what the scores of an unseen domain look like; a fourth, trained on all the source images, then predicts.

# %% tags=["hide-input"]
fig, axes = style.subplots(1, 2, height=3.3, sharey=True)
for ax, value in zip(axes, ["min-recall", "size"], strict=True):
    for index, name in enumerate(short_names.values()):
        options = {"offset": 0.17 * (index - 1.5), "label": name, **style.look(index)}
        style.intervals(ax, sets[sets.target == name], value, "method", **options)
axes[0].axvline(100 * recall, color=style.GREY, linestyle="--")
axes[0].set(xlabel="min-recall over the classes (%)", xlim=(-2, 102))
axes[1].set(xlabel="mean set size, of 7 classes", xlim=(0, 7.1))
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
show.figure(
    fig,
    "The prediction sets on each target, with 95% confidence intervals over splits. The dashed "
    "line is the target recall.",
    tolerance=0.1,
)

# %% tags=["remove-input"]
set_metrics = ["coverage", "min-recall", "size", "empty"]
summary = sets.groupby("method", sort=False)[set_metrics].mean()
show.table(
    summary,
    "sets",
    "Means over targets and splits. Coverage is the percentage of images whose set contains "
    "their class, and min-recall is its minimum over the classes. The last columns are the set "
    "size and the percentage of empty sets.",
    tolerance=4,
)
show.text(
    "The target recall is {recall:.0f}%. On a new domain, the min-recall of ERM's single "
    "prediction is {erm:.0f}%, and that of SET-COVER {cover:.0f}%, with a set size of "
    "{cover_size:.1f}. Calibrating by domain gives {domain:.0f}% with {domain_size:.1f}. A "
    "shortfall here violates no guarantee. Even for i.i.d. domains, three sources "
    "[guarantee](../setcover/gaussian.ipynb) only that a given class misses the target recall in "
    "at most one new domain in four. And these domains were not sampled at random.",
    recall=100 * recall,
    erm=summary["min-recall"]["ERM"],
    cover=summary["min-recall"]["SET-COVER"],
    cover_size=summary["size"]["SET-COVER"],
    domain=summary["min-recall"][BY_DOMAIN],
    domain_size=summary["size"][BY_DOMAIN],
    tolerance=4,
)

# %% [markdown]
# ## Detecting a novel class
#
# SLW was made for one more task, {term}`out-of-distribution detection`. We remove the labels of the class `novel`, and train again on
# the other six. Its source images stay in the wild data, which SLW and its baseline SCONE both use. The other two
# methods see them only through the principal components. *Nearest neighbors* trains nothing: its score is the negative distance from an image
# to its tenth nearest labeled one.
#
# On the target, each method must give the six known classes a higher **in-distribution score** than the seventh. That is
# hard, because in a new domain *every* image is out of distribution. No method knows which images are novel, so each
# still selects its hyperparameter by accuracy on the known classes.

# %%
novelty = run_on_targets(detectors, score_detector, budget, novel)
novelty = to_percent(novelty, ["AUROC"])

# %% tags=["remove-input"]
show.results(
    append_target_mean(novelty, "AUROC"),
    "novelty",
    "AUROC (%) on each target: the probability that an image of a known class has a higher "
    f"in-distribution score than one of the class {novel}. Chance is 50. Means and standard "
    "deviations over splits.",
    rows="method",
    columns="target",
    value="AUROC",
    tolerance=8,
)
show.text(
    "Averaged over the targets, SLW's AUROC differs by {views:+z.1f} points from that of the "
    "network with the same views but no unlabeled images, and by {neighbors:+z.1f} from that of "
    "nearest neighbors.",
    views=lead(novelty, "SLW", ERM_WITH_VIEWS, "AUROC").mean(),
    neighbors=lead(novelty, "SLW", NEAREST_NEIGHBORS, "AUROC").mean(),
    tolerance=3,
)

# %% [markdown]
# ## Claims
#
# Frozen features are not the setting in which the neural methods were published, so these claims are
# the book's own, and say what the methods do *here*. The replications of [MESSI](../messi/replication.ipynb) and
# [LAM](../lam/replication.ipynb) use all of PACS. With `scale = "paper"` the same code reads all 9,991 images at 224
# pixels, and every network fine-tunes the whole backbone with the defaults of DomainBed ([Gulrajani and Lopez-Paz
# 2021](../references.md)): Adam at a learning rate of 0.00005, 5,000 steps, 32 images from each source, and random crops, flips and color jitter.
# That is nearly 200 fits for each repeat, so it needs a GPU; see [paper scale](../paper-scale.md#all-five-families-on-pacs). The other methods keep their frozen features.

# %% tags=["remove-input"]
is_changed = bool(per_cell or pixels or network.name != DEFAULT_BACKBONE)
scope = plan.get_scope("reconstructed", changed=is_changed or not plan.is_paper)
book_fields = {"where": "This book", "scope": scope}


def make_accuracy_claim(statement, method, baseline, published, **options):
    return Claim(
        statement=statement,
        published=published,
        measure=f"target accuracy of {method} minus that of {baseline}, in points",
        values=lead(runs, method, baseline),
        region=above(0),
        margin=1,
        paper=method if method in FAMILIES else "",
        tolerance=1,
        **book_fields | options,
    )


min_recall = sets.pivot_table("min-recall", "seed", "method")
full_scale_fields = {"scope": "not run"}
if scope == "reconstructed":
    full_scale_fields = {
        "scope": scope,
        "measure": "ERM's accuracy over the four targets, in percent",
        "values": runs[runs.method == "ERM"].groupby("seed").accuracy.mean(),
        "region": within(2, of=85.5),
    }
show.claims(
    Claim(
        statement="On PACS, no method beats logistic regression by more than two points.",
        published="the figure of accuracy differences",
        measure="target accuracy of the method with the best mean, minus that of logistic regression, in points",
        values=differences[best_method],
        region=at_most(2),
        tolerance=1,
        **book_fields,
    ),
    make_accuracy_claim(
        "On PACS, DFDG beats an SVM.",
        "DFDG",
        "SVM",
        "its paper reports such a gain on other images",
    ),
    make_accuracy_claim(
        "On PACS, CORAL beats ERM.", "CORAL", "ERM", "DomainBed has 86.2 against 85.5"
    ),
    make_accuracy_claim(
        "On PACS, MESSI beats ERM.",
        "MESSI",
        "ERM",
        "its paper reports such a gain with a fine-tuned DeiT-S",
    ),
    make_accuracy_claim(
        "On PACS, LAM beats augmentation alone.",
        "LAM",
        ERM_WITH_PAIRS,
        "as on digits with targeted pairs",
    ),
    make_accuracy_claim(
        "On PACS, LAM beats DANN.",
        "LAM",
        "DANN",
        "LAM's authors report that consistency regularization beats distribution matching on PACS",
        note="This DANN aligns domains and gets no views, so part of the difference is due to the views.",
    ),
    make_accuracy_claim(
        "On PACS, SLW classifies better than ERM with its views.",
        "SLW",
        ERM_WITH_VIEWS,
        "the control for its views",
    ),
    Claim(
        statement="Three source domains are enough for SET-COVER to reach its target recall in a fourth.",
        published="the theory requires many domains",
        measure="min-recall, averaged over the targets, in percent",
        values=min_recall["SET-COVER"],
        region=at_least(100 * recall),
        paper="SET-COVER",
        tolerance=4,
        **book_fields,
    ),
    Claim(
        statement="On PACS, calibrating by domain gives a higher min-recall than calibrating on held-out images.",
        published="as for new people in the chapter on real domains",
        measure="the gain in min-recall, in points",
        values=min_recall[BY_DOMAIN] - min_recall["robust conformal"],
        region=above(0),
        margin=1,
        paper="SET-COVER",
        tolerance=4,
        note="The two have the same target recall, but their sets may differ in size, and calibrating by domain also trains on the held-out images.",
        **book_fields,
    ),
    Claim(
        statement="Unlabeled source images help SLW to detect a novel class in a new domain.",
        published="its paper's unlabeled images include the shifted domain",
        measure=f"AUROC of SLW minus that of {ERM_WITH_VIEWS}, in points",
        values=lead(novelty, "SLW", ERM_WITH_VIEWS, "AUROC"),
        region=above(0),
        margin=1,
        paper="SLW",
        tolerance=3,
        **book_fields,
    ),
    Claim(
        statement="Fine-tuned on all of PACS, ERM reaches DomainBed's accuracy.",
        where="This book",
        published="DomainBed has 85.5%",
        note="DomainBed searches more hyperparameters, and its ResNet-50 has other ImageNet weights.",
        **full_scale_fields,
    ),
    *make_advantage_claims(runs, user_methods, BASELINE),
    data="real",
)

# %% [markdown]
# ## Which method, when
#
# This guide gathers what the book's chapters found with their default parameters. They are small experiments,
# so let it order your list of things to try, and not decide for you.
#
# **Start in the same way every time.** Hold out whole domains, and [choose nothing on them](../foundations/shift.ipynb).
# Find the best features you can, and fit logistic regression and an SVM. On PACS the choice of target
# mattered most, then the backbone ([](#practice-pacs-exercise-3)), and the method least. Then find your situation below.
#
# **You can change an input so that only its {term}`spurious features <spurious feature>` change.** Train on such {term}`pairs <semantic sharing pair>`, and then add LAM.
# Targeted pairs gave [a very large gain](../lam/regularizers.ipynb) on digits, and LAM added a little.
# Here generic pairs alone did not help, and LAM again added a little. Generic pairs on digits missed the spurious feature, and the search
# mostly preferred no penalty at all. LAM was never clearly the best of the penalties, and [on CIFAR-10](../lam/replication.ipynb) the others did better, so compare them. If you can build pairs, spend your effort on them first.
#
# **A missed class is costly, and a prediction set is acceptable.** Use conformal sets, [calibrated by domain](../setcover/calibration.ipynb).
# They wrap any classifier. Compared with calibration on held-out samples, they covered more [new people](../setcover/real.ipynb), with larger
# sets, and had a higher min-recall on PACS. SET-COVER's sets were not clearly smaller on [synthetic data](../setcover/synthetic.ipynb), and under
# its authors' protocol they were [larger at the same pass rate](../setcover/replication.ipynb). They were clearly smaller only for new people, with the book's training.
# Either needs many sources: with three, the min-recall of both was well below the target on average.
#
# **Novel classes will occur, and your unlabeled data already holds some.** Try SLW, beside SCONE and WOODS.
# Novel images in the wild data [helped SLW to reject them](../slw/wild.ipynb), and neither baseline was clearly worse at that.
# Keep its embedding frozen, since after fine-tuning it detected worse than SCONE, and check how many {term}`covariate-shifted <covariate shift>` images it rejects.
# Do not expect it to raise accuracy: here it was not clearly better than ERM with the same views.
#
# **You have a few thousand samples of good features.** Try the kernel projections; each fit takes moments.
# DFDG can drop a feature [on which the sources disagree](../dfdg/method.ipynb). But it did not beat an SVM on
# [Office+Caltech's SURF features](../dfdg/images.ipynb), and lost to it here. On [the paper's deep features](../dfdg/replication.ipynb) it was not clearly different from the SVM.
# With far more samples, DFDG is the only kernel projection whose exact solution [still fits in memory](speed.ipynb).
#
# **You will see the new domain's unlabeled samples together, and its class proportions are like a source's.** Add the {term}`product kernel`.
# Without it, DFDG's advantage on [synthetic data](../dfdg/synthetic.ipynb) was gone. It uses the target's inputs, so it is excluded here.
#
# **You suspect that subsets of domains have different predictive features.** Do not align them all: one globally aligned head
# [can suffer](../messi/routing.ipynb) then, where plain training did not. If you know the subsets, align only within them, with that chapter's product weights.
# MESSI's router did not find planted subsets,
# and MESSI beat neither [CORAL on digits](../messi/growth.ipynb) nor ERM here. Nor did it with [a transformer's last block trained](../messi/replication.ipynb). Its paper trains the whole network.
#
# **You have domain labels and nothing else.** Keep the baseline classifier.
# CORAL, IRM, VREx, GroupDRO and DANN are cheap to try, but here none moved accuracy by as much as the noise.
# If you can get a source that resembles the target, [](#figure-pacs-transfer) shows what it is worth.
#
# To put the same questions to your own table or image directory, go on to [your own data](own-data.ipynb).
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How large must a difference be?
#
# Two classifiers are tested on the same $n$ images. On a fraction $d$ of images, just one of them is right.
# Show that if they are equally good, the difference between their accuracies has standard deviation
# $\sqrt{d/n}$. What is that for 1,120 images and $d = 0.1$? Would more `repeats` shrink it?

# %% [markdown] tags=["solution"]
# Each image adds $+1/n$, $-1/n$ or 0 to the difference, with probabilities $d/2$, $d/2$ and $1 - d$. Its variance
# is $d/n^2$, and $n$ independent images give $d/n$. That is a standard deviation of 0.9 points, so a difference
# under two points could be sampling error. More repeats average out the variance due to training, but not that due to
# the test set, which never changes.

# %% [markdown] tags=["exercise"]
# ### 2. Let validation choose the method
#
# In practice you would choose the *method* on the sources too. The table `runs` has a row for each `method`,
# `target` and `seed`, with its `validation` score and its target `accuracy`. For each target and seed, take the first
# row with the best validation score. Set `validated` to the mean accuracy of those rows. Then set `oracle` to the same mean when the
# choice uses the target accuracy. How do they compare with logistic regression?

# %% tags=["exercise"]
validated = oracle = 0.0  # Replace these.

# %% tags=["solution"]
by_task = runs.groupby(["target", "seed"])
validated = runs.accuracy[by_task.validation.idxmax()].mean()
oracle = by_task.accuracy.max().mean()
show.text(
    "Selection by validation gets {validated:.1f}%, the oracle {oracle:.1f}%, and "
    "logistic regression {baseline:.1f}%. Only the first and the last are "
    "attainable without target labels.",
    validated=validated,
    oracle=oracle,
    baseline=runs.accuracy[runs.method == "logistic regression"].mean(),
    tolerance=2,
)

# %% tags=["check"]
for actual, column in ((validated, "validation"), (oracle, "accuracy")):
    ranked = runs.sort_values(column, ascending=False, kind="stable")
    expected = ranked.drop_duplicates(["target", "seed"]).accuracy.mean()
    assert np.isclose(actual, expected), (
        f"Select one row for each target and seed by its {column}, then average."
    )

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `backbone = "facebook/dinov2-small"`, and `budget = 1` and `repeats = 2` to save time. DINOv2 is a transformer of about
# ResNet-50's size, which learned from far more images, without labels. Which will move accuracy more: this change of backbone, or the best change
# of method in [](#practice-pacs-table-accuracy)?

# %% [markdown] tags=["solution"]
# The backbone. Even the worst method on DINOv2's features beats the best one on ResNet-50's. But ask what a
# pretrained network has seen. If its images included cartoons and sketches, then the target is new only to
# the small classifier on top. Photographs are probably the easiest target for that very reason.

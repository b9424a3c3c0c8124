# %% [markdown]
# # DFDG shows no gain over an SVM on SURF image features
#
# A backpack on a shop's white background, a backpack under an office lamp, and a backpack
# through a cheap webcam are the same object to you. To a classifier they are three
# *class-conditional distributions*: one class, in three {term}`domains <domain>`. Does [DFDG](method.ipynb) generalize from some cameras to another, and
# does it do so better than a standard support vector machine (SVM)?
#
# This is the protocol of the paper's Section 5.2 and Table 3. The paper represents each image by DeCAF6 features, the activations of a layer of a
# convolutional network, and [the replication](replication.ipynb) tests its result on deep features. Here we ask whether the result carries over to the same 2,533 images as
# SURF features: a histogram over 800 *visual words*, which are clusters of local image descriptors. These are much weaker, and the paper says nothing
# about them, so the claims on them are the book's. The parameter
# `features` switches to DeCAF6, or to the paper's other two data sets, VLCS and Terra Incognita. The parameter `data` runs
# the chapter on your own table or image directory, and `extra_methods` adds your own classifiers.

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from dgkit import DFDG, SVM, SourceSearch
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, make_advantage_claims, within
from dgkit.evaluation import validation_mask
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.dfdg.methods import (
    EIGENVALUE_FRACTIONS,
    GAMMAS,
    make_extra_searches,
    make_kernel_searches,
)
from dgkit.studies.dfdg.tasks import (
    PUBLISHED,
    bind_tasks,
    load_image_tasks,
    make_standardized_pipeline,
    make_user_tasks,
)
from dgkit.studies.protocol import fit_seeded, score_model
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import load_user_data

# %% tags=["parameters"]
seed: int = 0  # Seed of the splits and the searches.
repeats: int = 5  # Number of training/validation splits; the paper has 5.
scale: str = "book"  # Search a subset of each published grid, or all of it.
budget: int = 16  # Maximum number of hyperparameter candidates at book scale.

# "auto" is surf at book scale and decaf6 at paper scale. For vlcs and terra you need
# your own files; see the data page.
features: str = "auto"  # The data set and its features.

kernel: str = "product"  # The paper's product kernel, or the Gaussian kernel.

# Separate several with commas.
extra_methods: str = ""  # Your own classifiers, as package.module:Class.

# It replaces `features`. An image directory has the layout domain/class/image.
data: str = ""  # The path of your own table or image directory.

label: str = ""  # The label column of your table.
domain: str = ""  # The domain column of your table.

# If empty, DGKIT_DATA is read, and then the download cache.
data_dir: str = ""  # Directory of the public data sets.

# If empty, they are stored in dgkit's cache directory.
checkpoint_dir: str = ""  # Directory of finished fits, from which a run resumes.

# Each holds its own copy of the data in memory.
workers: int = 0  # Number of parallel fits; 0 is one for each core.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/images",
    globals(),
    seed=(0, 1000000),
    repeats=(1, 50),
    scale=["book", "paper"],
    budget=(1, 10000),
    features=["auto", "surf", "decaf6", "vlcs", "terra"],
    kernel=["product", "gaussian"],
    workers=(0, 256),
)

# %% [markdown]
# ## How different are the domains?
#
# Before we try to correct a domain shift, let us measure it. Office+Caltech has four domains: product images from
# **A**mazon, images from **C**altech-256, and office objects through a **D**SLR camera and a **W**ebcam. We train
# an SVM on one domain and test it on each of them. The code first loads the images, and the *tasks*, which say what to hold out.

# %%
seeds = spawn_seeds(seed, repeats)
job_options = Scale(scale, checkpoint_dir=checkpoint_dir).get_job_options(workers)
extra_searches = make_extra_searches(extra_methods, scale, budget, kernel)
if data:
    user_data, notes = load_user_data(data, label, domain)
    feature_set, hold_outs = "user-provided", make_user_tasks(user_data, seed)
else:
    default_features = {"book": "surf", "paper": "decaf6"}[scale]
    feature_set = default_features if features == "auto" else features
    hold_outs = load_image_tasks(feature_set, data_dir)
    if (feature_set, scale) == ("surf", "book"):
        hold_outs = {name: hold_outs[name] for name in ("A", "A,C")}
first_task = next(iter(hold_outs))
dataset, first_held_out = hold_outs[first_task]


def compute_transfer_accuracies(dataset):
    """Return accuracies (%), with training domains as rows and test domains as columns."""
    is_test = validation_mask(dataset.y, dataset.domains, random_state=seed)
    test, accuracies = dataset[is_test], {}
    for name in dataset.domain_names:
        train = dataset[~is_test & (dataset.domains == name)]
        is_correct = SVM(C=10).fit(train.X, train.y).predict(test.X) == test.y
        accuracies[name] = 100 * pd.Series(is_correct).groupby(test.domains).mean()
    return pd.DataFrame(accuracies).T


transfer_accuracies = None if data else compute_transfer_accuracies(dataset)


# %% tags=["hide-input"]
def show_transfer_matrix(dataset, accuracies):
    names = dataset.domain_names
    fig, (left, right) = style.subplots(1, 2, height=3.2, width_ratios=[1, 1.5])
    left.barh(names, dataset.counts().sum(axis=1), color=style.GREY)
    left.set(xlabel="images", ylim=(len(names) - 0.5, -0.5))
    options = {"annot": True, "fmt": ".0f", "cmap": "Blues", "cbar": False}
    sns.heatmap(accuracies, vmin=0, vmax=100, ax=right, **options)
    right.tick_params(axis="y", rotation=0)
    right.set(xlabel="test domain", ylabel="training domain", title="SVM accuracy (%)")
    show.figure(
        fig,
        "Left: the sample size of each domain. Right: an SVM trained on one domain and tested "
        "on held-out images of each. The lower accuracy off the diagonal is the cost of the "
        "domain shift.",
    )


if data:
    show.text(
        "This run uses your data, so the figure of Office+Caltech and the comparisons with the "
        "published tables are skipped. The text still describes Office+Caltech."
    )
    for note in notes:
        show.text("{note}", note=note)
    task_summary = pd.DataFrame(
        [
            (name, ", ".join(map(str, held_out)), np.isin(dataset.domains, held_out).sum())
            for name, (_, held_out) in hold_outs.items()
        ],
        columns=["task", "target domains", "samples"],
    )
    show.table(task_summary, "tasks", "The domains that each task holds out.")
else:
    show_transfer_matrix(dataset, transfer_accuracies)

# %% [markdown]
# ## The protocol
#
# Each task holds out one or two domains as the {term}`target <target domain>`, and is named by their initials. On SURF at {term}`book scale <scale>` we run two of the paper's six: task A has three {term}`sources <source domain>`, and task A,C has only the two small ones, D and W. From every {term}`(domain, class) group` of the sources, 30% of the
# samples form the validation set, and each method selects its {term}`hyperparameters <hyperparameter>` by its accuracy on them. This is *training-domain validation*. Only then is
# it scored on the target. Here is the whole protocol for one method and one task. `n_components` is the feature dimension $q$. A value below 1 is a
# fraction: keep the leading eigenvectors whose eigenvalues make up that fraction of the sum.

# %%
sources, target = dataset.hold_out(*first_held_out)
search = SourceSearch(
    DFDG(standardization="cov", kernel=kernel, classifier="1nn"),
    {"gamma": GAMMAS, "n_components": EIGENVALUE_FRACTIONS},
    refit=False,  # The authors' code refits on all source samples; this does not.
    scoring="accuracy",
    random_state=seed,
)
search.fit(sources.X, sources.y, domains=sources.domains, groups=sources.groups)
target_accuracy = search.score(target.X, target.y, domains=target.domains)

# %% tags=["remove-input"]
show.text(
    "The search evaluated {count} hyperparameter candidates with one pass over the data. The "
    "best reached {validation:.1f}% on the validation set, and {test:.1f}% on the target, "
    "{task}.",
    count=len(search.results_),
    validation=100 * search.best_score_,
    test=100 * target_accuracy,
    task=first_task,
    tolerance=0.9,
)

# %% [markdown]
# Why does `score` take `domains`? As in the paper, we use the {term}`product kernel` (the paper's eq. 24) by default, and it estimates a new
# domain's marginal distribution from that domain's unlabeled images. No target label is used, and no target image during training.
#
# The ten methods are those of [the previous chapter](synthetic.ipynb#four-earlier-projections): k-NN (k nearest neighbors), the SVM, four earlier kernel projections, and
# DFDG standardized by {term}`Eig` or {term}`Cov`, each followed by an SVM or by 1-NN.
#
# At paper scale each searches its whole published grid. These range from 10 candidates to
# many thousands, so a random subset of 16 would cover the SVM's far better than DFDG's. At book scale we therefore reduce every grid to 16 candidates, and search it in full;
# k-NN has only 10. We keep published values from the region that a random search of the whole grid selected most often, by validation accuracy on the six SURF tasks.
# For $q$ those are the two largest. A smaller `budget` samples these grids, and a larger one samples the published grids.
# On Terra Incognita, the baseline is empirical risk minimization ({term}`ERM`).

# %%
knn_grid = {"gamma": [0.01, 0.1, 0.5, 1, 5, 20, 50, 100]}
projection_grids = {
    "DICA": {"lam": [0.001, 0.01, 0.1, 1], "epsilon": [0.001, 1000]},
    "SCA": {"beta": [0.1, 0.5], "delta": [0.01, 1, 100, 1e5]},
    "MDA": {"beta": [0.3, 0.7], "alpha": [1e4, 1e5], "gamma": [10, 1e5]},
    "CIDG": {"beta": [0.1], "delta": [10, 1000], "sigma": [10, 100], "gamma": [0.1, 100]},
    "Eig SVM": {"gamma": [0.01, 2], "classifier__C": [1, 10], "bandwidth_scale": [5, 100]},
    "Cov SVM": {"gamma": [3, 100], "classifier__C": [1, 10], "bandwidth_scale": [1, 5]},
    "Eig 1-NN": knn_grid,
    "Cov 1-NN": knn_grid,
}
methods = make_kernel_searches(EIGENVALUE_FRACTIONS, scale, budget, kernel)
if scale == "book" and budget <= 16:
    methods["SVM"].grid = {"C": [2, 5, 10, 20], "bandwidth_scale": [0.5, 1, 5, 10]}
    for name, grid in projection_grids.items():
        methods[name].grid = grid | {"n_components": EIGENVALUE_FRACTIONS[-2:]}
if feature_set == "terra":  # Refitting the network's last layer approximates ERM.
    methods["ERM"] = make_standardized_pipeline(LogisticRegression(max_iter=1000))

tasks = bind_tasks(hold_outs)
runs = to_percent(run_experiment(methods | extra_searches, tasks, seeds, **job_options))

# %% tags=["remove-input"]
titles = {"surf": "SURF", "decaf6": "DeCAF6", "vlcs": "VLCS", "terra": "Terra Incognita"}
feature_name = titles.get(feature_set, feature_set)
show.results(
    runs,
    "accuracy",
    f"Target accuracy (%) on the {feature_name} features, as mean ± standard deviation over the "
    "splits. Each column is a task, named after its target domains.",
    rows="method",
    columns="target",
    tolerance=1.5,
)

# %% [markdown]
# ## Who beats the SVM?
#
# In [](#dfdg-images-table-accuracy), accuracy varies more between tasks than between methods, which hides the comparison. So we take *paired differences*: we subtract
# the SVM's accuracy on the same task and split, and average over the tasks. The library's `lead` does that for each split.

# %%
baseline = "ERM" if feature_set == "terra" else "SVM"
published = None if data else PUBLISHED[feature_set][list(hold_outs)]
compared = [name for name in (methods if data else published.index) if name != baseline]
differences = pd.DataFrame(
    {name: lead(runs, name, over=baseline) for name in [*compared, *extra_searches]}
).melt(var_name="method")

# %% tags=["hide-input"]
fig, ax = style.subplots(height=3.8)
style.intervals(ax, differences, "value", "method", label=f"this run ({feature_name})")
if not data:
    published_differences = (published - published.loc[baseline]).mean(axis=1)[compared]
    ax.plot(
        published_differences,
        range(len(compared)),
        linestyle="",
        label="published, with the paper's features",
        **style.look(1),
    )
ax.axvline(0, color=style.BLACK, linewidth=1)
ax.set_xlabel(f"accuracy minus that of {baseline}, in points, averaged over the tasks")
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    f"Each method's paired difference from {baseline}, with 95% confidence intervals over the "
    "splits. Right of the line, the method is more accurate.",
    tolerance=0.03,
)

# %% tags=["remove-input"]
mean_accuracy = runs.groupby("method").accuracy.mean()
svm_variants, knn_variants = ["Eig SVM", "Cov SVM"], ["Eig 1-NN", "Cov 1-NN"]
dfdg_variants = svm_variants + knn_variants
show.text(
    "{best_method} has the highest mean accuracy, {best:.1f}%. The best variant of DFDG is "
    "{variant}, which differs from the SVM by {difference:+z.1f} points. Within DFDG, replacing "
    "the 1-NN classifier by an SVM changes the accuracy by {svm_gain:+z.1f} points.",
    best_method=mean_accuracy.idxmax(),
    best=mean_accuracy.max(),
    variant=mean_accuracy[dfdg_variants].idxmax(),
    difference=mean_accuracy[dfdg_variants].max() - mean_accuracy["SVM"],
    svm_gain=mean_accuracy[svm_variants].mean() - mean_accuracy[knn_variants].mean(),
    tolerance=0.7,
)

# %% tags=["remove-input"]
if not data:
    show.table(
        published,
        "published",
        "The published accuracies (%) on the same tasks, with the paper's own features.",
    )

# %% [markdown]
# ## Shuffle the domain labels
#
# DFDG assumes that the domain labels carry information about the shift. If it uses them,
# it should be less accurate when we permute them among the source samples. We use the Gaussian kernel here, so
# that the labels enter only through $F$ and $Q$, the matrices of the cross-class and the cross-domain discrepancy in [](#dfdg-discrepancy-matrices). Kernel principal component
# analysis (PCA), which uses neither class nor domain labels, is the unsupervised baseline.


# %%
def score_control(dataset, held_out, control, seed):
    method, shuffle_domains = control
    sources, target = dataset.hold_out(*held_out)
    if shuffle_domains:
        rng = np.random.default_rng(derive_seed(seed, "domain permutation"))
        sources = replace(sources, domains=rng.permutation(sources.domains))
    return score_model(fit_seeded(method, sources, seed), target)


make_search = partial(SourceSearch, refit=False, scoring="accuracy")
dfdg = make_search(DFDG("cov", classifier="svm"), {"gamma": GAMMAS[::2]})
h = search.best_estimator_.bandwidth_
pca = KernelPCA(kernel="rbf", gamma=1 / h, eigen_solver="randomized", n_components=27)
controls = {
    "DFDG, true domains": (dfdg, False),
    "DFDG, shuffled domains": (dfdg, True),
    "kernel PCA": (make_search(make_pipeline(pca, SVM()), {"svm__C": [1]}), False),
}
control_task = {first_task: partial(score_control, dataset, first_held_out)}
control_runs = to_percent(run_experiment(controls, control_task, seeds, **job_options))

# %% tags=["remove-input"]
show.results(
    control_runs,
    "control",
    "Target accuracy (%) of DFDG-Cov with true and with shuffled domain labels, and of 27 kernel "
    "principal components. Each is followed by an SVM.",
    rows="method",
    columns="target",
    tolerance=1,
)

# %% [markdown]
# ## Claims
#
# A {term}`verdict` on SURF features is the book's, and says nothing about the paper's table: with weak features,
# more depends on the classifier. The confidence intervals cover the randomness of the split. They do not
# cover the sampling of the images, which are the same in every run.
#
# The claims marked *not run* are those that this chapter tests when you give it the paper's features. For Office+Caltech on deep features, see
# [the replication](replication.ipynb).

# %% tags=["remove-input"]
is_paper_task = kernel == "product" and feature_set in ("decaf6", "vlcs", "terra")
is_published_protocol = is_paper_task and scale == "paper" and repeats >= 5
by_task = runs.pivot_table("accuracy", ["seed", "target"], "method")[list(methods)]
by_seed = by_task.groupby("seed").mean()
win_fraction = by_task.idxmax(axis=1).isin(dfdg_variants).groupby("seed").mean()
note = f"On {len(hold_outs)} tasks, with the {kernel} kernel" + (
    f" and at most {budget:,} hyperparameter candidates each." if scale == "book" else "."
)
paper_table = "DFDG, Table 4" if feature_set == "terra" else "DFDG, Table 3"
shared_fields = {
    "where": paper_table if is_paper_task else "This book",
    "scope": "as published" if is_published_protocol else "reduced",
    "note": note,
    "tolerance": 0.7,
}
earlier_methods = ["DICA", "SCA", "MDA", "CIDG"]


def make_comparison_claim(statement, measure, names, baseline_names):
    size = None
    if is_paper_task and set(baseline_names) <= set(published.index):
        means = published.mean(axis=1)
        size = means[names].mean() - means[baseline_names].mean()
    return Claim(
        statement=statement,
        published=f"by {size:.1f} points" if size else "no such comparison",
        measure=measure,
        values=by_seed[names].mean(axis=1) - by_seed[baseline_names].mean(axis=1),
        region=above(0),
        margin=1,
        published_size=size,
        **shared_fields,
    )


def make_table_claim(name, values, region, **fields):
    """Return a claim about the features `name`, which is not run on any others."""
    if name != feature_set or not is_paper_task or np.isnan(values).any():
        options = f"-p scale paper -p features {name}"
        note = f"Run with {options}, which needs the paper's features."
        return Claim(**fields, scope="not run", note=note)
    return Claim(**shared_fields | fields, values=values, region=region)


def make_reproduction_claims(name, title, table, supplement_table, published_std):
    published_mean = PUBLISHED[name].loc[dfdg_variants].mean(axis=None)
    accuracy_claim = make_table_claim(
        name,
        by_seed[dfdg_variants].mean(axis=1),
        within(3, of=round(published_mean, 1)),
        statement=f"DFDG reaches its published accuracy on {title}.",
        where=f"DFDG, Table {table}",
        published=f"{published_mean:.1f}% on average over its four variants",
        measure="the same average",
    )
    deviation_claim = make_table_claim(
        name,
        by_task[dfdg_variants].groupby("target").std().mean(axis=None),
        within(0.5, of=published_std),
        statement=f"On {title}, DFDG varies between splits as much as published.",
        where=f"DFDG, Table {supplement_table}",
        published=f"a standard deviation of {published_std} points, on average over its "
        "variants and the tasks",
        measure="the same average",
    )
    return accuracy_claim, deviation_claim


def make_terra_claim():
    fields = {
        "statement": "On Terra Incognita, DFDG improves on the network whose features it uses.",
        "where": "DFDG, Table 4",
        "published": "by 0.8 points with 1-NN, and 1.7 with an SVM",
    }
    if feature_set != "terra" or not is_paper_task:
        return make_table_claim("terra", None, None, **fields)
    erm_note = f"{note} A logistic regression on the features stands for ERM."
    return Claim(
        **shared_fields | fields | {"scope": "reconstructed", "note": erm_note},
        measure="the mean accuracy of its four variants minus that of ERM, in points",
        values=by_seed[dfdg_variants].mean(axis=1) - by_seed["ERM"],
        region=above(0),
        margin=1,
    )


published_wins = "on all 4 tasks" if feature_set == "terra" else "on 11 of its 16 tasks"
control_fields = {"where": "This book", "note": f"On task {first_task}.", "tolerance": 1}
decaf_claims = make_reproduction_claims(
    "decaf6", "Office+Caltech with DeCAF6", 3, "S5", 0.7
)
table_claims = [
    *(
        decaf_claims if feature_set == "decaf6" else []
    ),  # The replication has these features.
    *make_reproduction_claims("vlcs", "VLCS", 3, "S6", 0.9),
    *make_reproduction_claims("terra", "Terra Incognita", 4, "S7", 1.1),
    make_terra_claim(),
]
show.claims(
    *(
        make_comparison_claim(
            f"On the {feature_name} features, DFDG's {name} beats {baseline_name}.",
            "the difference in accuracy, in points, averaged over the tasks",
            [name],
            [baseline_name],
        )
        for name, baseline_name in [
            ("Cov SVM", "SVM"),
            ("Eig SVM", "SVM"),
            ("Eig 1-NN", "k-NN"),
        ]
    ),
    make_comparison_claim(
        f"On the {feature_name} features, DFDG with an SVM beats the earlier projections.",
        "the mean of Eig SVM and Cov SVM minus that of DICA, SCA, MDA and CIDG",
        svm_variants,
        earlier_methods,
    ),
    Claim(
        statement=f"On the {feature_name} features, some variant of DFDG is the best method "
        "on most tasks.",
        published=published_wins if is_paper_task else "no such comparison",
        measure="the fraction of tasks on which it is the best of the paper's methods",
        values=win_fraction,
        region=above(0.5),
        **shared_fields | {"tolerance": 0.1},
    ),
    Claim(
        statement="DFDG does better with true domain labels than with shuffled ones.",
        published="a control for the use of domain labels",
        measure="the difference in accuracy, in points",
        values=lead(control_runs, "DFDG, true domains", over="DFDG, shuffled domains"),
        region=above(0),
        margin=1,
        **shared_fields | control_fields,
    ),
    *([] if data else table_claims),
    *make_advantage_claims(runs, extra_searches, baseline),
    *make_advantage_claims(runs, extra_searches, "Eig SVM"),
    paper="DFDG",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Put a tuned, standard classifier in every comparison. It is often among the strongest. With grids of equal size, DFDG with an SVM
#   did not beat the SVM alone, and tied with the mean of the earlier projections.
# - Compare projections under the same classifier: the classifier can matter as much as the projection.
# - A control with shuffled domain labels is cheap, and tests whether a method benefits from them. Here DFDG was not
#   clearly more accurate with the true ones.
#
# The [chapter on tuning](sensitivity.ipynb) finds out where DFDG loses accuracy.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How much does oracle selection gain?
#
# {term}`Oracle selection <oracle selection>` chooses hyperparameters on the target. Score every candidate of `search.results_` on the target, with `grid_scores`, and assign the best
# accuracy, as a fraction, to `oracle_accuracy`. Train on the same samples as the search did. This leaks the target's labels, and you should
# know how much it inflates a result.

# %% tags=["exercise"]
from dgkit.evaluation import grid_scores

candidates = search.results_.drop(columns="accuracy").to_dict("records")
is_validation = validation_mask(
    sources.y, sources.domains, random_state=seed, groups=sources.group_codes
)
train = sources[~is_validation]
oracle_accuracy = 0.0  # Replace this.

# %% tags=["solution"]
oracle_accuracy = grid_scores(
    search.estimator,
    candidates,
    (train.X, train.y, train.domains),
    (target.X, target.y, target.domains),
).max()
gain = 100 * (oracle_accuracy - target_accuracy)
show.text("Oracle selection adds {gain:.1f} points.", gain=gain, tolerance=0.9)

# %% tags=["check"]
splits = [(split.X, split.y, split.domains) for split in (train, target)]
expected = grid_scores(search.estimator, candidates, *splits).max()
assert target_accuracy <= oracle_accuracy == expected, (
    "Train `search.estimator` on `train`, score it on `target`, and take the maximum."
)

# %% [markdown] tags=["exercise"]
# ### 2. Why the square root?
#
# We normalize each image's SURF histogram to $\sum_k u_k = 1$, and take square roots, $x_k = \sqrt{u_k}$.
# Write $\|x - x'\|^2$ in terms of $u$ and $u'$. Why can this step not leak anything
# from the target, while scaling each *feature* by its standard deviation could?

# %% [markdown] tags=["solution"]
# $\|x - x'\|^2 = 2 - 2\sum_k \sqrt{u_k u'_k}$, twice the squared Hellinger distance between the two
# histograms. It is bounded, and a few very frequent visual words cannot dominate it. The step transforms
# one image at a time, so there is nothing to fit. A feature's standard deviation is fitted, and
# fitting it on all images would make the features depend on the target.

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Task A,C trains on the two small domains and tests on the two large ones; task A trains on all but Amazon.
# Which has the lower accuracy? Then predict which methods lose most when `budget` is 1, and
# set `budget = 1` to see.

# %% [markdown] tags=["solution"]
# A,C is harder: it has few training images, and they show the same few physical objects. With one
# random candidate, a method's expected accuracy is the mean over its grid. So those whose candidates differ most
# lose most, such as the projections when they sample the smaller $q$. The book's grids hold few poor candidates, so expect small losses.
# For k-NN the choice of $k$ matters little.

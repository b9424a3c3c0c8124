# %% [markdown]
# # A random split overestimates accuracy on new domains
#
# A model learns to recognize activities from the phones of 35 volunteers. Then you put
# the phone in *your* pocket. You walk differently, your pocket is looser, and none of
# the training data is yours. Will it work?
#
# Each source of data, whether a person, a hospital or a camera, is a **domain**.
# **Domain generalization** is learning from a few domains so as to do well on an unseen one,
# despite the **distribution shift** between them. This chapter shows why that is harder than
# ordinary learning, how to evaluate it, and how easily the evaluation is optimistically biased.
# You need to know only what a classifier and a validation set are; the [glossary](../glossary.md) defines the other terms.
#
# Here is the difficulty in two dimensions. We train a 15-nearest-neighbor classifier on three generated
# domains, the *sources*, and test it on a fourth, the *target* ([](#figure-shift-four-domains)).

# %% tags=["hide-input"]
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_most, within
from dgkit.data import load_heart_disease, load_wisdm, shifted_gaussians
from dgkit.evaluation import validation_mask
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies.loop import run_experiment
from dgkit.studies.protocol import to_percent
from dgkit.studies.scale import Scale

# %%
sources, target = shifted_gaussians(random_state=0).hold_out("D4")
classifier = KNeighborsClassifier(15).fit(sources.X, sources.y)

# %% tags=["hide-input", "figure-shift-four-domains"]
fig, axes = style.subplots(1, 4, height=3.1, sharex=True, sharey=True)
axes[0].set(xlim=(-2.5, 7.5), ylim=(-9, 5.5), ylabel="$x_2$")
for ax, name in zip(axes, ["D1", "D2", "D3", "D4"], strict=True):
    samples = target if name == "D4" else sources[sources.domains == name]
    style.shade_regions(ax, classifier.predict, 3, steps=110)
    style.scatter_classes(ax, samples.X, samples.y, s=6)
    role = "target" if name == "D4" else "source"
    accuracy = classifier.score(samples.X, samples.y)
    ax.set(title=f"{name}, {role}\naccuracy {accuracy:.0%}", xlabel="$x_1$")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=2.5
)
show.figure(
    fig,
    "Three classes in four domains. The shading shows the decision regions of one classifier, "
    "trained on D1 to D3 pooled. The classes keep their arrangement, but each domain shifts it, "
    "and in the lower domains much of class 1 falls in the region of class 2.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of every split and every random choice.
repeats: int = 5  # The number of repetitions of each experiment.
candidates: int = 64  # The number of candidates in the model selection experiment.
data_dir: str = ""  # The data directory. If empty, DGKIT_DATA, or the download cache.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "foundations/shift", globals(), seed=(0, 1000000), repeats=(2, 50), candidates=(2, 1000)
)

# %% [markdown]
# ## The problem
#
# A domain $s$ is a distribution $P_s$ over pairs $(x, y)$. We have labeled samples from $m$
# **source** domains, and we know each sample's domain. We are evaluated on a **target**
# domain $t$, by the **risk**, the probability of an error,
#
# $$R_t(g) = P_t\big(g(x) \ne y\big),$$
#
# and we must fix the classifier $g$ without one label from it. If unlabeled target samples
# may be used, the problem is called {term}`domain adaptation`. The line between the two matters,
# and this book says so whenever a method crosses it. The [notation page](../notation.md)
# lists the symbols that all chapters share.
#
# Nothing can be guaranteed for an arbitrary target: it might simply swap the labels. So
# every method assumes that *something* is invariant across domains. The five papers in this
# book make five different assumptions about what that is. The baseline that each must beat
# ignores the domains: it pools the sources, and minimizes the mean loss. That is
# *empirical risk minimization*, or **ERM**.
#
# ## Hold out a domain, not a sample
#
# Ordinary cross-validation holds out random samples, and so estimates *in-distribution* accuracy.
# A held-out sample has others from the same person in the training set, and a flexible
# model can recognize the person instead of the activity. To estimate *out-of-distribution* accuracy,
# that of a new user, we must hold out whole people. Holding out each domain in turn is called
# **leave-one-domain-out** cross-validation. With many domains we hold out several at a time, to save
# computation; scikit-learn calls that `GroupKFold`.
#
# The [WISDM data](../data.md) has ten-second windows of accelerometer readings from 36
# people, doing six activities. We score three standard classifiers both ways. Imputation
# and scaling are *inside* each pipeline, so that they too are fitted on source samples alone.
# `run_experiment` calls every task with every method and seed, and returns one table.
# [](#figure-shift-splits) and [](#foundations-shift-table-splits) show the accuracies.

# %%
wisdm = load_wisdm(data_dir)
seeds, job_options = spawn_seeds(seed, repeats), Scale().get_job_options()


def add_preprocessing(classifier):
    return make_pipeline(SimpleImputer(), StandardScaler(), classifier)


def cross_validate(data, groups, model, seed):
    """Return the 4-fold accuracy. No group is split between training and test."""
    if "random_state" in model[-1].get_params():
        model[-1].set_params(random_state=seed)
    splitter_class = KFold if groups is None else GroupKFold
    splitter = splitter_class(4, shuffle=True, random_state=seed)
    scores = cross_val_score(model, data.X, data.y, groups=groups, cv=splitter)
    return {"accuracy": scores.mean()}


models = {
    "logistic regression": add_preprocessing(LogisticRegression(max_iter=1000)),
    "1-NN": add_preprocessing(KNeighborsClassifier(1)),
    "extra trees": add_preprocessing(ExtraTreesClassifier(30)),
}
tasks = {
    "random samples": partial(cross_validate, wisdm, None),
    "whole domains": partial(cross_validate, wisdm, wisdm.domains),
}
split_runs = run_experiment(models, tasks, seeds, **job_options)
split_runs = to_percent(split_runs, ["accuracy"]).rename(columns={"target": "held out"})

# %% tags=["hide-input", "figure-shift-splits"]
fig, ax = style.subplots(height=2.5)
for index, (held_out, runs) in enumerate(split_runs.groupby("held out")):
    style.intervals(ax, runs, "accuracy", "method", label=held_out, **style.look(index))
ax.set_xlabel("cross-validated accuracy (%)")
fig.legend(title="held out", loc="outside right center")
show.figure(
    fig,
    "Activity recognition, scored on random held-out samples and on held-out domains (people). "
    "Each point is a mean over repeated splits, with its 95% interval.",
    tolerance=0.02,
)
show.results(
    split_runs,
    "splits",
    "The same accuracies (%), as mean ± standard deviation over the splits.",
    rows="method",
    columns="held out",
    tolerance=0.3,
)

# %% tags=["remove-input"]
by_split = split_runs.pivot_table("accuracy", ["method", "seed"], "held out")
split_bias = by_split["random samples"] - by_split["whole domains"]
show.text(
    "A random split overestimates the accuracy of logistic regression by {logistic:.1f} points, of "
    "the nearest neighbor classifier (1-NN) by {neighbor:.1f} and of the extra trees by {trees:.1f}. "
    "This bias is not a constant that you could subtract. It is largest for models that can "
    "memorize, so it also distorts the *comparison* of models.",
    logistic=split_bias["logistic regression"].mean(),
    neighbor=split_bias["1-NN"].mean(),
    trees=split_bias["extra trees"].mean(),
    tolerance=0.3,
)

# %% [markdown]
# ## How selection leaks
#
# Suppose that you do hold out a domain. You try a few values of a {term}`hyperparameter`, compute the target
# accuracy of each, and report the best. That is **oracle model selection**. No target sample was
# trained on. Was anything leaked?
#
# :::{prf:proposition} (Selection bias)
# :label: shift-selection-bias
# Fix $G$ classifiers. Score each on the same $n_t$ independent samples of the target, and let
# $\hat g$ be the one with the lowest empirical risk $\hat R_t$, its error rate on those samples. Then
#
# $$0 \;\le\; \mathbb E\big[R_t(\hat g) - \hat R_t(\hat g)\big] \;\le\; \sqrt{\frac{\log G}{2 n_t}}.$$
# :::
#
# **Why.** Each empirical risk is the true risk plus noise of mean zero. Taking the minimum
# favors classifiers whose noise is negative, which gives the left side. The selected
# classifier's optimism is at most the largest of $G$ noise terms, and each of those is a mean of $n_t$
# bounded variables. Hoeffding's lemma bounds the expected maximum by the right side.
#
# This **selection bias** is only one part of the leak. The other is a real **oracle gain**: the target's
# labels tell you which model suits *this* target, and in deployment you would not have them. We can measure
# both. The [heart data](../data.md) comes from four hospitals. With each as the target we
# train many small models, each on a random three of the 13 features. Then we split the target
# in two halves, select on one, and test on the other ([](#figure-shift-selection)).

# %%
heart = load_heart_disease(data_dir)
pool_sizes = np.unique(np.geomspace(1, candidates, 7).round().astype(int))


def fit_candidates(sources, target, model, rng, seed):
    """Return each candidate's validation accuracy, and where it is correct."""
    is_valid = validation_mask(sources.y, sources.domains, random_state=seed)
    scaler = make_pipeline(SimpleImputer(), StandardScaler()).fit(sources.X[~is_valid])
    X, X_target = scaler.transform(sources.X), scaler.transform(target.X)
    validation_scores, is_correct = [], []
    for _ in range(candidates):
        columns = rng.choice(13, 3, replace=False)
        model.fit(X[~is_valid][:, columns], sources.y[~is_valid])
        score = model.score(X[is_valid][:, columns], sources.y[is_valid])
        validation_scores.append(score)
        is_correct.append(model.predict(X_target[:, columns]) == target.y)
    return np.array(validation_scores), np.array(is_correct).T


def compare_selection_rules(data, hospital, model, seed):
    rng = np.random.default_rng(derive_seed(seed, f"candidates for {hospital}"))
    sources, target = data.hold_out(hospital)
    validation_scores, is_correct = fit_candidates(sources, target, model, rng, seed)
    for G in np.repeat(pool_sizes, 20):  # 20 random pools and splits for each G.
        pool = rng.choice(candidates, G, replace=False)
        halves = np.array_split(rng.permutation(is_correct[:, pool]), 2)
        selection_scores, test_scores = (half.mean(axis=0) for half in halves)
        yield {
            "G": int(G),
            "oracle, reported": selection_scores.max(),
            "oracle, test": test_scores[selection_scores.argmax()],
            "sources, test": test_scores[validation_scores[pool].argmax()],
            "bound": np.sqrt(np.log(G) / (2 * len(halves[0]))),
        }


tasks = {h: partial(compare_selection_rules, heart, h) for h in heart.domain_names}
methods = {"logistic regression": LogisticRegression()}
selection_runs = run_experiment(methods, tasks, seeds, **job_options)

# %% tags=["hide-input", "figure-shift-selection"]
curve_labels = {
    "oracle, reported": "selected on the target, scored on the same samples",
    "oracle, test": "selected on the target, scored on other samples",
    "sources, test": "selected on the sources",
}
score_columns = [*curve_labels, "bound"]
selection = to_percent(selection_runs, score_columns)
selection = selection.groupby(["G", "seed"])[score_columns].mean()

fig, ax = style.subplots(height=3.6)
long_scores = (
    selection.reset_index()
    .rename(columns=curve_labels)
    .melt(["G", "seed"], list(curve_labels.values()), "rule", "accuracy")
)
style.curves(ax, long_scores, "G", "accuracy", by="rule")
ax.set_xscale("log")
ax.set_xticks(pool_sizes, labels=pool_sizes)
ax.minorticks_off()
ax.set(
    xlabel="number of candidate models, $G$", ylabel="accuracy on the held-out hospital (%)"
)
ax.legend(loc="upper left")
show.figure(
    fig,
    "Three accuracies from one pool of models, averaged over the four hospitals, with 95% "
    "intervals. The difference between the first two curves is the selection bias, and that "
    "between the last two is the oracle gain. Only the last is attainable in practice.",
    tolerance=0.02,
)

# %% tags=["remove-input"]
largest_pool = selection.loc[candidates]
selection_bias = largest_pool["oracle, reported"] - largest_pool["oracle, test"]
oracle_gain = largest_pool["oracle, test"] - largest_pool["sources, test"]
show.text(
    "With {G:,} candidates, oracle selection adds {bias:z.1f} points of selection bias, where the "
    "proposition allows up to {bound:.1f}, and {gain:z.1f} points of oracle gain. For comparison, "
    "the differences between methods that we test in later chapters are often one or two points.",
    G=candidates,
    bias=selection_bias.mean(),
    bound=largest_pool["bound"].mean(),
    gain=oracle_gain.mean(),
    tolerance=0.3,
)

# %% [markdown]
# So this book has a rule: **no method that we compare has a hyperparameter selected on the target.**
# dgkit's `SourceSearch` enforces it: it selects on held-out source samples, which is called
# *training-domain validation*, and is never given the target. Where a demonstration's
# hyperparameters are set by hand to show an effect, or a variant was chosen after pilot runs on its task, the chapter says so.
#
# ## Take the domains away
#
# Was it really the distribution shift between people that lowered the accuracies in [](#foundations-shift-table-splits), or just
# holding out large groups? As a negative control, we permute the domain labels, so that each "person" is
# a random subset of the samples. All domains now have one distribution, and the two accuracies should agree.


# %%
def cross_validate_permuted(data, model, seed):
    rng = np.random.default_rng(derive_seed(seed, "domain permutation"))
    return cross_validate(data, rng.permutation(data.domains), model, seed)


tasks = {"permuted domains": partial(cross_validate_permuted, wisdm)}
permuted_runs = run_experiment({"1-NN": models["1-NN"]}, tasks, seeds, **job_options)
permuted_accuracy = to_percent(permuted_runs, ["accuracy"]).set_index("seed").accuracy
permuted_bias = by_split["random samples"]["1-NN"] - permuted_accuracy

# %% tags=["remove-input"]
show.text(
    "1-NN scores {random:.1f}% on random held-out samples, and {permuted:.1f}% on held-out permuted "
    "domains: a difference of {permuted_bias:z.1f} points. With the real domains it scores "
    "{real:.1f}%, a difference of {real_bias:.1f}. The grouping explains only the first difference, "
    "and distribution shift the rest.",
    random=by_split["random samples"]["1-NN"].mean(),
    permuted=permuted_accuracy.mean(),
    permuted_bias=permuted_bias.mean(),
    real=by_split["whole domains"]["1-NN"].mean(),
    real_bias=split_bias["1-NN"].mean(),
    tolerance=0.3,
)

# %% [markdown]
# ## Claims
#
# Every chapter ends by testing its statements. The verdict is computed: a
# {term}`claim` *holds* if the 95% confidence interval over repetitions lies wholly inside what is claimed, *does
# not hold* if it lies wholly outside, and is *inconclusive* if it decides neither. An interval within a stated margin of zero
# gives *no difference*. [The claims page](../claims.md) defines all six verdicts. Two repeats give very
# wide intervals, and one gives none, so a quick run leaves most claims inconclusive.
#
# The book's experiments are small. Later chapters call their default size *book scale*, and can
# also run at [paper scale](../paper-scale.md), with the published data and hyperparameters. Each claim's
# {term}`scope` says how near its test is to the paper's own. Each paper's part ends with a {term}`replication`, which tests its main result on
# whole real data sets.

# %% tags=["remove-input"]
book_fields = {"where": "This book", "scope": "as published", "tolerance": 0.3}
show.claims(
    Claim(
        statement="A random split overestimates accuracy on new domains.",
        published="shown for 1-NN on WISDM",
        measure="accuracy on random held-out samples minus that on held-out domains, in points",
        values=split_bias["1-NN"],
        region=above(0),
        margin=1,
        **book_fields,
    ),
    Claim(
        statement="Without distribution shift, the two splits agree.",
        published="the same, with the domain labels permuted",
        measure="the same difference, in points",
        values=permuted_bias,
        region=within(1.5, of=0),
        **book_fields,
    ),
    Claim(
        statement="Selecting a model on the target overestimates its accuracy.",
        published="the left side of the proposition",
        measure="accuracy on the samples used for selection minus that on other target samples, in points",
        values=selection_bias,
        region=above(0),
        margin=1,
        **book_fields,
    ),
    Claim(
        statement="That selection bias is at most √(log G / 2n).",
        published="the right side of the proposition",
        measure="the selection bias divided by the bound",
        values=selection_bias / largest_pool["bound"],
        region=at_most(1),
        **(book_fields | {"tolerance": 0.03}),
    ),
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Split by domain. A random split measures in-distribution accuracy only.
# - Fit and select everything on the sources: preprocessing, hyperparameters and early stopping.
# - Before you believe a difference of a point or two, ask how the models were selected.
#
# The domains differ, then. [The next chapter](mmd.ipynb) measures by how much.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Write leave-one-domain-out
#
# Complete `score_worst_domain`. It should train a copy of `model` with each domain held out in
# turn, and return the *lowest* of the accuracies, as a fraction. A user in that domain does not
# care about the mean. `data` has the arrays `X`, `y` and `domains`.


# %% tags=["exercise"]
def score_worst_domain(model, data):
    return 1.0  # Replace this.


# %% tags=["solution"]
def score_worst_domain(model, data):
    scores = []
    for name in np.unique(data.domains):
        is_target = data.domains == name
        fitted = clone(model).fit(data.X[~is_target], data.y[~is_target])
        scores.append(fitted.score(data.X[is_target], data.y[is_target]))
    return min(scores)


# %% tags=["check"]
from sklearn.model_selection import LeaveOneGroupOut

logistic = models["logistic regression"]
expected = cross_val_score(
    logistic, heart.X, heart.y, groups=heart.domains, cv=LeaveOneGroupOut()
)
assert np.isclose(score_worst_domain(logistic, heart), expected.min()), (
    "Fit without one domain, score on it, and return the lowest accuracy as a fraction."
)

# %% [markdown] tags=["exercise"]
# ### 2. No free lunch
#
# There are two classes, and someone hands you a classifier $g$ trained on any sources
# whatever. Build two targets with the same distribution of $x$, such that $g$ has risk at
# least $1/2$ on one of them. Would unlabeled target samples have helped?

# %% [markdown] tags=["solution"]
# Take any target $P$, and let $P'$ be $P$ with the labels swapped. Each $x$ that $g$ gets
# right under one it gets wrong under the other, so the two risks add up to 1, and one is at
# least $1/2$. Unlabeled samples have the same distribution under both, so they do not help. Only an
# assumption that ties the target to the sources can rule $P'$ out.

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `candidates = 1000` in place of 64. By what factor does the bound of
# [](#shift-selection-bias) grow? Will the measured bias grow as much?

# %% [markdown] tags=["solution"]
# From $G = 64$ to $G = 1000$ the bound grows by $\sqrt{\log 1000 / \log 64} \approx 1.29$.
# The measured bias grows less. The bound allows for independent candidates, but ours share
# features and make the same mistakes, and there are only $\binom{13}{3} = 286$ different
# ones. What counts is the effective number of candidates: how many *different* models you tried.

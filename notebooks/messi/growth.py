# %% [markdown]
# # Adding sources can lower accuracy even without alignment
#
# Is it better to have many small {term}`source domains <source domain>` than a few large ones? In its **fixed-budget domain-growth**
# experiment, the MESSI paper ([Nguyen et al. 2026](../references.md)) splits a fixed number of digits among more and more
# domains. The accuracy of {term}`CORAL`, which {term}`aligns <alignment>` them all, rises and then *falls*. MESSI's falls less.
# The paper reads this as [the cost of global invariance](information.ipynb).
#
# The paper's Table 2 has no row for empirical risk minimization (ERM), which is training with no penalty. Without that
# baseline we cannot tell whether alignment causes the fall, so we add it. You need [MESSI's method](routing.ipynb#the-method).
# This chapter is a small version of the experiment. [The replication](replication.ipynb) runs it on all of MNIST.
#
# The paper calls its domains *environments*, and builds them as follows. `rotated_colored_digits` implements that.
#
# :::{prf:algorithm} 1 (MESSI: Rotated-Colored MNIST)
# :label: messi-algorithm-1
# For each MNIST image of environment $e = 0, 1, 2, \dots$:
#
# 1. Let the label $y$ say whether the digit is below 5, and flip it with probability 0.25.
# 2. Rotate the image by $45^\circ \cdot \lfloor e/10 \rfloor$.
# 3. Draw it in the color of $y$ or, with probability $p = (e \bmod 10)/10$, in the other color.
# :::

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd

from dgkit import CORAL, ERM, MESSI
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below, make_advantage_claims
from dgkit.data import DomainData, load_digits, rotated_colored_digits
from dgkit.data.datasets.small_images import load_mnist
from dgkit.data.generators.subset_invariance import list_source_environments
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.messi.growth import PUBLISHED, score_growth, time_fit
from dgkit.studies.messi.routing import (
    ACCURACY_COLUMNS,
    PUBLISHED_LOSS,
)
from dgkit.studies.protocol import DOMAINBED
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods, set_shared_params

# %%
example = rotated_colored_digits(17, random_state=0)

# %% tags=["hide-input"]
channel_colors = np.array([[0.9, 0.62, 0], [0, 0.45, 0.7]])
fig, axes = style.subplots(2, 3, height=2.4, sharey=True)
for ax, e in zip(axes.flat, [0, 2, 9, 10, 17, 5], strict=True):
    samples = example[example.domains == e]
    mosaic = np.block([list(samples.X[samples.y == label][:7]) for label in (0, 1)])
    ax.imshow((1 - np.einsum("chw,ck->hwk", mosaic, 1 - channel_colors)).clip(0, 1))
    name = "target" if e == 5 else f"environment {e}"
    ax.set(title=f"{name}: $p$ = {e % 10 / 10}", xticks=[])
    ax.set_yticks([7, 21], ["$y$ = 0", "$y$ = 1"])
    ax.spines[:].set(visible=True, color="0.7")
    ax.tick_params(length=0)
show.figure(
    fig,
    "Rotated-Colored MNIST. The label says whether the digit is below 5, and is flipped with "
    "probability 0.25. The color disagrees with the label with probability $p$. Environments from "
    "10 on are rotated by 45°. In the target, color is independent of the label.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the data, the splits and the networks.
repeats: int = 5  # The number of repetitions.

# An MLP on 5,000 small digits; or a CNN on all of MNIST, with the paper's head and CORAL
# weights.
scale: str = "book"  # The size of the experiment.

# At 0.25 or less, the most accurate prediction from shape is always class 0.
rare_share: float = 0.35  # The sources' fraction of class 1, in the imbalance test.

# Any value but 0 marks the claims as reduced.
steps: int = 0  # The training steps of every fit; 0 for the scale's default.

extra_methods: str = ""  # Your classifiers, as module:Class, separated by commas.
data_dir: str = ""  # At paper scale, the directory that contains MNIST/raw.
checkpoint_dir: str = ""  # The directory of stored fits; if empty, dgkit's cache.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "messi/growth",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 50),
    scale=["book", "paper"],
    rare_share=(0.05, 0.5),
    steps=(0, 1000000),
)

# %% [markdown]
# A `Scale` sets the number of training steps, and stores each finished fit. Book scale uses the digits that come with dgkit.

# %%
plan, seeds = Scale(scale, steps, checkpoint_dir), spawn_seeds(seed, repeats)
mnist = load_mnist(data_dir, complete=plan.complete) if plan.is_paper else None

# %% [markdown]
# ## The protocol, and a prediction
#
# The {term}`target domain` is environment 5 of [](#messi-algorithm-1), where $p = 0.5$. The paper samples its sources at random,
# from a pool whose size it does not give. Nor does it give its budget or its network, and its code does not have this data set. So
# ours is a **reconstruction**: the first $K$ environments other than 5 share 4,000 digits of
# 14 × 14 pixels. A fifth of those form the validation set, which selects the checkpoint. Other digits form the target. At
# [paper scale](../paper-scale.md) the sources share 60,000 digits of 28 × 28 pixels.
#
# We can predict much of the result with no training. Shape predicts the label 75% of the time,
# and no model can expect more in the target. Color is a **spurious feature**, one whose relation to the label changes between
# domains. It is right with probability $1 - \bar p$, where $\bar p$ is the
# mean over the sources. A learner that pools its sources should use the more accurate of the two.

# %%
source_counts = list(PUBLISHED.index)
color_accuracy = {
    K: 100 - 10 * np.mean([e % 10 for e in list_source_environments(K)])
    for K in source_counts
}

# %% tags=["remove-input"]
show.table(
    pd.DataFrame([color_accuracy], pd.Index(["accuracy of color (%)"], name="sources")),
    "colour",
    "How well color predicts the label in the pooled sources. Above 75 it beats shape, and we "
    "expect chance accuracy in the target.",
    digits=0,
)

# %% [markdown]
# ## The experiment
#
# CORAL penalizes the distance between the domains' feature means and covariances; the number in
# its name is the penalty's weight, the paper's $\gamma$. MESSI-OT has the published loss, [](#messi-training-objective), with {term}`optimal transport` (OT) and six {term}`experts <mixture of experts>`.
# All the networks, and [your own methods](../experiments.md), share the {term}`backbone`, its initial weights, the batches and the validation samples.
# At book scale the penalized methods run only with nine sources, where the published CORAL 1 and MESSI peak, and with seventeen.
#
# At book scale the backbone is a multilayer perceptron (MLP) with 64 and 16 units. A batch holds at most eight sources, so MESSI's sum over pairs of
# domains is rescaled to the number of all pairs. At paper scale the backbone is a convolutional network (CNN), a batch has 64 digits from every source, and
# the training {term}`hyperparameters <hyperparameter>` are those of the authors' script for unrotated digits. The task `score_growth` generates the
# domains, and sets the backbone and the batches.

# %%
if plan.is_paper:
    training = DOMAINBED | plan.get_training_params(5000, every=200)
    training |= {"learning_rate": 1e-3, "weight_decay": 0}
    head, coral_weights = {"unroll": True}, [1, 10, 100, 250, 500]
else:
    training = plan.get_training_params(300, every=30)
    head, coral_weights = {"expert_hidden": 32, "iterations": 10}, [1, 10, 100]

user_methods = import_methods(extra_methods, training, available=())
penalized_methods = {
    **{f"CORAL {gamma}": CORAL(penalty=gamma, **training) for gamma in coral_weights},
    "MESSI-OT": MESSI(**training | head | PUBLISHED_LOSS),
}
methods = {"ERM": ERM(**training), **penalized_methods, **user_methods}
task = partial(score_growth, mnist, return_validation=True)
tasks = {K: partial(task, K, diagnose=K == 9) for K in source_counts}


def compare_methods(methods, tasks):
    """Run every method on every task and seed; return the accuracies in percent."""
    runs = run_experiment(methods, tasks, seeds, **plan.get_job_options())
    return to_percent(runs, runs.columns.intersection([*ACCURACY_COLUMNS, "validation"]))


endpoint_tasks = {K: tasks[K] for K in (9, 17)}
runs = pd.concat(
    [
        compare_methods({"ERM": methods["ERM"], **user_methods}, tasks),
        compare_methods(penalized_methods, tasks if plan.is_paper else endpoint_tasks),
    ],
    ignore_index=True,
)
scores = runs[["method", "sources", "seed", "accuracy"]]

# %% tags=["hide-input", "figure-messi-domain-growth"]
published = PUBLISHED.rename(columns={"MESSI": "MESSI-OT"})
published["CORAL 100"] = [50.79, 50.82, 68.85, 70.10, 69.10, 68.59, 66.35, 66.46]
penalized_names = ["CORAL 1", "CORAL 100", "MESSI-OT"]
plotted_names = ["ERM", *penalized_names, *user_methods]
fig, (left, right) = style.subplots(1, 2, height=3.8, sharey=True)
plotted_scores = scores.set_index("method").loc[plotted_names].reset_index()
style.curves(right, plotted_scores, "sources", "accuracy", by="method")
for name in penalized_names:
    left.plot(published[name], **style.look(plotted_names.index(name)))
for ax, title in (left, "Published"), (right, "This run"):
    ax.axhline(75, color=style.GREY, linestyle="--")
    ax.set(
        title=title, xlabel="sources $K$", ylabel="", xticks=source_counts, ylim=(46, 78)
    )
    ax.grid(True)
left.set_ylabel("target accuracy (%)")
fig.legend(
    *right.get_legend_handles_labels(),
    loc="outside lower center",
    ncols=3 if user_methods else 4,
)
show.figure(
    fig,
    "Accuracy as a fixed budget is split among more sources, with 95% intervals. The dashed line "
    "is the highest expected accuracy of any model. The published MESSI curve is drawn as MESSI-OT."
    + ("" if plan.is_paper else " On the right, only ERM ran at every number of sources."),
    tolerance=0.08,
)

# %% tags=["remove-input"]
show.results(
    scores,
    "growth",
    "Target accuracy (%) by number of sources, with checkpoints selected on source validation.",
    rows="sources",
    columns="method",
    tolerance=4,
)

# %% tags=["remove-input"]
curves = scores.pivot_table("accuracy", ["method", "seed"], "sources")
drop_from_nine = curves[9] - curves[17]
show.text(
    "ERM goes from {five:.0f}% with five sources to {nine:.0f}% with nine, with no alignment at "
    "all. From nine sources to seventeen it then changes by {erm:+z.1f} points, CORAL 1 by "
    "{coral:+z.1f}, and MESSI-OT by {messi:+z.1f}.",
    five=curves[5]["ERM"].mean(),
    nine=curves[9]["ERM"].mean(),
    erm=-drop_from_nine["ERM"].mean(),
    coral=-drop_from_nine["CORAL 1"].mean(),
    messi=-drop_from_nine["MESSI-OT"].mean(),
    tolerance=3,
)

# %% [markdown]
# There is a simple reason to expect a fall. The first nine sources are unrotated, like the target.
# Every later one is rotated, and takes its digits from the same budget. With seventeen
# sources, only about half of the training digits are unrotated.
#
# MESSI has a reason of its own to fall. Its alignment loss, [](#messi-alignment-loss), is a *sum* over pairs of sources, and from nine
# sources to seventeen the pairs grow from 36 to 136. Its effective penalty weight grows with them, while
# that of CORAL, a mean, does not.
#
# The paper summarizes a curve by its **drop**: the peak accuracy minus the last. Be careful with that
# statistic. A method that never learns has no drop, and noise alone gives a positive drop even if the true curve is flat ([](#messi-growth-exercise-2)). Note too that
# the published MESSI peak in [](#figure-messi-domain-growth) lies above 75%, which takes favorable label noise in the test set as well as near-perfect digit recognition.
#
# Our claims use the decrease from nine sources to seventeen, which noise does not bias.
#
# ## Tuning the penalties
#
# The published weights were chosen for other networks, and may not suit ours. So for each seed, with nine sources and with seventeen,
# we select each method's weight by its accuracy on the source validation set. Both grids include the published weight and 0,
# at which CORAL is ERM. At book scale both have four values. In pilot runs on other seeds, three times as many steps raised the mean validation
# accuracy of neither ERM nor MESSI; it peaked early, and then declined.

# %%
messi_candidates = {
    f"MESSI-OT {weight:g}": MESSI(**training | head | PUBLISHED_LOSS | {"penalty": weight})
    for weight in (0, 0.001, 0.1)
}
candidates = pd.concat([runs, compare_methods(messi_candidates, endpoint_tasks)])
candidates = candidates.query("sources in (9, 17) and method not in @user_methods")
weight_names = candidates.method.replace({"ERM": "CORAL 0", "MESSI-OT": "MESSI-OT 0.01"})
candidates = candidates.assign(
    method=weight_names.str.split().str[0].to_numpy(),
    weight=weight_names.str.split().str[1].astype(float).to_numpy(),
).sort_values(["method", "weight"], ignore_index=True)

best_indices = candidates.groupby(["method", "sources", "seed"]).validation.idxmax()
tuned_runs = candidates.loc[best_indices]
tuned_curves = tuned_runs.pivot_table("accuracy", ["method", "seed"], "sources")
tuned_drop = tuned_curves[9] - tuned_curves[17]

# %% tags=["remove-input"]
tuning_scores = pd.concat(
    [
        candidates.assign(candidate=candidates.weight.map("{:g}".format)),
        tuned_runs.assign(candidate="selected"),
    ]
).sort_values(["method", "sources"], kind="stable")
tuning_scores = tuning_scores.assign(
    method=tuning_scores.method + " " + tuning_scores.candidate,
    target=tuning_scores.accuracy,
).melt(["method", "sources", "seed"], ["validation", "target"], "split", "score")
tuning_scores["split"] += ", " + tuning_scores.sources.astype(str) + " sources"
show.results(
    tuning_scores,
    "tuning",
    "Accuracy (%) for each penalty weight, and for the weight that validation selects. The "
    "selected validation accuracy is a maximum of noisy scores, and so is optimistic.",
    rows="method",
    columns="split",
    value="score",
    tolerance=4,
)

# %% [markdown]
# ## Is the routing noisy?
#
# The alignment loss depends on the routing only through the routing mass $\rho$: an expert's mean routing probability over a {term}`(domain, class) group`
# in one batch. That is an estimate from a few samples, and the authors warn that the loss may be noisy with class imbalance.
# With nine sources, we measure the sampling error of a batch's $\rho$ against that of the whole group, with the paper's 32 samples from each domain.
#
# The imbalance must be mild. With label noise of 0.25, shape multiplies the odds of class 1 by at most 3. If that class has a quarter of the samples or fewer,
# shape never changes the best prediction. The authors also warn of few domains, which we cannot test here: with three or five, our models learn the color.

# %%
imbalanced_runs = compare_methods(
    {name: methods[name] for name in ["ERM", "MESSI-OT"]},
    {9: partial(tasks[9], positive_share=rare_share)},
)

# %% tags=["remove-input"]
conditions = {"balanced": runs[runs.sources == 9], "imbalanced": imbalanced_runs}
diagnostics = (
    pd.concat(rows.assign(classes=name) for name, rows in conditions.items())
    .query("method == 'MESSI-OT'")
    .rename(columns={"accuracy": "target accuracy"})
)
layout = {"rows": "classes", "columns": "measure", "value": "value"}
keys = ["method", "classes", "seed"]
show.results(
    diagnostics.melt(keys, ["noise", "entropy", "max load"], "measure"),
    "routing",
    "MESSI-OT's router on the source samples: the noise in $\\rho$, the entropy in nats, and the "
    "maximum expert load. A constant router has no noise, so read the columns together.",
    digits=3,
    tolerance=0.3,
    **layout,
)
show.results(
    diagnostics.melt(
        keys, ["target accuracy", "full model", "router only", "experts only"], "measure"
    ),
    "parts",
    "Accuracy (%) of the same fits. The last three columns are for the source samples. *Router "
    "only* replaces each expert by its mean output, and *experts only* the routing by its mean.",
    tolerance=12,
    **layout,
)
show.text(
    "With {fraction:.0%} of class 1, ERM scores {erm:.1f}% in the balanced target. A score near "
    "50% would mean that it has learned at most the color or the majority class.",
    fraction=rare_share,
    erm=imbalanced_runs.query("method == 'ERM'").accuracy.mean(),
    tolerance=4,
)

# %% [markdown]
# ## What it costs
#
# The paper's Table 5 reports that MESSI-OT takes 12.39 times as long to train as ERM, and MESSI-MMD 4.24 times. That
# compares a transformer with a ResNet, so it is not the cost of the loss alone. The ratio of the two, 2.93, is the cost of
# optimal transport over the {term}`MMD` on one backbone. Each *slot* (an expert, a class and a pair of domains) is a tiny transport problem, and the library solves all of them in one call.
# Beside the experiment's own fits with nine sources, we time the library's small CNN, with 200 images of 28 × 28 in a batch.
# There MESSI-OT differentiates through 50 iterations of {term}`Sinkhorn's algorithm`, as the authors' code does.

# %%
images, digits = (array[::5] for array in load_digits())
timing_data = DomainData(images, digits, np.arange(len(digits)) // 10 % 5)
short_training = {"steps": min(20, steps or 20), "batch_size": 200, "validation": 0}
short_training |= {"checkpoints": 1, "progress": False}
cnn_methods = {
    "ERM": ERM(**short_training),
    "CORAL 1": CORAL(**short_training),
    "MESSI-MMD": MESSI(distance="mmd", **short_training),
    "MESSI-OT": MESSI(unroll=True, **short_training),
}


def time_cnn_fit(method, seed):
    return time_fit(timing_data, timing_data, method, seed)[1]


cnn_tasks = {"CNN": time_cnn_fit}
cnn_runs = run_experiment(
    cnn_methods, cnn_tasks, spawn_seeds(seed, 4), workers=1, record_time=True
)

timed_names = ["ERM", "CORAL 1", "MESSI-OT", *user_methods]
timed_runs = runs[runs.sources == 9]
if plan.is_paper:  # A resumed fit reports too short a time, so train again.
    params = Scale(scale, min(200, steps or 200)).get_training_params(200, every=200)
    params["checkpoint_dir"] = None
    uncached = {name: set_shared_params(methods[name], params) for name in timed_names}
    timed_runs = run_experiment(uncached, {9: tasks[9]}, seeds, workers=1)

# %% tags=["remove-input"]
stages = ["training", "inference"]
seconds = {
    "CNN": cnn_runs.groupby("method", sort=False)[stages].min(),
    "experiment": timed_runs.groupby("method")[stages].median().loc[timed_names],
}
show.table(
    pd.concat(
        [(t / t.loc["ERM"]).add_suffix(f", {name}") for name, t in seconds.items()], axis=1
    ),
    "cost",
    "Time as a multiple of ERM's. The smaller the backbone, the more the head and the loss count. "
    "Inference runs every expert, and solves no transport problem.",
    tolerance=show.TIMING,
)

# %% [markdown]
# ## Claims
#
# The paper's claims are tested here on a reconstruction. For all of MNIST, see [the replication](replication.ipynb).

# %% tags=["remove-input"]
size_note = "" if plan.is_paper else "An MLP on 4,000 small digits. "
tuning_note = "Each method's penalty weight is selected on source validation."


def make_growth_claim(statement, where, published, measure, values, size=None, note=""):
    return Claim(
        statement=statement,
        where=where,
        published=published,
        scope=plan.get_scope("reconstructed"),
        measure=f"{measure}, in points",
        values=values,
        region=above(0),
        tolerance=3,
        margin=1,
        published_size=size,
        note=size_note + note,
    )


published_drop = published.loc[9] - published.loc[17]
published_difference = (published["MESSI-OT"] - published["CORAL 1"])[[9, 17]].mean()
noise = diagnostics.pivot_table("noise", "seed", "classes")
cnn_seconds = cnn_runs.pivot_table("seconds", "seed", "method")
tables = "MESSI, Tables 14 and 15"
show.claims(
    make_growth_claim(
        "Past its peak, CORAL gets worse as sources are added.",
        tables,
        f"by {published_drop['CORAL 1']:.2f} points, with weight 1",
        "CORAL 1's accuracy with 9 sources minus that with 17",
        drop_from_nine["CORAL 1"],
        published_drop["CORAL 1"],
    ),
    make_growth_claim(
        "Alignment is the cause of CORAL's decrease.",
        "MESSI, Figure 1",
        "no result for ERM",
        "the decrease of CORAL 1 from 9 to 17 sources minus that of ERM",
        drop_from_nine["CORAL 1"] - drop_from_nine["ERM"],
    ),
    make_growth_claim(
        "Stronger global alignment gives a larger decrease.",
        tables,
        "{CORAL 100:.2f} points with weight 100, against {CORAL 1:.2f}".format(
            **published_drop
        ),
        "the decrease of CORAL 100 from 9 to 17 sources minus that of CORAL 1",
        drop_from_nine["CORAL 100"] - drop_from_nine["CORAL 1"],
        published_drop["CORAL 100"] - published_drop["CORAL 1"],
    ),
    make_growth_claim(
        "MESSI loses less accuracy than CORAL as sources are added.",
        tables,
        "{MESSI-OT:.2f} points against {CORAL 1:.2f}".format(**published_drop),
        "the decrease of CORAL from 9 to 17 sources minus that of MESSI-OT",
        tuned_drop["CORAL"] - tuned_drop["MESSI-OT"],
        published_drop["CORAL 1"] - published_drop["MESSI-OT"],
        tuning_note,
    ),
    make_growth_claim(
        "MESSI is more accurate than CORAL.",
        tables,
        f"by {published_difference:.2f} points with 9 and 17 sources",
        "MESSI-OT's accuracy minus CORAL's, averaged over 9 and 17 sources",
        lead(tuned_runs, "MESSI-OT", "CORAL"),
        published_difference,
        tuning_note,
    ),
    Claim(
        statement="MESSI-OT takes about twelve times as long to train as ERM.",
        where="MESSI, Table 5",
        published="12.39 times, for DeiT-S against ResNet-50",
        scope="not run",
        note="It is a property of the authors' implementation on an H100, and needs both.",
    ),
    make_growth_claim(
        "ERM's accuracy decreases too.",
        "This book",
        "half of the budget goes to rotated digits",
        "ERM's accuracy with 9 sources minus that with 17",
        drop_from_nine["ERM"],
    ),
    Claim(
        statement="Routing is noisier with class imbalance.",
        where="This book",
        published="a question that the paper's Appendix G raises",
        scope=plan.get_scope("reconstructed"),
        measure="MESSI-OT's noise in ρ with imbalanced classes minus that with balanced ones",
        values=noise["imbalanced"] - noise["balanced"],
        region=above(0),
        tolerance=0.04,
    ),
    Claim(
        statement="With all slots in one call, optimal transport adds less time over the MMD "
        "than the paper reports.",
        where="This book",
        published="the paper's Table 5 has a ratio of 2.93, on DeiT-S",
        scope=plan.get_scope("as published"),
        measure="MESSI-OT's processor time divided by MESSI-MMD's, on the small CNN",
        values=cnn_seconds["MESSI-OT"] / cnn_seconds["MESSI-MMD"],
        region=below(2.93),
        tolerance=show.TIMING,
        note="The ratio also depends on the backbone and the processor, which are not the paper's.",
    ),
    *make_advantage_claims(scores, user_methods, "ERM"),
    paper="MESSI",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Before attributing a curve to a penalty, draw the curve without the penalty. On our digits, ERM's accuracy
#   falls with no alignment at all, and we cannot tell its decrease from CORAL's.
# - Tune before comparing. MESSI's published weight is too large for our network with seventeen sources ([](#messi-growth-table-tuning)). With both weights selected on
#   the sources, MESSI is as accurate as CORAL, and its decrease is smaller, by less than a point.
# - Adding sources here changes three things at once: their number, how predictive color is, and how
#   many digits are unrotated, like the target's.
# - Our network and our protocol are a reconstruction. Compare the shapes of the curves with the
#   paper's, not their heights.
#
# So far a new domain has changed the class-conditional distributions, and never which classes there are.
# [SLW](../slw/overview.ipynb) lets new ones appear.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Scoring without label noise
#
# `score_growth` scores a model on a target with *clean* labels, and reports $0.25 + 0.5a$ for an
# accuracy $a$. Show that this is the expected accuracy on noisy labels. Why does the argument fail in
# a source?

# %% [markdown] tags=["solution"]
# In the target, color is uniformly random, so the image is independent of whether the label was
# flipped. The model is right if it predicts the clean label and there is no flip, or predicts the other and
# there is one: $0.75a + 0.25(1 - a) = 0.25 + 0.5a$. In a source, color is drawn from the *noisy*
# label, so the image is correlated with the flip.

# %% [markdown] tags=["exercise"]
# ### 2. The drop of a flat curve
#
# A method's true accuracy is the same at six numbers of sources. Each is measured with independent
# Gaussian noise of one point. Simulate `expected_drop`, and compare it with the published drops.

# %% tags=["exercise"]
expected_drop = 0.0  # Replace this.

# %% tags=["solution"]
rng = np.random.default_rng(derive_seed(seed, "flat curves"))
flat_curves = rng.standard_normal((100_000, 6))
expected_drop = (flat_curves.max(axis=1) - flat_curves[:, -1]).mean()
show.text("Noise alone gives a drop of {drop:.2f} points.", drop=expected_drop)

# %% tags=["check"]
from scipy.stats import norm

assert abs(expected_drop - norm.expect(lambda z: 6 * z * norm.cdf(z) ** 5)) < 0.05, (
    "Average the peak minus the last value, over many thousands of curves."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `rare_share = 0.5` to balance the classes, or `rare_share = 0.05` for more imbalance. For a fixed
# router, how should the noise in the rare class's $\rho$ change? Why may [](#messi-growth-table-routing) disagree?

# %% [markdown] tags=["solution"]
# $\rho$ is a mean over the group's samples in the batch, so its standard error is proportional to one over the square root of
# their number. Between those two fractions the number falls from 16 to under 2, so the noise should about triple. But the router is not fixed.
# When one class is very rare, the model may do best to ignore the image, and a constant router has no noise at all.

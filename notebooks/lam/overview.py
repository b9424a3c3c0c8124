# %% [markdown]
# # Overview: LAM matches logit attributions within pairs
#
# With only one {term}`source domain`, nothing in the data says which features are spurious. But you may know.
# A cow is a cow on grass and on sand: the animal is the **core** feature, which causes the label, and the
# ground is a **spurious feature**, or *shortcut*, which is only correlated with it. So give the model a
# **semantic sharing pair**, two inputs that have the same core feature, and penalize the difference between
# its outputs for them. That is **consistency regularization**. The second member of a pair usually comes
# from data {term}`augmentation`.
#
# *Logit attribution matching* (LAM; [Gao et al. 2024](../references.md)) asks for the same prediction *for the
# same reasons*. A network's last layer $W$ maps features $f$ to a score for each class, its *logit*.
# Feature unit $u$ adds its *attribution* $W_{yu} f_u$ to the logit of the true class $y$. With $\tilde f$ the
# features of the augmented sample, LAM trains on both members and adds the penalty
#
# $$\lambda \sum_u \big(W_{yu} f_u - W_{yu} \tilde f_u\big)^2.$$
#
# At $\lambda = 0$ this is ordinary data augmentation, which ignores the pairing.
#
# ## Try it
#
# In the one source domain, the spurious feature $x_2$ separates the classes better than the core feature $x_1$.
# The {term}`target domain` reverses its correlation with the label. Some source samples are paired with an augmented
# copy, in which one feature is taken from another sample.

# %% tags=["hide-input"]
from functools import cache

import numpy as np

from dgkit import LAM
from dgkit.companion import show, sliders, style
from dgkit.companion.claims import Claim, above
from dgkit.data.generators.spurious_feature import make_spurious_feature_data
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies.loop import run_experiment
from dgkit.studies.protocol import lead, to_percent
from dgkit.studies.scale import Scale

# %% tags=["parameters"]
seed: int = 0  # The seed of the data and the training.
n_pairs: int = 8  # How many of the 300 source samples are paired.
repeats: int = 8  # The number of data sets for the claim.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "lam/overview", globals(), seed=(0, 1000000), n_pairs=(2, 300), repeats=(2, 100)
)

# %% [markdown]
# We fit a small network on the source samples and their pairs. Its **reliance** on the spurious feature is the
# fraction of its target predictions that change when $x_2$ changes sign.


# %%
def make_lam(penalty):
    params = {"hidden": (16,), "steps": 200, "learning_rate": 0.02, "validation": 0}
    return LAM(penalty=penalty, **params)


def fit_on_pairs(model, seed, changed_feature="spurious"):
    data = make_spurious_feature_data(seed, 150, [2.5], -2.5)
    source, target = data.hold_out("target")
    rng, augmented = np.random.default_rng(derive_seed(seed, "pairs")), source.X.copy()
    column = ["core", "spurious"].index(changed_feature)
    augmented[:, column] = rng.permutation(augmented[:, column])
    paired = rng.permutation(300) < n_pairs
    model.set_params(random_state=seed, progress=False)
    model.fit(source.X, source.y, pairs=augmented, paired=paired)
    return source, target, np.stack([source.X, augmented], axis=1)[paired]


def score_on_target(model, target):
    is_flipped = model.predict(target.X) != model.predict(target.X * [1, -1])
    return {"accuracy": model.score(target.X, target.y), "reliance": is_flipped.mean()}


# %% tags=["hide-input", "figure-lam-sliders"]
penalties = [0, 0.03, 0.1, 0.3, 1, 3, 10, 100]


@cache
def fit_frame(penalty, changed_feature):
    model = make_lam(penalty)
    source, target, pairs = fit_on_pairs(model, seed, changed_feature)
    return model, source, target, pairs, score_on_target(model, target)


def draw_frame(region_ax, curve_ax, penalty, changed_feature):
    model, source, target, pairs, scores = fit_frame(penalty, changed_feature)
    region_ax.set(xlim=(-4.5, 4.5), ylim=(-6, 6), xlabel="$x_1$, core")
    region_ax.set_ylabel("$x_2$, spurious")
    style.shade_regions(region_ax, model.predict, 2)
    style.scatter_classes(region_ax, source.X, source.y, faint=True, s=12)
    style.scatter_classes(region_ax, target.X[::2], target.y[::2], s=14)
    region_ax.plot(*pairs[:30].T, ".-", color=style.BLACK, lw=0.8, ms=4)
    region_ax.legend(loc="upper left", handletextpad=0, borderaxespad=0)
    reliance = [
        100 * fit_frame(value, changed_feature)[-1]["reliance"] for value in penalties
    ]
    curve_ax.plot(reliance, **style.look(3))
    sliders.ring(curve_ax, penalties.index(penalty), 100 * scores["reliance"])
    curve_ax.set_xticks(range(len(penalties)), penalties)
    curve_ax.set(ylim=(-5, 105), xlabel="λ", ylabel="reliance (%)")
    return {name: 100 * score for name, score in scores.items()}


sliders.figure(
    draw_frame,
    sliders.Slider("λ", penalties, start=10),
    sliders.Slider(
        "Feature that differs in a pair", ["spurious", "core"], start="spurious"
    ),
    panels=["Decision regions", "Reliance on the spurious feature"],
    readout="The target accuracy is {accuracy:.0f}%. Negating the spurious feature "
    "changes {reliance:.0f}% of the predictions.",
    caption="Target samples are opaque, source samples are faint, and black lines join pairs. "
    "A large λ rotates the decision boundary toward the direction of those lines. Reliance is the "
    "fraction of target predictions that change when x₂ changes sign.",
    tolerance=0.02,
    readout_tolerance=2,
)

# %% [markdown]
# ## The chapters
#
# - [](theorem.ipynb). The paper's Theorem 1, and a counterexample without each condition.
# - [](regularizers.ipynb). Six consistency regularizers, compared on a spurious background.
# - [](distractors.ipynb). The authors' argument for using the label, when an image also shows an object of another class.
# - [](replication.ipynb). The paper's main comparison, on real images with a pretrained network.
#
# ## What we found
#
# The theorem holds, given one condition that the authors' summary leaves unstated. On digits with a *targeted*
# augmentation, which changes the spurious feature, LAM beats ordinary data augmentation. But the other
# regularizers gain about as much, even with distractors, and we cannot say that LAM is the best of them. With a *generic*
# augmentation, which leaves the spurious feature intact, none of them generalizes, and the {term}`hyperparameter` search sets LAM's
# $\lambda$ to 0.
#
# On real images, LAM was not the best regularizer in either task of [the replication](replication.ipynb). There we train only two new layers
# on the fixed, or *frozen*, features of a pretrained network, where the authors' code trains the whole network, and we did not have the paper's full text. The [claims page](../claims.md) has the numbers.
#
# [](#figure-lam-sliders) suggests one {term}`claim` of our own, which we test on several data sets.


# %%
def score_method(model, seed):
    _, target, _ = fit_on_pairs(model, seed)
    return score_on_target(model, target)


methods = {"λ = 0": make_lam(0), "λ = 100": make_lam(100)}
tasks, seeds = {"target": score_method}, spawn_seeds(seed, repeats)
runs = run_experiment(methods, tasks, seeds, **Scale().get_job_options())

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="With the same pairs, the LAM penalty lowers the reliance on a spurious feature.",
        where="This book",
        published="the two ends of the slider for λ, with pairs that differ in the spurious feature",
        scope="as published",
        measure="reliance at λ = 0 minus that at λ = 100, in points",
        values=lead(to_percent(runs, ["reliance"]), "λ = 0", "λ = 100", "reliance"),
        region=above(0),
        tolerance=1,
        note="The data are constructed to show the effect.",
    ),
    paper="LAM",
    data="generated",
)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Predict, then slide
#
# In [](#figure-lam-sliders), let the pairs differ in the *core* feature. What will a large $\lambda$ do now?

# %% [markdown] tags=["solution"]
# It makes the decision boundary horizontal, so that only the spurious feature counts, and the target accuracy
# collapses. The pairs determine *which* invariance the model learns. The penalty determines only how strongly
# it is enforced.

# %% [markdown] tags=["exercise"]
# ### 2. A linear model
#
# Let $f = x$, and let the members of a pair differ only in $x_2$, by noise of variance $\sigma^2$. What is the expected
# penalty for class $y$?

# %% [markdown] tags=["solution"]
# Only the term $u = 2$ is left, and its mean is $\lambda\sigma^2 W_{y2}^2$. It is weight decay, a penalty on squared weights, on the spurious feature alone.

# %% [markdown] tags=["exercise"]
# ### 3. The same answer for other reasons
#
# These two samples have the same logit for class 0. Set `penalty` to LAM's penalty for them, with $y = 0$ and $\lambda = 1$.

# %% tags=["exercise"]
import torch

W = torch.tensor([[2.0, -1.0], [0.0, 3.0]])  # Classes × features.
f, f_augmented = torch.tensor([[1.0, 0.0], [2.0, 2.0]])
penalty = 0.0  # Replace this.

# %% tags=["solution"]
penalty = (W[0] * f - W[0] * f_augmented).square().sum()

# %% tags=["check"]
from dgkit.neural.lam import lam_penalty

expected = lam_penalty(f[None], f_augmented[None], W, torch.tensor([0]))
assert np.isclose(float(penalty), expected), (
    "Square the change in each unit's attribution before you sum over the units."
)

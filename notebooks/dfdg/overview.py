# %% [markdown]
# # Overview: DFDG keeps the features on which sources agree
#
# We train on several {term}`source domains <source domain>`, and are tested on a {term}`target domain` that is not among them.
# A **spurious feature** relates to the class differently in each source, and may do so differently
# again in the target. So keep only the **invariant features**, on which the sources agree.
#
# *Distribution Free Domain Generalization* (DFDG; [Tong et al. 2023](../references.md)) finds them by solving one
# {term}`generalized eigenvalue problem`. Call the samples of one class in one domain a *(domain, class) group*. DFDG looks for the features $z$
# that maximize
#
# $$\frac{\text{cross-class discrepancy}}{\text{cross-domain discrepancy} + \gamma\, \|z\|^2}.$$ (dfdg-overview-objective)
#
# A **discrepancy** is the squared difference between the means of $z$ in two groups, averaged over pairs: two classes in one
# domain for the numerator, and one class in two domains for the denominator. The features are built from a {term}`kernel`, a similarity
# between two samples. The norm $\|z\|$, in the kernel's function space (its {term}`RKHS`), measures how rough a feature is.
# The {term}`hyperparameter` $\gamma$ is the weight of that *regularizer*: a small $\gamma$ enforces invariance, and a large one ignores the domains.
#
# An ordinary classifier is then trained on the features: a support vector machine (SVM), or a vote among the $k$ nearest neighbors (k-NN).
#
# ## Try it
#
# Two features separate two classes. The class means of $x_1$ are the same in every domain. Those of
# $x_2$ differ among three sources, and the target reverses their sign. We fit DFDG to the sources, once for each position of
# two sliders, and use the target only to score it.

# %% tags=["hide-input"]
from functools import partial

from sklearn.base import clone

from dgkit import DFDG
from dgkit.companion import show, sliders, style
from dgkit.companion.claims import Claim, above
from dgkit.data.generators.spurious_feature import make_spurious_feature_data
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.scale import Scale

# %% tags=["parameters"]
seed: int = 0  # Seed of the data.

# In the sources it is about 1.5.
target_pull: float = -1.5  # Mean of x₂ for class 1 in the target.

repeats: int = 10  # Number of data sets for the claim.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/overview", globals(), seed=(0, 1000000), target_pull=(-3, -0.5), repeats=(2, 100)
)


# %%
def make_domains(shift, seed):
    """Return three sources, whose means of x₂ are `shift` apart, and the target."""
    means = [1.5 - shift, 1.5, 1.5 + shift]
    return make_spurious_feature_data(seed, 60, means, target_pull).hold_out("target")


def score_method(shift, method, seed):
    sources, target = make_domains(shift, seed)
    new_sources, _ = make_domains(shift, derive_seed(seed, "test data"))
    method.fit(sources.X, sources.y, domains=sources.domains)
    return {
        "source_accuracy": method.score(new_sources.X, new_sources.y),
        "target_accuracy": method.score(target.X, target.y),
    }


gammas, shifts = [0.001, 0.01, 0.03, 0.1, 0.3, 1, 10], [0, 0.5, 1]
methods = {g: DFDG(gamma=g, n_components=1, classifier="svm") for g in gammas}
tasks = {shift: partial(score_method, shift) for shift in shifts}
job_options = Scale().get_job_options()
runs = run_experiment(methods, tasks, [seed], **job_options)

# %% tags=["hide-input", "figure-dfdg-gamma-sliders"]
metrics = ["source_accuracy", "target_accuracy"]
accuracies = to_percent(runs, metrics).set_index(["target", "method"])[metrics]


def draw_frame(regions_ax, curves_ax, gamma, shift):
    sources, target = make_domains(shift, seed)
    model = clone(methods[gamma]).fit(sources.X, sources.y, domains=sources.domains)
    regions_ax.set(xlim=(-4, 4), xlabel="$x_1$, invariant")
    regions_ax.set(ylim=(-5, 5), ylabel="$x_2$, spurious")
    style.shade_regions(regions_ax, model.predict, 2, steps=120)
    style.scatter_classes(regions_ax, sources.X, sources.y, faint=True, s=12)
    style.scatter_classes(regions_ax, target.X, target.y, s=16)
    regions_ax.legend(loc="upper left", handletextpad=0, borderaxespad=0)
    curves = accuracies.loc[shift]
    curves_ax.plot(curves.source_accuracy, label="new source samples", **style.look(7))
    curves_ax.plot(curves.target_accuracy, label="target", **style.look(2))
    sliders.ring(curves_ax, gamma, curves.target_accuracy[gamma])
    curves_ax.set(xscale="log", ylim=(0, 106), xlabel="γ", ylabel="accuracy (%)")
    curves_ax.xaxis.set_major_formatter("{x:g}")
    curves_ax.legend(loc="lower left", borderaxespad=0)
    return curves.loc[gamma].to_dict()


sliders.figure(
    draw_frame,
    sliders.Slider("γ", gammas, start=0.01),
    sliders.Slider("Shift between sources", shifts, start=1),
    panels=["Decision regions", "Accuracy against γ"],
    readout="DFDG's accuracy is {target_accuracy:.0f}% on the target, and "
    "{source_accuracy:.0f}% on new source samples.",
    caption="The target is in strong color, and the sources are faint. DFDG is fitted to the "
    "sources alone, with the Gaussian kernel. At a small γ it drops the feature that varies among "
    "the sources, and the decision boundary is nearly vertical among them. Raise γ, and it tilts.",
    tolerance=0.02,
    readout_tolerance=1,
)

# %% [markdown]
# ## The chapters
#
# - [](method.ipynb). The method by hand, and how to solve it without an $n \times n$ matrix for $n$ samples.
# - [](null.ipynb). The {term}`MMD` is the distance behind the discrepancies, and its *null mean* is the average that sampling noise alone gives its square. DFDG has two {term}`standardizations <standardization>`, Eig and Cov, to
#   keep the noisiest pairs of groups from dominating. Eig divides by an estimate of that noise.
# - [](covariance.ipynb). Cov estimates a covariance from the rows of a {term}`matrix of kernel values <Gram matrix>`. A simulation checks the proposition that allows it.
# - [](bound.ipynb). The paper's guarantee for a new domain, proved and evaluated.
# - [](synthetic.ipynb). The paper's Table 2 again, with ten methods.
# - [](images.ipynb). The same methods on photographs, described by SURF features, which are weaker than the paper's.
# - [](imbalance.ipynb). What Eig and Cov do when some groups are tiny.
# - [](sensitivity.ipynb). How much the hyperparameters matter, and when to use DFDG.
# - [](replication.ipynb). The paper's main result on real data, its Table 3.
#
# If you are in a hurry, read [the method](method.ipynb), [the synthetic data](synthetic.ipynb) and [the replication](replication.ipynb).
#
# ## What we found
#
# **Synthetic data.** DFDG is quick to tune, and its advantage over k-NN and the SVM alone reproduces. The paper also compares it with four earlier
# *kernel projections*, methods that likewise learn a few features from a kernel. DFDG clearly beats those
# only in case 1 of the paper's six, only with an SVM as its classifier, and by less than published.
# The paper's Figure 1 specifies all six cases, but we had only its caption, so cases 2 to 6 are [reconstructed](synthetic.ipynb#reconstruct-cases-2-to-6).
#
# **The kernel.** The advantage over k-NN and the SVM comes from the {term}`product kernel` (the paper's eq. 24). The paper's experiments use it in place of the Gaussian
# kernel of [](#figure-dfdg-gamma-sliders). The two differ in what they need from the target:
#
# | Kernel | Needs for training | Needs to classify a target sample |
# |---|---|---|
# | Gaussian | labeled source samples | that sample |
# | product | labeled source samples | that sample, and a batch of unlabeled target samples |
#
# From the batch, the product kernel estimates the target's distribution. Given the same batch, k-NN does about as well, if we first subtract each domain's mean from its samples.
#
# **Real images.** In [the replication](replication.ipynb), DFDG with an SVM reaches its published accuracy. Its gain over the earlier projections is smaller
# than published, and its gain over the SVM alone is inconclusive. With weaker features than the paper's, it shows no gain over the SVM alone.
#
# **Imbalanced groups.** We find no gain from standardization on generated data, and no clear effect on real accelerometer data.
#
# **Theory.** It mostly checks out, with three corrections. One variance formula lacks a term for asymmetric noise, and one covariance is not quite zero.
# Eig's divisor is not the null mean that it should estimate. The {term}`generalization bound` is true under two more conditions, but
# {term}`vacuous <vacuous bound>` at any practical sample size, so no experiment here can test it.
#
# The [claims page](../claims.md) has the numbers. [](#figure-dfdg-gamma-sliders) suggests one {term}`claim` of our own, which we test on several data sets.

# %%
extremes = {"small": methods[0.001], "large": methods[10]}
seeds = spawn_seeds(seed, repeats)
repeated_runs = run_experiment(extremes, {1: tasks[1]}, seeds, **job_options)

# %% tags=["remove-input"]
by_gamma = to_percent(repeated_runs, metrics).pivot_table(
    "target_accuracy", "seed", "method"
)
show.claims(
    Claim(
        statement="If a feature varies among the sources, a smaller γ helps in the target.",
        where="This book",
        published="the two ends of the slider for γ, at the largest shift between sources",
        scope="as published",
        measure="target accuracy at γ = 0.001 minus that at γ = 10, in points",
        values=by_gamma["small"] - by_gamma["large"],
        region=above(0),
        margin=1,
        tolerance=0.5,
        note="The problem is built to show the effect.",
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Predict, then slide
#
# In [](#figure-dfdg-gamma-sliders), set the shift between sources to 0. Will a small $\gamma$ still help as much?

# %% [markdown] tags=["solution"]
# No. The cross-domain discrepancy is now only sampling noise, so nothing tells DFDG that $x_2$ is spurious.
# It can drop only what varies among the sources.

# %% [markdown] tags=["exercise"]
# ### 2. Does scale matter?
#
# Double a feature $z$. What happens to the ratio in [](#dfdg-overview-objective)?

# %% [markdown] tags=["solution"]
# Nothing. Both discrepancies are quadratic in $z$, and so is $\|z\|^2$, so the numerator and the denominator both grow fourfold. Only
# the direction counts, which is why the solution is an eigenvector.

# %% [markdown] tags=["exercise"]
# ### 3. Spot the spurious feature
#
# Take the mean of class 1 in each source. Set `mean_std` to the standard deviation of these means
# across the sources, for each of the two features.

# %% tags=["exercise"]
import numpy as np

sources, _ = make_domains(1, seed)  # It has X, y and domains.
mean_std = np.zeros(2)  # Replace this.

# %% tags=["solution"]
class_1 = sources[sources.y == 1]
class_means = [class_1.X[class_1.domains == s].mean(0) for s in class_1.domain_names]
mean_std = np.std(class_means, axis=0)

# %% tags=["check"]
means = sources.X.reshape(3, 2, -1, 2)[:, 1].mean(axis=1)
assert any(np.allclose(mean_std, means.std(axis=0, ddof=d)) for d in (0, 1)), (
    "`mean_std` should hold two numbers, each from three means of class 1."
)

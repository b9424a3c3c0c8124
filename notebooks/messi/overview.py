# %% [markdown]
# # Overview: MESSI aligns domains only within subsets
#
# An **encoder** is a function that maps an input to a **representation**, the features from which a classifier predicts. To **align** {term}`domains <domain>` is to make the representation's
# distribution within each class, its *class-conditional distribution*, the same in all of them. **Global invariance** aligns all the {term}`source domains <source domain>`.
# That gives every source a veto: a feature that is strongly predictive in three hospitals and weakly in the fourth must be weakened for all four.
#
# MESSI ([Nguyen et al. 2026](../references.md)) asks for less, **subset-shared invariance**. Let a latent (unobserved) variable $S$ sort the domains into
# subsets in which the label depends on the input in the same way, and give subset $m$ its own representation $Z^{(m)}$. Given the label $Y$, that
# representation should be independent of the domain $D$, but only *within* its subset:
#
# $$I(Z^{(m)}; D \mid Y,\ S = m) = 0.$$
#
# Here $I$ is {term}`mutual information`, which is zero exactly for independent variables. The subsets are unknown, so MESSI trains a **mixture of experts**: one small network, an *expert*,
# for each representation, and a *router* that weights the experts for each input, and is meant to find the subsets.
#
# ## Try it
#
# Here the subsets are known, and nothing is trained. Each of two subsets has one predictive feature,
# with class means $\pm\mu$ and unit Gaussian noise. We call $\mu$ its *signal strength*, and discretize the feature into bins. The representation
# is the predicted class itself, and the encoder may be stochastic. Accuracy and the alignment constraints are then linear in the encoder's probabilities, so a
# *linear program*, solved by `best_invariant_encoder`, finds the most accurate aligned classifier.

# %% tags=["hide-input"]
from functools import cache

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import norm

from dgkit.companion import show, sliders, style
from dgkit.companion.claims import Claim, above
from dgkit.theory.information import best_invariant_encoder

# %% tags=["parameters"]
seed: int = 0  # The seed of the random distributions on which the claim is checked.
strength: float = 1.5  # The signal strength μ in subset A.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters("messi/overview", globals(), seed=(0, 1000000), strength=(0, 2.5))


# %%
def maximize_aligned_accuracy(conditionals):
    """Return the best accuracy (%) of a classifier invariant across the subsets.

    `conditionals[s][y, x]` is the probability of bin x, given class y, in subset s.
    """
    # P[subset, label, input]. The input identifies its subset.
    joint = block_diag(*conditionals).reshape(len(conditionals), len(conditionals[0]), -1)
    return 100 * np.diag(joint[0] @ best_invariant_encoder(joint)).mean()


@cache
def compute_invariant_accuracy(*strengths):
    """Return that accuracy for Gaussian features with these signal strengths."""
    edges = [-np.inf, -2, -1, 0, 1, 2, np.inf]
    accuracy = maximize_aligned_accuracy(
        [np.diff(norm.cdf(edges, loc=[[-mu], [mu]])) for mu in strengths]
    )
    assert np.isclose(accuracy, 100 * norm.cdf(min(strengths)), atol=1e-3)
    return accuracy


# %% tags=["hide-input", "figure-messi-alignment-cost"]
grid, x = np.arange(13) / 4, np.linspace(-6, 6, 200)


def draw_frame(density_ax, accuracy_ax, mu):
    strengths = {
        "subset A": strength,
        "subset B": mu,
        "either, aligned globally": min(strength, mu),
    }
    for offset, (name, mean) in zip([1.3, 0.65, 0], strengths.items(), strict=True):
        density_ax.text(-6, offset + 0.46, name)
        for label, line in enumerate(["-", "--"]):
            density = offset + norm.pdf(x, (2 * label - 1) * mean)
            color = style.COLOURS[label]
            density_ax.plot(x, density, line, color=color, label=f"class {label}")
            density_ax.fill_between(x, offset, density, color=color, alpha=0.2, lw=0)
    density_ax.set(ylim=(-0.03, 2.1), yticks=[], xlabel="feature value")
    density_ax.spines.left.set_visible(False)
    density_ax.legend(
        handles=density_ax.lines[:2], loc="upper right", ncols=2, borderaxespad=0
    )
    accuracies = {
        "both": compute_invariant_accuracy(strength, mu),
        "a": compute_invariant_accuracy(strength),
        "b": compute_invariant_accuracy(mu),
    }
    subset_curve = [accuracies["a"]] * len(grid)
    global_curve = [compute_invariant_accuracy(strength, b) for b in grid]
    accuracy_ax.plot(grid, subset_curve, label="aligned within subsets", **style.look(2))
    accuracy_ax.plot(grid, global_curve, label="aligned globally", **style.look(3), ms=3.5)
    sliders.ring(accuracy_ax, mu, accuracies["both"])
    accuracy_ax.set(
        ylim=(37, 102), xlabel="signal strength in B", ylabel="best accuracy (%)"
    )
    accuracy_ax.legend(loc="lower right", borderaxespad=0)
    return accuracies


sliders.figure(
    draw_frame,
    sliders.Slider("Signal strength in B", grid, start=0.5, template="{:.2f}"),
    panels=["Class-conditional densities", "Accuracy in subset A"],
    readout="Aligned globally, both subsets get {both:.1f}%. Aligned within subsets, "
    "A gets {a:.1f}% and B gets {b:.1f}%.",
    caption="Noise can make a strong signal look like a weak one, but nothing can do the "
    "reverse. So global alignment limits both subsets to the accuracy of the weaker. Alignment "
    "within subsets leaves each its own.",
    tolerance=1e-4,
    readout_tolerance=1e-4,
)

# %% [markdown]
# ## The chapters
#
# - [](information.ipynb): the theorems, tested on every deterministic encoder of a tiny distribution.
# - [](routing.ipynb): the method, on generated data whose subsets are known.
# - [](growth.ipynb): the paper's experiment that splits a fixed number of digits among more and more sources.
# - [](replication.ipynb): the paper's main results, on the PACS images and on all of the MNIST digits.
#
# [The paper's index](../papers/messi.md) finds each of its theorems, tables and figures in the book.
#
# ## What we found
#
# The theorems hold. The paper's example shows the cost of global invariance when the subset is given; we add one that needs only the input.
#
# The method is another matter. On generated data its router does not recover the known subsets.
# No term aligns the router, so it can classify by itself. We detect no gain in accuracy over the same network with global alignment or
# none, on a task where aligning only within the true subsets gains much.
#
# The paper attributes a decrease in accuracy with more
# sources to alignment; on our small digits, accuracy decreases without any alignment too. Those experiments use small networks.
# On PACS, with only the last block of a pretrained network trained, MESSI was less accurate than {term}`ERM`, which is training with no penalty. The paper trains the whole network, which we did not.
# The [claims page](../claims.md) has the numbers.
#
# We add one claim of our own, on classes that are less symmetric than those of [](#figure-messi-alignment-cost). We draw random class-conditional distributions for two subsets,
# and compare each subset's *Bayes accuracy*, the best of any classifier, with the best aligned accuracy.

# %%
rng = np.random.default_rng(seed)
distributions = rng.dirichlet(np.ones(6), (30, 2, 3))  # Draws, subsets, classes, bins.
bayes_accuracies = 100 * distributions.max(axis=2).sum(axis=2) / 3
aligned_accuracies = [maximize_aligned_accuracy(pair) for pair in distributions]

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="If the subsets confuse different classes, global alignment lowers the "
        "accuracy of even the weaker one.",
        where="This book",
        published="two subsets with random distributions of three classes over six bins",
        scope="as published",
        measure="the weaker subset's best accuracy minus the best aligned accuracy, in points",
        values=bayes_accuracies.min(axis=1) - aligned_accuracies,
        region=above(1),
        margin=1,
        tolerance=1e-4,
        note="The difference cannot be negative, so we ask for more than a point. "
        "With the slider's symmetric classes it is zero.",
    ),
    paper="MESSI",
    data="generated",
)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Predict, then slide
#
# In [](#figure-messi-alignment-cost), make B's signal stronger than A's. Which subset loses accuracy under global alignment now? When does neither?

# %% [markdown] tags=["solution"]
# B loses accuracy, and A none. Neither does when the two signals are equally strong, even though they
# are different features. The cost comes from a difference in strength.

# %% [markdown] tags=["exercise"]
# ### 2. Why the weakest?
#
# A prediction $\hat Y$ has the same distribution, given the label, in all subsets. The classes are balanced. Show that no
# subset's accuracy can exceed the best that the weakest allows.

# %% [markdown] tags=["solution"]
# Accuracy is the mean over the classes of $P(\hat Y = y \mid Y = y)$. These are the same in all
# subsets, so all have one accuracy, and it is also the weakest subset's.

# %% [markdown] tags=["exercise"]
# ### 3. Weaken a signal
#
# Add Gaussian noise to a feature of signal strength 2, and rescale it to unit noise. Set `noise_std` to the standard
# deviation that lowers its strength to 0.5.

# %% tags=["exercise"]
noise_std = 0.0  # Replace this.

# %% tags=["solution"]
# Variances add, so the strength is 2 / √(1 + noise_std²).
noise_std = np.sqrt((2 / 0.5) ** 2 - 1)

# %% tags=["check"]
accuracy = 100 * norm.sf(0, 2, np.hypot(1, noise_std))
assert np.isclose(accuracy, compute_invariant_accuracy(2, 0.5), atol=0.05), (
    "The feature already has unit noise. Variances add; standard deviations do not."
)

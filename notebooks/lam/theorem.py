# %% [markdown]
# # Causal invariance carries source optimality to the target
#
# Cows stand on grass and camels on sand. A model that has seen nothing else can score
# perfectly by looking at the ground. Methods like {term}`DFDG` remove such a **spurious correlation**, or
# *shortcut*, with several {term}`source domains <source domain>` that disagree about it. What if there is only one?
#
# [Gao et al. (2024)](../references.md) ask for something else: **semantic sharing pairs**, two inputs with
# the same cause of the label, such as one cow on grass and on sand. They prove that a model which makes the
# same prediction for both members of every pair, and is optimal in the source, is optimal in any {term}`target <target domain>` with
# the same animals. We check their theorem exactly, on finite causal models where every expectation is a
# short sum, and violate each of its conditions.
# You need [the problem](../foundations/shift.ipynb) and the cross-entropy.

# %% tags=["hide-input", "figure-lam-causal-model"]
import numpy as np
import pandas as pd

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, below
from dgkit.seeds import spawn_seeds
from dgkit.theory.causal import CausalModel, examples, random_world

fig, (graph, *grids) = style.subplots(1, 3, height=2.7, width_ratios=[1.7, 1, 1])
nodes = {
    "domain": (0.5, 0.92),
    "core $X^c$\n(the animal)": (0.2, 0.52),
    "non-core $X^n$\n(the ground)": (0.8, 0.52),
    "label $Y$": (0.2, 0.08),
    "input $X$": (0.8, 0.08),
}
box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": style.GREY}
boxes = [
    graph.text(*xy, name, ha="center", va="center", bbox=box) for name, xy in nodes.items()
]
for start, end in [(0, 1), (0, 2), (1, 3), (1, 4), (2, 4)]:
    arrow = {"arrowstyle": "-|>", "color": style.BLACK if start else style.RED}
    arrow |= {
        "patchA": boxes[start].get_bbox_patch(),
        "patchB": boxes[end].get_bbox_patch(),
    }
    arrow["linestyle"] = "-" if start else "--"
    graph.annotate(
        "", boxes[end].get_position(), boxes[start].get_position(), arrowprops=arrow
    )
graph.axis("off")
for ax, name, joint in zip(
    grids, ["Source", "Target"], [np.eye(2), 1 - np.eye(2)], strict=True
):
    ax.imshow(joint, cmap="Blues", clim=(0, 2.5))
    for (i, j), probability in np.ndenumerate(joint):
        ax.text(j, i, "½" if probability else "0", ha="center", va="center", size=14)
    ax.set(title=name, xticks=[0, 1], xticklabels=["grass", "sand"])
    ax.set(yticks=[0, 1], yticklabels=["cow", "camel"])
show.figure(
    fig,
    "The causal model of the paper's Figure 1. A domain determines only the joint distribution of "
    "the core and non-core factors (dashed arrows). The mechanisms (solid arrows) are the same in "
    "every domain. On the right are two such joint distributions.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the random causal models.
repeats: int = 100  # The number of random causal models.
cores: int = 6  # The number of values of the core factor in a random model.
noncores: int = 4  # The number of values of the non-core factor in a random model.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "lam/theorem",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 1000),
    cores=(2, 12),
    noncores=(2, 12),
)

# %% [markdown]
# ## The theorem
#
# An input $X$ is generated from two latent variables, a **core** factor $X^c$ and a **non-core** factor $X^n$. The
# label depends on the core factor alone ([](#figure-lam-causal-model)). All domains share $P(X \mid X^c, X^n)$ and $P(Y \mid X^c)$, and each has its own
# $P(X^c, X^n)$. Two inputs with the same core factor form a semantic sharing pair. A predictor $\hat P(Y \mid X)$ is
# **causal-invariant** if it gives both members of every pair the same probabilities.
#
# :::{prf:theorem} 1 (LAM: conditions for optimal domain generalization)
# :label: lam-theorem-1
# Suppose that
#
# - **(0)** the input determines the core factor;
# - **(1)** $\hat P$ is causal-invariant;
# - **(2)** $\hat P$ minimizes the cross-entropy in the source;
# - **(3)** the support of $X^c$ in the target lies within its support in the source: every core factor
#   that occurs in the target also occurs in the source.
#
# Then $\hat P$ minimizes the cross-entropy in the target.
# :::
#
# Conditions (1) to (3) are the authors'. We had their summary of the theorem and not the paper's
# full text. The summary leaves (0) unstated, and we shall see that it is needed.
#
# **Why.** By (0) and (1), the predictor is a function of the core factor, $q(Y \mid X^c)$. In any domain its
# cross-entropy is then
#
# $$H(Y \mid X^c) + \mathbb{E}\, \mathrm{KL}\big(P(Y \mid X^c) \,\big\|\, q(Y \mid X^c)\big).$$
#
# The first term, the conditional entropy, is the minimum for any predictor, since the input says nothing about
# $Y$ beyond its core factor. So (2) makes the Kullback–Leibler divergence zero on the source's support. By (3) that
# includes the target's support, where the second term is therefore zero too.
#
# Notice what is *not* assumed. The target may have non-core values that never occur in the source, and may
# combine them with the core values in any way.
#
# ## Four inputs, by hand
#
# Take the two domains in [](#figure-lam-causal-model), and let the input be the animal and the ground. The label
# is noisy: it is 1 for 10% of cows and for 80% of camels. One predictor uses the core factor, the
# animal, and another the non-core factor, the ground.

# %%
positive_rate = np.array([0.1, 0.8])  # P(Y = 1 | core)
source, target = np.eye(2) / 2, (1 - np.eye(2)) / 2  # P(core, non-core)
core_predictor = np.array([[0.1, 0.1], [0.8, 0.8]])  # Predicted P(Y = 1 | input)
noncore_predictor = core_predictor.T


def compute_cross_entropy(q, joint):
    p = positive_rate[:, None]
    return -(joint * (p * np.log(q) + (1 - p) * np.log(1 - q))).sum()


label_probabilities = np.column_stack([1 - positive_rate, positive_rate])
model = CausalModel.transparent(label_probabilities, n_noncore=2)
for q in (core_predictor, noncore_predictor):
    predictor = np.column_stack([1 - q.ravel(), q.ravel()])
    assert np.isclose(compute_cross_entropy(q, target), model.loss(predictor, target))

# %% tags=["remove-input"]
show.text(
    "In the source the two are indistinguishable: their losses are {core_source:.3f} and "
    "{noncore_source:.3f} nats. In the target the first stays at {core_target:.3f}, and the second "
    "rises to {noncore_target:.3f}. That is far worse than a uniform prediction, at {uniform:.3f}. "
    "A single pair would have shown that it is not causal-invariant.",
    core_source=compute_cross_entropy(core_predictor, source),
    noncore_source=compute_cross_entropy(noncore_predictor, source),
    core_target=compute_cross_entropy(core_predictor, target),
    noncore_target=compute_cross_entropy(noncore_predictor, target),
    uniform=np.log(2),
)

# %% [markdown]
# ## Break each condition
#
# [](#lam-theorem-1) needs all four of its conditions. Here is a counterexample without each.
#
# - **Without (0).** Every input is the same, as from a covered camera. Camels are 10% of the source
#   and 90% of the target. The best that a predictor can do is to learn the marginal distribution of the label,
#   and that changes.
# - **Without (1).** The predictor uses the non-core factor, the ground.
# - **Without (2).** The predictor is constant, which is perfectly invariant and useless.
# - **Without (3).** The source has no camels, and the predictor takes everything for a cow.
#
# The code tests all four conditions in each case, so we know that only one is violated.

# %%
cases = {}
for name, (case_model, predictor, source_joint, target_joint) in examples().items():
    is_met = case_model.conditions(predictor, source_joint, target_joint)
    cases[name] = {
        "conditions met": ", ".join(str(k) for k in range(4) if is_met[k]),
        "source loss": case_model.loss(predictor, source_joint),
        "target loss": case_model.loss(predictor, target_joint),
        "minimum target loss": case_model.least_loss(target_joint),
    }
cases = pd.DataFrame.from_dict(cases, orient="index").rename_axis("case")
cases["excess"] = cases["target loss"] - cases["minimum target loss"]
assert np.isclose(cases.excess["all hold"], 0) and (cases.excess.drop("all hold") > 0).all()

# %% tags=["remove-input"]
show.table(
    cases,
    "conditions",
    "Exact cross-entropies, in nats. Any three of the conditions allow an excess loss in the target.",
    digits=3,
    tolerance=1e-12,
)

# %% [markdown]
# ## We never have every pair
#
# Condition (1) concerns *all* pairs, and training has a finite sample of them. How much does that matter? We sample
# larger causal models at random. In the source, each core value occurs with just one non-core value. A data
# {term}`augmentation` takes a source input and returns another input with the same core factor.
#
# A **complete** augmentation can give it any non-core value. A **partial** one reaches only half of those values,
# rounded down. We fit the optimal source predictor that is invariant on the pairs sampled so far. It is a lookup table,
# with no inductive bias, so it predicts the uniform distribution on an input that no pair connects to the source.

# %%
pair_counts = [1, 3, 10, 30, 100, 300, 1000, 3000]
reachable_counts = {"complete": noncores, "partial": noncores // 2}


def sample_pairs(model, source, reachable_count, rng):
    core = rng.choice(cores, max(pair_counts), p=source.sum(axis=1))
    original = source.argmax(axis=1)[core]
    augmented = rng.integers(reachable_count, size=len(core))
    distributions = model.render[core, original], model.render[core, augmented]
    return np.column_stack([rng.multinomial(1, p).argmax(1) for p in distributions])


def compute_excess_loss(model, source, target, pairs):
    return model.loss(model.fit(source, pairs), target) - model.least_loss(target)


runs, excess_with_all_pairs = [], []
for run_seed in spawn_seeds(seed, repeats):
    rng = np.random.default_rng(run_seed)
    random_model, *joints = random_world(rng, cores, noncores)
    all_pairs = random_model.pairs()
    excess_with_all_pairs.append(compute_excess_loss(random_model, *joints, all_pairs))
    for name, reachable_count in reachable_counts.items():
        pairs = sample_pairs(random_model, joints[0], reachable_count, rng)
        for count in pair_counts:
            excess = compute_excess_loss(random_model, *joints, pairs[:count])
            runs.append((name, run_seed, count, excess))
runs = pd.DataFrame(runs, columns=["augmentation", "seed", "pairs", "excess"])

# %% tags=["hide-input", "figure-lam-pair-count"]
fig, ax = style.subplots(height=3.2)
style.curves(ax, runs, "pairs", "excess", by="augmentation")
ax.set(xscale="log", xlabel="number of pairs", ylabel="excess loss in the target (nats)")
ax.set_ylim(bottom=0)
ax.legend(title="augmentation")
show.figure(
    fig,
    "The excess over the minimum target loss, with 95% intervals over random causal models. More "
    "pairs help only on the inputs that the augmentation can generate.",
)

# %% tags=["remove-input"]
final_excess = runs[runs.pairs == max(pair_counts)].groupby("augmentation").excess
show.text(
    "With {count:,} pairs the excess loss is {complete:.3f} nats for the complete augmentation, and "
    "{partial:.3f} for the partial one. Pairs propagate the source's predictions to the inputs that "
    "they contain, and to no others. A neural network has an inductive bias, and may generalize "
    "further. The theorem does not guarantee that, so [the next chapter](regularizers.ipynb) tests it.",
    count=max(pair_counts),
    **final_excess.mean(),
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="A causal-invariant predictor that is optimal in the source is optimal in the target.",
        where="LAM, Theorem 1",
        published="no excess loss, if the source's support of the core factor contains the target's",
        scope="reconstructed",
        measure=f"largest excess target loss in {repeats} random causal models, in nats",
        values=round(np.abs(excess_with_all_pairs).max(), 12),
        region=below(1e-10),
        tolerance=1e-10,
        headline=True,
        note="In these models the input determines the core factor, which is our condition (0). "
        "The chapter has a counterexample without it.",
    ),
    paper="LAM",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Pairs can substitute for multiple domains. They specify the required invariance directly.
# - Neither invariance alone nor source optimality alone guarantees anything. Together they give target
#   optimality, on the source's support of the core factor.
# - The theorem requires equal *probabilities* on *all* pairs. It does not say how to generalize from
#   a few pairs, or which {term}`consistency regularizer <consistency regularization>` is best.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Does invariance raise the source loss?
#
# Condition (2) of [](#lam-theorem-1) asks for the minimum loss among *all* predictors. Show that under (0) some
# causal-invariant predictor attains it, so that (1) and (2) never conflict.

# %% [markdown] tags=["solution"]
# The minimum loss is attained by $P(Y \mid X)$. The label depends on the core factor alone, so
# $P(Y \mid X = x) = \sum_{x^c} P(Y \mid x^c)\, P(x^c \mid x)$. Under (0) the sum has one term, and
# equals $P(Y \mid x^c)$ at the core factor of $x$. That is the same for both members of a pair.

# %% [markdown] tags=["exercise"]
# ### 2. The fewest pairs
#
# In the example of cows and camels, input `2 * animal + ground` runs from 0 to 3. List as few
# `selected_pairs` as will make the fitted predictor optimal in the target.

# %% tags=["exercise"]
selected_pairs = np.array([[0, 0]])  # Replace this.

# %% tags=["solution"]
# Each source input, and that animal on the other ground.
selected_pairs = np.array([[0, 1], [3, 2]])

# %% tags=["check"]
excess = compute_excess_loss(model, source, target, selected_pairs)
assert np.isclose(excess, 0), (
    "With `selected_pairs`, some target input is connected to no source input."
)
assert len(selected_pairs) == 2, "Fewer pairs are sufficient."

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Triple the number of non-core values: set `noncores = 12`. How do the two curves of [](#figure-lam-pair-count) move?

# %% [markdown] tags=["solution"]
# Each core value now has three times as many inputs to connect, so both curves fall later.
# The complete one still converges to zero. The partial one still misses half of the non-core values,
# whatever the number of pairs.

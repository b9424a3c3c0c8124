# %% [markdown]
# # Global invariance can discard predictive information
#
# {term}`DFDG`, like many methods, learns a **domain-invariant representation**: features whose distribution, given the class, is the same in every {term}`source domain`. More
# sources should then be good news: each one exposes another {term}`spurious feature`.
# But each one also has a veto. If a feature is predictive in three hospitals and not in the fourth,
# an invariant model must drop it for all four.
#
# The MESSI paper ([Nguyen et al. 2026](../references.md)) builds its method on this limitation. Here we
# test its theorems on a distribution so small that we can enumerate *every* deterministic **encoder**, a map from the input $X$ to a representation $Z$. Nothing is trained
# or estimated. You need [the problem of domain generalization](../foundations/shift.ipynb), and {term}`mutual information`, which we measure in bits.
#
# Our first example has four domains and three input bits. `is_predictive` says, for each domain, which bits are noisy copies of the label.

# %% tags=["hide-input"]
from itertools import combinations

import numpy as np
import pandas as pd
import seaborn as sns

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_most
from dgkit.theory.information import (
    all_encoders,
    best_invariant_encoder,
    domain_leak,
    encode,
    label_information,
    noisy_copies,
    pairwise_leak,
)

# %%
is_predictive = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]], dtype=bool)

# %% tags=["hide-input", "figure-messi-noisy-copies"]
fig, ax = style.subplots(height=2.3)
sns.heatmap(
    is_predictive.T,
    annot=np.where(is_predictive.T, "noisy copy of $Y$", "pure noise"),
    fmt="",
    xticklabels=[f"domain {i}" for i in (1, 2, 3, 4)],
    yticklabels=["$X_1$", "$X_2$", "$X_3$"],
    cmap="Blues",
    vmin=-0.1,
    vmax=2.5,
    linewidths=3,
    cbar=False,
    ax=ax,
)
ax.tick_params(length=0, rotation=0)
show.figure(
    fig,
    "The first example. The label $Y$ is a fair bit and the input is three more bits. Each new "
    "domain turns one more of them into noise.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the random distributions.
repeats: int = 30  # The number of random distributions that are checked.
flip: float = 0.2  # The flip probability of a noisy copy in the first example.
strong: float = 0.05  # The flip probability in subset 1 of the second example.
weak: float = 0.3  # The flip probability in subset 2 of the second example.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "messi/information",
    globals(),
    seed=(0, 1000000),
    repeats=(1, 500),
    flip=(0.05, 0.4),
    strong=(0.01, 0.45),
    weak=(0.01, 0.45),
)

# %% [markdown]
# ## Information kept, information leaked
#
# We want the representation $Z$ to keep **predictive information** about the
# label, $I(Z; Y)$. And given the label, we want it to be independent of the domain $D$.
# For two domains $i$ and $j$, the violation is the conditional mutual information
#
# $$\Delta_{ij} = I\big(Z; D \mid Y,\ D \in \{i, j\}\big).$$
#
# It is the information that $Z$ leaks about the domain, so we call it the **domain leakage**. With the first $K$ domains as sources and a penalty weight $\lambda$, the objective for an encoder (the paper's eq. 2) is
#
# $$J_K = I(Z; Y) - \lambda \sum_{i < j \le K} \Delta_{ij}.$$ (messi-information-objective)
#
# We take $I(Z; Y)$ in domain 1 of [](#figure-messi-noisy-copies), as if the {term}`target domain` were like it. A deterministic encoder can only
# merge inputs, so it is a partition of the eight possible inputs. There are few enough to enumerate.

# %%
joint = noisy_copies(np.where(is_predictive, flip, 0.5))  # P[domain, label, input]
encoders = all_encoders(8)
encoded = encode(joint, encoders)  # P[encoder, domain, label, z]
source_counts = [1, 2, 3, 4]


def compute_objective_terms(encoded):
    """Return I(Z; Y) in domain 1, and the total leakage for each source count."""
    leakage = [pairwise_leak(encoded[:, :K]) for K in source_counts]
    return label_information(encoded[:, :1]), np.array(leakage)


information, leakage = compute_objective_terms(encoded)
TOLERANCE = 1e-12  # Smaller values are rounding error.

# %% [markdown]
# :::{prf:proposition} 3.2 (MESSI: zero leakage means equal class-conditional distributions)
# :label: messi-proposition-3-2
# $\Delta_{ij} = 0$ exactly when the class-conditional distribution $P(Z \mid Y)$ is the same in domains $i$ and $j$.
# :::
#
# :::{prf:theorem} 3.3 (MESSI: pairwise invariance implies global invariance)
# :label: messi-theorem-3-3
# If $\Delta_{ij} = 0$ for every pair of sources, then $Z$ is independent of $D$ given $Y$.
# :::
#
# **Why.** $\Delta_{ij}$ is an average Kullback–Leibler (KL) divergence from each domain's $P(Z \mid Y)$ to their mixture.
# A KL divergence is zero only between equal distributions. And distributions that are
# pairwise equal are all equal. We check both statements on every encoder.


# %%
def assert_leakage_matches_conditionals(leakage, encoded):
    """Assert that `leakage` is zero for the encoders with one P(Z | Y) in all domains."""
    conditionals = encoded / encoded.sum(axis=-1, keepdims=True)
    max_difference = np.ptp(conditionals, axis=1).max(axis=(1, 2))
    assert (leakage[max_difference < TOLERANCE] < TOLERANCE).all()
    # The leakage is quadratic in a small difference, so the converse needs a larger tolerance.
    assert (max_difference[leakage < TOLERANCE] < 1e-4).all()


for pair in combinations(range(4), 2):
    assert_leakage_matches_conditionals(domain_leak(encoded[:, pair]), encoded[:, pair])

is_invariant = leakage < TOLERANCE
for K in source_counts:
    assert (domain_leak(encoded[is_invariant[K - 1], :K]) < 1e-9).all()

# %% tags=["hide-input"]
fig, axes = style.subplots(1, 3, height=3.1, sharey=True)
for ax, K in zip(axes, source_counts[1:], strict=True):
    invariant_information = information[is_invariant[K - 1]]
    ax.scatter(
        leakage[K - 1],
        information,
        s=4,
        color=style.GREY,
        alpha=0.3,
        lw=0,
        label="an encoder",
    )
    ax.scatter(
        np.zeros_like(invariant_information),
        invariant_information,
        s=22,
        marker="D",
        color=style.BLUE,
        label="an invariant encoder",
    )
    ax.set(title=f"{K} sources", xlabel="total leakage (bits)")
axes[0].set_ylabel("$I(Z; Y)$ in domain 1 (bits)")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=1.5
)
show.figure(
    fig,
    "Every deterministic encoder of the first example. The ideal would lie at the top left. Each "
    "new source moves encoders to the right, and leaves fewer that are invariant.",
)

# %% [markdown]
# ## Each new source can only take away
#
# :::{prf:proposition} 3.1 (MESSI: more sources never raise the objective)
# :label: messi-proposition-3-1
# For every encoder, $J_{K+1} \le J_K$ in [](#messi-information-objective). So adding a source never raises the optimal value.
# :::
#
# :::{prf:theorem} 3.4 (MESSI: under exact invariance, more sources never add information)
# :label: messi-theorem-3-4
# Suppose that, both before and after sources are added, an optimal encoder has all $\Delta_{ij} = 0$. Then the optimal encoder's
# $I(Z; Y)$ is no larger after than before.
# :::
#
# **Why.** A new source subtracts more terms $\Delta_{ij}$, and none is negative. So the optimal value cannot
# rise. For an invariant encoder, the objective *is* $I(Z; Y)$.
#
# The theorem rests on its premise, which requires a large $\lambda$. Let us try a small one too.


# %%
def find_optimal_encoders(information, leakage, weight):
    """Return the maximum objective, and its two terms, for each source count."""
    objectives = (information - weight * leakage).round(12)
    best_indices = objectives.argmax(axis=1)
    columns = {
        "objective": objectives.max(axis=1),
        "information": information[best_indices],
        "leakage": leakage[range(4), best_indices],
    }
    return pd.DataFrame(columns, pd.Index(source_counts, name="sources"))


weights = 1, 10, 1000
optima = {w: find_optimal_encoders(information, leakage, w) for w in weights}

# %% tags=["hide-input"]
labels = {
    "information": "predictive information $I(Z; Y)$",
    "objective": "objective $J_K$",
    "leakage": "total leakage",
}
fig, axes = style.subplots(1, 2, height=3.3, sharey=True)
for ax, weight in zip(axes, (10, 1), strict=True):
    for index, (column, label) in enumerate(labels.items()):
        ax.plot(
            optima[weight][column],
            label=label,
            linestyle=["-", "--", ":"][index],
            **style.look(index),
        )
    ax.set(title=f"$\\lambda$ = {weight}", xlabel="sources $K$", xticks=source_counts)
    ax.grid(True)
axes[0].set_ylabel("bits")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "The optimal encoder as sources are added. Its objective never rises. Where its leakage is "
    "zero, the objective equals the predictive information. Elsewhere they differ.",
)

# %% [markdown]
# [](#messi-proposition-3-1) also has a premise that the paper does not state: $I(Z; Y)$ must be taken
# under *one fixed* distribution. In training it is taken on the pooled sources, which change.
# Start from the uninformative domain 4, and add domain 1. We also draw random distributions, in which
# each bit is predictive in each domain with probability one half.


# %%
def compute_pooled_objective(domains, weight=0.1):
    return label_information(joint[domains]) - weight * pairwise_leak(joint[domains])


pooled_increase = compute_pooled_objective([0, 3]) - compute_pooled_objective([3])

rng = np.random.default_rng(seed)
all_terms = [(information, leakage)]
for _ in range(repeats):
    rates = np.where(rng.random((4, 3)) < 0.5, flip, 0.5)
    all_terms.append(compute_objective_terms(encode(noisy_copies(rates), encoders)))

for bits, delta in all_terms:  # Proposition 3.1, under one fixed distribution.
    assert np.diff(bits - delta, axis=0).max() < TOLERANCE
all_optima = [find_optimal_encoders(*terms, w) for terms in all_terms for w in weights]
meets_premise = np.array([rows.leakage.max() < TOLERANCE for rows in all_optima])
increases = np.array([rows.information.diff().max() for rows in all_optima])

# %% tags=["remove-input"]
show.text(
    "With $\\lambda = 10$ the predictive information goes from {first:.3f} bits with one source to "
    "{last:z.3f} with four. With $\\lambda = 1$ it goes from {three:.3f} to {four:.3f} at the last "
    "step. On pooled sources, adding domain 1 to domain 4 changes the objective of $Z = X$ by "
    "{pooled:+.3f}. Over all distributions and three values of $\\lambda$, the premise of Theorem "
    "3.4 is met in {met} cases, and the information rises in {met_increases} of them. It fails in "
    "{unmet} cases, and the information rises in {unmet_increases} of those.",
    first=optima[10].information[1],
    last=round(optima[10].information[4], 10),
    three=optima[1].information[3],
    four=optima[1].information[4],
    pooled=float(pooled_increase),
    met=int(meets_premise.sum()),
    met_increases=int((increases[meets_premise] > TOLERANCE).sum()),
    unmet=int((~meets_premise).sum()),
    unmet_increases=int((increases[~meets_premise] > TOLERANCE).sum()),
)

# %% [markdown]
# ## Invariance within subsets
#
# The paper's remedy is to ask for less, *subset-shared invariance*. Let a latent variable $S$ sort the domains into
# subsets, and give each subset $m$ its own representation $Z^{(m)}$.
#
# :::{prf:definition} 3.5 (MESSI: subset-conditioned invariance)
# :label: messi-definition-3-5
# $Z^{(m)}$ is *subset-invariant* if $I(Z^{(m)}; D \mid Y, S = m) = 0$.
# :::
#
# :::{prf:lemma} 3.6 (MESSI: subset invariance as equal distributions)
# :label: messi-lemma-3-6
# $Z^{(m)}$ is subset-invariant exactly when $P(Z^{(m)} \mid Y, D = i, S = m)$ is the same for all domains $i$ with $P(D = i \mid S = m) > 0$.
# :::
#
# :::{prf:corollary} 3.7 (MESSI: pairwise alignment enforces subset invariance)
# :label: messi-corollary-3-7
# It is enough to *align* each pair of domains inside subset $m$: to make those two distributions equal.
# :::
#
# **Why.** Condition on $S = m$, and repeat the proof of [](#messi-proposition-3-2) and [](#messi-theorem-3-3). To check it, we use two subsets that
# overlap: domains 2 and 3 have half of their samples in each.

# %%
for membership in np.array([[1, 0.5, 0.5, 0], [0, 0.5, 0.5, 1]]):
    conditioned = encoded * membership[:, None, None]
    members = conditioned[:, membership > 0]
    assert_leakage_matches_conditionals(domain_leak(conditioned), members)
    assert_leakage_matches_conditionals(pairwise_leak(members), members)

# %% [markdown]
# :::{prf:theorem} 3.8 (MESSI: subset invariance can keep more information)
# :label: messi-theorem-3-8
# Let $P(Y \mid X, D)$ be constant inside subsets of domains, and differ between them. Then a
# globally invariant representation may lose predictive information that subset-invariant representations keep.
# :::
#
# A theorem with "may" in it needs one example. In the paper's, $X_1 = Y$ in two domains and
# $X_2 = Y$ in two others, and the remaining bit is noise, which we take to be a fair coin.
# The paper measures predictive information *given the subset*, $I(Z; Y \mid S)$. We compare each subset's own bit
# with every deterministic encoder that is globally invariant.

# %%
paper_joint = noisy_copies([[0, 0.5], [0, 0.5], [0.5, 0], [0.5, 0]])


def compute_conditional_information(first, second):
    """Return I(Z; Y | S), from the joint distributions of subsets 1 and 2."""
    return (label_information(first) + label_information(second)) / 2


subset_information = compute_conditional_information(
    encode(paper_joint[:2], np.eye(2)[[0, 0, 1, 1]]),  # Z = X₁.
    encode(paper_joint[2:], np.eye(2)[[0, 1, 0, 1]]),  # Z = X₂.
)
paper_encoded = encode(paper_joint, all_encoders(4))
invariant = paper_encoded[domain_leak(paper_encoded) < TOLERANCE]
global_information = compute_conditional_information(
    invariant[:, :2], invariant[:, 2:]
).max()

summed = encode(paper_joint, np.eye(3)[[0, 1, 1, 2]])  # Z = X₁ + X₂.
assert domain_leak(summed) < TOLERANCE
assert np.isclose(label_information(summed), label_information(paper_joint))

# %% tags=["remove-input"]
show.text(
    "Given the subset, the subsets' own bits have $I(Z; Y \\mid S)$ = {subset:.2f}, and the best "
    "globally invariant encoder has {invariant:.2f}.",
    subset=float(subset_information),
    invariant=float(global_information),
)

# %% [markdown]
# So the example does what the paper says. But that advantage requires knowing $S$, which this input does not reveal. As the
# assertions show, the *sum* of the two bits is globally invariant, and keeps all the information that $X$ alone has about $Y$.
# At test time the subset is not observed, so we want a stronger example.
#
# Two changes make one. Let the input identify its subset, $X = (S, X_1, X_2)$, and let the subsets
# differ in *signal strength*. An invariant representation has the same $P(Z \mid Y)$ everywhere. So it can be no
# more informative in the strong subset than in the weak one ([](#messi-information-exercise-1)). We find the most accurate invariant
# classifier, stochastic ones included, by linear programming.

# %%
bits = noisy_copies([[strong, 0.5]] * 2 + [[0.5, weak]] * 2)
second_joint = np.zeros((4, 2, 8))
second_joint[:2, :, :4], second_joint[2:, :, 4:] = bits[:2], bits[2:]

candidates = {
    "the input itself": np.eye(8),
    "each subset's own bit": np.eye(4)[[0, 0, 1, 1, 2, 3, 2, 3]],  # Z = (S, X_S).
    "the best invariant classifier": best_invariant_encoder(second_joint),
}


def evaluate_encoder(encoder):
    P = encode(second_joint, encoder)
    return {
        "bits, subset 1": label_information(P[:2]),
        "bits, subset 2": label_information(P[2:]),
        "bits, pooled": label_information(P),
        "leakage in subsets": domain_leak(P[:2]) + domain_leak(P[2:]),
        "leakage overall": domain_leak(P),
        "accuracy (%)": 100 * P.sum(axis=0).max(axis=0).sum(),
    }


table = pd.DataFrame({name: evaluate_encoder(E) for name, E in candidates.items()}).T
table = table.astype(float).round(9).rename_axis("representation")
upper_bound = table.iloc[0, :2].min()  # I(X; Y) in the weaker subset.
assert np.isclose(table["bits, pooled"].iloc[2], upper_bound, atol=1e-6)

# %% tags=["remove-input"]
show.table(
    table,
    "second_example",
    "Three representations for the second example, with their predictive information in bits. "
    "The subsets' own bits keep all of it. The invariant classifier adds noise in the stronger "
    "subset until it is as inaccurate as in the weaker.",
    digits=3,
    tolerance=1e-6,
)

# %% [markdown]
# ## Claims
#
# [](#messi-proposition-3-1), [](#messi-proposition-3-2), [](#messi-theorem-3-3), [](#messi-lemma-3-6) and [](#messi-corollary-3-7) follow directly from the definition of mutual
# information. The cells above assert them, and they are not counted as claims.


# %% tags=["remove-input"]
def make_exact_claim(statement, where, published, measure, value, region, **options):
    return Claim(
        statement=statement,
        where=where if where == "This book" else f"MESSI, {where}",
        published=published,
        scope="as published",
        measure=measure,
        values=round(float(value), 9) + 0.0,
        region=region,
        **options,
    )


show.claims(
    make_exact_claim(
        "On pooled sources, adding a source can raise the objective.",
        "This book",
        "a counterexample, with λ = 0.1",
        "the increase from domain 4 alone to domains 1 and 4, in bits",
        pooled_increase,
        above(0),
        note="Proposition 3.1 is true if the predictive information is taken under one fixed "
        "distribution, a premise that the paper does not state.",
    ),
    make_exact_claim(
        "If the optimal encoders are invariant, more sources never raise their predictive "
        "information.",
        "Theorem 3.4",
        "a theorem",
        "the largest increase where the premise is met, in bits",
        increases[meets_premise].max(),
        at_most(0),
        note="Where an optimal encoder is not invariant, its information can rise.",
        headline=True,
    ),
    make_exact_claim(
        "Global invariance may lose information that subset invariance keeps.",
        "Theorem 3.8",
        "a theorem",
        "I(Z; Y) of the subset-invariant representation minus the upper bound for a globally "
        "invariant one, in bits",
        table["bits, pooled"].iloc[1] - upper_bound,
        above(0),
        note="This is the book's second example, and needs subsets of unequal signal strength.",
        headline=True,
    ),
    make_exact_claim(
        "In the paper's own example, subset invariance keeps more information given the subset.",
        "the example for Theorem 3.8",
        "two bits that swap roles",
        "I(Z; Y | S) of the subsets' own bits minus that of the best globally invariant "
        "deterministic encoder, in bits",
        subset_information - global_information,
        above(0),
        note="We take the noise to be a fair coin. If the subset is not given, global "
        "invariance loses nothing in this example.",
    ),
    paper="MESSI",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Under exact invariance, the weakest source bounds the predictive information in all of them.
# - That is a statement about a very large $\lambda$. With a small penalty weight, the information need not fall.
# - Losing information is not the same as losing accuracy in the target. Ours was like domain 1;
#   in a target like domain 4 the discarded bits are useless anyway.
# - Subsets help if the input identifies its subset. [The next chapter](routing.ipynb) asks
#   whether a network finds them.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. The weakest source
#
# Suppose that all sources have the same $P(Y)$, and that $Z$ is independent of $D$ given $Y$. Show
# that, in every source, $I(Z; Y) \le \min_i I(X; Y \mid D = i)$.

# %% [markdown] tags=["solution"]
# All sources share $P(Y)$ and $P(Z \mid Y)$, so they share $I(Z; Y)$. In each of them $Z$ is computed
# from $X$, so the data-processing inequality bounds that one number by $I(X; Y \mid D = i)$. Take
# the smallest bound.

# %% [markdown] tags=["exercise"]
# ### 2. Write down the optimal encoder
#
# Build `encoder`, an $8 \times 4$ matrix that is invariant over the first two domains of
# [](#figure-messi-noisy-copies), and keeps as much predictive information as any such encoder. Each row is an input, with a 1 in the
# column of its value of $Z$. Input number $n$ has the bits of $n$ in
# binary, with $X_1$ first.

# %% tags=["exercise"]
encoder = np.eye(4)[[0] * 8]  # Replace this.

# %% tags=["solution"]
encoder = np.eye(4)[np.arange(8) // 2]  # Keep X₁ and X₂, and drop X₃.

# %% tags=["check"]
P = encode(joint, encoder)
assert domain_leak(P[:2]) < TOLERANCE, "P(Z | Y) differs between domains 1 and 2."
assert np.isclose(label_information(P[:1]), information[is_invariant[1]].max()), (
    "encoder is invariant, but drops a bit that is predictive in both domains."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `weak = 0.05`, which makes the two subsets of [](#messi-information-table-second-example) equally strong. They still use different bits. What
# happens to the verdict on [](#messi-theorem-3-8)?

# %% [markdown] tags=["solution"]
# The difference vanishes, so this example no longer shows the theorem. Reading $X_1$ in one subset and
# $X_2$ in the other gives a representation that is already invariant. Different *features* cost nothing, if
# the encoder can tell which to read. Different *signal strengths* are what invariance cannot keep.

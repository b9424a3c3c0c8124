# %% [markdown]
# # Overview: SLW embeds a graph of labeled and wild data
#
# A deployed classifier receives two kinds of **out-of-distribution (OOD)** input. Under **covariate shift** a known class appears in a
# new {term}`domain`, and it should be classified: that is **OOD generalization**. Under **semantic shift** the class is novel, and it should be
# rejected: that is **OOD detection**. Both kinds are plentiful in **wild data**, the unlabeled inputs collected after deployment.
#
# *Spectral learning with wild data* (SLW; [Wang and Li 2024](../references.md)) makes every image a vertex of a
# graph. An edge connects two images if they share a label, or if an {term}`augmentation` can turn one into the other. Let
# $A$ be the graph's *adjacency matrix*, which holds the edge weights. The *normalized* adjacency matrix $\tilde A$ divides each weight by the square roots of its two
# vertices' *degrees*, their total edge weights. SLW gives each image a short feature vector, its **embedding**, and the matrix $F$ has one such row for each image. It chooses
# $F$ so that the rows' inner products approximate $\tilde A$, in the Frobenius norm:
#
# $$\min_F\ \big\|\tilde A - FF^\top\big\|^2.$$
#
# The solution is given by the leading eigenvectors of $\tilde A$. A **cut** is a partition of the vertices into two parts, and its weight is that of the edges between them. The
# eigenvectors indicate the **sparsest cuts**, which have the least weight relative to the parts' degrees. A novel class that no augmentation reaches has no edge to the rest, so its
# cut has weight 0. Which cut comes next?
#
# ## Try it
#
# We have labeled sketches of an angel and a tiger, unlabeled paintings of both, and a panda. An
# augmentation changes only the domain with weight $\alpha$, and only the class with weight $\beta$. We keep
# three features. Two separate the panda from the rest. The third is either the *class cut*, between angels and tigers, or the *domain cut*, between sketches and paintings. A **linear
# probe**, a linear classifier on the fixed features, is then trained on the sketches and tested on the paintings.

# %% tags=["hide-input"]
import numpy as np

from dgkit.companion import show, sliders, style
from dgkit.companion.claims import Claim, at_least
from dgkit.theory.toy_graph import NODES, closed_form, crossover, probe_errors, toy_graph

# %% tags=["parameters"]
seed: int = 0  # Seeds the graphs on which the claim is checked.
eta_l: float = 1.0  # The weight of the supervised edges.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters("slw/overview", globals(), seed=(0, 1000000), eta_l=(0.5, 5))

# %% [markdown]
# `toy_graph` builds this graph, in which `eta_l` weighs the *supervised edges*, those between images that share a label. The **phase diagram** in
# [](#figure-slw-sliders) shows which cut wins at each $\alpha$ and $\beta$.


# %%
def count_errors(alpha, beta):
    """Count the paintings misclassified by a linear probe trained on the sketches."""
    return probe_errors(toy_graph(alpha, beta, eta_l).embedding(3))


# %% tags=["hide-input", "figure-slw-sliders"]
weights, alphas = [0.02, 0.04, 0.06, 0.08, 0.1], np.linspace(0.001, 0.11, 30)
boundary = np.minimum([alpha * crossover(alpha, eta_l) for alpha in alphas], 0.5)
positions = np.array([[0, 1], [1, 1], [0, 0], [1, 0], [1.7, 0.75]])


def draw_panels(graph_ax, phase_ax, alpha, beta):
    for edge, weight in [([0, 2], alpha), ([1, 3], alpha), ([0, 1], beta), ([2, 3], beta)]:
        graph_ax.plot(*positions[edge].T, color=style.GREY, lw=110 * weight)
    graph_ax.text(-0.13, 0.75, "α", size=13, ha="right", va="center")
    graph_ax.text(0.25, 0.1, "β", size=13, ha="center")
    for node, (name, (x, y)) in enumerate(zip(NODES, positions, strict=True)):
        marker_style = style.look([0, 1, 0, 1, 2][node])
        fill = marker_style["color"] if node < 2 else "white"
        graph_ax.plot(x, y, **marker_style, ms=20, mfc=fill, mew=2)
        graph_ax.text(x, y + (0.2 if y else -0.2), name, ha="center", va="center")
    solution = closed_form(alpha, beta, eta_l)
    cut = np.array([[0.5, 0.5], [-0.3, 1.3]])
    graph_ax.plot(
        *cut[:: 1 if solution.by_class > solution.by_domain else -1],
        "--",
        c=style.RED,
        lw=2,
    )
    graph_ax.set(xlim=(-0.45, 2), ylim=(-0.4, 1.4))
    graph_ax.axis("off")
    phase_ax.fill_between(alphas, 0, boundary, color=style.GREEN, alpha=0.2, lw=0)
    phase_ax.plot(alphas, boundary, color=style.BLACK, lw=1)
    phase_ax.text(0.108, 0.005, "class cut", ha="right")
    phase_ax.text(0.003, 0.113, "domain cut")
    phase_ax.plot(alpha, beta, "*", color=style.RED, ms=14)
    phase_ax.set(xlim=(0, 0.11), ylim=(0, 0.12), xlabel="α", ylabel="β")
    correct_count = 2 - count_errors(alpha, beta)
    return {
        "correct": correct_count,
        "by_class": solution.by_class,
        "by_domain": solution.by_domain,
    }


sliders.figure(
    draw_panels,
    sliders.Slider("α, across domains", weights, start=0.08, template="{:.2f}"),
    sliders.Slider("β, across classes", weights, start=0.04, template="{:.2f}"),
    panels=["The graph and its third cut", "The phase diagram"],
    readout="The class cut has eigenvalue {by_class:.3f}, and the domain cut "
    "{by_domain:.3f}. The probe classifies {correct} of the 2 paintings correctly.",
    caption="Thicker edges are heavier, and filled vertices are labeled. The dashed cut, which "
    "has the larger eigenvalue, becomes the third feature. The star marks this graph in the "
    "phase diagram. The paintings are classified correctly only in the shaded region.",
    tolerance=0,
)

# %% [markdown]
# ## The chapters
#
# - [](graph.ipynb). This example, solved exactly.
# - [](loss.ipynb). The eigenvectors by gradient descent, without building the graph.
# - [](wild.ipynb). SLW against its baselines, on noisy digits and novel ones.
# - [](replication.ipynb). The same comparison on CIFAR-10.
#
# ## What we found
#
# We know this paper only in part, and its theorems hold as far as we could reconstruct them. The experiments have two kinds of baseline: SCONE and WOODS
# learn to reject wild data, and EQRM and SharpDRO train for robustness without it. The authors' recipe learns the embedding and then *fine-tunes* it: the whole network is trained further to classify the labeled images.
#
# - **Detection, on digits.** The recipe detects novel classes worse than SCONE, and not clearly better than EQRM or SharpDRO. The book's variant keeps the embedding *frozen*, so
#   that only the probe is trained on it. It detects far better than the recipe, though not clearly better than SCONE or WOODS, and we chose it after pilot runs on the same task.
# - **Generalization, on digits.** Accuracy under covariate shift comes from the augmentations, which help the baselines as well: the recipe is not clearly more accurate than EQRM, SharpDRO or SCONE.
#   And both versions reject many of the covariate-shifted images that they should accept.
# - **On CIFAR-10,** the recipe classifies noisy images better than SCONE, but worse than SharpDRO, and its comparison with SCONE in detection is inconclusive. There we train only
#   two layers on a pretrained network, where the authors train all of theirs.
#
# The [claims page](../claims.md) has the numbers. [](#figure-slw-sliders) suggests one {term}`claim` of our own: the boundary of the phase diagram is nearly straight. We test it on 200 random graphs.

# %%
weight_pairs = np.random.default_rng(seed).uniform(0.005, 0.11, (200, 2))
is_correct = np.array([count_errors(*pair) == 0 for pair in weight_pairs])
ratios = weight_pairs[:, 1] / weight_pairs[:, 0]
exact_thresholds = [crossover(alpha, eta_l) for alpha in weight_pairs[:, 0]]
assert np.array_equal(is_correct, ratios < exact_thresholds)

first_order_threshold = (2 + eta_l) ** 2 / (4 + 4 * eta_l)

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="The threshold for infinitesimal α and β also predicts the probe at the "
        "sliders' weights.",
        where="This book",
        published=f"a straight boundary of slope {first_order_threshold:.3f} in the phase diagram",
        scope="reconstructed",
        measure="percentage of 200 random graphs for which it predicts the probe's errors",
        values=100 * np.mean(is_correct == (ratios < first_order_threshold)),
        region=at_least(95),
    ),
    paper="SLW",
    data="generated",
)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Predict, then slide
#
# In [](#figure-slw-sliders), set $\alpha = \beta$, so that the augmentations favor neither cut. Which wins?

# %% [markdown] tags=["solution"]
# The cut between the classes. The labels break the tie: the boundary of the shaded region lies above
# the diagonal.

# %% [markdown] tags=["exercise"]
# ### 2. A cut of weight zero
#
# Let $A$ have row sums $w$, and let $\tilde A_{ij} = A_{ij} / \sqrt{w_i w_j}$. No edge connects the panda to another vertex. Find an
# eigenvector of $\tilde A$ that is its indicator.

# %% [markdown] tags=["solution"]
# The panda's only edge is a self-loop, so its row and column of $\tilde A$ are 1 on the diagonal and 0
# elsewhere. The vector that is 1 at the panda and 0 at the rest has eigenvalue 1, the largest possible.

# %% [markdown] tags=["exercise"]
# ### 3. Find the cut
#
# Set `eigenvector` to the eigenvector of this $\tilde A$ with the third largest eigenvalue. Its signs give the cut.

# %% tags=["exercise"]
adjacency = toy_graph(0.08, 0.04).normalised
eigenvector = np.ones(5)  # Replace this.

# %% tags=["solution"]
eigenvector = np.linalg.eigh(adjacency).eigenvectors[:, -3]  # In ascending order.

# %% tags=["check"]
assert np.any(eigenvector) and np.allclose(
    adjacency @ eigenvector, closed_form(0.08, 0.04).by_class * eigenvector
), "The eigenvalues are in ascending order, and the eigenvectors are columns."

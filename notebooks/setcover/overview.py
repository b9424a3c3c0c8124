# %% [markdown]
# # Overview: SET-COVER learns sets that reach a target recall
#
# If no single label can be right in every {term}`domain`, do not insist on one. Predict a **set** of
# classes, as a doctor names two diagnoses that she cannot yet tell apart. The set of all classes is
# never wrong, and never useful. So *Set-Valued Predictions for Robust Domain Generalization*
# ([Tsibulsky et al. 2025](../references.md)) asks for the smallest **prediction sets** $S(x)$ that reach a **target recall**:
#
# $$P_s\big(y \in S(x) \mid y\big) \ge \text{recall}$$
#
# for every class $y$ in every {term}`source domain` $s$, and not just on average. The left side is the **recall**, or class-conditional
# **coverage**: the fraction of the samples of class $y$ whose set contains $y$. Its minimum over the classes is a domain's **min-recall**.
# SET-COVER trains a network under these constraints, to minimize the **set size**, the number of classes in a set.
# The premise is that a predictor which satisfies the constraints in many domains will do so in an *unseen* one, of which it had no samples.
#
# ## Try it
#
# The mean of class 0 is the origin. The mean of class 1 is shifted along a line, by an amount that is sampled for each
# domain. `score_predictor` trains on some domains, and evaluates the sets in 40 others.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from dgkit import ERM, SetCover
from dgkit.companion import show, sliders, style
from dgkit.companion.claims import Claim, above
from dgkit.data import drifting_gaussians
from dgkit.evaluation import score_sets
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment
from dgkit.studies.protocol import fit_seeded
from dgkit.studies.scale import Scale

# %% tags=["parameters"]
seed: int = 0  # Seeds the data and the training.
n_sources: int = 20  # The number of source domains.
repeats: int = 3  # How many data sets are sampled for the claim.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/overview", globals(), seed=(0, 1000000), n_sources=(1, 100), repeats=(2, 100)
)

# %%
grid = np.stack(np.meshgrid(*[np.linspace(-0.7, 1.3, 240)] * 2), axis=-1)


def generate_unseen_domains(seed):
    return drifting_gaussians(2, 40, 1000, random_state=derive_seed(seed, "unseen domains"))


def score_predictor(method, seed, has_regions=False):
    """Return the unseen domains' min-recalls and mean set size, and the sets on the grid."""
    sources = drifting_gaussians(2, n_sources, 1000, random_state=seed)
    model, unseen = fit_seeded(method, sources, seed), generate_unseen_domains(seed)

    def predict_sets(X):
        return np.eye(2)[model.predict(X)] if type(model) is ERM else model.predict_set(X)

    table = score_sets(unseen.y, predict_sets(unseen.X), unseen.domains, [0, 1])
    result = {"min_recalls": table.min_recall.to_numpy(), "set_size": table["size"].mean()}
    if has_regions:  # 0 to 3 encode the sets {}, {0}, {1} and {0, 1}.
        result["set_codes"] = predict_sets(grid.reshape(-1, 2)).astype(int) @ [1, 2]
    return result


# %% [markdown]
# We train SET-COVER once for each target recall. The baseline is {term}`ERM`: the same network, trained
# as an ordinary classifier, which predicts a single label.

# %%
network = {"hidden": (16,), "steps": 500, "batch_size": 300, "learning_rate": 0.02}
levels = [0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99]
methods = {
    level: SetCover(recall=level, calibration="paper", checkpoints=50, **network)
    for level in levels
}
methods["ERM"] = ERM(validation=0, **network)
tasks = {"plane": partial(score_predictor, has_regions=True)}
first_runs = run_experiment(methods, tasks, [seed], **Scale().get_job_options())

# %% tags=["hide-input", "figure-setcover-recall-slider"]
handles = [
    Patch(fc=(style.BLUE, 0.2), ec=style.GREY, label="{0}"),
    Patch(fc=(style.ORANGE, 0.2), ec=style.GREY, label="{1}"),
    Patch(fc=(style.GREEN, 0.2), ec=style.GREEN, hatch="///", label="{0, 1}"),
    Patch(fc="white", ec=style.GREY, label="empty"),
]
results = {result.method: result for result in first_runs.itertuples()}
lowest_recall = 100 * min(map(min, first_runs.min_recalls))
plotted_samples = generate_unseen_domains(seed)[::160]


def draw_frame(plane_ax, recall_ax, recall):
    result = results[recall]
    set_codes = np.reshape(result.set_codes, grid.shape[:2])
    plane_ax.set(xlim=(-0.7, 1.3), ylim=(-0.7, 1.3), xlabel="$x_1$", ylabel="$x_2$")
    color_indices = np.array([np.nan, 0, 1, 2])[set_codes]
    style.shade_regions(plane_ax, lambda _: color_indices, 3, steps=len(grid))
    has_both = (set_codes == 3).astype(float)
    band = plane_ax.contourf(*grid.T, has_both.T, [0.5, 2], colors="none", hatches=["///"])
    band.set(edgecolor=style.GREEN, linewidth=0, hatch_linewidth=0.4)
    style.scatter_classes(plane_ax, plotted_samples.X, plotted_samples.y)
    plane_ax.legend(handles=handles, loc="upper right", frameon=True, handlelength=1.2)
    for name, key, index in [("SET-COVER", recall, 2), ("single label (ERM)", "ERM", 7)]:
        min_recalls = 100 * np.sort(results[key].min_recalls)
        recall_ax.scatter(
            np.arange(1, 41), min_recalls, s=14, label=name, **style.look(index)
        )
    recall_ax.axhline(100 * recall, color=style.RED, linestyle="--", label="target recall")
    recall_ax.set(ylim=(max(0, lowest_recall - 15), 101), xlabel="domains, hardest first")
    recall_ax.set_ylabel("min-recall (%)")
    recall_ax.legend(loc="lower right", borderaxespad=0)
    return {"size": result.set_size, "min_recall": min(result.min_recalls)}


sliders.figure(
    draw_frame,
    sliders.Slider("Target recall", levels, start=0.95, template="{:.0%}"),
    panels=["The prediction set at each point", "Min-recall in 40 unseen domains"],
    readout="A set contains {size:.2f} classes on average. The hardest unseen domain has a "
    "min-recall of {min_recall:.0%}.",
    caption="The higher the target recall, the wider the band in which the set contains both "
    "classes. A single-label classifier has no such hyperparameter. The points are samples of "
    "unseen domains: disks for class 0, and squares for class 1.",
    tolerance=0.05,
    readout_tolerance=0.05,
)

# %% [markdown]
# ## The chapters
#
# - [](dimension.ipynb). Whole domains are the data points, and their {term}`VC dimension` decides whether a recall generalizes.
# - [](gaussian.ipynb). A case in which it does, and how many domains you need.
# - [](synthetic.ipynb). The method in a few lines, against {term}`robust conformal` prediction, which
#   makes sets by thresholding an ordinary classifier's scores.
# - [](real.ipynb). Sets for new people and new hospitals.
# - [](calibration.ipynb). The book's own {term}`calibration` of the thresholds, and its guarantee.
# - [](replication.ipynb). The paper's main result, tested on handwritten digits from new writers (MNIST), and on the activities of new people (WISDM).
#
# In a hurry, read [the method](synthetic.ipynb) and [the replication](replication.ipynb).
#
# ## What we found
#
# We know the paper from a summary and the authors' code. We did not run its experiments on WILDS, a benchmark of large real data sets.
# Below, the **pass rate** is the fraction of unseen domains in which every class reaches the target recall.
#
# - **The three theorems**, as the summary states them, follow from the book's own arguments.
# - **On the paper's synthetic problem** SET-COVER has a higher pass rate than a single label,
#   but we cannot tell whether its sets are smaller than robust conformal's.
# - **With the authors' protocol** on two other real data sets, its sets were larger than robust conformal's at the same pass rate,
#   and it covered fewer of MNIST's writers.
# - **With the book's training**, and at the same mean min-recall, they were a little smaller for new people, and larger for new hospitals.
# - **Under either training**, many new people missed the target recall. Their highest pass rate came from calibration on held-out *domains*,
#   at the cost of larger sets.
#
# The [claims page](../claims.md) has the numbers. [](#figure-setcover-recall-slider) suggests one {term}`claim` of our own: that the set size grows
# fastest at the highest recalls. To test it, we repeat three of the fits on other data sets, and compare the slopes.

# %%
claim_levels, other_seeds = [0.7, 0.9, 0.99], spawn_seeds(seed, repeats)[1:]
other_runs = run_experiment(
    {level: methods[level] for level in claim_levels},
    {"plane": score_predictor},
    other_seeds,
    **Scale().get_job_options(),
)
runs = pd.concat([first_runs[first_runs.method.isin(claim_levels)], other_runs])
sizes = runs.pivot(index="seed", columns="method", values="set_size")[claim_levels]
slopes = np.diff(sizes) / np.diff(claim_levels)

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="The last percentage points of recall cost the most in set size.",
        where="This book",
        published="the slider from 90% to 99%, against from 70% to 90%",
        scope="as published",
        measure="classes added to 100 sets by each point, in the first range minus the second",
        values=slopes[:, 1] - slopes[:, 0],
        region=above(0),
        tolerance=0.3,
    ),
    paper="SET-COVER",
    data="generated",
)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Predict, then slide
#
# In [](#figure-setcover-recall-slider), slide the target recall to 70%, which is less than a single label already gives in the sources. What takes the place of the band?

# %% [markdown] tags=["solution"]
# A region in which the set is *empty*. The objective is the set size, and the recall constraints now allow more misses, so SET-COVER
# abstains where the classes overlap. The mean set size falls below 1.

# %% [markdown] tags=["exercise"]
# ### 2. A predictor that ignores the input
#
# Put each of $c$ classes in the set at random, with probability 0.9. What are the recall and the mean set size?

# %% [markdown] tags=["solution"]
# The recall is 0.9 for every class in every domain, and the size is $0.9c$. So any recall is trivial to reach, and
# the difficulty lies in the set size.

# %% [markdown] tags=["exercise"]
# ### 3. The average hides the worst
#
# Here are five samples of one domain, with one column of `sets` for each class. Set `min_recall` to their min-recall.

# %% tags=["exercise"]
y = np.array([0, 0, 0, 1, 1])
sets = np.array([[1, 0], [1, 1], [1, 0], [1, 0], [0, 1]], dtype=bool)
min_recall = 0.0  # Replace this.

# %% tags=["solution"]
min_recall = min(sets[y == label, label].mean() for label in (0, 1))

# %% tags=["check"]
expected = score_sets(y, sets, [0] * 5, [0, 1]).min_recall.item()
assert np.isclose(min_recall, expected), (
    "For each class, find the fraction of its samples covered. Take the minimum."
)

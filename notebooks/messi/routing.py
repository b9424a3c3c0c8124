# %% [markdown]
# # MESSI's router does not recover planted subsets
#
# [The previous chapter](information.ipynb) showed what global invariance costs, and that {term}`alignment` within
# subsets of {term}`domains <domain>` can avoid the cost. But the subsets are latent. MESSI
# ([Nguyen et al. 2026](../references.md)) tries to learn them with a **mixture of experts** (MoE): a *router*
# assigns each sample to small networks, the *experts*, and each expert is aligned across the domains routed to it.
#
# The paper tests this on photographs and drawings, above all those of [PACS](../practice/pacs.ipynb). There we
# could not check the routing, because the true subsets are unknown. So we generate data with *planted*, that is known,
# subsets. Each has a *signal*, a feature that predicts the label, and a *cue*, a feature that only identifies the subset.
# Two *style* features have a random mean in each domain. [The replication](replication.ipynb) has the test on PACS.
#
# `subset_gaussians` generates eight {term}`source domains <source domain>` and a {term}`target domain`, whose class means are in [](#figure-messi-planted-subsets).

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

from dgkit import ERM, MESSI
from dgkit.companion import show, style
from dgkit.companion.claims import (
    Claim,
    above,
    at_least,
    below,
    make_advantage_claims,
    within,
)
from dgkit.data import subset_gaussians
from dgkit.data.generators.subset_invariance import SUBSET_STRENGTHS
from dgkit.errors import InputError
from dgkit.neural import NeuralClassifier, subset_alignment
from dgkit.ops import sinkhorn
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.messi.paper import AVERAGED_DATASETS, load_benchmarks
from dgkit.studies.messi.routing import (
    ACCURACY_COLUMNS,
    PUBLISHED_LOSS,
    OracleMESSI,
    compute_routing_diagnostics,
    compute_routing_map,
    fit_with_small_encoder,
    score_held_out_domain,
)
from dgkit.studies.protocol import score_model
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods, load_user_data

# %%
example = subset_gaussians(rows=32_000, random_state=0)
means = pd.DataFrame(example.X).groupby([example.y, example.domains]).mean()

# %% tags=["hide-input", "figure-messi-planted-subsets"]
fig, axes = style.subplots(1, 2, height=3.4, sharey=True)
panels = {
    "Features that predict the label": (means.loc[1] - means.loc[0]) / 2,
    "Features that identify the domain": (means.loc[1] + means.loc[0]) / 2,
}
for ax, (title, values) in zip(axes, panels.items(), strict=True):
    image = ax.imshow(values, cmap="RdBu", clim=(-2, 2), aspect="auto")
    ax.set_xticks([1.5, 5.5, 8.5], ["4 signals", "4 cues", "2 styles"])
    ax.vlines([3.5, 7.5], -0.5, 8.5, color=style.GREY, linewidth=0.8)
    ax.set_title(title)
axes[0].set_yticks(range(9), ["target", *(f"source {s}" for s in range(1, 9))])
fig.colorbar(image, ax=axes)
show.figure(
    fig,
    "Ten noisy features in nine domains. Left: half the difference between the two class means. "
    "Right: the domain's mean. The sources form four subsets of two. Each subset has its own "
    "signal, weaker than the last, and its own cue. The target is a new domain of the first subset.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the data and the networks.
repeats: int = 5  # The number of repetitions, each with new data or new splits.

# At paper scale the paper's experiments on photographs run too.
scale: str = "book"  # The size of the experiment.

shortcut: float = 1.5  # The strength of the spurious feature in the ablations.
heavy_penalty: float = 50.0  # The alignment weight in the demonstration.

# Any value but 0 marks the claims as reduced.
steps: int = 0  # The training steps of every fit; 0 for the scale's default.

extra_methods: str = ""  # Your classifiers, as module:Class, separated by commas.

# It replaces the planted subsets, and needs at least three domains.
data: str = ""  # Your table, or domain/class/image directory.

label: str = ""  # The label column of your table.
domain: str = ""  # The domain column of your table.
dataset: list[str] = ["pacs"]  # At paper scale, the data sets.
data_dir: str = ""  # At paper scale, the directory of the data sets.

# A model on Hugging Face or in a directory; if empty, the paper's DeiT-S.
backbone: str = ""  # At paper scale, the pretrained backbone.

checkpoint_dir: str = ""  # The directory of stored fits; if empty, dgkit's cache.
workers: int = 8  # At paper scale, the number of processes that read images.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "messi/routing",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 50),
    scale=["book", "paper"],
    shortcut=(0, 5),
    heavy_penalty=(0, 1000),
    steps=(0, 1000000),
    dataset=["pacs", "vlcs", "officehome", "terra", "domainnet", "iwildcam"],
    workers=(0, 64),
)

# %% [markdown]
# A `Scale` sets the number of training steps, and stores each finished fit. Every repetition has its own seed.

# %%
plan, benchmarks = Scale(scale, steps, checkpoint_dir), []
book_plan = Scale("book", steps, checkpoint_dir)
seeds = spawn_seeds(seed, repeats)

# %% tags=["hide-input"]
if (label or domain) and not data:
    raise InputError("label and domain name the columns of a table: set data too.")
if plan.is_paper:
    if data:
        raise InputError("data is for book scale: set scale to book.")
    for name, method in import_methods(extra_methods, available=()).items():
        if not isinstance(method, NeuralClassifier):
            raise InputError(
                f"The method {name} must be a NeuralClassifier at paper scale, "
                "where every method fine-tunes the backbone."
            )
    benchmarks = load_benchmarks(dataset, plan, data_dir, backbone, workers)
elif backbone or dataset != ["pacs"]:
    raise InputError("dataset and backbone are for paper scale: set scale to paper.")
if data:
    user_data, notes = load_user_data(data, label, domain)
    if len(user_data.domain_names) < 3:
        raise InputError(
            "data must have at least 3 domains, got 2: MESSI aligns pairs of sources."
        )

# %% [markdown]
# ## The method
#
# A {term}`backbone` maps $x$ to features $u$. Each of $M$ experts is a small network, with output $z^{(m)} = h_m(u)$.
# The router gives **routing probabilities** $\pi(u) = \operatorname{softmax}(Wu + b)$, and a linear layer classifies
# $\sum_m \pi_m z^{(m)}$. The domain is not an input of the router, so prediction does not need it.
#
# Let $Z^{(m)}_{ic}$ be the outputs of expert $m$ on the batch's samples of domain $i$ and class $c$. Its **routing mass**
# $\rho^{(m)}_{ic}$ is the mean of $\pi_m$ over that {term}`(domain, class) group`. A **slot** $(m, c, i, j)$ is an expert, a class
# and a pair of domains. The alignment loss, for *subset-shared invariance* ([](#messi-definition-3-5)), is a sum over the slots (the paper's eq. 6):
#
# $$L_\text{ssi} = \sum_{m,\,c,\,i<j} a^{(m)}_{ijc}\; d\big(Z^{(m)}_{ic}, Z^{(m)}_{jc}\big), \qquad a^{(m)}_{ijc} = \sigma\big(4\rho^{(m)}_{ic}\big)\,\sigma\big(4\rho^{(m)}_{jc}\big),$$ (messi-alignment-loss)
#
# where $\sigma$ is the logistic function. The distance $d$ is the {term}`maximum mean discrepancy` (MMD), or the cost
# of **optimal transport** (OT): the least mean squared distance that moves one set of points onto
# the other. The paper calls these variants MESSI-MMD and MESSI-OT. Sinkhorn's algorithm approximates the transport cost by alternately rescaling the rows and the columns of
# a matrix. Here is the loss as a loop, and as the library's single call.

# %%
rng = np.random.default_rng(derive_seed(seed, "example batch"))
outputs = torch.tensor(rng.normal(size=(4, 48, 5)))  # Experts, samples, units.
routing = torch.tensor(rng.dirichlet(np.ones(4), 48))
y, domains = torch.arange(48) % 2, torch.arange(48) % 3

loss = 0
for z, pi in zip(outputs, routing.T, strict=True):
    for c in (0, 1):
        for i, j in combinations([(y == c) & (domains == d) for d in range(3)], 2):
            weight = torch.sigmoid(4 * pi[i].mean()) * torch.sigmoid(4 * pi[j].mean())
            cost = sinkhorn(z[i], z[j], iterations=50, tolerance=None, anneal=False)
            loss += weight * cost

library_loss = subset_alignment(outputs, routing, y, domains, reduction="sum")
assert torch.isclose(loss, library_loss)

# %% [markdown]
# Three regularizers act on the mixture. **Sparsity**, $L_\text{sp}$, is the mean entropy of $\pi$, and makes each
# sample select few experts. **Load balance**, $L_\text{bal} = \sum_m (\bar\pi_m - 1/M)^2$, makes all experts equally used; $\bar\pi_m$ is an expert's
# mean routing probability, or *load*. **Diversity**, $L_\text{div}$, penalizes inner products between different experts' outputs.
# The whole objective, the paper's eq. 5, is
#
# $$\text{cross-entropy} + 0.01\, L_\text{ssi} + 0.02\, (L_\text{sp} + L_\text{bal} + L_\text{div}).$$ (messi-training-objective)
#
# ### The alignment weight never vanishes
#
# A routing mass is never negative, so $\sigma(4\rho) \ge 1/2$ in [](#messi-alignment-loss). An expert that gets
# *no* samples from two domains must still align them, with weight $1/4$. The product
# $\rho^{(m)}_{ic}\rho^{(m)}_{jc}$ would be zero there. We will try both.

# %% tags=["hide-input", "figure-messi-alignment-weight"]
rho = np.linspace(0, 1, 101)
gate = torch.sigmoid(4 * torch.tensor(rho)).numpy()
fig, axes = style.subplots(1, 2, height=2.9, sharey=True)
cases = {"Both domains have this mass": slice(None), "The other domain has mass 1": -1}
for ax, (title, other) in zip(axes, cases.items(), strict=True):
    ax.plot(rho, gate * gate[other], label="the paper's weight")
    ax.plot(rho, rho * rho[other], "--", label="the product")
    ax.set(title=title, xlabel="routing mass $\\rho$")
    ax.grid(True)
axes[0].set_ylabel("alignment weight $a$")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
show.figure(
    fig,
    "The alignment weight of a slot. With the paper's formula, an expert that receives only one "
    "of two domains (right panel, left edge) still aligns them with weight one half.",
)

# %% [markdown]
# ### The paper and its code
#
# The authors' code differs from their text in several places. One of them matters for the
# evidence: the controls that MESSI beats were aligned far more weakly than MESSI was.
#
# | | The paper | Its code | `dgkit.MESSI` |
# |---|---|---|---|
# | Experts | sparse layers inside the transformer in its Appendix B.1, a dense head in its F.1 | the dense head | the dense head |
# | Controls | other weights on the slots | a *mean* over slots, where MESSI has a *sum*: about a fiftieth of the weight on PACS. They use the MMD, and MESSI's score is for OT | every `weighting` has the same total and the same distance |
# | OT | transport cost plus an entropy term | the cost alone, differentiated through 50 iterations | the code's value and the paper's gradient; `unroll=True` gives the code's |
# | Diversity | outputs are first scaled to norm 1, which makes the term tiny | no scaling, so experts with zero output minimize it | the code's; or `normalize_diversity=True` |
# | Loss weights | as in [](#messi-training-objective) | other defaults; the PACS script for OT has no sparsity or balance | the paper's |
#
# One default is our own. A sum over slots grows with the square of the number of domains, so
# the library takes a weighted mean, at the strength that the sum has on PACS. This chapter
# passes `PUBLISHED_LOSS`, which restores the sum.
#
# ## The published loss, with its ablations and controls
#
# On the ten features of [](#figure-messi-planted-subsets), plain training nearly reaches the target's **Bayes accuracy**, the best of any classifier, so no
# term of the loss could add anything. We therefore append an eleventh, {term}`spurious feature`. With $s$ = `shortcut`, its class means are $\pm s/2$ in
# one source of each subset and $\pm 3s/2$ in the other, and in the target they are reversed, $\mp s$. This is the case that
# MESSI is designed for. Alignment within a subset penalizes the spurious feature and not the signal, while global alignment penalizes both.
#
# We chose this design and $s$ from the baseline alone, on other seeds, so that its target accuracy lies about halfway between
# chance and the best without the spurious feature. No mixture was trained on these data before that choice.
#
# The backbone is a small multilayer perceptron (MLP), and there are four experts, one for each subset. The baseline is empirical risk
# minimization (ERM): cross-entropy on the pooled sources. We train MESSI with the whole objective, and **ablate** it by
# removing each term in turn. We also try the paper's three controls on the alignment weights: all equal (*global*, its
# Global-MoE), equal on a random 30% of the slots (*random*, Random-Subset-MoE), and from routing masses pooled over the
# classes (*domain*, Domain-Only). One more control is ours: an **oracle** router, which reads the true subset from the cues, with
# *product weights*, the dashed curves of [](#figure-messi-alignment-weight). As in the paper's ablations, the loss weights are fixed. Every fit keeps its last step.
#
# [Your own methods](../experiments.md) join this comparison. Your own data replace the planted subsets, with each
# domain as the target in turn.

# %%
training = book_plan.get_training_params(400, every=400)
training |= {"learning_rate": 0.01, "validation": 0}
head = {"n_experts": 4, "expert_hidden": 32, "iterations": 10}
no_regularizers = {"sparsity": 0, "balance": 0, "diversity": 0}
ablations = {
    "MESSI": {},
    "no alignment": {"penalty": 0},
    "no sparsity": {"sparsity": 0},
    "no balance": {"balance": 0},
    "no diversity": {"diversity": 0},
    "alignment only": no_regularizers,
    "cross-entropy only": no_regularizers | {"penalty": 0},
    "global weights": {"weighting": "global"},
    "random weights": {"weighting": "random"},
    "domain weights": {"weighting": "domain"},
    "alignment × 1,000": {"penalty": 10},
}
methods = {"ERM": ERM(**training)}
for name, params in ablations.items():
    methods[name] = MESSI(**training | head | PUBLISHED_LOSS | params)
if not data:
    methods["oracle, product weights"] = OracleMESSI(
        weighting="product", **training | head | PUBLISHED_LOSS
    )
user_methods = import_methods(extra_methods, training, available=())


def append_spurious_feature(samples, strength, seed):
    """Append a feature whose class means differ within each subset, and flip in the target."""
    means = strength * np.where(samples.domains < 0, -1, 0.5 + samples.domains % 2)
    rng = np.random.default_rng(derive_seed(seed, "spurious feature"))
    feature = rng.normal(means * (2 * samples.y - 1))
    return replace(samples, X=np.column_stack([samples.X, feature]))


def score_planted_subsets(n_sources, method, seed, spurious_strength=0, **options):
    """Fit on half of the source samples, and diagnose the routing on the rest."""
    samples = subset_gaussians(n_sources, 2 * 3840, random_state=seed, **options)
    if spurious_strength:
        samples = append_spurious_feature(samples, spurious_strength, seed)
    sources, target = samples.hold_out(-1)
    is_training = np.arange(len(sources)) % 4 < 2
    model = fit_with_small_encoder(method, sources[is_training], seed)
    row = {"sources": n_sources} | score_model(model, target)
    if isinstance(model, MESSI):
        held_out = sources[~is_training]
        row |= compute_routing_diagnostics(model, held_out, held_out.domains // 2)
        row["routing map"] = compute_routing_map(model, held_out).to_numpy()
    return row


def compare_methods(methods, tasks, plan=book_plan):
    """Run every method on every task and seed; return the accuracies in percent."""
    runs = run_experiment(methods, tasks, seeds, **plan.get_job_options())
    return to_percent(runs, runs.columns.intersection(ACCURACY_COLUMNS))


tasks = {8: partial(score_planted_subsets, 8, spurious_strength=shortcut)}
if data:
    tasks = {
        name: partial(score_held_out_domain, user_data, name)
        for name in user_data.domain_names
    }
ablation_runs = compare_methods(methods | user_methods, tasks)


# %% tags=["remove-input"]
def average_over_targets(runs):
    groups = runs.drop(columns="target").groupby(["method", "seed"], sort=False)
    return groups.mean(numeric_only=True).reset_index()


def show_metrics(runs, columns, name, caption, **options):
    runs = runs.rename(columns={"accuracy": "target accuracy"})
    columns = [column for column in columns if column in runs]
    long = runs.melt(["method", "seed"], columns, "measure").dropna()
    show.results(
        long, name, caption, rows="method", columns="measure", value="value", **options
    )


if data:
    for note in notes:
        show.text("{note}", note=note)
    show.results(
        ablation_runs[["method", "target", "seed", "accuracy"]],
        "user_data",
        "Accuracy (%) on each held-out domain of your data. The next two tables average over "
        "these domains.",
        rows="method",
        columns="target",
    )
diagnosed_split = "target" if data else "source"
ablation_means = average_over_targets(ablation_runs)
show_metrics(
    ablation_means,
    ["target accuracy", "full model", "router only", "experts only"],
    "published_accuracy",
    "Accuracy (%) with the published loss. The last three columns are for held-out "
    f"{diagnosed_split} samples. *Router only* replaces each expert by its mean output; *experts "
    "only* replaces the routing by its mean."
    + (
        ""
        if data
        else " Chance is 50. All methods get the same data for a seed, and the claims "
        "compare them seed by seed."
    ),
    tolerance=15,
)
show_metrics(
    ablation_means,
    ["entropy", "max load", "cosine", "class NMI", "subset NMI"],
    "published_routing",
    "The routing in the same fits: its entropy in nats, the maximum expert load, and the mean "
    "cosine similarity between experts. NMI is the normalized mutual information of a sample's "
    "top expert with its class, or with its subset if that is known: 0 for independence, 1 for a "
    "perfect match.",
    digits=2,
    tolerance=0.25,
)

# %% tags=["remove-input"]
messi_runs = ablation_means[ablation_means.method == "MESSI"]
if data:
    show.text("Your data have no known subsets to compare the routing with.")
else:
    target_accuracy = ablation_means.groupby("method").accuracy.mean()
    show.text(
        "A classifier that ignored the spurious feature could reach {bound:.1f}% in the target. "
        "ERM gets {erm:.1f}%, the mixture with cross-entropy only {mixture:.1f}%, MESSI "
        "{messi:.1f}%, and the oracle router with product weights {oracle:.1f}%.",
        bound=100 * norm.cdf(SUBSET_STRENGTHS[0]),
        erm=target_accuracy["ERM"],
        mixture=target_accuracy["cross-entropy only"],
        messi=target_accuracy["MESSI"],
        oracle=target_accuracy["oracle, product weights"],
        tolerance=6,
    )
    show.text(
        "Do the experts find the subsets? MESSI's routing has an NMI of {subset:.2f} with the "
        "subset, and of {label:.2f} with the class.",
        subset=messi_runs["subset NMI"].mean(),
        label=messi_runs["class NMI"].mean(),
        tolerance=0.15,
    )
show.text(
    "Now replace each expert by a constant. Accuracy on the {split} samples goes from "
    "{full:.1f}% to {router:.1f}%. The accuracy that remains is due to the router.",
    split=diagnosed_split,
    full=messi_runs["full model"].mean(),
    router=messi_runs["router only"].mean(),
    tolerance=10,
)

# %% [markdown]
# The oracle router in [](#messi-routing-table-published-accuracy) is a *positive control*, which tests whether the task can show a gain at all. With the default parameters it is well above ERM, so alignment within the true subsets can help on this task.
# The learned router follows the class and not the subset ([](#messi-routing-table-published-routing)), and MESSI gains nothing over ERM. Why?
#
# The loss has a **degenerate solution**, one that minimizes it without the intended effect. Only the experts are aligned. A constant
# expert is perfectly aligned, and if all but one are zero, the diversity term vanishes too. The router reads the same features, and no
# term aligns it. So the network can route one class to one expert and the other class to
# another, and use any feature to do so, invariant or not. A larger weight on $L_\text{ssi}$ does not prevent this: in the row
# *alignment × 1,000* of [](#messi-routing-table-published-accuracy), compare the router's accuracy on the sources with the accuracy in the target.
#
# The paper's own diagnostics suggest another failure, **routing collapse**, in which one expert receives nearly
# every sample. In the paper's Table 17, the full model has a standard deviation of 0.36 among the loads of six experts. The largest possible is
# $\sqrt5/6 = 0.373$, at total collapse. [](#messi-routing-exercise-2) finds how near to that it must be.
#
# ## A demonstration: strong alignment
#
# We now remove the spurious feature, to isolate the cost of invariance. The published loss is too weak to show that cost. So we
# raise its weight (to `heavy_penalty`), use the MMD, give each expert a single output, and standardize that output before aligning it.
#
# :::{warning}
# These {term}`hyperparameters <hyperparameter>` were found by looking at target accuracy, in order to make the effect visible. This is a
# demonstration of a mechanism, not a comparison of methods. Do not read a ranking from it.
# :::
#
# Theory says what to expect. If the class means are $\pm\mu$ in the weakest source, its Bayes accuracy
# is $\Phi(\mu)$, where $\Phi$ is the normal distribution function. An exactly invariant classifier has the
# same accuracy in every source. We add the sources from the strongest to the weakest, and train *one aligned head*: a single expert, whose alignment is therefore global.

# %%
heavy = training | {"n_experts": 4, "expert_hidden": 32, "expert_units": 1}
heavy |= {"standardize": True, "distance": "mmd", "penalty": heavy_penalty}
one_head = MESSI(**heavy | {"n_experts": 1})
heavy_methods = {"ERM": ERM(**training), "one aligned head": one_head}
source_counts = [2, 4, 6, 8]
if not data:
    growth_tasks = {K: partial(score_planted_subsets, K) for K in source_counts}
    growth_runs = compare_methods(heavy_methods, growth_tasks)

# %% tags=["hide-input", "figure-messi-invariance-bound"]
if data:
    show.text("The demonstration needs known subsets, so it is skipped for your data.")
else:
    fig, ax = style.subplots(height=3.4)
    style.curves(ax, growth_runs, "sources", "accuracy", by="method")
    bounds = 100 * norm.cdf(SUBSET_STRENGTHS)
    ax.plot(source_counts, bounds, "--", color=style.BLACK, label="the bound $\\Phi(\\mu)$")
    ax.set(xticks=source_counts, ylabel="target accuracy (%)", ylim=(45, 102))
    ax.legend(loc="lower left")
    show.figure(
        fig,
        "A demonstration, with 95% intervals. The dashed line is the Bayes accuracy of the "
        "weakest source, and so the upper bound for an exactly invariant model.",
        tolerance=0.12,
    )

# %% [markdown]
# Next we train the mixture on all eight sources, with the same strong alignment. If it stays above the bound of [](#figure-messi-invariance-bound), it may have
# found the subsets, or the degenerate solution. To tell which, we also give it the oracle router.
# That excludes the degenerate solution, since the subset is independent of the class.
#
# ## A repair
#
# We also try to exclude it without an oracle. This variant is the book's, not the paper's. It
# makes three changes:
#
# 1. **Product weights**, so that an expert does not align the domains that are not routed to it.
# 2. **Grouping**: a reward for the {term}`mutual information` between a sample's expert and its domain. It
#    is largest when each domain has one expert, and then the routing cannot depend on the class.
# 3. **A warm-up**: alignment starts after a quarter of the steps, so that the routing can converge first.
#
# We chose the warm-up and the reward's weight in pilot runs on other seeds, by source accuracy and by
# how well the planted subsets were recovered. The oracle router tests the first change, and we ablate the other two. Last, we break the
# repair's assumption, by removing the cues. As a control for the weak sources, we also train one aligned head with all signals equally strong.

# %%
repair = {"weighting": "product", "grouping": 1, "warmup": 0.25}
repaired = MESSI(**heavy | repair)
variants = {
    "MESSI, heavy": MESSI(**heavy),
    "oracle, paper's weights": OracleMESSI(**heavy),
    "oracle, product weights": OracleMESSI(**heavy, weighting="product"),
    "repaired": repaired,
    "repaired, no grouping": MESSI(**heavy | repair | {"grouping": 0}),
    "repaired, no warm-up": MESSI(**heavy | repair | {"warmup": 0}),
}
if not data:
    equal_strengths = {8: partial(score_planted_subsets, 8, strengths=(2, 2, 2, 2))}
    no_cues = {8: partial(score_planted_subsets, 8, cue=0)}
    demonstration = pd.concat(
        [
            growth_runs[growth_runs.sources == 8],
            compare_methods({"one head, equal strengths": one_head}, equal_strengths),
            compare_methods(variants, {8: growth_tasks[8]}),
            compare_methods({"repaired, no cues": repaired}, no_cues),
        ]
    )

# %% tags=["hide-input", "figure-messi-routing-maps"]
if data:
    show.text("The repair is scored against known subsets, so it is skipped too.")
else:
    planted_runs = pd.concat([ablation_runs, demonstration])
    routing_maps = planted_runs[planted_runs.seed == seed].set_index("method")[
        "routing map"
    ]
    titles = {
        "MESSI": "published loss",
        "MESSI, heavy": "heavy alignment",
        "repaired": "repaired",
        "repaired, no cues": "repaired, no cues",
    }
    fig, axes = style.subplots(1, 4, height=4.2, sharey=True)
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        masses = np.array(routing_maps[name])
        expert_count = masses.shape[1]
        image = ax.imshow(masses, cmap="Blues", clim=(0, 1), aspect="auto")
        ax.hlines(7.5, -0.5, expert_count - 0.5, color=style.BLACK)
        ax.set(title=title, xlabel="expert")
        ax.set_xticks(range(expert_count), range(1, expert_count + 1))
    group_names = [f"class {c}, source {s}" for c in (0, 1) for s in range(1, 9)]
    axes[0].set_yticks(range(16), group_names, fontsize=8)
    fig.colorbar(image, ax=axes, label="routing mass $\\rho$")
    show.figure(
        fig,
        "Routing maps for the first seed. A router that has found the subsets assigns each pair "
        "of sources its own expert, the same in both halves. A router that classifies makes the "
        "two halves differ. Only the first panel's data have the spurious feature.",
        tolerance=0.2,
    )

# %% tags=["remove-input"]
if not data:
    show_metrics(
        to_percent(demonstration, ["subset NMI"]),
        ["target accuracy", "full model", "router only", "subset NMI"],
        "demonstration",
        "The demonstration with eight sources, in percent. The last three columns are for "
        "held-out source samples.",
        tolerance=20,
    )
    mean_accuracy = demonstration.groupby("method").accuracy.mean()
    show.text(
        "With the true subsets and the paper's weights, target accuracy is {oracle:.0f}%: compare "
        "one aligned head, at {one_head:.0f}%. With product weights it is {product:.0f}%. The "
        "repaired model, which has to find the subsets, gets {repaired:.0f}%, and the unrepaired "
        "one, whose router is free to classify, {unrepaired:.0f}%. ERM gets {erm:.0f}%. These data "
        "have no spurious feature to mislead it, so a repair can at most undo the harm of alignment.",
        oracle=mean_accuracy["oracle, paper's weights"],
        one_head=mean_accuracy["one aligned head"],
        product=mean_accuracy["oracle, product weights"],
        repaired=mean_accuracy["repaired"],
        erm=mean_accuracy["ERM"],
        unrepaired=mean_accuracy["MESSI, heavy"],
        tolerance=15,
    )

# %% [markdown]
# ## On the paper's photographs
#
# The paper fine-tunes a pretrained transformer, DeiT-S, with each domain of a data set as the target in
# turn. That takes a GPU, so the next cell runs only at [paper scale](../paper-scale.md). It compares ERM with
# MESSI under both distances, and on PACS with all the `ablations` above. Each of the `benchmarks` is a data set from `load_benchmarks`, whose tasks give every method the
# backbone and that data set's training hyperparameters.

# %%
benchmark_runs = {}
for benchmark in benchmarks:
    overrides = ablations if benchmark.name == "pacs" else {"MESSI": {}}
    benchmark_methods = {"ERM": ERM()}
    for name, params in (overrides | {"MESSI-MMD": {"distance": "mmd"}}).items():
        benchmark_methods[name] = MESSI(unroll=True, **PUBLISHED_LOSS | params)
    benchmark_methods |= import_methods(extra_methods, available=())
    benchmark_runs[benchmark.name] = compare_methods(
        benchmark_methods, benchmark.make_tasks(), plan
    )

# %% tags=["remove-input"]
for benchmark in benchmarks:
    runs = benchmark_runs[benchmark.name]
    means = average_over_targets(runs)
    if len(benchmark.targets) > 1:
        runs = pd.concat([runs, means.assign(target="mean")])
    show.results(runs, benchmark.name, benchmark.caption, rows="method", columns="target")
    if "entropy" in means:
        show_metrics(
            means,
            ["entropy", "load std", "max load", "cosine", "router only"],
            "pacs_routing",
            "The same mixtures on the target samples. The last column is an accuracy in percent.",
            digits=3,
        )

# %% [markdown]
# At book scale `benchmarks` is empty, so nothing is trained and no table appears. For PACS on a CPU, see [](replication.ipynb).
#
# ## Claims
#
# The paper's ablations are on PACS, and a run on PACS judges them there. Any other run asks whether their
# *directions* carry over: by default to the planted subsets, which have exactly the structure that the method assumes. A
# failure there does not show that the paper's PACS results are wrong: [the replication](replication.ipynb) tests on PACS. With five seeds the intervals
# are a few points wide, so they can miss an effect as small as the published ones, but not one as large as the oracle's.
# The cosine similarity keeps its sign, as in the paper, so
# experts that point in opposite directions count as less similar than orthogonal ones.

# %% tags=["remove-input"]
is_reduced = bool(backbone) or repeats < 3  # The paper has three runs of DeiT-S.


def make_book_claim(statement, published, measure, values, region, tolerance, margin=None):
    return Claim(
        statement=statement,
        where="This book",
        published="no result on your data" if data else published,
        scope=plan.get_scope("as published", changed=bool(data)),
        measure=measure,
        values=values,
        region=region,
        tolerance=tolerance,
        margin=margin,
        data="real" if data else "generated",
    )


def make_ablation_claim(statement, table, published, first, second, metric="accuracy"):
    """Claim that `first` exceeds `second`; `published` has their two values in `table`."""
    is_accuracy, is_pacs = metric == "accuracy", "pacs" in benchmark_runs
    name = "target accuracy in points" if is_accuracy else metric
    values = lead(benchmark_runs.get("pacs", ablation_runs), first, second, metric)
    tolerance = (15 if "1,000" in second else 6) if is_accuracy else 0.25
    margin = 1 if is_accuracy else None
    if data:
        measure = f"{name} on your data: {first} minus {second}"
        return make_book_claim(statement, "", measure, values, above(0), tolerance, margin)
    # Our controls have MESSI's total weight, our diagnostics are on the target, and Table 20
    # has only one target.
    is_same_protocol = is_pacs and is_accuracy and table == 17
    has_published_size = is_pacs and is_accuracy and table != 20
    return Claim(
        statement=statement,
        where=f"MESSI, Table {table}",
        published="{} against {} on PACS".format(*published).replace("-", "−"),
        scope=plan.get_scope(
            "as published" if is_same_protocol else "reconstructed",
            changed=is_pacs and is_reduced,
        ),
        measure=f"{name}{' on PACS' * is_pacs}: {first} minus {second}",
        values=values,
        region=above(0),
        tolerance=tolerance,
        margin=margin,
        published_size=published[0] - published[1] if has_published_size else None,
        data="real" if is_pacs else "generated",
        note="" if is_pacs else "Planted subsets and an MLP replace PACS and DeiT-S.",
    )


def make_domainbed_claim(baseline, published_accuracy):
    """Claim that MESSI-OT beats `baseline`, on those of the four data sets that were run."""
    result = {
        "scope": "not run",
        "note": "It needs OfficeHome, Terra Incognita and DomainNet besides PACS, and a GPU to "
        "fine-tune DeiT-S. This chapter runs it at paper scale.",
    }
    if included := [name for name in AVERAGED_DATASETS if name in benchmark_runs]:
        average = pd.concat(average_over_targets(benchmark_runs[name]) for name in included)
        is_complete = len(included) == len(AVERAGED_DATASETS)
        result = {
            "scope": plan.get_scope("as published", changed=is_reduced or not is_complete),
            "measure": f"the difference in accuracy on {', '.join(included)}, in points",
            "values": lead(average, "MESSI", baseline),
            "region": above(0),
            "margin": 1,
            "published_size": 66.2 - published_accuracy if is_complete else None,
        }
    return Claim(
        statement=f"MESSI-OT beats {baseline} on average over four DomainBed data sets.",
        where="MESSI, Table 1",
        published=f"66.2% against {published_accuracy}, both on DeiT-S",
        headline=baseline == "ERM",
        data="real",
        **result,
    )


missing_baselines = {
    "GMoE": ("64.2 on DeiT-S", "sparse experts and a cosine router inside the transformer"),
    "OMoE": (
        "63.1 on DeiT-S",
        "a mixture with Gram–Schmidt orthogonalization of the experts",
    ),
    "Fishr": (
        "60.8 on ResNet-50",
        "a penalty that matches the domains' gradient variances",
    ),
    "SAGM": ("61.9 on ResNet-50", "an optimizer with sharpness-aware gradient matching"),
}
missing_baseline_claims = [
    Claim(
        statement=f"MESSI-OT beats {name} on average over four DomainBed data sets.",
        where="MESSI, Table 1",
        published=f"66.2% on DeiT-S, against {score}",
        scope="not run",
        data="real",
        note=f"dgkit does not implement {name}, which needs {requirement}. The comparison "
        "also needs all four data sets and a GPU.",
    )
    for name, (score, requirement) in missing_baselines.items()
]
iwildcam_result = {
    "scope": "not run",
    "note": "dgkit implements neither GMoE nor OMoE. The comparison also needs iWildCam, and "
    "a GPU for the paper's 150,000 steps. At paper scale this chapter trains MESSI alone.",
}
if "iwildcam" in benchmark_runs:
    iwildcam_result = {
        "scope": plan.get_scope("reconstructed", changed=is_reduced),
        "measure": "MESSI-OT's macro F1 on the unseen cameras, in percent",
        "values": benchmark_runs["iwildcam"].query("method == 'MESSI'").accuracy,
        "region": above(27.96),
        "note": "dgkit has neither baseline, so the threshold is their best published score.",
    }

published_ablations = {
    "alignment": 86.89,
    "sparsity": 87.06,
    "balance": 88.82,
    "diversity": 88.79,
}
published_controls = {
    "cross-entropy only": 89.1,
    "global weights": 87.1,
    "random weights": 87.0,
    "domain weights": 88.2,
}
ablation_claims = [
    *(
        make_ablation_claim(
            f"The {term} term improves accuracy.",
            17,
            (90.9, score),
            "MESSI",
            f"no {term}",
        )
        for term, score in published_ablations.items()
    ),
    *(
        make_ablation_claim(
            f"MESSI beats the same mixture with {name}.",
            4,
            (90.9, score),
            "MESSI",
            name,
        )
        for name, score in published_controls.items()
    ),
    make_ablation_claim(
        "Too large an alignment weight lowers accuracy.",
        20,
        (91.69, 16.14),
        "MESSI",
        "alignment × 1,000",
    ),
    make_ablation_claim(
        "The sparsity term lowers the routing entropy.",
        17,
        (0.532, 0.007),
        "no sparsity",
        "MESSI",
        "entropy",
    ),
    make_ablation_claim(
        "The balance term makes the expert loads more even.",
        17,
        (0.37, 0.36),
        "no balance",
        "MESSI",
        "load std",
    ),
    make_ablation_claim(
        "The diversity term lowers the similarity between experts.",
        17,
        (0.356, -0.002),
        "no diversity",
        "MESSI",
        "cosine",
    ),
]
router_claim = make_book_claim(
    "With the published loss, the router can classify by itself.",
    "accuracy within 5 points when every expert is a constant",
    f"{diagnosed_split} accuracy of the full model minus that of the router only, in points",
    messi_runs["full model"] - messi_runs["router only"],
    within(5, of=0),
    10,
)
claims = [*ablation_claims, router_claim]
if not data:
    by_design = "the demonstration, whose hyperparameters were chosen to show it"
    claims = [
        Claim(
            statement="The router discovers the subsets of domains that share a mechanism.",
            where="MESSI, Section 4",
            published="not measured against known subsets",
            scope=plan.get_scope("reconstructed"),
            measure="normalized mutual information between the top expert and the true subset",
            values=messi_runs["subset NMI"],
            region=above(0.5),
            tolerance=0.15,
            data="generated",
            note="The threshold, half of a perfect match, is ours. Appendix G concedes that "
            "the subsets are not identifiable in general; here the cues identify them.",
        ),
        *ablation_claims,
        make_domainbed_claim("ERM", 61.9),
        make_domainbed_claim("MESSI-MMD", 64.3),
        *missing_baseline_claims,
        Claim(
            statement="MESSI beats other mixtures of experts on iWildCam.",
            where="MESSI, Table 16",
            data="real",
            published="macro F1 of 33.16, against 27.96 for OMoE and 26.68 for GMoE",
            **iwildcam_result,
        ),
        router_claim,
        make_book_claim(
            "Weak sources lower the accuracy of one globally aligned head.",
            by_design,
            "target accuracy with equally strong sources minus that with unequal ones, in points",
            lead(demonstration, "one head, equal strengths", "one aligned head"),
            above(0),
            10,
            margin=1,
        ),
        make_book_claim(
            "Given the true subsets, the paper's weights do worse than product weights.",
            by_design,
            "target accuracy with the paper's weights minus that with the product, in points",
            lead(demonstration, "oracle, paper's weights", "oracle, product weights"),
            below(0),
            10,
            margin=1,
        ),
        make_book_claim(
            "The repaired router finds the subsets, when cues identify them.",
            by_design,
            "normalized mutual information between the top expert and the true subset",
            demonstration.query("method == 'repaired'")["subset NMI"],
            at_least(0.5),
            0.12,
        ),
        make_book_claim(
            "The repair also improves accuracy.",
            "the demonstration",
            "target accuracy of the repaired model minus that of the unrepaired, in points",
            lead(demonstration, "repaired", "MESSI, heavy"),
            above(0),
            20,
            margin=1,
        ),
    ]
compared_runs = pd.concat(benchmark_runs.values()) if benchmark_runs else ablation_runs
show.claims(
    *claims,
    *make_advantage_claims(compared_runs, user_methods, "ERM"),
    paper="MESSI",
    data="real" if data or benchmark_runs else "generated",
)

# %% [markdown]
# ## What to take away
#
# - A penalty constrains only the outputs that it is computed on. MESSI aligns its experts, and leaves the router unconstrained.
# - With a spurious feature, the true subsets and product weights gave a large gain over ERM. The published loss, with its learned router, gave none.
# - Test a mixture by replacing its components with constants, and always check the maximum load.
# - The published alignment weights never fall below a quarter, so even an oracle router cannot confine
#   alignment to subsets.
# - Our repair groups domains with similar *inputs*. That finds the subsets only when such domains
#   also share a predictive mechanism. And routing as the theory intends does not guarantee a higher accuracy.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. The degenerate solution, exactly
#
# Take two classes, two experts, and any classifier $g(u)$ that is linear in the features. Build a
# MESSI head that predicts as $g$ does, with $L_\text{ssi} = L_\text{div} = 0$ and $L_\text{sp}$ arbitrarily small.

# %% [markdown] tags=["solution"]
# Let $z^{(1)} = v$, a constant vector, and $z^{(2)} = 0$. A constant has the same distribution in all domains, so $L_\text{ssi} = 0$, and all products
# with $z^{(2)}$ vanish, so $L_\text{div} = 0$. Give the router the {term}`logits <logit>` of $g$ times a large number. Then $\pi$ is
# nearly one-hot, which makes $L_\text{sp}$ small. The mixture is $\pi_1 v$, and the last layer need only test whether
# $\pi_1 > 1/2$. If the classes are balanced, $L_\text{bal}$ is near zero too.

# %% [markdown] tags=["exercise"]
# ### 2. How collapsed is 0.36?
#
# Six loads sum to 1, and their standard deviation (with divisor 6) is 0.36. Find `max_load`, the
# smallest possible value of the maximum load. Hint: for a given maximum, the standard deviation is largest when one
# other expert has all the remaining load.

# %% tags=["exercise"]
max_load = 1 / 6  # Replace this.

# %% tags=["solution"]
sum_of_squares = 6 * (0.36**2 + 1 / 36)  # It equals t² + (1 − t)², for maximum t.
max_load = (1 + np.sqrt(2 * sum_of_squares - 1)) / 2
show.text("The maximum load is at least {max_load:.1%}.", max_load=max_load)

# %% tags=["check"]
load_std = np.std([max_load, 1 - max_load, 0, 0, 0, 0])
assert max_load > 0.5 and np.isclose(load_std, 0.36, atol=1e-4), (
    "max_load, 1 - max_load and four zeros must have a standard deviation of 0.36."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `heavy_penalty = 1`, which lowers the weight of $L_\text{ssi}$ in the demonstration. What happens to the curve for one aligned head in [](#figure-messi-invariance-bound)?
# Does that contradict [](#messi-theorem-3-4)?

# %% [markdown] tags=["solution"]
# It moves up, toward ERM. The bound $\Phi(\mu)$ applies only to a model that is *exactly*
# invariant. With a small weight the network accepts some dependence on the domain, and keeps the strong signal.
# That is the case $\lambda = 1$ of [the previous chapter](information.ipynb), where the theorem's premise fails.

# %% [markdown]
# # DFDG's gain on synthetic data comes from the product kernel
#
# Three Gaussian classes keep their relative positions while each {term}`domain` translates them. On this
# synthetic data set (the [DFDG](method.ipynb) paper's Section 5.1 and Table 1), standard classifiers reach about
# 75% accuracy on the {term}`target domain`, and the kernel {term}`domain generalization` methods about 90%. We
# reproduce that here. Then we ask how a method can undo a shift that is absent from its training
# data, and find that it uses the target's unlabeled samples at test time. For the paper's result on real data, see [the replication](replication.ipynb).

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import multinomial
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale as standardize_columns

from dgkit import DFDG
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, make_advantage_claims, within
from dgkit.data import shifted_gaussians
from dgkit.data.generators.shifted_gaussians import CLASS_PRIORS, GAUSSIAN_MEANS
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.dfdg.methods import (
    COMPONENT_COUNTS,
    make_extra_searches,
    make_kernel_searches,
)
from dgkit.studies.dfdg.published import SYNTHETIC
from dgkit.studies.protocol import fit_seeded, score_hold_out
from dgkit.studies.scale import Scale

# %% tags=["hide-input", "figure-dfdg-synthetic-data"]
fig, axes = style.subplots(2, 4, height=4.6, sharex=True, sharey=True)
examples = {"case 1": 1, "imbalanced": ("abcd", (1, 1, 2, 1))}
for case_axes, (title, case) in zip(axes, examples.items(), strict=True):
    example = shifted_gaussians(case, random_state=0)
    for ax, name in zip(case_axes, example.domain_names, strict=True):
        subset = example[example.domains == name]
        style.scatter_classes(ax, subset.X, subset.y, s=5)
        ax.set_title(name + (" (target)" if name == "D4" else ""))
    case_axes[0].set_ylabel(f"{title}\n$x_2$")
for ax in axes[1]:
    ax.set_xlabel("$x_1$")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=3
)
show.figure(
    fig,
    "Above, the paper's case 1, which has balanced classes. In its cases 2 to 6 the class priors "
    "vary, and cases 5 and 6 also increase the variance of class 0. Below, one such configuration.",
)

# %% tags=["parameters"]
seed: int = 0  # Seed of the data, the splits and the searches.
repeats: int = 5  # Number of data sets for each case; the paper has 5 splits.
scale: str = "book"  # Search a random subset of each published grid, or all of it.
budget: int = 16  # Maximum number of hyperparameter candidates at book scale.
rows: int = 600  # Number of samples in each domain; the paper has 600.

# Separate several with commas. They are added to the table of accuracies.
extra_methods: str = ""  # Your own classifiers, as package.module:Class.

# If empty, they are stored in dgkit's cache directory.
checkpoint_dir: str = ""  # Directory of finished fits, from which a run resumes.

workers: int = 0  # Number of parallel fits; 0 is one for each core.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/synthetic",
    globals(),
    seed=(0, 1000000),
    repeats=(1, 50),
    scale=["book", "paper"],
    budget=(1, 10000),
    rows=(60, 3000),
    workers=(0, 256),
)

# %% [markdown]
# ## Four earlier projections
#
# DFDG belongs to a family of {term}`kernel` methods that learn a linear projection in a reproducing kernel
# Hilbert space ({term}`RKHS`). Each maximizes a ratio of *scatters*, which are variances in the RKHS, by
# solving a {term}`generalized eigenvalue problem`. They differ in the numerator and the denominator.
#
# | Method | Maximizes | Minimizes, beside the RKHS norm | Hyperparameters |
# |---|---|---|---|
# | DICA, domain-invariant component analysis | dependence on the label | the scatter of the domains' {term}`mean embeddings <kernel mean embedding>` | 2 |
# | SCA, scatter component analysis | between-class scatter; total scatter | domain scatter; within-class scatter | 2 |
# | MDA, multidomain discriminant analysis | the discrepancy between class means | the class-conditional discrepancy between domains; within-class scatter | 3 |
# | CIDG, conditional invariant domain generalization | between-class scatter; total scatter | marginal and class-conditional domain scatter; within-class scatter | 4 |
# | DFDG | the pairwise cross-class discrepancy (PCD, [](#dfdg-definition-2)) | the pairwise cross-domain discrepancy (PDD, [](#dfdg-definition-1)) | 1 |
#
# The [API reference](../api/kernel.md) has their equations, and the differences between our DFDG, MDA and SCA and their
# public code. In the paper, all five use the same kernel.
#
# :::{prf:definition} (The product kernel; the DFDG paper's eq. 24)
# :label: dfdg-product-kernel
# For a sample $x$ of domain $s$ and a sample $x'$ of domain $s'$,
#
# $$\tilde k\big((P_s, x), (P_{s'}, x')\big) = k(x, x') \cdot \exp\bigl(-\tfrac12 \mathrm{MMD}^2(P_s, P_{s'})\bigr).$$
#
# The marginal distribution $P_s$ of a new domain is estimated from its unlabeled samples.
# :::
#
# The second factor, the paper's $k_P$, is a kernel on distributions: one number for each pair of domains. It
# is 1 if their marginals are equal, and decreases as their [maximum mean discrepancy](../foundations/mmd.ipynb)
# (MMD) grows. We compute it for case 1, with the {term}`bandwidth` that DFDG takes from the sources.

# %%
data = shifted_gaussians(1, rows, seed)
sources, target = data.hold_out("D4")
model = DFDG(kernel="product", n_components=2)
model.fit(sources.X, sources.y, domains=sources.domains)


def compute_mean_kernel(domain_a, domain_b):
    A, B = data.X[data.domains == domain_a], data.X[data.domains == domain_b]
    return rbf_kernel(A, B, gamma=1 / model.bandwidth_).mean()


names = data.domain_names
means = np.array([[compute_mean_kernel(s, t) for t in names] for s in names])
mmd_squared = np.diag(means)[:, None] + np.diag(means) - 2 * means
k_P = pd.DataFrame(np.exp(-mmd_squared / 2), pd.Index(names, name="domain"), names)

# %% tags=["remove-input"]
show.table(k_P, "factors", "The kernel $k_P$ between each pair of domains in case 1.", 3)

# %% [markdown]
# ## Reconstruct cases 2 to 6
#
# The paper's Figure 1 gives the class priors and the variances of all six cases, but we had only its caption. The authors' generator
# limits the possibilities. Each domain takes one of five priors, named a to e, and its class 0 has standard deviation 1 or 2. That makes
# $10^4$ *configurations*. By the caption, only cases 5 and 6 use the larger deviation.
#
# We identify each case by the two rows of the paper's Table 2 that ignore domains, so that no projection influences the choice. With many samples, a
# tuned support vector machine (SVM) approaches the *Bayes classifier* of the pooled sources, which predicts their most probable class at each point. And k-NN (k nearest neighbors) is a
# vote among $k$ labels drawn from the pooled posterior; we take $k = 9$. Numerical integration gives both accuracies without a fit.
#
# A configuration *matches* a case if both are within 2 points of the published values. That is about one standard error of an accuracy
# on the paper's 600 target samples.

# %%
points = np.mgrid[-6:8:0.25, -9:5:0.25].reshape(2, -1).T  # They cover D4.
domain_options = list(product(CLASS_PRIORS, (1, 2)))


def compute_joint_mass(domain, prior, std):
    """Return the probability of each class at each grid point, with shape (class, point)."""
    variances = np.array([[std**2], [1], [1]])
    offsets = points - np.array(GAUSSIAN_MEANS[domain])[:, None]
    density = np.exp(-(offsets**2).sum(axis=-1) / (2 * variances)) / (2 * np.pi * variances)
    return np.array(CLASS_PRIORS[prior])[:, None] * density * 0.25**2


*source_masses, target_masses = (
    {option: compute_joint_mass(domain, *option) for option in domain_options}
    for domain in GAUSSIAN_MEANS
)
votes = np.array([counts for counts in product(range(10), repeat=3) if sum(counts) == 9])
log_coefficients = multinomial.logpmf(votes, 9, [1 / 3] * 3)[:, None] + 9 * np.log(3)
is_winner = np.eye(3)[votes.argmax(axis=1)].T

records = []
for options in product(domain_options, repeat=3):
    pooled = sum(masses[o] for masses, o in zip(source_masses, options, strict=True))
    posterior = pooled / pooled.sum(axis=0)
    knn_output = is_winner @ np.exp(log_coefficients + votes @ np.log(posterior))
    bayes_output = posterior == posterior.max(axis=0)
    for target_option, mass in target_masses.items():
        priors, stds = zip(*options, target_option, strict=True)
        accuracies = [100 * np.sum(mass * output) for output in (knn_output, bayes_output)]
        records.append((("".join(priors), stds), max(stds), *accuracies))
predicted = pd.DataFrame(records, columns=["configuration", "max_std", "k-NN", "SVM"])

case_1_prediction, imbalanced = predicted.iloc[0], predicted.iloc[1:]
matches = {}
for case, published in SYNTHETIC.loc[["k-NN", "SVM"], "case 2":].items():
    is_near = (imbalanced[["k-NN", "SVM"]] - published).abs().max(axis=1) <= 2
    has_variance = imbalanced.max_std == (2 if case in ("case 5", "case 6") else 1)
    matches[case] = imbalanced.configuration[is_near & has_variance].tolist()

# %% tags=["remove-input"]
show.text(
    "Case 1 is known, so it tests the approximation: we predict {knn:.1f}% for k-NN and "
    "{svm:.1f}% for the SVM, and the paper has {published_knn:.1f}% and {published_svm:.1f}%.",
    knn=case_1_prediction["k-NN"],
    svm=case_1_prediction["SVM"],
    published_knn=SYNTHETIC.loc["k-NN", "case 1"],
    published_svm=SYNTHETIC.loc["SVM", "case 1"],
    tolerance=0.01,
)
match_summary = pd.DataFrame(
    [
        (case, len(configurations), ", ".join(sorted({p[-1] for p, _ in configurations})))
        for case, configurations in matches.items()
    ],
    columns=["case", "matching configurations", "priors of the target"],
)
show.table(
    match_summary,
    "matches",
    "The configurations that match each case. The priors are a = (1/3, 1/3, 1/3), "
    "b = (1/6, 1/3, 1/2), c = (1/2, 1/3, 1/6), d = (1/6, 2/3, 1/6) and e = (0.4, 0.2, 0.4).",
)

# %% [markdown]
# Two numbers do not determine a case, so we weight all matches equally. Each data set of cases 2 to 6 takes its configuration uniformly at random from
# all that match. A mean over the data sets then estimates the mean over all matches, and its interval includes our uncertainty about the case.
#
# ## The paper's Table 2
#
# We compare ten methods. **k-NN** and the **SVM** ignore
# domains. Each of the four earlier projections is followed by 1-NN, which predicts the class of the nearest training sample. DFDG has four variants:
# eigenvalue adjustment (**Eig**) or the one-side covariance filter (**Cov**), followed by an SVM or by 1-NN.
#
# The {term}`source domains <source domain>` are D1 to D3. Each method selects its {term}`hyperparameters <hyperparameter>` on a validation set of 30% of their
# samples, which is called *training-domain validation*, and is then scored on D4. At
# {term}`book scale <scale>` each evaluates `budget` candidates, sampled at random from its published grid; at paper scale
# it evaluates them all. Book scale also has at most three data sets for each of cases 2 to 6. MDA and SCA also select between the library's scaling of the eigenvectors and that of their public code.
#
# Two things differ from the paper. It repeats the split of the sources, and we also generate new data each time. And the authors' code refits the selected
# candidate on all source samples, while every method here keeps the fit on 70%.
#
# `run_experiment` calls each task with each method and seed, in parallel. It stores each result, so that an
# interrupted run resumes. A classifier that you name in `extra_methods` gets the same protocol, and its own {term}`claims <claim>`.
# [](#dfdg-synthetic-table-accuracy) has our results, and [](#dfdg-synthetic-table-published) the paper's.

# %%
seeds = spawn_seeds(seed, repeats)
job_options = Scale(scale, checkpoint_dir=checkpoint_dir).get_job_options(workers)
methods = make_kernel_searches(COMPONENT_COUNTS, scale, budget, kernel="product")
for name in ("MDA", "SCA"):
    methods[name].grid |= {"scaling": ["eigenvalue", "euclidean"]}
extra_searches = make_extra_searches(extra_methods, scale, budget, kernel="product")


def score_case(score, case, configurations, sample_count, method, seed):
    if case != "case 1":  # Each case gets independent samples and candidates.
        seed = derive_seed(seed, case)
    rng = np.random.default_rng(derive_seed(seed, "configuration"))
    configuration = configurations[rng.integers(len(configurations))]
    data = shifted_gaussians(configuration, sample_count, seed)
    return score(data, ["D4"], method, seed) | {"configuration": str(configuration)}


first_seeds = seeds[:3] if scale == "book" else seeds


def make_tasks(score, seed):
    cases = {"case 1": [1]} | (matches if seed in first_seeds else {})
    return {case: partial(score_case, score, case, cases[case], rows) for case in cases}


tasks = partial(make_tasks, score_hold_out)
runs = to_percent(run_experiment(methods | extra_searches, tasks, seeds, **job_options))

# %% tags=["remove-input"]
show.results(
    runs,
    "accuracy",
    "Accuracy (%) on D4 in this run, as mean ± standard deviation over the data sets.",
    rows="method",
    columns="target",
    tolerance=1.5,
)
show.table(SYNTHETIC, "published", "The paper's Table 2: accuracy (%) on D4.")

# %% [markdown]
# In cases 2 to 6, the standard deviations include the differences between configurations. A large one can also mean that the search selected hyperparameters that fail
# on D4. Different class priors move D4's marginal distribution away from every source's, and a validation set of
# *source* samples cannot detect that. The saved table of runs lists each configuration and selection. With a `budget` of one or two
# there is hardly a search, and the variance from sampling the candidates hides every effect in this chapter.
#
# To see what the projections learn, we plot the first two features that each extracts in case 1.

# %%
dfdg_variants = ["Eig SVM", "Eig 1-NN", "Cov SVM", "Cov 1-NN"]
earlier_methods = ["DICA", "SCA", "MDA", "CIDG"]
projections = {name: methods[name] for name in earlier_methods + dfdg_variants}


def extract_features(data, search, seed):
    projection = fit_seeded(search, data.hold_out("D4")[0], seed).best_estimator_
    return {"Z": projection.transform(data.X, data.domains)[:, :2]}


feature_task = {"case 1": partial(extract_features, data)}
features = run_experiment(projections, feature_task, [seed], **job_options)

# %% tags=["hide-input", "figure-dfdg-extracted-features"]
fig, axes = style.subplots(2, 4, height=4.6)
is_target = data.domains == "D4"
for ax, name, Z in zip(axes.flat, features.method, features.Z, strict=True):
    Z = standardize_columns(Z)
    style.scatter_classes(ax, Z[~is_target], sources.y, faint=True, s=4)
    style.scatter_classes(ax, Z[is_target], target.y, s=4)
    ax.set(title=name, xticks=[], yticks=[])
fig.supxlabel("first feature", fontsize=10)
fig.supylabel("second feature", fontsize=10)
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, markerscale=3
)
show.figure(
    fig,
    "The first two features that each projection extracts in case 1, as in the paper's Figure "
    "S2. Source samples are translucent and target samples are opaque. With domain-invariant "
    "features, each target class overlaps the same class of the sources.",
    tolerance=0.1,
)

# %% [markdown]
# ## Without the regularizer
#
# At $\gamma = 0$ only the tiny $\varepsilon I$ of [](#dfdg-eigenvalue-problem) keeps the generalized eigenvalue problem from being singular. Any direction in
# which the cross-domain discrepancy happens to vanish gets an enormous eigenvalue, however large its RKHS norm. The paper's Table S2
# reports this *ablation*, an experiment that removes one component. We repeat each variant's search with $\gamma$ fixed at 0, at book scale on the first three data sets. The bandwidth stays at the median, because
# at the largest bandwidths Cov's problem is then numerically singular. That leaves the SVM variants a smaller grid, which a fixed `budget` covers better.
# And at $\gamma = 0$, another processor can change an accuracy by a point or two.

# %%
fixed_values = {"gamma": [0], "bandwidth_scale": [1]}
unregularized = {
    name: clone(methods[name]).set_params(grid=methods[name].grid | fixed_values)
    for name in dfdg_variants
}
unregularized_runs = to_percent(
    run_experiment(unregularized, tasks, first_seeds, **job_options)
)

# %% tags=["remove-input"]
run_keys = ["method", "target", "seed"]
paired_runs = unregularized_runs.merge(runs, on=run_keys, suffixes=("_at_0", ""))
paired_runs["gain"] = paired_runs.accuracy - paired_runs.accuracy_at_0
show.results(
    paired_runs[[*run_keys, "accuracy", "accuracy_at_0", "gain"]],
    "regularizer",
    "The gain from the regularizer: accuracy on D4 with the selected γ minus that with γ = 0, in "
    "points, as mean ± standard deviation over the data sets.",
    rows="method",
    columns="target",
    value="gain",
    tolerance=4.5,
)

# %% [markdown]
# ## Take the product kernel away
#
# All of those projections were given the domain label of each test sample, and so the target's marginal
# distribution. In this ablation we give them the Gaussian kernel $k$ alone, so that each prediction depends on one sample.
#
# We add two reference classifiers that need no kernel. The first has the highest accuracy of *any* function of $x$ on the
# pooled sources: the Bayes classifier of their mixture. The second subtracts each domain's
# mean from its samples, and then applies k-NN, with the same search. Like the product kernel, it needs a batch of target samples, so
# it is a baseline with the same information as DFDG. We run it in all six cases.

# %%
ablated = {
    name: clone(search).set_params(estimator__kernel="gaussian")
    for name, search in projections.items()
}
case_1_task = {"case 1": tasks(seed)["case 1"]}
gaussian_runs = to_percent(run_experiment(ablated, case_1_task, seeds, **job_options))


def score_pooled_bayes(data):
    train, test = data.hold_out("D4")
    class_means = np.array([GAUSSIAN_MEANS[name] for name in train.domain_names])
    # The squared distances have shape (sample, domain, class).
    squared_distances = ((test.X[:, None, None] - class_means) ** 2).sum(axis=-1)
    return np.mean(logsumexp(-squared_distances / 2, axis=1).argmax(axis=1) == test.y)


def score_centered(data, held_out, method, seed):
    domain_means = pd.DataFrame(data.X).groupby(data.domains).transform("mean").to_numpy()
    return score_hold_out(replace(data, X=data.X - domain_means), held_out, method, seed)


bayes_accuracies = [100 * score_pooled_bayes(shifted_gaussians(1, rows, s)) for s in seeds]
centered_knn = {"centered k-NN": methods["k-NN"]}
centered_runs = to_percent(
    run_experiment(centered_knn, partial(make_tasks, score_centered), seeds, **job_options)
)

# %% tags=["hide-input", "figure-dfdg-kernel-ablation"]
case_1_runs = runs[runs.target == "case 1"]
product_runs = case_1_runs.set_index("method").loc[list(projections)].reset_index()
fig, ax = style.subplots(height=3.8)
style.intervals(ax, product_runs, "accuracy", "method", -0.12, label="product kernel")
style.intervals(
    ax, gaussian_runs, "accuracy", "method", 0.12, label="Gaussian kernel", **style.look(1)
)
bayes_label = "Bayes classifier of the pooled sources"
ax.axvline(np.mean(bayes_accuracies), color=style.GREY, linestyle="--", label=bayes_label)
centered_accuracy = centered_runs.accuracy[centered_runs.target == "case 1"].mean()
centered_label = "k-NN after centering each domain"
ax.axvline(centered_accuracy, color=style.BLACK, linestyle=":", label=centered_label)
ax.set_xlabel("accuracy on D4 in case 1 (%)")
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    "Each projection with and without the product kernel, with 95% confidence intervals. After "
    "tuning, the choice of kernel matters more than the choice of objective.",
    tolerance=0.04,
)

# %% tags=["remove-input"]
with_centered = pd.concat([runs, centered_runs], ignore_index=True)
show.results(
    with_centered[with_centered.method.isin(["k-NN", "centered k-NN", "Eig SVM"])],
    "centered",
    "Accuracy (%) on D4 of k-NN with and without centering each domain, beside Eig SVM. A "
    "change of the class priors also moves a domain's mean, and centering takes it for a shift.",
    rows="method",
    columns="target",
    tolerance=1.5,
)

# %% [markdown]
# **Why.** Consider the point $(4, -2)$ in the top row of [](#figure-dfdg-synthetic-data). In D1 it is the mean of class 2. In D3 and D4 it is close to the
# mean of class 1. No function of $x$ alone can predict both labels, however invariant its features are.
# A method that is tuned on the pooled sources tends toward their Bayes classifier, which
# misclassifies much of D4.
#
# The product kernel makes the classifier a function of $x$ *and* of the domain's marginal distribution, the pair that the
# paper calls the *extended covariate*. The values of $k_P$ in [](#dfdg-synthetic-table-factors)
# stay near 1, but they suffice to distinguish D1 and D2 from D3 and D4, so a projection can learn
# one correction for each pair. D4 has almost the same values as D3, gets D3's correction, and has almost D3's
# class means. That is useful whenever a batch of target samples is available. But it is a mild form of
# unsupervised {term}`domain adaptation`, and k-NN and the SVM did not get that information. This is why `dgkit.DFDG` uses the Gaussian
# kernel by default.
#
# Does it need the whole batch? We can give each test sample its own domain label. Then the classifier is again a
# function of $x$ alone, so whatever it gains in D4 near that point, it must lose in D1. We test on new samples of
# all four domains.


# %%
def score_by_domain(sample_count, search, seed):
    train, _ = shifted_gaussians(1, sample_count, seed).hold_out("D4")
    test = shifted_gaussians(1, sample_count, derive_seed(seed, "test data"))
    product = fit_seeded(search, train, seed)
    ablated = clone(search).set_params(estimator__kernel="gaussian")
    predictions = {
        "Gaussian": fit_seeded(ablated, train, seed).predict(test.X),
        "product, whole domains": product.predict(test.X, test.domains),
        "product, single samples": product.predict(test.X, np.arange(len(test))),
    }
    return [
        {"kernel": kernel, "domain": name, "accuracy": is_correct.mean()}
        for kernel, y_pred in predictions.items()
        for name, is_correct in pd.Series(y_pred == test.y).groupby(test.domains)
    ]


domain_runs = run_experiment(
    {"Eig 1-NN": methods["Eig 1-NN"]},
    {"case 1": partial(score_by_domain, rows)},
    seeds,
    **job_options,
)

# %% tags=["remove-input"]
show.results(
    to_percent(domain_runs, ["accuracy"]),
    "by-domain",
    "Accuracy (%) of Eig 1-NN in each domain of case 1. With single samples, the product kernel "
    "estimates the domain's distribution from one sample, and its gain in some domains is a "
    "loss in others. Only with whole domains is it accurate in all four.",
    rows="kernel",
    columns="domain",
    tolerance=1.5,
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
is_published_protocol = scale == "paper" and rows == 600 and repeats >= 5
budget_note = f"At most {budget:,} hyperparameter candidates for each method. "
case_1_fields = {
    "scope": "as published" if is_published_protocol else "reduced",
    "note": budget_note if scale == "book" else "",
    "tolerance": 1,
}
other_fields = {
    "scope": "reconstructed",
    "note": case_1_fields["note"]
    + "The interval is over data sets with random matching configurations. ",
    "tolerance": 0.7,
}
is_case_1 = with_centered.target == "case 1"
case_1_scores, other_scores, gaussian_scores = (
    subset.pivot_table("accuracy", ["target", "seed"], "method")
    for subset in (with_centered[is_case_1], with_centered[~is_case_1], gaussian_runs)
)
published_case_1, published_other = SYNTHETIC["case 1"], SYNTHETIC.iloc[:, 1:].mean(axis=1)
case_groups = {
    "case 1": (case_1_scores, published_case_1, case_1_fields),
    "cases 2 to 6": (other_scores, published_other, other_fields),
}


def compute_difference(scores, method_names, baseline_names):
    return scores[method_names].T.mean() - scores[baseline_names].T.mean()


def make_comparison_claim(statement, names, baseline_names, cases, note):
    scores, published, fields = case_groups[cases]
    claim = Claim(
        statement=f"{statement} in {cases}.",
        where="This book",
        published="no such comparison",
        measure="DFDG's mean accuracy minus that of the other methods, in points",
        values=compute_difference(scores, names, baseline_names),
        region=above(0),
        margin=1,
        **fields | {"note": fields["note"] + note},
    )
    if baseline_names == ["centered k-NN"]:
        return claim
    size = compute_difference(published, names, baseline_names)
    return replace(
        claim,
        where="DFDG, Table 2",
        published=f"by {size:.1f} points",
        # The other cases need not be the paper's tasks, so it predicts no size for them.
        published_size=size if cases == "case 1" else None,
        headline=cases == "case 1" and baseline_names == earlier_methods,
    )


case_1_pairs = paired_runs[paired_runs.target == "case 1"]
other_pairs = paired_runs[paired_runs.target != "case 1"]
show.claims(
    *(
        Claim(
            statement=f"{subject} the published accuracy in case 1.",
            where="DFDG, Table 2",
            published=f"{published_case_1[names].mean():.1f}%",
            measure="accuracy (%)" if len(names) == 1 else "their mean accuracy (%)",
            values=case_1_scores[names].mean(axis=1),
            region=within(3, of=round(published_case_1[names].mean(), 1)),
            **case_1_fields,
        )
        for subject, names in [
            *((f"{name} reaches", [name]) for name in dfdg_variants),
            ("DICA, SCA, MDA and CIDG reach", earlier_methods),
            ("k-NN and the SVM reach", ["k-NN", "SVM"]),
        ]
    ),
    Claim(
        statement="The configurations that match the k-NN and SVM rows of cases 2 to 6 also "
        "reproduce the rows of the eight projections.",
        where="This book",
        published="a test of the reconstruction",
        measure="their mean accuracy minus the published one of the same case, in points",
        values=other_scores[list(projections)]
        .mean(axis=1)
        .sub(SYNTHETIC.loc[list(projections)].mean().drop("case 1"), level="target"),
        region=within(3, of=0),
        **other_fields,
    ),
    *(
        make_comparison_claim(statement, names, baseline_names, cases, note)
        for statement, names, baseline_names, note in [
            (
                "DFDG, given the target's unlabeled samples, beats k-NN and the SVM without them",
                dfdg_variants,
                ["k-NN", "SVM"],
                "As in the paper, only DFDG uses the target's marginal distribution.",
            ),
            (
                "DFDG beats k-NN after centering each domain",
                dfdg_variants,
                ["centered k-NN"],
                "Both use the target's unlabeled samples.",
            ),
            (
                "DFDG with an SVM beats the earlier projections",
                ["Eig SVM", "Cov SVM"],
                earlier_methods,
                "As in the paper, the earlier projections use 1-NN.",
            ),
            (
                "DFDG with 1-NN beats the earlier projections",
                ["Eig 1-NN", "Cov 1-NN"],
                earlier_methods,
                "All have the same kernel and classifier.",
            ),
        ]
        for cases in case_groups
    ),
    *(
        Claim(
            statement=f"At γ = 0, {name} has its published accuracy in case 1.",
            where="DFDG, Table S2",
            published=f"{svm_value}% with an SVM, and {knn_value}% with 1-NN",
            measure="the mean accuracy (%) of the two classifiers",
            values=case_1_pairs[case_1_pairs.method.str.startswith(name)]
            .groupby("seed")
            .accuracy_at_0.mean(),
            region=within(3, of=round((svm_value + knn_value) / 2, 1)),
            **case_1_fields | {"scope": "reconstructed", "tolerance": 3},
        )
        for name, svm_value, knn_value in [("Eig", 94.17, 90.33), ("Cov", 87.17, 84.17)]
    ),
    Claim(
        statement="In cases 2 to 6, DFDG is more accurate with the regularizer than without.",
        where="DFDG, Table S2",
        published="γ = 0 lowers the accuracy in many cases",
        measure="the mean gain of the four variants, in points",
        values=other_pairs.groupby(["target", "seed"]).gain.mean(),
        region=above(0),
        margin=1,
        **other_fields | {"tolerance": 2},
    ),
    Claim(
        statement="With the Gaussian kernel, DFDG still beats k-NN in case 1.",
        where="This book",
        published="what one would expect if invariance were the cause of the gain",
        measure="the mean accuracy of DFDG's four variants minus that of k-NN, in points",
        values=gaussian_scores[dfdg_variants].mean(axis=1) - case_1_scores["k-NN"],
        region=above(0),
        margin=1,
        **case_1_fields,
    ),
    Claim(
        statement="The product kernel is worth more than five points to DFDG in case 1.",
        where="This book",
        published="the comparison of the two kernels",
        measure="accuracy with it minus accuracy without, in points",
        values=(case_1_scores - gaussian_scores)[dfdg_variants].mean(axis=1),
        region=above(5),
        margin=1,
        **case_1_fields,
    ),
    *make_advantage_claims(runs, extra_searches, "SVM"),
    *make_advantage_claims(runs, extra_searches, "Eig SVM"),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - The kernel projections are far more accurate than standard classifiers, as published, in case 1 and in the reconstructed cases.
# - The gain comes from the product kernel, which conditions each prediction on the marginal distribution of the sample's domain. Given the same
#   unlabeled samples, k-NN after centering each domain is more accurate than DFDG's mean in case 1, and not clearly different in the others.
# - DFDG is clearly more accurate than the earlier projections only in case 1, only with an SVM, and by less than published. They use 1-NN, so that
#   comparison changes the classifier too. In cases 2 to 6 it is more accurate on average, but the intervals include zero.
# - When a method wins, ablate its components one at a time, and give the baselines the same
#   information.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. The Bayes accuracy
#
# What is the Bayes accuracy on D4 in case 1, which a classifier would reach if it knew D4's class means? The classes have unit
# variance. The means of classes 0 and 1 are 3 apart, and those of classes 1 and 2 are 4 apart, at a right angle.

# %% [markdown] tags=["solution"]
# The Bayes classifier predicts the class of the nearest mean. A sample crosses the decision boundary between classes 0 and 1 with
# probability $\Phi(-1.5) \approx 0.067$, and that between 1 and 2 with $\Phi(-2) \approx 0.023$. Each boundary can
# be crossed from both sides, so the Bayes error is about $\tfrac23(0.067 + 0.023) \approx 6\%$, and the accuracy 94%.
# Compare the dotted line in [](#figure-dfdg-kernel-ablation), and the best value in [](#dfdg-synthetic-table-published).

# %% [markdown] tags=["exercise"]
# ### 2. Small batches
#
# In deployment, samples may arrive a few at a time. Predict `shuffled` with `model` in batches of ten samples, with one
# domain label for each batch, and assign the accuracy, as a fraction, to `batched_accuracy`. One call is enough.

# %% tags=["exercise"]
shuffled = target[np.random.default_rng(seed).permutation(len(target))]
batched_accuracy = None  # Replace this.

# %% tags=["solution"]
batch_indices = np.arange(len(shuffled)) // 10
batched_accuracy = model.score(shuffled.X, shuffled.y, domains=batch_indices)
show.text(
    "The accuracy is {batched:.0f}% in batches of ten, and {whole:.0f}% in one batch.",
    batched=100 * batched_accuracy,
    whole=100 * model.score(shuffled.X, shuffled.y, domains=shuffled.domains),
    tolerance=1,
)

# %% tags=["check"]
batches = np.split(shuffled.X, range(10, len(shuffled), 10))
predictions = [model.predict(batch, domains=["new"] * len(batch)) for batch in batches]
assert batched_accuracy == np.mean(np.concatenate(predictions) == shuffled.y), (
    "In `domains`, give samples 0 to 9 one label, samples 10 to 19 another, and so on."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `rows = 90`. Which suffers more from the smaller sample size: the standard classifiers, or the
# projections with the product kernel? Does the difference between them vanish?

# %% [markdown] tags=["solution"]
# The difference remains. The standard classifiers fail because of the distribution shift, which no amount of data
# removes. Each value of $k_P$ is computed from means over many pairs of samples, so 90 samples estimate it well
# enough. All results have a larger variance, because both the validation set and the target are small.

# %% [markdown]
# # Your own data: significance must be tested over domains
#
# Every paper reports a benchmark on which its method is best. You have a table, with a column that names
# each sample's {term}`domain`, and you want to know whether any method beats the baselines *there*. One command tells you:
#
# ```bash
# dgkit compare patients.csv --label outcome --domain hospital --out results
# ```
#
# It writes a report, the scores and a trained model. This chapter explains its protocol and its statistical
# test, so that you know how far to trust its verdict, and when it fails. You need
# [the problem of domain generalization](../foundations/shift.ipynb), and no particular method. The
# [manual](../compare.md) lists every option.
#
# By default we use the patients of four hospitals. To run the whole chapter on your own file:
#
# ```bash
# dgkit run practice/own-data -p file patients.csv -p label outcome -p domain hospital
# ```
#
# A `domain/class/image` directory works too, after `pip install ".[pretrained]"`. To add
# [a classifier of your own](../experiments.md), pass `-p extra_methods my_module:MyClassifier`.

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits, the networks and the simulation.

# A table is a CSV, TSV, Parquet or Excel file.
file: str = ""  # Your table or image directory; if empty, the heart disease data.

label: str = "diagnosis"  # The column of class labels in your table.
domain: str = "hospital"  # The column of domains in your table.

# No split separates a group. If empty, any id column with repeated values is used.
group: str = ""  # The column of patients or other groups of samples.

metric: str = "balanced_accuracy"  # The metric for model selection and evaluation.
ignore: str = ""  # Comma-separated columns to exclude.
methods: str = ""  # Comma-separated lower-case method names; if empty, the defaults.
extra_methods: str = ""  # Your classifiers, as comma-separated module:Class.
recall: float = 0.9  # The coverage level of the prediction sets.
repeats: int = 2  # The number of seeds for each method and fold.
trials: int = 300  # The number of simulated comparisons at each domain size.

# If empty, DGKIT_DATA is read, and then the download cache.
data_dir: str = ""  # A directory that contains the heart disease data.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "practice/own-data",
    globals(),
    seed=(0, 1000000),
    metric=["balanced_accuracy", "accuracy"],
    recall=(0.5, 0.99),
    repeats=(1, 10),
    trials=(2, 10000),
)

# %% tags=["hide-input"]
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from dgkit import SourceSearch
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_most
from dgkit.data import DomainData, load_heart_disease
from dgkit.evaluation import mean_interval
from dgkit.seeds import derive_seed
from dgkit.studies.comparison.encoding import make_encoder
from dgkit.studies.comparison.methods import DEFAULTS
from dgkit.studies.comparison.model import load_model
from dgkit.studies.comparison.scores import ScoredSamples
from dgkit.studies.comparison.study import run_comparison
from dgkit.studies.comparison.verdict import BaselineComparison
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods


def escape_labels(names):
    """Truncate `names`, and escape `$`, which starts a formula in matplotlib."""
    return [str(name)[:24].replace("$", r"\$") for name in names]


def show_report_message(template, message, **values):
    """Show `template`, then `message`, which is escaped except for its code spans."""
    for index, part in enumerate(re.split(r"( *`[^`\n]+` *)", message)):
        if index % 2:
            template += part.replace("{", "{{").replace("}", "}}")
        else:
            template += f"{{text_{index}}}"
            values[f"text_{index}"] = part
    show.text(template, **values)


# %% [markdown]
# ## Run it
#
# Unless `file` names your data, we write the heart disease data as a spreadsheet might export them: with a title line, an id column, semicolons and decimal commas.

# %%
temporary_directory = tempfile.TemporaryDirectory()


def write_heart_csv():
    """Write the heart disease data with a title line, semicolons and decimal commas."""
    heart = load_heart_disease(data_dir or None)
    table = pd.DataFrame(heart.X, columns=heart.feature_names)
    table["sex"] = table.sex.map({0: "female", 1: "male"})
    table["cp"] = table.cp.map({1: "typical", 2: "atypical", 3: "other pain", 4: "no pain"})
    table.insert(0, "patient", range(1001, 1001 + len(table)))
    table[domain], table[label] = heart.domains, heart.y
    text = table.to_csv(sep=";", decimal=",", float_format="%g", na_rep="?", index=False)
    path = Path(temporary_directory.name, "patients.csv")
    path.write_text(f"Heart study, all sites\n\n{text}", encoding="utf-8")
    return path


input_path = file or write_heart_csv()

# %% [markdown]
# `dgkit.compare` takes the command's options and returns its table of scores. We call the function
# underneath it, which also keeps each sample's prediction. Its fits go through
# [the experiment loop](../experiments.md#cores-clusters-and-reruns), so they use all cores, and a rerun reuses them.

# %%
extra_names = list(import_methods(extra_methods))
method_names = [*(methods.split(",") if methods else DEFAULTS), *extra_names]
options = {"metric": metric, "seed": seed, "repeats": repeats, "progress": False}
options |= Scale().get_job_options()  # store, workers and scheduler

comparison = run_comparison(
    input_path,
    label,
    domain,
    groups=group or None,
    methods=method_names,
    ignore=[name for name in ignore.split(",") if name.strip()],
    recall=recall,
    **options,
)
data = comparison.task.data
accuracy = 100 * comparison.metric(metric)  # Shape: (domains, methods).

# %% tags=["hide-input"]
metric_name = metric.replace("_", " ")
counts = data.counts()
shown_counts = counts.loc[counts.sum(axis=1)[accuracy.index].nlargest(12).index]
fig, (left, right) = style.subplots(
    1, 2, height=1.5 + 0.35 * len(shown_counts), sharey=True
)
positions, offsets = np.arange(len(shown_counts)), 0
for index, name in enumerate(shown_counts):
    fill = {"color": style.look(index)["color"], "hatch": ["", "//", "..", "xx"][index % 4]}
    left.barh(positions, shown_counts[name], left=offsets, edgecolor="white", **fill)
    offsets = offsets + shown_counts[name]
left.set(yticks=positions, yticklabels=escape_labels(shown_counts.index), xlabel="samples")
left.invert_yaxis()
right.barh(positions, accuracy.logistic[shown_counts.index], color=style.GREY)
right.set(xlim=(0, 100), xlabel=f"held-out {metric_name} (%)")
if shown_counts.shape[1] <= 8:
    fig.legend(
        left.containers, escape_labels(shown_counts), loc="outside upper left", ncols=4
    )
show.figure(
    fig,
    "The class counts of each domain (at most the twelve largest), and the score of logistic "
    "regression on it after training on other domains. Can any method lengthen the gray bars?",
    tolerance=0.03,
)

# %% [markdown]
# ## Check what was read
#
# A comparison can go wrong before any method runs. One stray word turns a numeric column into
# hundreds of categories, and nothing crashes. So the parser has a rule: it either understands a
# value, or stops and names the line. It reports whatever it skips or assumes.

# %% tags=["remove-input"]
show_report_message(
    "The data set has {sample_count:,} samples, {domain_count} domains and {class_count} classes. ",
    " ".join([comparison.task.roles, *comparison.cautions]),
    sample_count=len(data),
    domain_count=len(counts),
    class_count=counts.shape[1],
)
if len(columns := comparison.task.columns):
    show.table(
        columns.assign(kind=columns.kind.where(columns.used, "excluded"))
        .drop(columns="used")
        .rename(columns={"kind": "type"})
        .head(20),
        "columns",
        "The inferred type of each column (at most the first twenty), and its number of missing values.",
        digits=0,
    )

# %% [markdown]
# Read the table of columns every time. No program can know that a column of 3, 6 and 7 is categorical and
# not numeric; `--categorical` says so. And look at the missing values. If one site never measured
# a feature, the missingness itself tells a model the sample's domain.
#
# ## The protocol, by hand
#
# The protocol is *leave-one-domain-out cross-validation*. Each *fold* holds out one domain as the {term}`target <target domain>`, or several if there are
# many. *Everything* is then learned from the {term}`source domains <source domain>`: the medians that impute missing values, the feature scales, the list
# of categories, and the choice among three values of a {term}`hyperparameter`. Only then does the model see the target's samples.
#
# Two defaults matter on real data. The metric is *balanced accuracy*, the mean of the classes' {term}`recalls <recall>`,
# because accuracy rewards a model that ignores a rare diagnosis. And the splits are *grouped*: duplicates of a sample, or the
# samples of one patient, stay on one side of every split. Otherwise a model could score well by memorizing them.
#
# Here is the protocol for logistic regression. The assertion checks it against the comparison's predictions.

# %%
is_correct = np.empty(len(comparison.scored), dtype=bool)
class_weight = "balanced" if metric == "balanced_accuracy" else None
logistic = LogisticRegression(max_iter=300, class_weight=class_weight)
grid = {"alpha": [1, 0.05, 20]}
for fold in comparison.folds:
    sources, target = data.hold_out(*fold)
    encoder = make_encoder(sources.X).fit(sources.X)
    X_source, X_target = encoder.transform(sources.X), encoder.transform(target.X)
    search = SourceSearch(logistic, grid, scoring=metric, random_state=seed)
    search.fit(X_source, sources.y, sources.domains, groups=sources.groups)
    in_fold = np.isin(comparison.scored.domains, fold)
    is_correct[in_fold] = search.predict(X_target) == target.y

expected = comparison.answers["logistic"].labels[0] == comparison.samples.labels
assert (is_correct == expected).mean() > 0.99

# %% [markdown]
# Every classifier gets that protocol, with three hyperparameter values each. It is a small search budget, but an equal
# one. By default there are four *baselines*: logistic regression, a support vector machine (SVM), boosted trees, and a network trained by
# empirical risk minimization (ERM). The methods for {term}`domain generalization`, and any of yours, are the *candidates*.

# %% tags=["hide-input", "figure-own-data-paired-differences"]
titles = {name: method.title for name, method in comparison.methods.items()}
classifiers = [name for name in titles if name in comparison.summary.index]
differences = accuracy[classifiers].sub(accuracy.logistic, axis=0)
panels = {
    f"{metric_name} (%)": accuracy[classifiers],
    "minus logistic regression (points)": differences,
}
fig, axes = style.subplots(1, 2, height=1.5 + 0.36 * len(classifiers), sharey=True)
for ax, (name, values) in zip(axes, panels.items(), strict=True):
    long_table = values.rename(columns=titles).melt(var_name="method", value_name=name)
    positions = np.repeat(range(len(classifiers)), len(values)) + 0.22
    ax.scatter(
        long_table[name], positions, marker="|", color=style.GREY, label="one domain"
    )
    style.intervals(ax, long_table, name, by="method", label="mean, with its 95% interval")
axes[1].axvline(0, color=style.BLACK, linewidth=0.8)
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
show.figure(
    fig,
    "Scores on held-out domains. On the right are the paired differences: logistic regression's "
    "score in the same domain is subtracted, which removes the difficulty that all methods share.",
    tolerance=0.2,
)

# %% tags=["remove-input"]
summary = 100 * comparison.summary.loc[classifiers, ["mean", "worst"]]
summary["lowest recall"] = 100 * comparison.class_recalls.min()
summary["source validation"] = [
    100 * comparison.answers[name].fits.validation.mean() for name in classifiers
]
show.table(
    summary.rename(index=titles),
    "accuracy",
    f"The {metric_name} (%) on held-out domains: the mean and the worst; then the recall of the "
    "hardest class. The last column is on validation samples of the *source* domains, as a random "
    "split would report.",
    tolerance=8,
)
show_report_message(
    "The report's verdict reads:\n\n> **{headline}** ",
    " ".join(comparison.verdict[1:]),
    headline=comparison.verdict[0],
    tolerance=1,
)

# %% [markdown]
# ## When is a difference significant?
#
# Some method always ranks first. To declare it a winner, the verdict applies three rules.
#
# 1. **The domain is the sampling unit.** You want to know about the next hospital, and a thousand patients
#    from four hospitals are four observations of that. So take the *paired difference* $\delta_s$, a candidate's score minus a
#    baseline's, in each of the $m$ domains. Form Student's confidence interval $\bar\delta \pm t_{m-1}\, \mathrm{sd}(\delta) / \sqrt m$,
#    where $t_{m-1}$ is a quantile of the $t$ distribution with $m - 1$ degrees of freedom.
# 2. **The Bonferroni correction.** Each of $k$ candidates could win by chance, so each interval has level $1 - 0.05/k$.
# 3. **A winner beats every baseline.** Its interval must lie above zero against each. This is an *intersection–union test*.
#
# Together they bound the *family-wise error rate*: the probability that any candidate is falsely declared a winner.
#
# :::{prf:proposition} (The family-wise error rate)
# :label: own-data-family-wise-error-rate
# Suppose that the domains' paired differences are independent and Gaussian, and that no candidate is better
# on average than the best baseline. Then a winner is declared with probability at most 2.5%.
# :::
#
# **Why.** A winner must beat, among others, the baseline that is truly best. For one candidate, the
# lower end of that interval is above zero with probability at most $0.025/k$. Take a union bound over the $k$. Real
# folds share training samples, so their differences are not quite independent, and the bound is approximate.
#
# What if we treated the samples as independent observations instead? That mistake is called *pseudoreplication*. Let us
# simulate four methods that are equally good on average, each a few points better in some domains and worse in others.

# %%
rng = np.random.default_rng(derive_seed(seed, "simulation"))
names, m = ["logistic", "dfdg", "coral", "groupdro"], 4
level = 1 - 0.05 / 3
records = []
for domain_size in [30, 100, 300, 1000, 3000]:
    domains = np.repeat(range(m), domain_size)
    samples = ScoredSamples(np.zeros_like(domains), domains, np.arange(len(domains)))
    for _ in range(trials):
        true_accuracy = 0.75 + 0.03 * rng.standard_normal((len(names), m))
        noise = rng.random((len(names), len(domains)))
        correct = 1.0 * (noise < true_accuracy[:, domains])
        by_name = dict(zip(names, correct, strict=True))
        winners = BaselineComparison.from_correctness(by_name, samples).winners
        lower_bounds = [mean_interval(d, level)[1] for d in correct[1:] - correct[0]]
        records += [
            (domain_size, "intervals over domains", 100 * bool(winners)),
            (domain_size, "intervals over samples", 100 * int(max(lower_bounds) > 0)),
        ]
simulation = pd.DataFrame(records, columns=["domain_size", "test", "error_rate"])

# %% tags=["hide-input"]
fig, ax = style.subplots(height=3.1)
style.curves(ax, simulation, "domain_size", "error_rate", by="test")
ax.axhline(2.5, color=style.GREY, linestyle="--", label="the bound of 2.5%")
ax.set(
    xscale="log",
    xlabel="samples in each of four domains",
    ylabel="family-wise error rate (%)",
)
ax.legend()
show.figure(
    fig,
    "How often a winner is declared among methods that are equally good. With intervals over "
    "samples, more data raise the error rate: the test detects differences that are specific to "
    "these four domains.",
)

# %% [markdown]
# Intervals over domains respect the bound of [](#own-data-family-wise-error-rate), within the simulation's sampling error. Their cost is low *statistical power*, the probability of detecting a real difference. With few domains, "no method beats
# the baselines" often means "we cannot tell", and the interval shows how large a gain remains plausible. More samples will not
# settle it. More domains will.
#
# ## Prediction sets
#
# If a wrong prediction is costly, a model can output a {term}`prediction set` of several classes instead. Its *coverage* is
# how often the set contains the true class. Judge coverage and set size together, since the set of all classes always covers.

# %% tags=["remove-input"]
if len(set_summary := comparison.set_summary):
    table = (100 * set_summary[["coverage", "worst", "empty"]]).join(set_summary["size"])
    table.columns = ["coverage (%)", "worst domain (%)", "empty sets (%)", "mean size"]
    show.table(
        table.rename(index=titles),
        "sets",
        f"Prediction sets on held-out domains, at a coverage level of {recall:.0%}.",
        tolerance=5,
    )
else:
    show.text("No set predictor ran. Add `setcover` to `methods` to see one.")

# %% [markdown]
# ## Target leakage
#
# Holding out domains guards against a model that relies on the *site*. It assumes that every feature
# is available at prediction time. A feature that is derived from the label violates that, which is called *target leakage*
# (here "target" means the label). Let us add one that is recorded after the diagnosis, like a bill for treatment: it follows
# the label, with a little noise.

# %%
rng = np.random.default_rng(derive_seed(seed, "leakage"))
bill = 100 * comparison.cells.sample_labels + rng.normal(200, 10, len(data))
leaky_data = DomainData(
    pd.DataFrame(data.X).assign(**{"final bill": bill}),
    data.y,
    data.domains,
    groups=data.groups,
)
leaky_comparison = run_comparison(leaky_data, methods=["logistic"], **options)

# %% tags=["remove-input"]
show_report_message(
    "Logistic regression goes from {before:.0f}% to {after:.0f}% on held-out domains. "
    "The verdict now reads:\n\n> **{headline}** ",
    leaky_comparison.verdict[1],
    before=accuracy.logistic.mean(),
    after=100 * leaky_comparison.metric(metric).logistic.mean(),
    headline=leaky_comparison.verdict[0],
    tolerance=1,
)

# %% [markdown]
# A leaked label is a perfectly {term}`invariant feature`, so the methods of this book would rely on it too. The
# command tests each column alone, and withholds its verdict if one removes nine tenths of the majority-class
# classifier's errors. It does not drop that column, because an excellent diagnostic test would look just the same.
# Weaker leakage, or leakage through two columns together, goes undetected. Only you know when each column
# was recorded.
#
# ## Use the model
#
# The selected method is refitted on all domains. Its file stores how the columns were
# parsed and encoded, so new samples need no preprocessing. From a shell, that is
# `dgkit predict results/model.dgkit new.csv`.

# %%
model_path = Path(tempfile.mkdtemp(dir=temporary_directory.name), "model.dgkit")
comparison.model.save(model_path)

with warnings.catch_warnings(action="ignore"):  # The parser's notes are shown above.
    y_pred = load_model(model_path).predict(input_path)  # Pass new samples here.
    assert (y_pred == comparison.model.predict(input_path)).all()

# %% [markdown]
# Expect a slightly lower score than [](#practice-own-data-table-accuracy) reports, because of *selection bias*: we selected the method *because* it scored
# well there. And load only files that you trust, since loading one runs its code.
#
# ## Claims

# %% tags=["remove-input"]
candidates = list(comparison.baseline_comparison.differences)
builtin_candidates = [name for name in candidates if name not in extra_names]
source_scores = 100 * comparison.answers["logistic"].fits.groupby("fold").validation.mean()
target_scores = [accuracy.logistic[fold].mean() for fold in comparison.folds]
error_rates = simulation.set_index(["test", "domain_size"]).error_rate.sort_index()
book_fields = {"where": "This book", "scope": "as published"}
show.claims(
    Claim(
        statement="On this data set, the methods for domain generalization beat logistic regression.",
        where="This book",
        published="the aim of these methods",
        scope="reduced" if builtin_candidates else "not run",
        measure="their mean paired difference in each held-out domain, in points",
        values=differences[builtin_candidates].mean(axis=1) if builtin_candidates else None,
        region=above(0),
        margin=1,
        tolerance=3,
        note="The interval is over domains. Each method searched three hyperparameter values.",
    ),
    Claim(
        statement="On this data set, a random split overestimates the score of logistic regression.",
        published="the last column of the accuracy table",
        measure="the score on source validation samples minus that on held-out domains, in points",
        values=source_scores - target_scores,
        region=above(0),
        margin=1,
        tolerance=1,
        note="The interval is over folds.",
        **book_fields,
    ),
    Claim(
        statement="The verdict seldom declares a winner among equally good methods.",
        published="at most 2.5% of the time",
        measure="the family-wise error rate in the simulation, over all sizes, in percent",
        values=error_rates["intervals over domains"],
        region=at_most(2.5),
        data="generated",
        **book_fields,
    ),
    Claim(
        statement="Intervals over samples, instead of domains, violate that bound.",
        published="the simulation, with 3,000 samples in each domain",
        measure="the family-wise error rate, in percent",
        values=error_rates["intervals over samples", 3000],
        region=above(2.5),
        data="generated",
        **book_fields,
    ),
    *(
        Claim(
            statement=f"{name} beats logistic regression.",
            where="This book",
            published="no such comparison",
            scope="reduced",
            measure="its paired difference in each held-out domain, in points",
            values=differences[name],
            region=above(0),
            margin=1,
            note="The interval is over domains, without the verdict's Bonferroni correction.",
        )
        for name in candidates
        if name in extra_names
    ),
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Check how your file was parsed, and whether each feature is available at prediction time.
# - Compare methods by paired differences over domains, against standard baselines with the same search budget.
# - Your sample size is the number of domains. "No method beats the baselines" is a useful result:
#   it lets you keep the simple model.
#
# [The next chapter](own-method.ipynb) enters a method of your own in this comparison.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How many domains?
#
# A candidate's paired difference has a true mean of 2 points, and a standard deviation over domains of
# 4 points. With three candidates, about how many domains make the interval's half-width smaller
# than that mean?

# %% [markdown] tags=["solution"]
# We need $t_{m-1} \cdot 4 / \sqrt m < 2$, so $m > 4 t_{m-1}^2$, with $t$ at the quantile $1 - 0.025/3$. The Gaussian
# value 2.39 gives $m \approx 23$. Student's value there is nearer 2.56, which gives $m = 27$. Even then the
# observed mean is below the true one half of the time, so the power is only about 50%.

# %% [markdown] tags=["exercise"]
# ### 2. Choose for the worst case
#
# The verdict rests on the mean. Suppose that you care about *regret*: the best score
# in a domain minus the method's own. From `accuracy[classifiers]`, compute `regret`, a series
# with each method's largest regret over the domains.

# %% tags=["exercise"]
regret = pd.Series(-1.0, classifiers)  # Replace this.

# %% tags=["solution"]
scores = accuracy[classifiers]
regret = scores.rsub(scores.max(axis=1), axis=0).max()

# %% tags=["check"]
for name in classifiers:
    expected = max(row.max() - row[name] for _, row in accuracy[classifiers].iterrows())
    assert np.isclose(regret[name], expected), (
        "Subtract within each domain first, and then take each method's maximum."
    )

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `repeats = 6`, to train every method with more seeds. Will the intervals in [](#figure-own-data-paired-differences) shrink by
# the square root of the number of seeds?

# %% [markdown] tags=["solution"]
# No. Seeds are averaged within each domain, so they reduce only the variance due to training. That may
# narrow the networks' intervals a little. What remains is the variance between domains, and there are
# as many domains as before.

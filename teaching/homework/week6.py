# %% [markdown]
# # Homework 6: comparing methods
#
# 20 points. Read the chapters `practice/pacs` and `practice/own-data` first.

# %%
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# These are simulated results of a leave-one-domain-out experiment. `baseline[s, r]` is a baseline's
# accuracy, in percent, on the held-out domain `s` with the training seed `r`. There are six domains
# and four seeds. `accuracies[k, s, r]` is the same for each of three candidate methods `k`.

# %%
rng = np.random.default_rng([seed, 6])
difficulty = rng.uniform(60, 80, size=(6, 1))
baseline = difficulty + rng.normal(scale=0.7, size=(6, 4))
gains = rng.uniform(1.5, 2.5) * stats.zscore(rng.normal(size=(3, 6, 1)), axis=1)
gains += rng.uniform(0, 5, size=(3, 1, 1))
accuracies = difficulty + gains + rng.normal(scale=0.7, size=(3, 6, 4))

confusions = rng.integers(1, 15, size=(4, 3, 3)) + np.diag([150, 30, 5])  # For question 1.
confusions[rng.integers(4), 2] = 0
lower_ends = [1.5, 0.3, 0.2, -0.7, -0.8, -4.0, -5.0, -0.4, -3.0, -2.0]  # For question 3.
upper_ends = [4.0, 3.0, 0.8, 0.6, -0.2, -0.4, -2.0, 6.0, 0.5, 2.5]
reported_intervals = rng.permutation(np.column_stack([lower_ends, upper_ends]))
reported_intervals *= rng.uniform(0.8, 1.2, size=(10, 2))
domain_sizes = rng.permutation(rng.integers([50, 50, 50, 1500], [150, 150, 150, 3000]))
pooled_gain = rng.uniform(2, 6)  # These two are for question 5.

# %% [markdown]
# ## 1. Balanced accuracy (3 points)
#
# `confusions[s, i, j]` counts the samples of class `i` in domain `s` that a model assigns to class
# `j`. A domain's *balanced accuracy* is the mean recall of the classes that occur in it; one class
# is absent from one of your domains. Set `balanced_accuracies` to the four values, as fractions.

# %% name="balanced-answer"
# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
balanced_accuracies = [
    np.mean([row[i] / row.sum() for i, row in enumerate(matrix) if row.any()])
    for matrix in confusions
]
# END SOLUTION

# %% name="balanced-test" points=3
assert np.shape(balanced_accuracies) == (4,), "Give one value for each domain."
assert all(0 <= value <= 1 for value in balanced_accuracies), "Give fractions, and no NaN."
# BEGIN HIDDEN TESTS
assert_allclose(balanced_accuracies, expected["balanced_accuracies"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. Simultaneous confidence intervals (5 points)
#
# Complete `compute_interval`, which returns the lower and the upper end of the two-sided Student's
# $t$ interval for the mean of independent `values`, at the confidence level `level`.
#
# Then set `intervals`, of shape $3 \times 2$, to an interval for each candidate's mean gain over
# the baseline *in a new domain*, in percentage points. Use paired differences, choose the sampling
# unit, and apply the *Bonferroni correction*, so that all three hold together with 95% confidence.


# %% name="intervals-answer"
def compute_interval(values, level):
    # BEGIN SOLUTION
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    half_width = stats.t.ppf((1 + level) / 2, len(values) - 1) * standard_error
    return np.mean(values) - half_width, np.mean(values) + half_width
    # END SOLUTION


# BEGIN SOLUTION
# The domain is the sampling unit, so the seeds are averaged first.
domain_gains = (accuracies - baseline).mean(axis=2)
intervals = [compute_interval(row, 1 - 0.05 / 3) for row in domain_gains]
# END SOLUTION

# %% name="intervals-test" points=5
assert_allclose(compute_interval(np.array([1.0, 2, 3]), 0.95), [-0.484, 4.484], atol=1e-3)
assert np.shape(intervals) == (3, 2), "intervals needs a row for each candidate."
print(np.round(intervals, 2))
# BEGIN HIDDEN TESTS
assert_allclose(compute_interval(np.array([0.0, 2]), 0.5), [0, 2], atol=1e-4)
assert_allclose(intervals, expected["intervals"], atol=1e-3)
# END HIDDEN TESTS

# %% [markdown]
# ## 3. Judge ten claims (3 points)
#
# Ten papers each claim that a method beats its baseline. Each row of `reported_intervals` is a
# confidence interval for that gain. A gain of less than 1 point, in either direction, counts as
# none. Set `verdicts` to a list with the first of these strings that applies to each row:
#
# | Verdict | The interval shows that |
# |---|---|
# | `"no difference"` | the gain counts as none |
# | `"holds"` | the gain is positive |
# | `"does not hold"` | the gain is negative |
# | `"inconclusive"` | none of the above is established |

# %% name="verdicts-answer"
# BEGIN SOLUTION
lower, upper = reported_intervals.T
verdicts = np.select(
    [(lower > -1) & (upper < 1), lower > 0, upper < 0],
    ["no difference", "holds", "does not hold"],
    "inconclusive",
)
# END SOLUTION

# %% name="verdicts-test" points=3
assert len(verdicts) == 10, "verdicts needs one string for each interval."
assert set(verdicts) <= {"no difference", "holds", "does not hold", "inconclusive"}
# BEGIN HIDDEN TESTS
assert list(verdicts) == list(expected["verdicts"])
# END HIDDEN TESTS

# %% [markdown]
# ## 4. More seeds, or more domains? (4 points)
#
# Model the gains of candidate 0, `accuracies[0] - baseline`, as $\delta_{sr} = \mu + a_s + e_{sr}$.
# The domain effects $a_s$ have the variance $\sigma_a^2$, the seed effects $e_{sr}$ have the
# variance $\sigma_e^2$, and all are independent, with mean 0. This is a *one-way random effects
# model*.
#
# Set `seed_variance` and `domain_variance` to the unbiased analysis-of-variance estimates of
# $\sigma_e^2$ and $\sigma_a^2$. Hint: a domain's mean over four seeds has the variance
# $\sigma_a^2 + \sigma_e^2 / 4$.
#
# You can afford twice as many runs. From your estimates, set `standard_errors` to the standard
# error of the mean gain with 6 domains and 8 seeds, and with 12 domains and 4 seeds, in that order.

# %% name="variance-answer"
# BEGIN SOLUTION
delta = accuracies[0] - baseline
seed_variance = delta.var(axis=1, ddof=1).mean()
domain_variance = delta.mean(axis=1).var(ddof=1) - seed_variance / 4
standard_errors = [
    np.sqrt((domain_variance + seed_variance / seed_count) / domain_count)
    for domain_count, seed_count in [(6, 8), (12, 4)]
]
# END SOLUTION

# %% name="variance-test" points=4
assert seed_variance > 0, "seed_variance is a variance."
assert np.shape(standard_errors) == (2,), "standard_errors needs one value for each design."
# BEGIN HIDDEN TESTS
assert_allclose(seed_variance, expected["seed_variance"], rtol=1e-4)
assert_allclose(domain_variance, expected["domain_variance"], rtol=1e-4)
assert_allclose(standard_errors, expected["standard_errors"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 5. A pooled score can mislead (3 points)
#
# Four test domains have `domain_sizes` samples. A baseline's accuracy is 70% in each. Construct
# `rival_accuracies`, four percentages for a rival method, such that
#
# - on the pooled samples, the rival is better by `pooled_gain` points, to within 0.001;
# - on average over the domains, with equal weights, it is worse by at least 5 points.

# %% name="pooling-answer"
# BEGIN SOLUTION
# The rival loses 20 points in each small domain, and compensates in the largest.
largest_fraction = domain_sizes.max() / domain_sizes.sum()
rival_accuracies = np.full(4, 50.0)
rival_accuracies[domain_sizes.argmax()] += (20 + pooled_gain) / largest_fraction
# END SOLUTION

# %% name="pooling-test" points=3
assert np.shape(rival_accuracies) == (4,), "Give one accuracy for each domain."
assert all(0 <= value <= 100 for value in rival_accuracies), "Give percentages."
assert np.mean(rival_accuracies) <= 65 + 1e-6, "The mean over domains is too high."
# BEGIN HIDDEN TESTS
pooled_accuracy = np.average(rival_accuracies, weights=expected["domain_sizes"])
assert_allclose(pooled_accuracy - 70, expected["pooled_gain"], atol=1e-3)
# END HIDDEN TESTS

# %% [markdown]
# ## 6. Report your result (2 points, graded manually)
#
# Write the conclusion of the experiment of question 2 for a paper, in at most four sentences. Say
# what your intervals establish, what they leave open, and which further runs would help most.

# %% [markdown] name="interpretation" points=2
# One point for a conclusion that matches the student's `intervals` in the key: a gain is claimed
# only where the interval is above 0, and an interval that contains 0 is not reported as evidence of
# no effect. One point for recommending more domains rather than more seeds, since the variance
# between domains dominates the standard error.

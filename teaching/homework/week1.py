# %% [markdown]
# # Homework 1: distribution shift and the MMD
#
# 20 points. Read the chapters `foundations/shift` and `foundations/mmd` first.

# %%
import itertools

import numpy as np
from numpy.testing import assert_allclose

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# There are five source domains of different sizes. Sample `i` has the features `X[i]`, the
# label `y[i]`, which is 0 or 1, and the domain `domains[i]`. Feature 0 is invariant, feature 1 is
# spurious, and feature 2 is noise.

# %%
rng = np.random.default_rng([seed, 1])
domains = np.repeat(np.arange(5), rng.integers([40, 60, 90, 130, 180], 240))
y = rng.integers(2, size=len(domains))
spurious_strengths = rng.permutation([2.0, 1.5, 1.0, 0.5, -1.5])
X = rng.normal(size=(len(y), 3))
X[:, 0] += 0.7 * (2 * y - 1)
X[:, 1] += spurious_strengths[domains] * (2 * y - 1)

A = rng.normal(size=(6, 2))  # Two small samples, for the questions on the MMD.
B = rng.normal(loc=1.0, size=(5, 2))
h = 4.0
measurements = rng.gamma(2.0, rng.uniform(1, 3), size=50)

# %% [markdown]
# ## 1. The risk under a mixture of the sources (3 points)
#
# A classifier predicts class 1 where `X[:, 0] + X[:, 1] > 0`. Set `domain_risks` to its five
# empirical risks (error rates, as fractions), in the order of the domains.
#
# Suppose that the target is a mixture $\sum_s \pi_s P_s$ of the sources, in which no weight $\pi_s$
# exceeds 0.4. Set `worst_mixture_risk` to the largest risk that such a target can have.

# %% name="mixture-answer"
# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
is_error = (X[:, 0] + X[:, 1] > 0) != y
domain_risks = np.array([is_error[domains == s].mean() for s in range(5)])
worst_mixture_risk = np.sort(domain_risks)[-3:] @ [0.2, 0.4, 0.4]
# END SOLUTION

# %% name="mixture-test" points=3
assert np.shape(domain_risks) == (5,), "domain_risks needs one value for each domain."
assert np.mean(domain_risks) <= worst_mixture_risk <= 1, "Uniform weights are allowed too."
# BEGIN HIDDEN TESTS
assert_allclose(domain_risks, expected["domain_risks"], rtol=1e-4)
assert_allclose(worst_mixture_risk, expected["worst_mixture_risk"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. Model selection without the target (4 points)
#
# Each of the `candidates` below is a subset of the features. Estimate its risk in a new domain by
# *leave-one-domain-out cross-validation*: hold out each source in turn, train on the other four,
# and average the five error rates with equal weights.
#
# Set `validation_risks` to the four estimates, and `selected_index` to the index of the best.

# %%
candidates = [[0], [1], [0, 1], [0, 1, 2]]


def fit_and_predict(X_train, y_train, X_test):
    """Fit a least-squares classifier, and return its predicted labels for X_test."""
    design = np.column_stack([X_train, np.ones(len(X_train))])
    weights = np.linalg.lstsq(design, 2 * y_train - 1, rcond=None)[0]
    return (X_test @ weights[:-1] + weights[-1] > 0).astype(int)


# %% name="selection-answer"
# BEGIN SOLUTION
def compute_held_out_risk(features, is_held_out):
    labels = fit_and_predict(features[~is_held_out], y[~is_held_out], features[is_held_out])
    return np.mean(labels != y[is_held_out])


validation_risks = [
    np.mean([compute_held_out_risk(X[:, columns], domains == s) for s in range(5)])
    for columns in candidates
]
selected_index = np.argmin(validation_risks)
# END SOLUTION

# %% name="selection-test" points=4
assert np.shape(validation_risks) == (4,), "validation_risks needs one value a candidate."
assert validation_risks[selected_index] == min(validation_risks), "Select the lowest risk."
# BEGIN HIDDEN TESTS
assert_allclose(validation_risks, expected["validation_risks"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 3. The witness function (4 points)
#
# With the Gaussian kernel $k(x, x') = \exp(-\|x - x'\|^2 / h)$, the empirical *witness function* of
# two samples is the difference of their kernel mean embeddings:
#
# $$f(t) = \frac{1}{|A|} \sum_{a \in A} k(a, t) - \frac{1}{|B|} \sum_{b \in B} k(b, t).$$
#
# Complete `evaluate_witness`, which returns $f$ at each row of `points`. Then set `witness_norm` to
# the RKHS norm $\|f\|$ for your `A`, `B` and `h`. Hint: by the reproducing property, $\|f\|^2$
# follows from the values of $f$ at the samples.


# %% name="witness-answer"
def evaluate_witness(points, A, B, h):
    # BEGIN SOLUTION
    def evaluate_kernel_mean(sample):
        return np.exp(-((points[:, None] - sample) ** 2).sum(axis=2) / h).mean(axis=1)

    return evaluate_kernel_mean(A) - evaluate_kernel_mean(B)
    # END SOLUTION


# BEGIN SOLUTION
witness_norm = np.sqrt(
    evaluate_witness(A, A, B, h).mean() - evaluate_witness(B, A, B, h).mean()
)
# END SOLUTION

# %% name="witness-test" points=4
example = evaluate_witness(np.eye(2), np.eye(2)[:1], np.eye(2)[1:], 2.0)
assert_allclose(example, [1 - np.exp(-1), np.exp(-1) - 1], rtol=1e-4)
assert witness_norm > 0, "A norm is positive."
# BEGIN HIDDEN TESTS
example = evaluate_witness(np.zeros((1, 3)), 2 * np.eye(3), np.ones((2, 3)), 5.0)
assert_allclose(example, [np.exp(-4 / 5) - np.exp(-3 / 5)], rtol=1e-4)
assert_allclose(witness_norm, expected["witness_norm"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 4. An exact permutation test (4 points)
#
# Stack `A` and `B`, and let $K$ be the Gram matrix of the 11 samples under the kernel of
# question 3. The V-statistic of the squared MMD is $w^\top K w$, where $w_i$ is $1/6$ for a
# sample of `A` and $-1/5$ for a sample of `B`.
#
# Compute it for all $\binom{11}{6} = 462$ ways to split the samples into 6 and 5;
# `itertools.combinations` lists them. Set `null_mean` to the mean of the 462 statistics. Set
# `p_value` to the fraction that are at least as large as the observed one. The observed split
# counts, so allow `1e-12` for rounding errors.

# %% name="permutation-answer"
# BEGIN SOLUTION
pooled = np.vstack([A, B])
K = np.exp(-((pooled[:, None] - pooled) ** 2).sum(axis=2) / h)
split_weights = np.full((462, 11), -1 / 5)
np.put_along_axis(
    split_weights, np.array(list(itertools.combinations(range(11), 6))), 1 / 6, 1
)
statistics = ((split_weights @ K) * split_weights).sum(axis=1)
null_mean = statistics.mean()
p_value = np.mean(statistics >= statistics[0] - 1e-12)  # Split 0 is the observed one.
# END SOLUTION

# %% name="permutation-test" points=4
assert 0.002 < p_value <= 1, "The observed split is one of the 462."
assert null_mean > 0, "The V-statistic is positive even under the null hypothesis."
# BEGIN HIDDEN TESTS
assert_allclose(null_mean, expected["null_mean"], rtol=1e-4)
assert_allclose(p_value, expected["p_value"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 5. A kernel that is not characteristic (3 points)
#
# Let $P$ be the empirical distribution of the 50 numbers in `measurements`. Construct a
# distribution $Q$ on just two points with $\mathrm{MMD}(P, Q) = 0$ under the quadratic kernel
# $k(x, z) = (1 + xz)^2$. One point must have probability 0.9 and the other 0.1. Set `support` to
# the two points, in that order.

# %% name="quadratic-answer"
# BEGIN SOLUTION
# The kernel mean embedding holds the first two moments, and nothing else.
moments = [measurements.mean(), np.mean(measurements**2)]
support = measurements.mean() + measurements.std() * np.array([-1 / 3, 3])
# END SOLUTION

# %% name="quadratic-test" points=3
assert np.shape(support) == (2,), "support needs two numbers."
# BEGIN HIDDEN TESTS
support_moments = [np.power(support, order) @ [0.9, 0.1] for order in (1, 2)]
assert_allclose(support_moments, expected["moments"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 6. What the test shows (2 points, graded manually)
#
# A colleague runs an MMD test on the inputs of two hospitals, obtains a p-value of 0.4, and
# concludes that a classifier trained in one will be as accurate in the other. Give two different
# reasons why that does not follow, in at most four sentences.

# %% [markdown] name="interpretation" points=2
# One point for each reason. A failure to reject is not evidence of equality: with few samples or a
# poor bandwidth, the test has little power. And the test compares only $P(X)$, while the risk also
# depends on $P(Y \mid X)$, which may differ between the hospitals.

# %% [markdown]
# # Homework 2: invariant features
#
# 20 points. Read the chapters `dfdg/overview`, `dfdg/method` and `dfdg/images` first.

# %%
import itertools

import numpy as np
from numpy.testing import assert_allclose
from scipy import linalg

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# There are three source domains and two classes, and so six *(domain, class) groups*, of different
# sizes. Sample `i` has the four features `X[i]`, the label `y[i]` and the domain `domains[i]`.
#
# For a feature $z$, let $\bar z_{s,j}$ be its mean over class $j$ in domain $s$. Here all pairs of
# groups have the same weight:
#
# - The *pairwise cross-class discrepancy* (PCD) is the mean of
#   $(\bar z_{s,j} - \bar z_{s,j'})^2$ over all domains $s$ and all pairs of classes $j < j'$.
# - The *pairwise cross-domain discrepancy* (PDD) is the mean of
#   $(\bar z_{s,j} - \bar z_{s',j})^2$ over all classes $j$ and all pairs of domains $s < s'$.

# %%
rng = np.random.default_rng([seed, 2])
groups = np.repeat(np.arange(6), rng.integers(8, 25, size=6))
domains, y = np.divmod(groups, 2)
domain_effects = rng.normal(size=(6, 4)) * [0.1, 1.5, 0.5, 1.0]
X = np.outer(y, [1.5, 3.0, 1.0, 0.0]) + domain_effects[groups]
X += rng.normal(size=X.shape)
gamma = rng.uniform(0.05, 0.5)

coefficients = rng.normal(size=len(X))  # For question 3.
X_target = rng.normal(size=(3, 4))
noise = rng.normal(size=(len(X), 6))  # For question 4.
priors = rng.uniform([0.15, 0.55], [0.4, 0.85])  # For question 5.

# %% [markdown]
# ## 1. The two discrepancies (4 points)
#
# Complete `compute_discrepancies`, which returns the pair (PCD, PDD) of the feature values `z`. It
# must work for any number of domains and classes, numbered from 0. No group is empty. Then set
# `ratios` to PCD / PDD for each of the four columns of `X`.


# %% name="discrepancies-answer"
def compute_discrepancies(z, y, domains):
    # BEGIN SOLUTION
    means = np.array(
        [[z[(domains == s) & (y == j)].mean() for j in set(y)] for s in set(domains)]
    )
    return tuple(
        np.mean([(a - b) ** 2 for a, b in itertools.combinations(rows, 2)])
        for rows in (means.T, means)
    )
    # END SOLUTION


# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
ratios = [np.divide(*compute_discrepancies(column, y, domains)) for column in X.T]
# END SOLUTION

# %% name="discrepancies-test" points=4
example = np.array([0.0, 2, 1, 5]), np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])
assert_allclose(compute_discrepancies(*example), [10, 5], rtol=1e-4)
assert np.shape(ratios) == (4,), "ratios needs one value for each column of X."
# BEGIN HIDDEN TESTS
example = np.arange(6.0), np.arange(6) % 3, np.arange(6) // 3
assert_allclose(compute_discrepancies(*example), [2, 9], rtol=1e-4)
assert_allclose(ratios, expected["ratios"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. DFDG with a linear kernel (5 points)
#
# For a linear feature $z = b^\top x$, the PCD is a quadratic form $b^\top F b$ and the PDD is
# $b^\top Q b$, with $4 \times 4$ matrices. Build them from `X`, and maximize the *generalized
# Rayleigh quotient*
#
# $$\frac{b^\top F b}{b^\top (Q + \gamma I)\, b}$$
#
# for your `gamma`. Set `max_quotient` to the maximum, and `direction` to any $b$ that attains it.
# `linalg.eigh` solves generalized eigenvalue problems.

# %% name="quotient-answer"
# BEGIN SOLUTION
group_means = np.array([X[groups == a].mean(axis=0) for a in range(6)]).reshape(3, 2, 4)
cross_class = group_means[:, 1] - group_means[:, 0]
cross_domain = np.vstack([a - b for a, b in itertools.combinations(group_means, 2)])
F = cross_class.T @ cross_class / len(cross_class)
Q = cross_domain.T @ cross_domain / len(cross_domain)
eigenvalues, eigenvectors = linalg.eigh(F, Q + gamma * np.eye(4))
max_quotient = eigenvalues[-1]
direction = eigenvectors[:, -1] / np.linalg.norm(eigenvectors[:, -1])
# END SOLUTION

# %% name="quotient-test" points=5
assert np.shape(direction) == (4,), "direction needs one weight for each column of X."
assert max_quotient > 0, "Both quadratic forms are positive."
# BEGIN HIDDEN TESTS
assert_allclose(max_quotient, expected["max_quotient"], rtol=1e-4)
cosine = np.dot(direction, expected["direction"]) / np.linalg.norm(direction)
assert abs(cosine) > 1 - 1e-5, "direction does not attain the maximum."
# END HIDDEN TESTS

# %% [markdown]
# ## 3. A kernel feature in the target (3 points)
#
# With the Gaussian kernel $k(x, x') = \exp(-\|x - x'\|^2 / h)$, a feature is a function
# $z(x) = \sum_i b_i\, k(x_i, x)$, where the $x_i$ are the rows of `X`.
#
# Set `bandwidth` to $h$ by the *median heuristic*: the median of $\|x_i - x_j\|^2$ over the pairs
# $i < j$. Take `coefficients` as $b$, and multiply it by the positive number that gives $z$ an RKHS
# norm of 1. Set `target_features` to the values of $z$ at the three rows of `X_target`.

# %% name="kernel-answer"
# BEGIN SOLUTION
squared_distances = ((X[:, None] - X) ** 2).sum(axis=2)
bandwidth = np.median(squared_distances[np.triu_indices(len(X), 1)])
rkhs_norm = np.sqrt(coefficients @ np.exp(-squared_distances / bandwidth) @ coefficients)
target_kernel = np.exp(-((X_target[:, None] - X) ** 2).sum(axis=2) / bandwidth)
target_features = target_kernel @ coefficients / rkhs_norm
# END SOLUTION

# %% name="kernel-test" points=3
assert np.shape(target_features) == (3,), "target_features needs three values."
assert np.abs(target_features).max() <= 1, "By Cauchy-Schwarz, |z(x)| is at most 1."
# BEGIN HIDDEN TESTS
assert_allclose(bandwidth, expected["bandwidth"], rtol=1e-4)
assert_allclose(target_features, expected["target_features"], rtol=1e-4, atol=1e-8)
# END HIDDEN TESTS

# %% [markdown]
# ## 4. Invariance by overfitting (3 points)
#
# The six columns of `noise` are independent of the label and of the domain. Even so, some linear
# combination of them looks like an invariant feature on your samples. Find `noise_weights` for
# which `z = noise @ noise_weights` has a PDD of 0 and a PCD of 1, both to within `1e-6`.

# %% name="overfitting-answer"
# BEGIN SOLUTION
# Six linear equations in six unknowns: each group's mean of z is its label.
noise_means = np.array([noise[groups == a].mean(axis=0) for a in range(6)])
noise_weights = np.linalg.solve(noise_means, np.arange(6) % 2)
# END SOLUTION

# %% name="overfitting-test" points=3
assert np.shape(noise_weights) == (6,), "noise_weights needs one weight for each column."
# BEGIN HIDDEN TESTS
z_means = np.dot(expected["noise_means"], noise_weights).reshape(3, 2)
assert np.mean((z_means - np.roll(z_means, 1, axis=0)) ** 2) <= 1e-6, "The PDD is not 0."
assert_allclose(np.mean(np.diff(z_means) ** 2), 1, rtol=1e-4, err_msg="The PCD is not 1.")
# END HIDDEN TESTS

# %% [markdown]
# ## 5. Marginal alignment under label shift (3 points)
#
# DFDG aligns *class-conditional* distributions. Suppose that we align *marginal* distributions
# instead, so that a classifier predicts class 1 equally often in two domains. In domain $s$,
# class 1 has the probability `priors[s]`.
#
# Construct such a classifier with the smallest possible sum of the two domains' risks. Describe it
# by the $2 \times 2$ array `positive_rates`, whose entry `[s, j]` is the probability of predicting
# class 1 for a sample of class $j$ in domain $s$.

# %% name="label-shift-answer"
# BEGIN SOLUTION
# Each risk is at least |P(prediction = 1) - prior|, so the sum is at least the priors'
# difference. A classifier attains it if it errs only by missing class 1 in domain 1.
positive_rates = np.array([[0, 1], [0, priors[0] / priors[1]]])
# END SOLUTION

# %% name="label-shift-test" points=3
assert np.shape(positive_rates) == (2, 2), "positive_rates needs the shape (2, 2)."
assert np.all(np.abs(np.subtract(positive_rates, 0.5)) < 0.500001), "Use probabilities."
# BEGIN HIDDEN TESTS
prior = np.array(expected["priors"])
false_positives, true_positives = np.transpose(positive_rates) * [1 - prior, prior]
assert np.ptp(false_positives + true_positives) < 1e-5, "The marginals differ."
risk_sum = np.sum(false_positives + prior - true_positives)
assert_allclose(risk_sum, np.ptp(prior), rtol=1e-4, err_msg="The sum is not minimal.")
# END HIDDEN TESTS

# %% [markdown]
# ## 6. The role of the regularizer (2 points, graded manually)
#
# In at most four sentences: how does $\gamma > 0$ protect DFDG from a feature like that of
# question 4, and what goes wrong if $\gamma$ is very large?

# %% [markdown] name="interpretation" points=2
# One point for each part. The group means of noise are small, so a PCD of 1 needs large weights:
# the quotient is infinite at $\gamma = 0$, but only $1 / (\gamma \|b\|^2)$ otherwise. With a very
# large $\gamma$ the PDD is negligible in the denominator, so the method maximizes the PCD alone,
# and keeps spurious features.

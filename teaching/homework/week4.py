# %% [markdown]
# # Homework 4: consistency on pairs, and conditional invariance
#
# 20 points. Read the chapters `lam/theorem`, `lam/regularizers` and `messi/information` first.

# %%
import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize, special

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# Row `i` of `features` and of `augmented` are the features $f$ and $\tilde f$ of a *semantic
# sharing pair*, whose label is `y[i]`. Units 0 and 1 are core features. Units 2 and 3 are spurious,
# and the augmentation changes both by nearly the same amount. `W` is the last layer, with a row for
# each of the two classes.

# %%
rng = np.random.default_rng([seed, 4])
y = rng.integers(2, size=60)
features = np.outer(2 * y - 1, [0.8, 0.4, 2.0, -1.0]) + rng.normal(size=(60, 4))
augmented = features + np.outer(rng.normal(size=60), [0, 0, 2, 2])
augmented += 0.1 * rng.normal(size=(60, 4))
W = rng.normal(size=(2, 4))
penalty_weight = rng.uniform(1, 4)

sample_counts = rng.integers(20, 100, size=8)  # For question 3.
positive_counts = rng.binomial(sample_counts, 0.4)
pairs = rng.permutation(8)[[[0, 1], [2, 3], [4, 5], [1, 2]]]
joint = rng.uniform(size=(3, 2, 4)) ** 2  # For question 4.
joint[0, 0, 0] = 0
joint /= joint.sum()
target_leakage = rng.uniform(0.1, 0.9)  # For question 5.

# %% [markdown]
# ## 1. The LAM penalty (3 points)
#
# *Logit attribution matching* (LAM) penalizes a pair of class $y$ by
# $\sum_u (W_{yu} f_u - W_{yu} \tilde f_u)^2$. Complete `compute_lam_penalty`, which returns the
# mean of that over a batch of pairs. Set `lam_penalty` to its value on your data.


# %% name="penalty-answer"
def compute_lam_penalty(W, features, augmented, y):
    # BEGIN SOLUTION
    return ((W[y] * (features - augmented)) ** 2).sum(axis=1).mean()
    # END SOLUTION


# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
lam_penalty = compute_lam_penalty(W, features, augmented, y)
# END SOLUTION

# %% name="penalty-test" points=3
example = np.array([[1.0, 2], [3, 4]]), np.ones((1, 2)), np.zeros((1, 2)), np.array([1])
assert_allclose(compute_lam_penalty(*example), 25, rtol=1e-4)
assert lam_penalty > 0, "lam_penalty is a mean of squares."
# BEGIN HIDDEN TESTS
example = np.diag([1.0, 2, 3]), np.ones((2, 3)), -np.ones((2, 3)), np.array([2, 0])
assert_allclose(compute_lam_penalty(*example), 20, rtol=1e-4)
assert_allclose(lam_penalty, expected["lam_penalty"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. Two regularizers in closed form (5 points)
#
# A linear model $v^\top f$, with no intercept, predicts $t = 2y - 1$. With $n$ pairs, and
# $\lambda$ equal to `penalty_weight`, it minimizes
#
# $$\frac1n \sum_i (v^\top f_i - t_i)^2 + \frac\lambda n \sum_i r_i(v).$$
#
# Set `logit_weights` to the minimizer $v$ under *logit matching*, where
# $r_i = (v^\top f_i - v^\top \tilde f_i)^2$. Set `lam_weights` to the minimizer under LAM, where
# $r_i = \sum_u (v_u f_{iu} - v_u \tilde f_{iu})^2$. Hint: each is a generalized ridge regression.

# %% name="ridge-answer"
# BEGIN SOLUTION
scatter = (features - augmented).T @ (features - augmented)
logit_weights, lam_weights = (
    np.linalg.solve(features.T @ features + penalty_weight * R, features.T @ (2 * y - 1))
    for R in (scatter, np.diag(np.diag(scatter)))
)
# END SOLUTION

# %% name="ridge-test" points=5
assert np.shape(logit_weights) == np.shape(lam_weights) == (4,), "Each needs four weights."
print("Logit matching:", np.round(logit_weights, 3), "\nLAM:", np.round(lam_weights, 3))
# BEGIN HIDDEN TESTS
assert_allclose(logit_weights, expected["logit_weights"], atol=2e-4)
assert_allclose(lam_weights, expected["lam_weights"], atol=2e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 3. The optimal invariant predictor (3 points)
#
# There are eight possible inputs. In the source, input `x` occurs `sample_counts[x]` times, and has
# the label 1 in `positive_counts[x]` of them. Each row of `pairs` names two inputs to which a
# predictor must give the same probability. Among the predictors that do so, find the one with the
# lowest cross-entropy in the source. Set `probabilities` to its eight values of
# $\hat P(Y = 1 \mid x)$.

# %% name="invariant-answer"
# BEGIN SOLUTION
# Equality is transitive, so the predictor is constant on each connected component.
components = np.arange(8)
for first, second in pairs:
    components[components == components[first]] = components[second]
is_connected = components[:, None] == components
probabilities = (is_connected @ positive_counts) / (is_connected @ sample_counts)
# END SOLUTION

# %% name="invariant-test" points=3
assert np.shape(probabilities) == (8,), "probabilities needs one value for each input."
assert_allclose(*np.take(probabilities, pairs.T), atol=1e-3, err_msg="A pair differs.")
# BEGIN HIDDEN TESTS
assert_allclose(probabilities, expected["probabilities"], atol=2e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 4. Domain leakage (4 points)
#
# `joint[d, y, z]` is the probability of the domain $d$, the label $y$ and the representation $z$.
# The *domain leakage* is the conditional mutual information
#
# $$I(Z; D \mid Y) = \sum_{d, y, z} P(d, y, z) \log_2
# \frac{P(d, y, z)\, P(y)}{P(d, y)\, P(y, z)},$$
#
# in which a term of probability 0 is 0. Complete `compute_leakage`. Then set `pair_leakage` to
# MESSI's $\Delta_{02}$ for your `joint`: the leakage conditional on $D \in \{0, 2\}$.


# %% name="leakage-answer"
def compute_leakage(joint):
    # BEGIN SOLUTION
    def compute_entropy(summed_axes):
        return special.entr(joint.sum(axis=summed_axes)).sum() / np.log(2)

    return (
        compute_entropy(0)
        + compute_entropy(2)
        - compute_entropy(())
        - compute_entropy((0, 2))
    )
    # END SOLUTION


# BEGIN SOLUTION
pair_leakage = compute_leakage(joint[[0, 2]] / joint[[0, 2]].sum())
# END SOLUTION

# %% name="leakage-test" points=4
example = np.stack([np.eye(2), np.eye(2)], axis=1) / 4  # Z = D, which is a uniform bit.
assert_allclose(compute_leakage(example), 1, rtol=1e-4)
assert 0 <= pair_leakage <= 1, "Two domains leak at most one bit."
# BEGIN HIDDEN TESTS
example = np.array([[[0.4, 0], [0, 0.1]], [[0.1, 0], [0, 0.4]]])  # Z = Y, with label shift.
assert_allclose(compute_leakage(example), 0, atol=1e-6)
assert_allclose(pair_leakage, expected["pair_leakage"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 5. Marginal and conditional invariance (3 points)
#
# Construct `counterexample`, a joint distribution of shape $2 \times 2 \times 2$ with the axes of
# question 4. Its $Z$ must be independent of $D$, and yet $I(Z; D \mid Y)$ must be your
# `target_leakage`, to within `1e-5` bits. `optimize.brentq` finds the root of a function.

# %% name="counterexample-answer"
# BEGIN SOLUTION
# D and Y are uniform bits, and Z = D xor Y with the flip probability p: 1 - H(p) bits leak.
flip = optimize.brentq(
    lambda p: 1 - special.entr([p, 1 - p]).sum() / np.log(2) - target_leakage, 0, 0.5
)
counterexample = np.where(np.indices((2, 2, 2)).sum(axis=0) % 2, flip, 1 - flip) / 4
# END SOLUTION

# %% name="counterexample-test" points=3
P = np.asarray(counterexample)
assert P.shape == (2, 2, 2) and P.min() >= 0, "Use 2 × 2 × 2 probabilities."
assert_allclose(P.sum(), 1, rtol=1e-5)
marginal_product = np.outer(P.sum(axis=(1, 2)), P.sum(axis=(0, 1)))
assert_allclose(P.sum(axis=1), marginal_product, atol=1e-5, err_msg="Z depends on D.")
# BEGIN HIDDEN TESTS
entropies = [special.entr(P.sum(axis=axes)).sum() for axes in (0, 2, (), (0, 2))]
leakage = np.dot(entropies, [1, 1, -1, -1]) / np.log(2)
assert_allclose(leakage, expected["target_leakage"], atol=2e-5)
# END HIDDEN TESTS

# %% [markdown]
# ## 6. Which model generalizes? (2 points, graded manually)
#
# Compare the weights of units 2 and 3 in your two models of question 2. In at most four sentences:
# why do the regularizers treat them differently, and in what kind of target does that matter?

# %% [markdown] name="interpretation" points=2
# One point for each part. The augmentation moves both units together, so logit matching is
# satisfied by weights of opposite sign, whose changes cancel; LAM penalizes each attribution, and
# shrinks both weights toward 0. It matters in a target where the two spurious units shift by
# different amounts, so that the cancellation fails.

# %% [markdown]
# # Homework 3: prediction sets and their guarantees
#
# 20 points. Read the chapters `setcover/dimension`, `setcover/gaussian` and `setcover/real` first.

# %%
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# A classifier has scored samples of four domains that it was not trained on. Sample `i` has the
# label `y[i]`, the domain `domains[i]`, and the score `scores[i, j]` for each of three classes $j$.
# Given a threshold $t_j$ for each class, its *prediction set* holds every class whose score is at
# least $t_j$. The allowed miss rate is $\gamma = 1/8$.

# %%
rng = np.random.default_rng([seed, 3])
gamma = 0.125
groups = np.repeat(np.arange(12), rng.integers(20, 70, size=12))
domains, y = np.divmod(groups, 3)
logits = rng.uniform(1, 3, size=12)[groups, None] * np.eye(3)[y]
scores = special.softmax(logits + rng.normal(size=logits.shape), axis=1)

class_priors = rng.permutation(rng.uniform([1, 3, 5], [2, 4, 7]))  # For question 3.
class_priors /= class_priors.sum()
w, mean_of_means = rng.uniform(0.5, 1.5, size=(2, 3))  # For question 4.
b = rng.uniform(2, 3) * np.linalg.norm(w) - w @ mean_of_means
sigma, tau = rng.uniform([1.1, 0.5], [1.5, 0.9])
domain_count, failure_count = rng.integers([30, 1], [150, 7])  # For question 5.
epsilon = rng.uniform(0.005, 0.02)

# %% [markdown]
# ## 1. Evaluate a set-valued predictor (3 points)
#
# Take $t_j = 0.25$ for every class. The *recall* of a (domain, class) group is the fraction of its
# samples whose set holds their label. Set `min_recalls` to the *min-recall* of each of the four
# domains: the lowest recall of its classes. Set `mean_set_size` to the mean over all samples.

# %% name="recall-answer"
# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
sets = scores >= 0.25
min_recalls = [
    min(sets[(domains == s) & (y == j), j].mean() for j in range(3)) for s in range(4)
]
mean_set_size = sets.sum(axis=1).mean()
# END SOLUTION

# %% name="recall-test" points=3
assert np.shape(min_recalls) == (4,), "min_recalls needs one value for each domain."
assert 1 <= mean_set_size <= 3, "Some class always has a score of at least 1/3."
# BEGIN HIDDEN TESTS
assert_allclose(min_recalls, expected["min_recalls"], rtol=1e-4)
assert_allclose(mean_set_size, expected["mean_set_size"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. Robust conformal thresholds (5 points)
#
# The *conformal threshold* of a group of $n$ samples is the $k$-th smallest of their scores for
# their own class, with $k = \lfloor \gamma\,(n + 1) \rfloor$. A new sample of that group then falls
# below it with probability at most $\gamma$. If $k = 0$, the threshold is $-\infty$.
#
# Complete `compute_threshold`. Then set `thresholds` to the three largest values $t_j$ that keep
# this guarantee for class $j$ in all four domains: none may exceed the threshold of a group.


# %% name="conformal-answer"
def compute_threshold(group_scores, gamma):
    # BEGIN SOLUTION
    rank = int(gamma * (len(group_scores) + 1))
    return np.sort(group_scores)[rank - 1] if rank else -np.inf
    # END SOLUTION


# BEGIN SOLUTION
thresholds = [
    min(compute_threshold(scores[(domains == s) & (y == j), j], gamma) for s in range(4))
    for j in range(3)
]
# END SOLUTION

# %% name="conformal-test" points=5
assert_allclose(compute_threshold(np.array([0.4, 0.1, 0.3, 0.2]), 0.5), 0.2)
assert np.shape(thresholds) == (3,), "thresholds needs one value for each class."
# BEGIN HIDDEN TESTS
assert compute_threshold(np.arange(6.0), 0.125) == -np.inf, "Six samples give k = 0."
assert compute_threshold(np.arange(7.0), 0.125) == 0, "Seven samples give k = 1."
assert_allclose(thresholds, expected["thresholds"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 3. Marginal coverage is not enough (3 points)
#
# In one domain the classes have the probabilities `class_priors`. A predictor has a *marginal
# coverage* of exactly 95%: that is the probability that a random sample's set holds its label.
# Construct the worst case: set `class_recalls` to three recalls that give this coverage, and whose
# minimum is as low as possible.

# %% name="coverage-answer"
# BEGIN SOLUTION
# All the misses fall on the rarest class.
class_recalls = np.ones(3)
class_recalls[class_priors.argmin()] -= 0.05 / class_priors.min()
# END SOLUTION

# %% name="coverage-test" points=3
assert np.max(class_recalls) <= 1 + 1e-6, "A recall is at most 1."
assert_allclose(np.dot(class_priors, class_recalls), 0.95, rtol=1e-4)
# BEGIN HIDDEN TESTS
assert_allclose(class_recalls, expected["class_recalls"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 4. The failure probability over Gaussian domains (4 points)
#
# A linear hypothesis includes a class where $w^\top x + b > 0$. In a domain with mean $\mu$, that
# class has $x \sim N(\mu, \sigma^2 I)$. The hypothesis *fails* in the domain if its miss rate is
# $\gamma$ or more. The domains are random too: $\mu \sim N(\mu_0, \tau^2 I)$, where $\mu_0$ is
# `mean_of_means`.
#
# Use closed forms, with your `w`, `b`, `sigma` and `tau`. Set `marginal_miss_rate` to the
# probability of a miss for a random sample of a random domain. Set `failure_probability` to the
# probability that the hypothesis fails in a random domain.

# %% name="gaussian-answer"
# BEGIN SOLUTION
margin = (w @ mean_of_means + b) / np.linalg.norm(w)
marginal_miss_rate = stats.norm.cdf(-margin / np.hypot(sigma, tau))
failure_probability = stats.norm.cdf((-stats.norm.ppf(gamma) * sigma - margin) / tau)
# END SOLUTION

# %% name="gaussian-test" points=4
assert 0 < marginal_miss_rate < 1, "marginal_miss_rate is a probability."
assert 0 < failure_probability <= marginal_miss_rate / gamma, "Markov's inequality fails."
# BEGIN HIDDEN TESTS
assert_allclose(marginal_miss_rate, expected["marginal_miss_rate"], rtol=1e-4)
assert_allclose(failure_probability, expected["failure_probability"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 5. Judge a guarantee (3 points)
#
# A vendor claims that a fixed predictor fails in less than 10% of hospitals. You test it in
# `domain_count` independent hospitals, and it fails in `failure_count` of them.
#
# - Set `upper_bound` to the one-sided 95% *Clopper–Pearson bound* on its failure probability: the
#   $p$ at which that many failures or fewer have the binomial probability 0.05.
# - Set `is_supported` to whether this bound establishes the claim.
# - Set `required_count` to the smallest number of hospitals for which, with no failure at all, the
#   bound would be at most `epsilon`.

# %% name="guarantee-answer"
# BEGIN SOLUTION
upper_bound = stats.beta.ppf(0.95, failure_count + 1, domain_count - failure_count)
is_supported = upper_bound < 0.1
required_count = int(np.ceil(np.log(0.05) / np.log(1 - epsilon)))
# END SOLUTION

# %% name="guarantee-test" points=3
assert failure_count / domain_count < upper_bound < 1, "The bound exceeds the estimate."
assert is_supported in (True, False), "is_supported is True or False."
assert required_count == int(required_count), "required_count is an integer."
# BEGIN HIDDEN TESTS
assert_allclose(upper_bound, expected["upper_bound"], rtol=1e-3)
assert is_supported == expected["is_supported"]
assert required_count == expected["required_count"]
# END HIDDEN TESTS

# %% [markdown]
# ## 6. Training domains are not test domains (2 points, graded manually)
#
# The vendor replies that the predictor was trained to pass in 500 hospitals, and fails in none of
# them. In at most four sentences: why does the bound of question 5 not apply to those hospitals,
# and which property of the hypothesis class would give a bound that does?

# %% [markdown] name="interpretation" points=2
# One point for each part. The predictor was selected with those hospitals, so its failures there
# are not independent trials with its true failure probability. A finite VC dimension over domains
# gives uniform convergence: a bound that holds for all hypotheses at once, and so for the selected
# one.

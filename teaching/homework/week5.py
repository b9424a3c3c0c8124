# %% [markdown]
# # Homework 5: spectral embeddings and OOD detection
#
# 20 points. Read the chapters `slw/graph`, `slw/loss` and `slw/wild` first.

# %%
import numpy as np
from numpy.testing import assert_allclose

# %% tags=["parameters"]
seed = 0

# %% [markdown]
# ## Your data
#
# Each question describes the variables that it uses.

# %%
rng = np.random.default_rng([seed, 5])
T = np.eye(6) + rng.uniform(size=(6, 6)) ** 4  # For question 1.
T /= T.sum(axis=1, keepdims=True)
eta_l, eta_u = rng.uniform([0.5, 3], [2, 6])

edge_factors = np.repeat(np.eye(4), [2, 1, 1, 1], axis=0) + rng.uniform(0, 0.4, (5, 4))
adjacency = edge_factors @ edge_factors.T / 10  # For questions 2 and 3.
initial_embedding = rng.normal(loc=0.5, size=(5, 2))

labeled = rng.normal([3, 0, 0], size=(40, 3))  # For question 4.
id_test = rng.normal([3, 0, 0], size=(90, 3))
ood_test = rng.normal([1, 2, 0], size=(70, 3))
id_count, ood_count = rng.integers([100, 20], [200, 60])  # For question 5.
target_auroc = rng.uniform(0.8, 0.92)

# %% [markdown]
# ## 1. Build the graph (4 points)
#
# There are six inputs and six views. `T[i, x]` is the probability that augmenting input `i` gives
# the view `x`. The wild data is uniform over all six inputs. Inputs 0 and 1 are also labeled as one
# class, and input 2 as another. The *adjacency matrix* is $A = \eta_l A^l + \eta_u A^u$, where
#
# - $A^u_{xx'}$ is the mean of $T_{ix} T_{ix'}$ over the wild inputs $i$;
# - $A^l = \sum_j t_j t_j^\top$, and $t_j$ is the mean of the rows of $T$ over class $j$.
#
# With your `eta_l` and `eta_u`, set `degrees` to the row sums of $A$. With $D$ their diagonal
# matrix, set `spectrum` to the eigenvalues of $D^{-1/2} A D^{-1/2}$, in decreasing order.

# %% name="graph-answer"
# BEGIN SOLUTION
expected = globals()  # For this copy only: autograding uses each student's key.
class_means = np.array([T[:2].mean(axis=0), T[2]])
A = eta_l * class_means.T @ class_means + eta_u * T.T @ T / 6
degrees = A.sum(axis=1)
spectrum = np.linalg.eigvalsh(A / np.sqrt(np.outer(degrees, degrees)))[::-1]
# END SOLUTION

# %% name="graph-test" points=4
assert np.shape(degrees) == np.shape(spectrum) == (6,), "Each needs six values."
assert_allclose(spectrum[0], 1, rtol=1e-4, err_msg="The largest eigenvalue is always 1.")
# BEGIN HIDDEN TESTS
assert_allclose(degrees, expected["degrees"], rtol=1e-4)
assert_allclose(spectrum, expected["spectrum"], atol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 2. The spectral contrastive loss (4 points)
#
# Let row $x$ of the matrix `f` be the embedding $f(x)$ of view $x$, and let $w$ hold the degrees of
# an adjacency matrix $A$. The *spectral contrastive loss* sums over all ordered pairs, including
# $x = x'$:
#
# $$L(f) = -2 \sum_{x, x'} A_{xx'}\, f(x)^\top f(x')
# + \sum_{x, x'} w_x w_{x'} \big(f(x)^\top f(x')\big)^2.$$
#
# Complete `compute_spectral_loss`. Then, on the graph `adjacency`, set `best_scale` to the $c > 0$
# that minimizes the loss of `c * initial_embedding`, and `scaled_loss` to that loss.


# %% name="loss-answer"
def compute_spectral_loss(f, A):
    # BEGIN SOLUTION
    gram, w = f @ f.T, A.sum(axis=1)
    return -2 * np.sum(A * gram) + w @ gram**2 @ w
    # END SOLUTION


# BEGIN SOLUTION
# L(c f) = -2 c² attraction + c⁴ repulsion.
attraction = np.sum(adjacency * (initial_embedding @ initial_embedding.T))
repulsion = compute_spectral_loss(initial_embedding, adjacency) + 2 * attraction
best_scale = np.sqrt(attraction / repulsion)
scaled_loss = compute_spectral_loss(best_scale * initial_embedding, adjacency)
# END SOLUTION

# %% name="loss-test" points=4
assert_allclose(compute_spectral_loss(np.eye(2), np.eye(2)), -2, rtol=1e-4)
assert best_scale > 0 > scaled_loss, "A small positive scale already has a negative loss."
# BEGIN HIDDEN TESTS
example = np.array([[1.0], [2.0]]), np.array([[1.0, 1.0], [1.0, 2.0]])
assert_allclose(compute_spectral_loss(*example), 170, rtol=1e-4)
assert_allclose(best_scale, expected["best_scale"], rtol=1e-3)
assert_allclose(scaled_loss, expected["scaled_loss"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 3. The optimal embedding (4 points)
#
# Set `embedding` to a $5 \times 3$ matrix that minimizes the loss of question 2 on the graph
# `adjacency`. The minimizer is not unique, and any one is accepted. Hint: up to a constant, the
# loss is $\|D^{-1/2} A D^{-1/2} - FF^\top\|_F^2$, where row $x$ of $F$ is $\sqrt{w_x}\, f(x)$. Use
# the Eckart–Young theorem.

# %% name="embedding-answer"
# BEGIN SOLUTION
root_degrees = np.sqrt(adjacency.sum(axis=1))
eigenvalues, eigenvectors = np.linalg.eigh(adjacency / np.outer(root_degrees, root_degrees))
embedding = eigenvectors[:, -3:] * np.sqrt(eigenvalues[-3:]) / root_degrees[:, None]
# END SOLUTION

# %% name="embedding-test" points=4
assert np.shape(embedding) == (5, 3), "embedding needs a row for each view, and 3 columns."
# BEGIN HIDDEN TESTS
# The inner products are invariant under rotations and reflections.
expected_gram = np.inner(expected["embedding"], expected["embedding"])
assert_allclose(np.inner(embedding, embedding), expected_gram, atol=2e-3)
# END HIDDEN TESTS

# %% [markdown]
# ## 4. A nearest-neighbor detector (3 points)
#
# The rows of `labeled`, `id_test` and `ood_test` are embeddings of labeled, in-distribution (ID)
# and semantic-shifted samples. Scale every row to unit norm. A test sample's *in-distribution
# score* is minus the Euclidean distance to its 5th nearest labeled sample, and the detector accepts
# it if the score is at least a threshold.
#
# Set `threshold` to the largest value that accepts at least 95% of `id_test`. Set `fpr95` to the
# fraction of `ood_test` that it accepts.

# %% name="detector-answer"
# BEGIN SOLUTION
unit_labeled, unit_id, unit_ood = (
    rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for rows in (labeled, id_test, ood_test)
)
id_knn_scores, ood_knn_scores = (
    -np.sort(np.linalg.norm(rows[:, None] - unit_labeled, axis=2), axis=1)[:, 4]
    for rows in (unit_id, unit_ood)
)
threshold = np.sort(id_knn_scores)[4]  # It accepts 86 of 90, and 85 would be too few.
fpr95 = np.mean(ood_knn_scores >= threshold)
# END SOLUTION

# %% name="detector-test" points=3
assert -2 <= threshold <= 0, "A score is minus a distance between unit vectors."
assert 0 <= fpr95 <= 1, "fpr95 is a fraction."
# BEGIN HIDDEN TESTS
assert_allclose(threshold, expected["threshold"], rtol=1e-4)
assert_allclose(fpr95, expected["fpr95"], rtol=1e-4)
# END HIDDEN TESTS

# %% [markdown]
# ## 5. A high AUROC with the worst FPR95 (3 points)
#
# The *AUROC* is the probability that a random ID sample scores higher than a random
# semantic-shifted one, with a tie counted as one half. Construct `id_scores`, of length `id_count`,
# and `ood_scores`, of length `ood_count`. Their AUROC must be your `target_auroc` to within 0.001,
# and yet their FPR95, defined as in question 4, must be 100%.

# %% name="auroc-answer"
# BEGIN SOLUTION
# All but one of the ID samples score above all the OOD samples, or below them all.
win_count = round(target_auroc * id_count * ood_count)
ood_scores = np.arange(ood_count)
id_scores = np.clip(win_count - ood_count * np.arange(id_count), 0, ood_count) - 0.5
# END SOLUTION

# %% name="auroc-test" points=3
assert (len(id_scores), len(ood_scores)) == (id_count, ood_count), "Check the lengths."
# BEGIN HIDDEN TESTS
assert (len(id_scores), len(ood_scores)) == (expected["id_count"], expected["ood_count"])
differences = np.subtract.outer(np.asarray(id_scores, float), np.asarray(ood_scores, float))
auroc = np.mean(np.sign(differences) + 1) / 2
assert_allclose(auroc, expected["target_auroc"], atol=1e-3)
assert min(ood_scores) >= np.sort(id_scores)[len(id_scores) // 20], "FPR95 is below 100%."
# END HIDDEN TESTS

# %% [markdown]
# ## 6. Augmentations decide what is novel (2 points, graded manually)
#
# The labeled images are sketches. The wild data also holds paintings of the same classes, but no
# augmentation connects any painting to a sketch. In at most four sentences: what does the spectral
# embedding do with the paintings, and what follows for OOD generalization and for OOD detection?

# %% [markdown] name="interpretation" points=2
# One point for the embedding, and one for the consequences. The paintings form their own connected
# components, with the eigenvalue 1, so their embeddings are orthogonal to those of the sketches. A
# linear probe fitted on sketches cannot classify them. The detector rejects them like a novel
# class, since the graph does not distinguish this covariate shift from a semantic shift.

# %% [markdown]
# # Your own method: weight averaging shows no clear gain
#
# A new method should face the same baselines, splits and statistics as the published ones. This
# chapter writes one in about twenty lines, and enters it in [the comparison](own-data.ipynb) on real data.
#
# The method is *weight averaging*, known in optimization as Polyak–Ruppert averaging. Stochastic gradient descent at a constant
# learning rate does not converge: its *iterates*, the weights after each step, fluctuate in a region of low loss. Their mean lies nearer
# the center of that region, and may be less sensitive to distribution shift. Is it more accurate than the last iterate on
# new {term}`domains <domain>`? Here each domain is one subject (person) of the WISDM activity recognition data.

# %% tags=["parameters"]
seed: int = 0  # Seeds the folds, the splits and the networks.
start: float = 0.5  # The fraction of training after which the averaging starts.
learning_rate: float = 0.01  # The center of each network's learning rate grid.
steps: int = 200  # The number of gradient steps of each fit.
extra_methods: str = ""  # Your classifiers, as comma-separated module:Class.

# If empty, DGKIT_DATA is read, and then the download cache.
data_dir: str = ""  # A directory that contains WISDM.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "practice/own-method",
    globals(),
    seed=(0, 1000000),
    start=(0, 0.95),
    learning_rate=(0.0001, 0.1),
    steps=(20, 5000),
)

# %% tags=["hide-input"]
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.impute import SimpleImputer
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dgkit import ERM
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.data import load_wisdm
from dgkit.neural import NeuralClassifier
from dgkit.studies.comparison.study import run_comparison
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods

# %% [markdown]
# ## The method
#
# A neural method is a dataclass under `NeuralClassifier`, whose fields are its {term}`hyperparameters <hyperparameter>`. It inherits `fit`,
# `predict`, checkpoints and device selection, and overrides [hooks](../api/neural.md#the-trainer):
#
# | Hook | Returns | Here |
# |---|---|---|
# | `compute_loss` | the loss of one batch | the cross-entropy |
# | `build_network` | the network around a {term}`backbone` | adds a buffer for the mean |
# | `finish_step` | nothing; it runs after each optimizer step | updates the mean |
# | `sample_batch_indices` | the samples of each batch | inherited: equally many from each of a few domains |
#
# The argument `data` is a `TrainingData`: the samples of this fit, their class and domain codes, the validation split and the
# random generator. `width` is the number of features that the backbone outputs.
#
# After $k$ averaged steps, the mean of the weights $\theta$ is updated as
# $\bar\theta \leftarrow \bar\theta + (\theta - \bar\theta) / k$.


# %%
@dataclass(kw_only=True, repr=False, eq=False)
class WeightAveraging(NeuralClassifier):
    start: float = 0.5
    schedule: str = "constant"
    validation: float = 0  # No checkpoint selection: the last step sets the mean.

    def compute_loss(self, network, batch, data):
        return cross_entropy(network(batch.x), batch.y)

    def build_network(self, backbone, width, data):
        network = super().build_network(backbone, width, data)
        weights = parameters_to_vector(network.parameters())
        # A buffer is on the network's device, and is saved in its checkpoints.
        network.register_buffer("mean", weights.detach())
        return network

    def finish_step(self, network, step):
        averaged_count = step - int(self.start * self.steps)
        if averaged_count > 0:
            weights = parameters_to_vector(network.parameters())
            network.mean.lerp_(weights, 1 / averaged_count)
        if step == self.steps:
            vector_to_parameters(network.mean.clone(), network.parameters())


# %% [markdown]
# Test it before you trust it. We load the data, and record every iterate of {term}`ERM`. With the same seed, ERM takes the same steps as our method, so the mean of its iterates must be our result.

# %%
wisdm = load_wisdm(data_dir or None)


class RecordingERM(ERM):
    def finish_step(self, network, step):
        iterates.append(parameters_to_vector(network.parameters()).cpu())


shared_params = {
    "steps": steps,
    "learning_rate": learning_rate,
    "checkpoints": 1,
    "progress": False,
}
constant_rate = {"schedule": "constant", "validation": 0}
X, iterates = SimpleImputer().fit_transform(wisdm.X), []
reference = RecordingERM(random_state=seed, **shared_params, **constant_rate)
reference.fit(X, wisdm.y, wisdm.domains)
model = WeightAveraging(start=start, random_state=seed, **shared_params)
model.fit(X, wisdm.y, wisdm.domains)

iterates = torch.stack(iterates)
weights = parameters_to_vector(model.network_.parameters()).detach()
first_index = int(start * steps)
assert torch.allclose(weights, iterates[first_index:].mean(dim=0), atol=1e-3)

# %% tags=["hide-input"]
fig, ax = style.subplots(height=3)
ax.plot(np.arange(1, steps + 1), (iterates - weights).norm(dim=1), color=style.BLUE)
ax.axvspan(first_index, steps, color=style.GREY, alpha=0.15, lw=0, label="averaged steps")
ax.set(xlabel="step", ylabel="distance from the mean weights", xlim=(0, steps))
ax.set_ylim(bottom=0)
ax.legend(loc="lower left")
show.figure(
    fig,
    "The distance between each iterate and the averaged weights. No iterate reaches the mean, so "
    "it is a network that training never visited.",
    tolerance=0.1,
)

# %% [markdown]
# ## Enter it in the comparison
#
# `methods` maps names to estimators. Each gets the same search over three learning rates, on the {term}`source domains <source domain>` only.
# Under the name `"erm"`, our control replaces that baseline: the same network and constant learning rate, without
# averaging. A second control uses cosine decay of the learning rate, the usual way to make the iterates converge. The metric is {term}`balanced accuracy`.

# %%
methods = {
    "erm": ERM(**shared_params, **constant_rate),
    "cosine decay": ERM(**shared_params, validation=0),
    "averaging": WeightAveraging(start=start, **shared_params),
}
extras = import_methods(extra_methods, shared_params)
options = {"seed": seed, "progress": False} | Scale().get_job_options()
comparison = run_comparison(wisdm, methods=methods | extras, **options)
scores = 100 * comparison.metric("balanced_accuracy")  # Shape: (subjects, methods).

# %% tags=["remove-input"]
classifiers = [name for name in comparison.methods if name in comparison.summary.index]
summary = 100 * comparison.summary.loc[classifiers, ["mean", "mean low", "mean high"]]
show.table(
    summary.set_axis(["balanced accuracy", "lower bound", "upper bound"], axis=1),
    "scores",
    "Balanced accuracy (%) on WISDM's 36 subjects, held out in five folds, with its 95% "
    "confidence interval.",
    tolerance=5,
)
show.text("The verdict reads: **{headline}**", headline=comparison.verdict[0], tolerance=1)
for name in extras:
    if name not in classifiers:
        errors = comparison.answers[name].errors
        reason = errors[0] if errors else "it predicts sets."
        show.text("{name} is not ranked: {reason}", name=name, reason=reason)

# %% [markdown]
# If the class is in a module that Python can import, the command does the same:
#
# ```bash
# dgkit compare people.csv --label activity --domain person --methods erm,my_module:WeightAveraging
# ```
#
# To compare it with a paper's method on that paper's task, set `extra_methods = "my_module:WeightAveraging"` in that chapter.
# [Experiments](../experiments.md) explains that, and how to write a task of your own.
#
# ## Claims
#
# The claims weight all subjects equally, and [](#practice-own-method-table-scores) weights all classes equally.
# Some subjects lack an activity, so the differences below are not exactly those of the table.

# %% tags=["remove-input"]
shared_fields = {
    "where": "This book",
    "measure": "the paired difference in each subject's balanced accuracy, in points",
    "region": above(0),
    "margin": 1,
    "tolerance": 3,
    "note": "The interval is over subjects, with one seed. Subjects in one fold share a model.",
}
controls = {"erm": "the last iterate", "cosine decay": "a decaying learning rate"}
show.claims(
    *(
        Claim(
            statement=f"On new subjects, averaged weights are more accurate than {description}.",
            published="the mean of the iterates may generalize better",
            scope="as published",
            values=scores["averaging"] - scores[name],
            **shared_fields,
        )
        for name, description in controls.items()
    ),
    *(
        Claim(
            statement=f"{name} beats ERM.",
            published="no such comparison",
            scope="reduced",
            values=scores[name] - scores["erm"],
            **shared_fields,
        )
        for name in classifiers
        if name in extras
    ),
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - A method needs a loss. Everything else is a hook with a default.
# - Check a new method against a slow, simple reference implementation.
# - Give it a control that differs in one respect, and the strongest baseline that you know.
#
# [The next chapter](speed.ipynb) shows what a kernel method costs, and why.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Why the mean can help
#
# Let the loss $L$ be convex on the region that the averaged iterates visit. Compare $L(\bar\theta)$ with the
# iterates' mean loss. Why can the comparison fail if averaging starts at step 0?

# %% [markdown] tags=["solution"]
# By Jensen's inequality, $L(\bar\theta) \le \frac1k \sum_i L(\theta_i)$. It holds for the loss of a new domain too, wherever that
# is convex. But early iterates have a high loss, which weakens the bound, and a network's loss is not convex over so long a path.

# %% [markdown] tags=["exercise"]
# ### 2. Another optimizer
#
# `optimizer` takes any torch optimizer's class. Change `rmsprop` so that it trains with RMSprop.

# %% tags=["exercise"]
rmsprop = WeightAveraging(steps=20)  # Change this.

# %% tags=["solution"]
rmsprop = WeightAveraging(steps=20, optimizer=torch.optim.RMSprop)

# %% tags=["check"]
rmsprop.fit(X, wisdm.y, wisdm.domains)
assert rmsprop.optimizer is torch.optim.RMSprop, "Pass the class itself as `optimizer`."

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `start = 0.95`, to average only the last 5% of the steps. What happens to the difference between averaging and `erm` in [](#practice-own-method-table-scores)?

# %% [markdown] tags=["solution"]
# Expect it to move toward zero. Consecutive iterates are strongly correlated, so the mean of ten is close to the last one.

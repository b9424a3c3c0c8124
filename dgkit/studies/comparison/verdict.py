"""Test whether any method outperforms the baselines, and select a method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dgkit.studies.comparison.methods import BASELINE, GENERALIZER, METHODS, Method
from dgkit.studies.comparison.scores import Interval, ScoredSamples


@dataclass(frozen=True)
class BaselineComparison:
    """A paired comparison, over domains, of the generalization methods with the baselines."""

    baselines: list[str]
    """Sorted by the metric, best first."""
    differences: dict[str, Interval]
    """Each method's score minus the best baseline's, best first; simultaneous 95% intervals."""
    winners: list[str]
    """The methods whose interval is above zero against every baseline."""
    titles: dict[str, str]

    @classmethod
    def from_correctness(
        cls,
        correct: Mapping[str, np.ndarray],
        samples: ScoredSamples,
        methods: Mapping[str, Method] = METHODS,
    ) -> Self:
        """Compare the methods on ``correct``: each sample's correctness, averaged over seeds.

        The 5% significance level is divided among the candidates (Bonferroni). The baselines
        need no correction: a winner must outperform each of them, which is stricter than any one.
        """
        ranked = sorted(correct, key=lambda name: -samples.compute_mean(correct[name]))
        baselines = [name for name in ranked if methods[name].role == BASELINE]
        candidates = [name for name in ranked if methods[name].role == GENERALIZER]
        level = 1 - 0.05 / max(1, len(candidates))
        differences = {
            name: [
                samples.compute_interval(correct[name] - correct[baseline], level)
                for baseline in baselines
            ]
            for name in candidates
        }
        winners = [
            name for name in differences if all(low > 0 for _, low, _ in differences[name])
        ]
        titles = {name: method.title for name, method in {**METHODS, **methods}.items()}
        return cls(
            baselines, {name: differences[name][0] for name in differences}, winners, titles
        )

    @property
    def selected_method(self) -> str:
        """The best of ``winners``, or the best baseline if there is none."""
        return (self.winners or self.baselines)[0]

    @property
    def _missing_baselines(self) -> list[str]:
        """The baselines that were not requested, or failed."""
        all_baselines = [
            name for name, method in METHODS.items() if method.role == BASELINE
        ]
        return [name for name in all_baselines if name not in self.baselines]

    def format_headline(self) -> str:
        """Return the verdict as one sentence."""
        if self.winners:
            baseline_text = (
                self._join_titles(self.baselines)
                if self._missing_baselines
                else "the baselines"
            )
            return f"{self.titles[self.selected_method]} beats {baseline_text}."
        if not self.differences:
            return "No domain generalization method was compared on accuracy."
        is_positive = max(difference for difference, _, _ in self.differences.values()) > 0
        return f"No method {'significantly ' * is_positive}beats the baselines."

    def format_evidence(self, n_domains: int) -> str:
        """Describe the best candidate's difference from the best baseline, with its interval."""
        if not self.differences:
            return ""
        name = (self.winners or list(self.differences))[0]
        difference, low, high = (100 * value for value in self.differences[name])
        best = self.titles[self.baselines[0]]
        baseline_text = f"the best baseline, {best}" if self.baselines[1:] else f"{best}"
        subject = self.titles[name]
        if len(self.differences) > 1 and not self.winners:
            subject = f"The best domain generalization method, {subject},"
        text = (
            f"{subject} scores {abs(difference):.1f} percentage points "
            f"{'higher' if difference >= 0 else 'lower'} than {baseline_text} "
            f"(95% confidence interval of the difference: {low:+z.1f} to {high:+z.1f})."
        ).replace(" -", " −")
        if self.winners and self._missing_baselines:
            missing_text = self._join_titles(self._missing_baselines)
            return f"{text} It was not compared with {missing_text}, which may be better."
        if not self.winners and low > 0:
            return f"{text} Its difference from another baseline is not significant."
        if not self.winners and high >= 2:
            return f"{text} With {n_domains} domains, a real gain cannot be ruled out."
        return text

    def _join_titles(self, names: list[str]) -> str:
        *others, last = (self.titles[name] for name in names)
        return f"{', '.join(others)} and {last}" if others else last

"""The foundations chapters and DFDG's theory chapters, at the limits of their parameters."""

import numpy as np
import pytest

from dgkit.companion.chapters import Book


@pytest.mark.parametrize(
    "name",
    ["foundations/shift", "foundations/mmd", "dfdg/method", "dfdg/null", "dfdg/covariance"],
)
def test_chapter_runs_with_minimum_parameter_values(run_chapter, name):
    parameters = Book().get_chapter(name).parameters
    minimums = {key: p.limits[0] for key, p in parameters.items() if p.limits}
    _, claims, _ = run_chapter(name, **minimums | {"seed": parameters["seed"].limits[1]})
    assert np.isfinite(claims["mean"]).all()


def test_method_assertions_hold_at_maximum_gamma(run_chapter):
    variables, _, _ = run_chapter("dfdg/method", rows=10, gamma=1000, repeats=2)
    assert np.linalg.matrix_rank(variables["F"].numpy(), rtol=1e-9) == 3


def test_bound_is_nonvacuous_at_minimum_margin(run_chapter):
    variables, _, _ = run_chapter(
        "dfdg/bound", rho=0.001, delta=1e-6, new_domains=10, repeats=2
    )
    assert variables["rotated"]["bound"].max() < 0.5


def test_bound_is_not_reported_as_tested_at_maximum_margin(run_chapter):
    _, claims, _ = run_chapter("dfdg/bound", rho=10, delta=0.5, new_domains=10, repeats=2)
    assert claims.verdict[claims.headline].tolist() == ["not run"]

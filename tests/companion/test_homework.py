import copy
import csv
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from toybook import ROOT, make_book, replace_in_file

from dgkit.cli import main
from dgkit.companion.chapters import Book, get_code_cells
from dgkit.companion.course.grading import insert_answers, load_assignments
from dgkit.companion.course.homework import compute_answers, release_notebook, set_seed
from dgkit.companion.course.roster import load_enrollment, read_roster
from dgkit.errors import InputError

GRADING = Path("course/grading")
WEEKS = [f"week{number}" for number in range(1, 7)]

# Week, question, a fragment of the solution, and a plausible mistake in its place.
MISTAKES = [
    (1, "mixture", "[0.2, 0.4, 0.4]", "[0, 0, 1]"),
    (1, "selection", "features[~is_held_out], y[~is_held_out]", "features, y"),
    (1, "witness", "witness_norm = np.sqrt(", "witness_norm = ("),
    (1, "witness", "/ h)", "/ 2)"),
    (1, "permutation", "statistics[0] - 1e-12", "statistics[0] + 1e-12"),
    (1, "quadratic", ".std()", ".std(ddof=1)"),
    (2, "discrepancies", "for j in set(y)", "for j in (0, 1)"),
    (2, "quotient", "Q + gamma * np.eye(4)", "Q"),
    (2, "kernel", "[np.triu_indices(len(X), 1)]", ""),
    (2, "overfitting", "np.arange(6) % 2", "np.zeros(6)"),
    (2, "label-shift", "[[0, 1], [0, priors[0] / priors[1]]]", "[[0, 1], [0, 1]]"),
    (2, "label-shift", "[[0, 1], [0, priors[0] / priors[1]]]", "[[0, 0], [0, 0]]"),
    (3, "recall", "min(sets", "max(sets"),
    (3, "conformal", "(len(group_scores) + 1)", "len(group_scores)"),
    (3, "conformal", " if rank else -np.inf", ""),
    (3, "coverage", "[class_priors.argmin()] -= 0.05 / class_priors.min()", " -= 0.05"),
    (3, "gaussian", "np.hypot(sigma, tau)", "(sigma + tau)"),
    (3, "guarantee", "ppf(0.95", "ppf(0.975"),
    (4, "penalty", "W[y]", "W[1]"),
    (4, "ridge", "np.diag(np.diag(scatter))", "scatter"),
    (4, "invariant", "in pairs:", "in pairs[:3]:"),
    (4, "leakage", " / joint[[0, 2]].sum()", ""),
    (4, "counterexample", " / np.log(2)", " / 0.7"),
    (5, "graph", "T.T @ T", "T @ T.T"),
    (5, "loss", "np.sqrt(attraction / repulsion)", "attraction / repulsion"),
    (5, "embedding", " * np.sqrt(eigenvalues[-3:])", ""),
    (5, "detector", "np.sort(id_knn_scores)[4]", "np.quantile(id_knn_scores, 0.05)"),
    (5, "auroc", "- 0.5", "+ 0.5"),
    (6, "balanced", "row.sum()", "matrix[:, i].sum()"),
    (6, "intervals", "1 - 0.05 / 3", "0.95"),
    (6, "intervals", ".mean(axis=2)", ".reshape(3, -1)"),
    (6, "verdicts", "upper < 0]", "lower < 0]"),
    (6, "variance", " - seed_variance / 4", ""),
    (6, "pooling", "(20 + pooled_gain)", "(20 - pooled_gain)"),
]

# Answers by another method than the solution's, which therefore also check the key.
ALTERNATIVES = {
    (1, "mixture"): """
domain_risks = np.bincount(domains, (X[:, :2].sum(1) > 0) != y) / np.bincount(domains)
worst_mixture_risk = -optimize.linprog(
    -domain_risks, A_eq=np.ones((1, 5)), b_eq=1, bounds=(0, 0.4)).fun""",
    (1, "permutation"): """
def compute_statistic(a, b):
    samples = np.vstack([A, B])
    K = np.exp(-spatial.distance.cdist(samples, samples, "sqeuclidean") / h)
    return K[a][:, a].mean() + K[b][:, b].mean() - 2 * K[a][:, b].mean()
result = stats.permutation_test(
    (np.arange(6), np.arange(6, 11)), compute_statistic, alternative="greater")
null_mean, p_value = result.null_distribution.mean(), result.pvalue""",
    (1, "quadratic"): """
support = [measurements.mean() + z * measurements.std() for z in (1 / 3, -3)]""",
    (2, "quotient"): """
def compute_loss(b):
    pcd, pdd = compute_discrepancies(X @ b, y, domains)
    return -pcd / (pdd + gamma * b @ b)
result = optimize.minimize(compute_loss, -np.eye(4)[0])
max_quotient, direction = -result.fun, 7 * result.x""",
    (2, "overfitting"): """
means = pd.DataFrame(noise).groupby(groups).mean().to_numpy()
noise_weights = np.linalg.lstsq(means, [3, 2] * 3)[0]""",
    (2, "label-shift"): """
positive_rates = [[(priors[1] - priors[0]) / (1 - priors[0]), 1], [0, 1]]""",
    (3, "gaussian"): """
norm = np.linalg.norm(w)
offsets = stats.norm(w @ mean_of_means + b, tau * norm)
nodes, weights = np.polynomial.hermite_e.hermegauss(40)
marginal_miss_rate = np.average(offsets.cdf(sigma * norm * nodes), weights=weights)
boundary = optimize.brentq(lambda m: special.ndtr(-m / sigma / norm) - gamma, -50, 50)
failure_probability = offsets.cdf(boundary)""",
    (3, "guarantee"): """
result = stats.binomtest(failure_count, domain_count, alternative="less")
upper_bound = round(result.proportion_ci().high, 5)
is_supported = bool(upper_bound < 0.1)
required_count = next(m for m in range(1, 999) if 1 - 0.05 ** (1 / m) <= epsilon)""",
    (4, "ridge"): """
def fit(penalize):
    return optimize.minimize(lambda v: np.mean((features @ v - 2 * y + 1) ** 2
        + penalty_weight * penalize(v * (features - augmented))), np.zeros(4)).x
logit_weights, lam_weights = fit(lambda a: a.sum(1) ** 2), fit(lambda a: (a**2).sum(1))""",
    (4, "invariant"): """
basis = linalg.null_space(np.eye(8)[pairs[:, 0]] - np.eye(8)[pairs[:, 1]])
result = optimize.minimize(lambda c: sample_counts @ np.logaddexp(0, basis @ c)
    - positive_counts @ basis @ c, np.zeros(4))
probabilities = special.expit(basis @ result.x)""",
    (4, "leakage"): """
def compute_leakage(P):
    product = P.sum(0) * P.sum(2, keepdims=True) / P.sum((0, 2), keepdims=True)
    return special.rel_entr(P, product).sum() / np.log(2)
pair_leakage = compute_leakage(joint[::2] / joint[::2].sum())""",
    (4, "counterexample"): """
def build_joint(p):  # Z = D, its complement, or an independent bit, depending on Y.
    copy_table = (1 - p) * np.eye(2) / 2 + p / 4
    return np.stack([copy_table, copy_table[::-1]], axis=1) / 2
counterexample = build_joint(optimize.brentq(
    lambda p: compute_leakage(build_joint(p)) - target_leakage, 0, 1)).tolist()""",
    (5, "embedding"): """
embedding = optimize.minimize(lambda f: compute_spectral_loss(f.reshape(5, 3), adjacency),
    rng.normal(size=15), tol=1e-7).x.reshape(5, 3)""",
    (5, "auroc"): """
ood_scores = list(range(1, ood_count + 1))
wins = (target_auroc * id_count * ood_count - 0.5 * 12) / (id_count - 12)
wins = np.diff(np.round(wins * np.arange(id_count - 11)))
id_scores = [1] * 12 + list(np.minimum(wins, ood_count) + 0.5)""",
    (6, "intervals"): """
def compute_interval(values, level):
    return stats.t.interval(level, len(values) - 1, np.mean(values), stats.sem(values))
intervals = [
    stats.ttest_rel(method.mean(1), baseline.mean(1)).confidence_interval(1 - 0.05 / 3)
    for method in accuracies]""",
    (6, "variance"): """
delta = accuracies[0] - baseline
seed_variance = ((delta - delta.mean(1, keepdims=True)) ** 2).sum() / 18
domain_variance = seed_variance * (stats.f_oneway(*delta).statistic - 1) / 4
standard_errors = np.sqrt(domain_variance / np.array([6, 12]) + seed_variance / 48)""",
}


@pytest.fixture(scope="module")
def assignments(tmp_path_factory):
    return load_assignments(Book(), tmp_path_factory.mktemp("empty"))


def make_homework_book(root, weeks):
    """Create a book with no chapters, and the homework of ``weeks``."""
    (make_book(root) / "notebooks/part/toy.py").unlink()
    (root / "teaching/homework").mkdir(parents=True)
    for name in ["instructions.md", *(f"{week}.py" for week in weeks)]:
        shutil.copy(ROOT / "teaching/homework" / name, root / "teaching/homework")


@pytest.fixture
def course(tmp_path, monkeypatch):
    make_homework_book(tmp_path, ["week2"])
    monkeypatch.chdir(tmp_path)
    assert export_course("id,last_name\nAnn,=1+1\n007,Bond\n") == 0


def export_course(roster_text=None, *arguments):
    if roster_text is not None:
        Path("roster.csv").write_text(roster_text, encoding="utf-8")
        arguments += ("--roster", "roster.csv")
    return main(["course", "--book", ".", *arguments])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_cell(notebook, cell_id):
    return next(cell for cell in notebook.cells if cell.id == cell_id)


def find_passed_tests(notebook, seed, answers, error_types=AssertionError):
    """Run ``notebook`` in this process. A cell that raises ``error_types`` fails."""
    notebook, namespace, passed_ids = copy.deepcopy(notebook), {}, set()
    set_seed(notebook, seed)
    for cell in get_code_cells(notebook):
        namespace["expected"] = answers.get(cell.id)
        try:
            exec(cell.source, namespace)
            passed_ids.add(cell.id)
        except error_types:
            continue
    return passed_ids & answers.keys()


@pytest.mark.parametrize("week", WEEKS)
def test_solutions_pass_with_own_data_and_fail_with_other_data(assignments, week):
    source = assignments[week]
    points = [cell.metadata.get("nbgrader", {}).get("points", 0) for cell in source.cells]
    assert sum(points) == 20
    for seed in (1, 2, 3):
        answers = compute_answers(source, seed)
        assert len(answers) == 5
        assert find_passed_tests(source, seed, answers) == answers.keys()
        assert find_passed_tests(source, seed - 1, answers) == set()
    blank, blank_errors = release_notebook(source, seed), (NotImplementedError, NameError)
    assert find_passed_tests(blank, seed, answers, blank_errors) == set()


@pytest.mark.parametrize(("week", "question", "fragment", "mistake"), MISTAKES)
def test_mistake_fails_its_test(assignments, week, question, fragment, mistake):
    notebook = copy.deepcopy(assignments[f"week{week}"])
    answers = compute_answers(notebook, 1)
    cell = get_cell(notebook, f"{question}-answer")
    assert fragment in cell.source
    cell.source = cell.source.replace(fragment, mistake)
    assert answers.keys() - find_passed_tests(notebook, 1, answers) == {f"{question}-test"}


@pytest.mark.parametrize(("week", "question"), ALTERNATIVES)
def test_alternative_method_passes(assignments, week, question):
    notebook = copy.deepcopy(assignments[f"week{week}"])
    answers = compute_answers(notebook, 1)
    get_cell(notebook, f"{question}-answer").source = (
        "import pandas as pd\nfrom scipy import linalg, optimize, spatial, special, stats"
        + ALTERNATIVES[week, question]
    )
    assert find_passed_tests(notebook, 1, answers) == answers.keys()


def test_nbgrader_round_trip(tmp_path, monkeypatch):
    from nbgrader.api import Gradebook

    def run_nbgrader(*arguments):
        command = ["nbgrader", *arguments]
        result = subprocess.run(command, cwd=GRADING, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def load_notebook(directory, week):
        return nbformat.read(GRADING / directory / week / f"{week}.ipynb", 4)

    def solve_handout(student, week):
        notebook, source = load_notebook(f"handouts/{student}", week), sources[week]
        for cell in notebook.cells:
            if cell.metadata.editable:
                solution = get_cell(source, cell.id).source
                cell.source = re.sub(r"expected = globals.*", "", solution)
        return notebook

    def submit_notebook(notebook, student, week):
        path = GRADING / "submitted" / student / week / f"{week}.ipynb"
        path.parent.mkdir(parents=True)
        nbformat.write(notebook, path)

    # nbgrader looks up the alembic executable on PATH, as in an activated environment.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    make_homework_book(tmp_path, WEEKS)
    monkeypatch.chdir(tmp_path)
    # A fixed secret makes the seeds, and so the test, reproducible.
    GRADING.mkdir(parents=True)
    (GRADING / "secret.txt").write_text("0" * 64)
    assert export_course("id\n007\nblank\ncopier\n") == 0
    run_nbgrader("generate_assignment", "week*")
    sources = {week: load_notebook("source", week) for week in WEEKS}
    for week in WEEKS:
        practice = nbformat.read(f"course/student/homework/{week}.ipynb", 4)
        released_sources = [cell.source for cell in load_notebook("release", week).cells]
        assert [cell.source for cell in practice.cells] == released_sources
        solved = solve_handout("007", week)
        if week == "week1":  # A warning does not cost points.
            cell = get_cell(solved, "witness-answer")
            cell.source = cell.source.replace("    def ", "    np.log(0)\n    def ", 1)
        submit_notebook(solved, "007", week)
    submit_notebook(load_notebook("handouts/blank", "week1"), "blank", "week1")
    # The copier computes a classmate's numbers, with that seed, and empties the tests.
    copied = solve_handout("007", "week1")
    for cell in get_code_cells(copied):
        cell.metadata.pop("tags", None)
        cell.source = "pass" if cell.id.endswith("-test") else cell.source
    submit_notebook(copied, "copier", "week1")
    run_nbgrader("autograde", "week*")

    with Gradebook(f"sqlite:///{GRADING / 'gradebook.db'}", "dgkit") as gradebook:
        for week in WEEKS:
            solved = gradebook.find_submission(week, "007")
            assert (solved.code_score, solved.max_code_score) == (18, 18)
            assert (solved.max_score, solved.needs_manual_grade) == (20, True)
        blank = gradebook.find_submission("week1", "blank")
        assert (blank.score, blank.needs_manual_grade) == (0, False)
        assert gradebook.find_submission("week1", "copier").code_score == 0


def test_students_receive_no_solutions_hidden_tests_or_other_seeds(course):
    seeds = {key: str(student["seed"]) for key, student in load_enrollment(GRADING).items()}
    for directory, own_seeds in {
        Path("course/student"): set(),
        GRADING / "handouts/Ann": {seeds["ann"]},
    }.items():
        text = b"".join(read_files(directory).values()).decode()
        assert "YOUR CODE HERE" in text
        assert not re.search(r"SOLUTION|HIDDEN|expected|One point|linalg\.solve", text)
        assert {seed for seed in seeds.values() if seed in text} == own_seeds


def test_key_has_each_students_answers_and_no_formulas(course, assignments):
    key = pd.read_csv(GRADING / "key.csv", dtype={"id": str}).set_index(["id", "variable"])
    for student in load_enrollment(GRADING).values():
        answers = compute_answers(assignments["week2"], student["seed"])
        actual = float(key.expected[student["id"], "max_quotient"])
        assert actual == pytest.approx(answers["quotient-test"]["max_quotient"])
    with (GRADING / "students.csv").open(encoding="utf-8") as file:
        assert list(csv.reader(file))[1:] == [["Ann", "'=1+1"], ["007", "Bond"]]


def test_seeds_differ_between_students_and_between_courses(course):
    assert export_course("id\nAnn\n007\n", "--out", "other") == 0
    students = [
        *load_enrollment(GRADING).values(),
        *load_enrollment(Path("other/grading")).values(),
    ]
    assert len({student["seed"] for student in students}) == 4


def test_rerun_preserves_grading_directory(course):
    for name in ("gradebook.db", "submitted/Ann/week2/week2.ipynb"):
        (GRADING / name).parent.mkdir(parents=True, exist_ok=True)
        (GRADING / name).write_text("The instructor's data.")
    original_files = read_files(GRADING)
    replace_in_file(Path("teaching/homework/week2.py"), "[seed, 2]", "[seed, 9]")
    assert export_course() == 0
    assert export_course("id\nann\n") == 0
    shutil.rmtree("teaching")  # As with chapter names, the course now has no homework.
    assert export_course() == 0
    assert read_files(GRADING) == original_files


def test_edited_key_is_kept(course, capsys):
    (GRADING / "key.csv").write_text("Edited.")
    assert export_course("id\nlate\n") == 0
    assert f"Kept your {GRADING / 'key.csv'}" in capsys.readouterr().out
    assert (GRADING / "key.csv").read_text() == "Edited."


def test_late_enrollment_only_appends(course):
    handouts, key = read_files(GRADING / "handouts"), (GRADING / "key.csv").read_text()
    assert export_course("id\nlate\n") == 0
    assert read_files(GRADING / "handouts").items() > handouts.items()
    assert (GRADING / "key.csv").read_text().startswith(f"{key}late,")


def test_edited_source_changes_handouts_and_key(course, capsys):
    source_path = GRADING / "source/week2/week2.ipynb"
    key = (GRADING / "key.csv").read_text()
    replace_in_file(source_path, "uniform(0.05, 0.5)", "uniform(1, 2)")
    assert export_course() == 0
    assert "uniform(1, 2)" in (GRADING / "handouts/007/week2/week2.ipynb").read_text()
    assert (GRADING / "key.csv").read_text() != key

    replace_in_file(source_path, "uniform(1, 2)", "uniform(undefined)")
    assert export_course() == 2
    assert re.search(r"week2 fail with seed \d+: NameError", capsys.readouterr().err)


def test_unmatched_marker_is_not_released(assignments):
    source = copy.deepcopy(assignments["week1"])
    cell = get_cell(source, "mixture-test")
    cell.source = cell.source.replace("END HIDDEN TESTS", "")
    with pytest.raises(InputError, match="BEGIN HIDDEN TESTS is unmatched"):
        release_notebook(source, 0)


def test_source_without_expected_values_is_not_run():
    source = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("%time 1")])
    assert compute_answers(source, 1) == {}


def test_lost_secret_is_not_replaced(course, capsys):
    (GRADING / "secret.txt").unlink()
    original_files = read_files(GRADING)
    assert export_course("id\nlate\n") == 2
    assert "secret.txt is missing" in capsys.readouterr().err
    assert read_files(GRADING) == original_files


def test_autograding_restores_seed_and_rejects_unknown_student(course, monkeypatch):
    monkeypatch.chdir(GRADING)
    notebook = nbformat.read("handouts/007/week2/week2.ipynb", 4)
    submission = {"assignment": "week2", "notebook": "week2"}
    insert_answers(notebook, {"nbgrader": submission | {"student": "ANN"}})
    seed = load_enrollment(Path())["ann"]["seed"]
    assert f"seed = {seed}" in [cell.source for cell in notebook.cells]
    with pytest.raises(InputError, match="'7' is not enrolled"):
        insert_answers(notebook, {"nbgrader": submission | {"student": "7"}})


def test_roster_requires_book_with_homework(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(make_book(tmp_path))
    assert export_course("id\nann\n") == 2
    assert "has no teaching/homework" in capsys.readouterr().err
    assert not Path("course").exists()


@pytest.mark.parametrize(
    "text",
    [
        "id\n007\na.b@c.org",
        "\ufeffLast name;Student ID\r\n\r\nBond; 007 \r\n;\r\nMüller;a.b@c.org\r\n",
        "Class list\nid,first_name,last_name,email\n007,James,Bond,\na.b@c.org,,B,\n",
    ],
)
def test_read_roster_accepts_spreadsheet_exports(tmp_path, text):
    (tmp_path / "roster.csv").write_text(text, encoding="utf-8", newline="")
    assert list(read_roster(tmp_path / "roster.csv")) == ["007", "a.b@c.org"]


def test_read_roster_converts_float_ids_to_integers(tmp_path):
    pd.DataFrame({"id": [1001.0, 1002.0]}).to_csv(tmp_path / "roster.csv", index=False)
    assert list(read_roster(tmp_path / "roster.csv")) == ["1001", "1002"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "exactly one column named id"),
        ("ann\nbob\n", "exactly one column named id.*'ann'"),
        ("id,student_id\n1,2\n", "exactly one column named id"),
        ("id\n", "lists no students"),
        ("id,email\nann,a\nbob,b\nTotal,2\n", "line 4: 'Total' is a summary row"),
        ("id,email\nann,a\n,b\n", "line 3: the id is missing"),
        ("id\nann\nANN\n", "line 3: the id 'ANN' duplicates 'ann'"),
        ("id,first_name,email\nann,A,a\nbob,,\n", "line 3, 'bob'. If that is a student"),
        *(
            (f"id,email\n{student_id},a\n", "line 2: the id .* is not a safe")
            for student_id in ("..", "a/b", "a\\b", "-a", "a.", "NUL", "1.2E+08", "a" * 65)
        ),
    ],
)
def test_read_roster_rejects_invalid_ids(tmp_path, text, message):
    (tmp_path / "roster.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_roster(tmp_path / "roster.csv")

"""The quiz that ends each part of the book."""

import re

import pytest
import yaml
from toybook import ROOT

from dgkit.companion.chapters import Book

PARTS = list(dict.fromkeys(name.split("/")[0] for name in Book().chapters))
OPTION_PATTERN = re.compile(
    r"^:::\{dropdown\} (?P<letter>[A-Z])\. .+\n:class-container: quiz-option\n"
    r"\*\*(?P<verdict>Correct|Incorrect)\.\*\* (?P<explanation>(?s:.+?))\n:::$",
    re.M,
)


@pytest.mark.parametrize("part", PARTS)
def test_part_ends_with_its_quiz(part):
    toc = yaml.safe_load((ROOT / "book" / "_toc.yml").read_text(encoding="utf-8"))
    assert f"{part}/quiz" in [entry["chapters"][-1]["file"] for entry in toc["parts"]]


@pytest.mark.parametrize("part", PARTS)
def test_each_question_has_one_correct_option_and_explains_every_option(part):
    text = (ROOT / "book" / part / "quiz.md").read_text(encoding="utf-8")
    correct_letters = []
    for number, question in enumerate(text.split("\n## ")[1:], 1):
        assert question.startswith(f"Question {number}\n")
        options = list(OPTION_PATTERN.finditer(question))
        assert question.count("{dropdown}") == len(options)
        assert [option["letter"] for option in options] == list("ABCD")
        for option in options:
            assert len(option["explanation"].split()) >= 5
            assert "](" in option["explanation"], "An explanation needs a link to the book."
        letters = [option["letter"] for option in options if option["verdict"] == "Correct"]
        assert len(letters) == 1, question
        correct_letters += letters
    assert len(correct_letters) in (5, 6)
    assert len(set(correct_letters)) >= 3

import csv
import io

import pytest

from lit_crdp.report.content import Percent, Table
from lit_crdp.report.tables import as_csv, as_latex, as_markdown, numbered_slugs

TABLE = Table(
    "",
    [
        {"Run": "a", "Share": Percent(0.12345, 0.1, 0.2), "Images": 1000, "Empty": None},
        {"Run": "b", "Images": -1},
    ],
)


def read_csv(table):
    return list(csv.reader(io.StringIO(as_csv(table), newline="")))


def test_csv_has_unrounded_numbers():
    assert read_csv(TABLE) == [
        ["Run", "Share", "Share low", "Share high", "Images"],
        ["a", "0.12345", "0.1", "0.2", "1000"],
        ["b", "", "", "", "-1"],
    ]


def test_markdown_and_latex_are_ready_to_read():
    assert as_markdown(TABLE).splitlines()[1:3] == [
        "| --- | --: | --: |",
        "| a | 12.3% (10.0 to 20.0) | 1,000 |",
    ]
    lines = as_latex(TABLE).splitlines()
    assert (lines[0], lines[4]) == (r"\begin{tabular}{lrr}", r"a & 12.3\% (10.0 to 20.0) & 1,000 \\")


@pytest.mark.parametrize("name", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1+1", "\t=1+1", "\r=1+1"])
def test_a_formula_stays_text_in_csv(name):
    assert read_csv(Table("", [{name: name}])) == [[f"'{name}"]] * 2


@pytest.mark.parametrize(
    "name, latex, markdown",
    [
        ("a_b & 50%", r"a\_b \& 50\%", r"a\_b \& 50%"),
        ("<b>", r"\textless{}b\textgreater{}", r"\<b\>"),
        (
            r"\input{x} $^~",
            r"\textbackslash{}input\{x\} \$\textasciicircum{}\textasciitilde{}",
            r"\\input{x} \$^\~",
        ),
        ("[a](b)|\n\n#c", r"{[}a{]}(b)\textbar{} \#c", r"\[a\](b)\| \#c"),
    ],
)
def test_markup_stays_text(name, latex, markdown):
    table = Table("", [{name: name}])
    assert as_latex(table).splitlines()[2:5:2] == [latex + r" \\"] * 2
    assert as_markdown(table).splitlines()[::2] == [f"| {markdown} |"] * 2


def test_file_names_are_plain_and_distinct():
    assert list(numbered_slugs(["../A b", "a/b", "a b 2"])) == ["a-b", "a-b_2", "a-b-2"]

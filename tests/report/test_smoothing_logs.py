import pytest

from lit_crdp.errors import UserError
from lit_crdp.report import describe, export
from tests.report.folders import add_certificates, drawn, make_run, radius_plots

HEADER = "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"
LOG = HEADER + "0\t0\t0\t0.8\t1\t15.4\n3\t1\t-1\t0.0\t0\t15.4\n6\t0\t1\t1.9\t0\t15.4\n9\t1\t1\t0.2\t1\t15.4\n"


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run")


def plots_with(run, text, norm="l2"):
    log = run.path.parent / "cohen"
    log.write_bytes(text.encode())
    return radius_plots(describe([run.path], [log], norm))


def test_an_exported_log_has_the_format_and_reads_back_as_the_same_curve(run, tmp_path):
    (path,) = export(describe([run.path]), tmp_path / "out", ["tsv"])
    lines = path.read_text().splitlines(keepends=True)
    assert lines[0] == HEADER
    assert lines[8:10] == ["7\t1\t0\t2.0\t0\t0:00:01.500000\n", "8\t0\t-1\t0.0\t0\t0:00:01.500000\n"]
    ours, theirs = drawn(plots_with(run, "".join(lines))[0], "curve")
    assert list(ours.y) == list(theirs.y)


def test_radii_that_stopped_early_are_not_exported(tmp_path):
    assert export(describe([make_run(tmp_path, stopped_early=True).path]), tmp_path, ["tsv"]) == []


@pytest.mark.parametrize(
    "text",
    [LOG, "\ufeff" + LOG.replace("\n", "\r\n"), LOG.upper() + "\n\t\t\t\t\t\n", LOG.replace("\t", " \t ")],
    ids=["plain", "windows", "spreadsheet", "padded"],
)
def test_a_log_is_drawn_beside_the_run_with_its_differences_named(run, text):
    (plot,) = plots_with(run, text)
    _, log = drawn(plot, "curve")
    assert sorted(set(log.y)) == [0, 0.25, 0.5] and log.x[-1] < 0.9
    assert "one-class" in log.label and "bounds differ" in plot.note and "4 shared images" in plot.note


def test_a_log_joins_the_certification_with_its_own_bound(run):
    add_certificates(run, bound="one_class")
    (plot,) = [plot for plot in plots_with(run, LOG) if len(drawn(plot, "curve")) == 2]
    assert "one-class" in plot.title and "bounds differ" not in plot.note


@pytest.mark.parametrize("text, norm", [(LOG.replace("3\t1\t-1", "3\t7\t-1"), "l2"), (LOG, "l1")])
def test_a_log_of_other_images_or_another_norm_gets_its_own_axes(run, text, norm):
    assert [len(drawn(plot, "curve")) for plot in plots_with(run, text, norm)] == [1, 1]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "cannot be read"),
        (HEADER, "no rows"),
        (LOG.replace("\t", ","), "separated by tabs"),
        (LOG.replace("0.8", "0,8"), "line 2: radius must be a number with a decimal point"),
        (LOG.replace("1.9", "inf"), "line 4: radius"),
        (LOG + "12\t1", "line 6: predict"),
        (LOG + LOG.removeprefix(HEADER), "line 6: this idx came before"),
        (LOG.replace("1.9\t0", "1.9\t1"), "line 4: correct disagrees"),
    ],
)
def test_a_damaged_log_is_refused_with_its_line(run, text, message):
    with pytest.raises(UserError, match=message):
        plots_with(run, text)

"""A run's results in its W&B run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from lit_crdp.report.content import Pictures, Plot, Table
from lit_crdp.report.results import Results
from lit_crdp.report.run import describe_run
from lit_crdp.report.tables import is_number, numbered_slugs, shown, unrounded
from lit_crdp.report.wandb_client import flat_key
from lit_crdp.runs import RunFolder

_FIGURES = (
    "accuracy",
    "noise_free_accuracy",
    "single_draw_accuracy",
    "certified_accuracy",
    "average_radius",
    "abstention_rate",
    "images",
    "norm",
    "bound",
)
_BOOKKEEPING = ("format_version", "table", "own_table")
MOST_TABLE_ROWS = 10_000  # W&B cuts longer tables without a word


def summary_values(folder: RunFolder) -> dict[str, Any]:
    """The run's own figures under its split, and each evaluation's under the name of its folder."""
    values: dict[str, Any] = {}
    if folder.finished:
        summary = folder.summary
        values |= _flat(f"{summary['split']}/", {key: summary.get(key) for key in _FIGURES})
        values |= {key: summary[key] for key in ("status", "reason") if key in summary}
    for evaluation in folder.evaluations():
        summary = {key: value for key, value in evaluation.summary.items() if key not in _BOOKKEEPING}
        summary |= {"seed": evaluation.settings.get("seed"), "doubts": " ".join(summary.get("doubts", ()))}
        values |= _flat(f"{evaluation.name}/", summary)
    return values


def _flat(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Single values only: intervals and other lists are in the tables. A radius is written 0_5."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(f"{prefix}{key}_", value)
        elif value not in (None, "") and not isinstance(value, list):
            yield flat_key(prefix + key), value


def _table(table: Table) -> wandb.Table:
    """A column holds one type: numbers if it can, else text."""
    table = unrounded(table)
    columns = {name: [row.get(name) for row in table.rows] for name in table.columns}
    for name, cells in columns.items():
        if not all(cell is None or is_number(cell) for cell in cells):
            columns[name] = list(map(shown, cells))
    return wandb.Table(columns=list(columns), data=list(zip(*columns.values(), strict=True)))


def _curves(plot: Plot) -> Any:
    xs, ys = [list(one.x) for one in plot.series], [list(one.y) for one in plot.series]
    labels = [one.label for one in plot.series]
    return wandb.plot.line_series(xs, ys, labels, title=plot.title, xname=plot.x_label)


def _strip(pictures: Pictures) -> wandb.Image:
    pixels = np.concatenate([np.concatenate(row, axis=2) for row in pictures.rows.values()], axis=1)
    pixels = np.moveaxis(pixels, 0, -1) if len(pixels) == 3 else pixels.mean(0)
    caption = "Rows: " + "; ".join(pictures.rows)
    return wandb.Image((255 * pixels.clip(0, 1)).round().astype(np.uint8), caption=caption)


def media_of(folder: RunFolder) -> dict[str, Any]:
    """Rows for single images stay in the run folder. Training curves are logged by epoch."""
    report = describe_run(Results(folder))
    media = {
        "curves": [(plot.title, _curves(plot)) for plot in report.blocks(Plot) if not plot.logged],
        "tables": [
            (one.title, _table(one)) for one in report.blocks(Table) if len(one.rows) <= MOST_TABLE_ROWS
        ],
        "images": [(pictures.title, _strip(pictures)) for pictures in report.blocks(Pictures)],
    }
    return {
        f"{kind}/{name}": value
        for kind, items in media.items()
        for name, (_, value) in zip(numbered_slugs(title for title, _ in items), items, strict=True)
    }


def log_media(run: wandb.Run, media: dict[str, Any], checkpoint: Path | None) -> None:
    """Online, this returns once W&B has the artifacts: they alone can be waited for before `finish`."""
    files = {key: getattr(value, "table", value) for key, value in media.items()}  # a curve holds a table
    artifacts = []
    if not run.offline:
        artifacts.append(wandb.Artifact(f"results-{run.id}", "results"))
        for key, file in files.items():
            artifacts[0].add(file, key)
    if checkpoint:
        artifacts.append(wandb.Artifact(f"model-{run.id}", "model"))
        artifacts[-1].add_file(str(checkpoint.resolve()), skip_cache=True, policy="immutable")  # no copies
    # Unbound, each table would become an artifact, which an offline log names by a path in the home folder.
    for key, file in files.items():
        file.bind_to_run(run, key, "summary")
    for artifact in artifacts:
        run.log_artifact(artifact)
    run.log(media)
    for artifact in [] if run.offline else artifacts:
        artifact.wait()

"""The fooling points of the least robust images, which every attack keeps and a curve's report shows."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lit_crdp.runs import Evaluation, atomic, write_examples

FILE = "nearest.npz"
_KEPT = 8
Pictures = dict[
    str, Any
]  # arrays with a row for each point: index, label, answer, distance, clean, adversarial


def keep(path: Path, fooled: Tensor, **columns: Tensor) -> None:
    """The nearest few of the rows that are `fooled`."""
    rows = fooled.nonzero().squeeze(1)
    rows = rows[columns["distance"][rows].argsort(stable=True)[:_KEPT]].cpu()
    _write(path, {name: column[rows].cpu().numpy() for name, column in columns.items()})


def merge(paths: Iterable[Path], path: Path) -> None:
    _write(path, _nearest(_read(paths)))


def show(curve: Evaluation, rows: pd.DataFrame, sources: Iterable[Evaluation] = ()) -> None:
    """Write the curve's examples: those of its own points and the sources' that its rows now describe."""
    paths = [path for one in (curve, *sources) if (path := one.path / FILE).exists()]
    if not paths:
        return
    pictures = _read(paths)
    current = rows.distance.reindex(pictures["index"]).to_numpy()
    matches = np.isclose(pictures["distance"], current, rtol=1e-4, atol=0).nonzero()[0]
    _, first = np.unique(pictures["index"][matches], return_index=True)
    write_examples(curve.path, **_nearest(_rows(pictures, matches[np.sort(first)])))


def _nearest(pictures: Pictures) -> Pictures:
    return _rows(pictures, pictures["distance"].argsort(kind="stable")[:_KEPT])


def _rows(pictures: Mapping[str, np.ndarray], rows: np.ndarray) -> Pictures:
    return {name: column[rows] for name, column in pictures.items()}


def _read(paths: Iterable[Path]) -> Pictures:
    parts = []
    for path in paths:
        with np.load(path) as stored:
            parts.append(dict(stored))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _write(path: Path, pictures: Pictures) -> None:
    with atomic(path) as file:
        np.savez_compressed(file, **pictures)

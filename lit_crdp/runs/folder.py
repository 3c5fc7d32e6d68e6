"""Where each file of a run lives."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock, Timeout

from lit_crdp.errors import UserError
from lit_crdp.runs.evaluation import ROW_FILES, Evaluation
from lit_crdp.runs.files import PARTIAL, fingerprint, read_json, read_table, write_json, write_text

_LOCK = ".lock"


class RunFolder:
    """A run's files. Reading them imports and executes nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_path = self.path / "config.yaml"
        self.metrics_path = self.path / "metrics.csv"
        self.last_checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = self.path / "checkpoints" / "best.ckpt"
        self.inputs_path = self.path / "inputs.json"
        self.training_path = self.path / "training.json"
        self.summary_path = self.path / "summary.json"
        self.report_path = self.path / "report.html"

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def config(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.yaml.")
        try:
            return yaml.safe_load(self.config_path.read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{self.config_path} is damaged.") from error

    @property
    def trained(self) -> bool:
        return self.training_path.exists()

    @property
    def training(self) -> dict[str, Any]:
        """What training found out: the input's shape, the classes and the best epoch."""
        if not self.trained:
            raise UserError(f"{self.path} has not finished training. Repeat its fit command to resume it.")
        return read_json(self.training_path)

    @property
    def finished(self) -> bool:
        return self.summary_path.exists()

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self.summary_path)

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each finished epoch."""
        return read_table(self.metrics_path) if self.metrics_path.exists() else pd.DataFrame({"epoch": []})

    def evaluations(self, kind: str | None = None) -> list[Evaluation]:
        """The finished evaluations, by name."""
        found = [Evaluation(path.parent) for path in sorted(self.path.glob("evaluations/*/summary.json"))]
        return [evaluation for evaluation in found if evaluation.kind in ([kind] if kind else ROW_FILES)]

    def evaluation(self, kind: str, settings: Mapping[str, Any]) -> Evaluation:
        """The folder for these settings, so that the same command finds its earlier work."""
        evaluation = Evaluation(
            self.path / "evaluations" / f"{kind}-{settings['split']}-{fingerprint(settings)}"
        )
        if not (evaluation.path / "settings.json").exists():
            write_json(evaluation.path / "settings.json", settings)
        return evaluation

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Be the only writer. The operating system frees the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=wait)
        except Timeout:
            raise UserError(f"Another process is writing to {self.path}.") from None
        with lock:
            yield

    def claim(self, config: Mapping[str, Any]) -> None:
        """Make this the folder of `config`, unless it holds other files. Call it with the lock held."""
        if not self.config_path.exists():
            if any(path.name != _LOCK and path.suffix != PARTIAL for path in self.path.iterdir()):
                raise UserError(f"{self.path} holds other files. Choose an empty or new --run_dir.")
            write_text(self.config_path, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))
        for leftover in self.path.rglob(f".*{PARTIAL}"):
            leftover.unlink()

"""A reproduction's folder: its runs, and which evaluation answers each question."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_crdp.errors import UserError
from lit_crdp.reproduction.questions import Question
from lit_crdp.runs import Evaluation, RunFolder, read_json, write_json


@dataclass(frozen=True)
class Answer:
    """Without an evaluation, `failure` says what became of the run: it collapsed or diverged."""

    run: RunFolder
    evaluation: Evaluation | None
    failure: str | None


class ReproductionFolder:
    """`reproduction.json` only points at evaluations, so that each figure has one home."""

    def __init__(self, path: Path) -> None:
        self.path, self._index_path = path, path / "reproduction.json"
        self.report_path, self.exports_path = path / "report.html", path / "exports"

    @property
    def _index(self) -> dict[str, Any]:
        return read_json(self._index_path) if self._index_path.exists() else {"settings": {}, "answers": {}}

    @property
    def settings(self) -> dict[str, str]:
        return self._index["settings"]

    def check(self, settings: dict[str, str]) -> None:
        """One folder never mixes two scales, or two copies of a data set."""
        for name, stored in self.settings.items():
            if settings.get(name, stored) != stored:
                raise UserError(
                    f"{self.path} holds a reproduction with {name} = {stored}, not {settings[name]}. "
                    "Choose another --output."
                )

    def claim(self, settings: dict[str, str]) -> None:
        """Call it with the lock held."""
        self.check(settings)
        if not self._index_path.exists() and any(self.path.glob("[!.]*")):
            raise UserError(f"{self.path} holds other files. Choose an empty or new --output.")
        write_json(self._index_path, self._index | {"settings": self.settings | settings})

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    @property
    def finished_runs(self) -> list[RunFolder]:
        return [RunFolder(path.parent) for path in sorted(self.path.glob("runs/*/summary.json"))]

    def answer(self, question: Question) -> Answer | None:
        entry = self._index["answers"].get(str(question))
        if entry is None:
            return None
        run = self.run(entry["run"])
        evaluation = entry["evaluation"] and Evaluation(run.path / "evaluations" / entry["evaluation"])
        # Deleting a run folder asks its questions again.
        return Answer(run, evaluation, entry["failure"]) if (evaluation or run).path.exists() else None

    def record(self, question: Question, answer: Answer) -> None:
        index, evaluation = self._index, answer.evaluation and answer.evaluation.name
        entry = {"run": answer.run.name, "evaluation": evaluation, "failure": answer.failure}
        write_json(self._index_path, index | {"answers": index["answers"] | {str(question): entry}})

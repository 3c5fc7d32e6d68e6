"""A sweep on the terminal: a line for each trial as it ends, and the chosen trials at the close."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from lit_crdp.callbacks.progress import progress_bar
from lit_crdp.experiment.terminal import print_table
from lit_crdp.report import describe
from lit_crdp.report.objectives import ObjectiveColumn
from lit_crdp.report.tables import shown
from lit_crdp.report.wandb_client import RUN_RECORD
from lit_crdp.report.wandb_preferences import preferences
from lit_crdp.runs import SweepFolder, read_json
from lit_crdp.sweep.outcome import result_of
from lit_crdp.sweep.plan import Plan
from lit_crdp.sweep.results import mean_and_spread
from lit_crdp.sweep.rules import share_spent
from lit_crdp.sweep.search import Watcher

log = logging.getLogger(__name__)


@contextmanager
def live_progress(plan: Plan, workers: str) -> Iterator[Watcher]:
    """Yields a function to call with all trials, as often as one likes."""
    seen: dict[int, TrialState] = {}
    advance, shown = None, 0.0

    def watch(trials: Sequence[FrozenTrial]) -> None:
        nonlocal advance, shown
        if advance is None:
            seen.update({trial.number: trial.state for trial in trials})
            shown = 1000 * share_spent(plan, trials)
            log.info("Sweep %s. Workers: %s", plan.name, workers)
            advance = stack.enter_context(progress_bar("Sweeping", 1000, shown))
        for trial in trials:
            if trial.state.is_finished() and seen.get(trial.number) != trial.state:
                seen[trial.number] = trial.state
                log.info("%s", _line(plan, trial))
        if step := 1000 * share_spent(plan, trials) - shown:
            shown += step
            advance(step)

    with ExitStack() as stack:
        yield watch


def _line(plan: Plan, trial: FrozenTrial) -> str:
    result = result_of(trial)
    means, spreads = mean_and_spread(plan, result.get("scores", []))
    ending = ", ".join(f"{name} {_figure(means[name], spreads[name])}" for name in means)
    if trial.state != TrialState.COMPLETE:
        state = "pruned" if trial.state == TrialState.PRUNED else "failed"
        ending = ". ".join(filter(None, [state, result.get("reason")]))
    return f"Trial {trial.number} ({_settings(trial.params)}): {ending}"


def _settings(point: Mapping[str, Any]) -> str:
    values = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in point.items()}
    return ", ".join(f"{key.partition('.')[2] or key} {value}" for key, value in values.items())


def _figure(mean: float | None, spread: float | None = None) -> str:
    return "" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")


def print_results(folder: SweepFolder) -> None:
    record, trials = folder.record, folder.trials
    rows = []
    for chosen in record["chosen"]:
        for place, one in enumerate(map(ObjectiveColumn.of, record["objectives"])):
            validation = one.cell(chosen["validation"][one.column])
            test = one.cell(chosen["test"][one.column], chosen["test_spread"][one.column])
            name = "" if place else chosen["method"] or str(chosen["number"])
            rows.append([name, one.label, shown(validation), shown(test)])
    again = f"To train it again: {shlex.join(['lit-crdp', 'fit', '--config', str(folder.best_path)])}"
    notes = [
        *(text.text for text in describe([folder.path]).verdict),
        f"Table: {folder.methods_path}" if record.get("methods") else again,
        f"Report: {folder.report_path}",
    ]
    tracked = (read_json(path) for path in folder.path.glob(f"trials/*/{RUN_RECORD}"))
    if any(run["mode"] == "offline" for run in tracked) and preferences().mode != "offline":
        notes.append(f"To upload to W&B: {shlex.join(['lit-crdp', 'sync', str(folder.path)])}")
    counts = ", ".join(f"{count:,} {state}" for state, count in trials.state.value_counts().items())
    print_table(
        f"Chosen from {len(trials):,} trials ({counts})",
        ["Method" if record.get("methods") else "Trial", "", "Validation", "Test"],
        rows,
        notes,
    )

"""A whole sweep: check it, search, choose trials and test them, and write the results."""

from pathlib import Path

from lit_crdp.cluster.gpus import gpu_names
from lit_crdp.report import write_report
from lit_crdp.runs import SweepFolder, write_json
from lit_crdp.sweep.checks import check_trials
from lit_crdp.sweep.conclusion import Conclusion
from lit_crdp.sweep.devices import worker_environments
from lit_crdp.sweep.plan import Plan
from lit_crdp.sweep.results import method_table, pareto_front, trial_table
from lit_crdp.sweep.search import folder_lock, search
from lit_crdp.sweep.terminal import live_progress
from lit_crdp.sweep.trials import FitTrials


def run_sweep(plan: Plan, path: Path, workers: int | None = None, workers_per_gpu: int = 1) -> SweepFolder:
    """Start, resume or join the sweep in `path`, and see it to its end."""
    folder = SweepFolder(path)
    gpus = [] if plan.base["trainer"]["accelerator"] == "cpu" else gpu_names()
    environments, trials = worker_environments(gpus, workers, workers_per_gpu), FitTrials(plan, folder)
    plan.inputs = check_trials(trials, len(gpus))
    with live_progress(plan, f"{len(environments)} on {f'{len(gpus)} GPUs' if gpus else 'the CPU'}") as watch:
        finished = search(plan, folder, trials, environments, watch)
    # Of several machines, the first does this and the others find it done.
    with folder_lock(folder):
        front = [trial.number for trial in pareto_front(plan, finished)]
        chosen = Conclusion(trials, finished).chosen(front)
        if plan.methods:
            folder.write_methods(method_table(plan, chosen))
        table = folder.write_trials(trial_table(plan, finished))
        write_json(folder.record_path, folder.record | {"front": front, "chosen": chosen, "table": table})
        write_report([folder.path])
    return folder

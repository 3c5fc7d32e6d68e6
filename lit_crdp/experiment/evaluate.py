"""The whole of `evaluate`: a run of no epochs for each noise scale, attacked with and without the noise."""

from pathlib import Path
from typing import Any

from lit_crdp.experiment.attack import AttackPlan, attack_run, plan_attacks
from lit_crdp.experiment.bare import attack_bare
from lit_crdp.experiment.config import Config, run_name
from lit_crdp.experiment.estimate import announce_time
from lit_crdp.experiment.fit import fitted_run
from lit_crdp.experiment.hardware import asked_layout, take_devices
from lit_crdp.experiment.join import join_results
from lit_crdp.experiment.pooling import pool_attacks
from lit_crdp.experiment.reading import Settings
from lit_crdp.experiment.request import Request
from lit_crdp.experiment.run import Run
from lit_crdp.experiment.sync import log_new_results
from lit_crdp.report import write_report
from lit_crdp.runs import RunFolder


def evaluate(request: Request, overrides: Settings = ()) -> dict[str, Any] | None:
    """The first scale's summary, with those of all `scales` and of all attacks. None on further ranks.

    The quick parts come first, and the report is written after each, so that it can be read meanwhile.
    """
    take_devices({"accelerator": request.accelerator} | asked_layout(request.devices))
    configs = request.configs(overrides)
    main = RunFolder(request.run_dir or Path("runs", run_name("evaluate", configs[0])))
    folders = [main, *(main.at_scale(_scale(config)) for config in configs[1:])]
    runs: list[Run] = []

    def announce(run: Run) -> None:
        if run.is_main and not runs:
            announce_time(run, request, len(configs))

    for config, folder in zip(configs, folders, strict=True):
        runs.append(fitted_run(config, folder, announce))
    bare_attacks: list[dict[str, Any]] = []
    attacks: list[list[dict[str, Any]]] = [[] for _ in runs]
    if request.attack != "none":
        bare_attacks = _attack_bare(runs[0], request)
        attacks = [_attack_vote(run, request) for run in runs]
    if not runs[0].is_main:
        return None
    with main.locked():
        write_report([main.path])
    for folder in folders:
        with folder.locked():
            log_new_results(folder)
    scales = [
        run.folder.summary | {"attacks": found, "run_dir": str(run.folder.path)}
        for run, found in zip(runs, attacks, strict=True)
    ]
    return scales[0] | {"bare_attacks": bare_attacks, "scales": scales, "report": str(main.report_path)}


def _scale(config: Config) -> float:
    return config["model"]["init_args"]["noise"]["scale"]


def _attack_bare(run: Run, request: Request) -> list[dict[str, Any]]:
    plan = run.setup.certification
    plans = [AttackPlan(request.norm, radius, request.attack) for radius in plan.radii or () if radius]
    with run.locked():
        found = [attack_bare(run, one, plan.images) for one in plans]
        if not run.is_main:
            return []
        pool_attacks(run.folder)
        write_report([run.folder.path])
    return [evaluation.summary for evaluation in found]


def _attack_vote(run: Run, request: Request) -> list[dict[str, Any]]:
    if run.folder.summary["status"] == "collapsed":
        return []
    images = min(request.attack_images, request.images)
    with run.locked():
        found = [attack_run(run, plan, images=images) for plan in plan_attacks(run, attack=request.attack)]
        if not run.is_main:
            return []
        join_results(run.folder, *found)
        write_report([run.folder.path])
    return [evaluation.summary for evaluation in found]

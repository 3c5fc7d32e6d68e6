"""The report on a sweep."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lit_crdp.report.content import (
    Block,
    Code,
    Highlight,
    Parallel,
    Plot,
    Report,
    Section,
    Series,
    Table,
    Text,
)
from lit_crdp.report.curves import Entry, radius_plots
from lit_crdp.report.effects import Objective, effects, importances, parallel
from lit_crdp.report.measures import Certified
from lit_crdp.report.tables import shown
from lit_crdp.report.trials import Sweep
from lit_crdp.runs import SweepFolder

BEST_TRIALS, MOST_CURVES = 10, 6
STATES = {
    "COMPLETE": "complete",
    "PRUNED": "pruned",
    "FAIL": "failed",
    "RUNNING": "running",
    "WAITING": "waiting",
}


def describe_sweep(folder: SweepFolder, logs: Mapping[str, Certified] = {}) -> Report:
    sweep = Sweep(folder)
    states = sweep.trials["state"].value_counts()
    counts = ", ".join(f"{states[state]:,} {word}" for state, word in STATES.items() if state in states)
    seeds = len(sweep.record["seeds"])
    subtitle = f"Sweep · {sweep.record['sampler']} sampler · {seeds} seed{'s' * (seeds > 1)} for each trial"
    sections = [Section("Chosen trials", list(_chosen(sweep, logs)))]
    if len(sweep.complete):
        found = sweep.parameters(), sweep.objectives, sweep.complete
        plots = [
            plot for objective in sweep.objectives for plot in effects(found[0], objective, sweep.complete)
        ]
        note = "On validation images. The best of many trials is flattered by its luck there."
        best = Table("Best trials", sweep.rows(sweep.complete.head(BEST_TRIALS)), note)
        sections += [
            Section("Search", [*_fronts(sweep), importances(*found), _logged(parallel(*found), sweep), best]),
            Section("Effect of each parameter", plots),
        ]
    sections += [Section("Failures", list(_failures(sweep))), Section("All trials", list(_all_trials(sweep)))]
    highlights = [*_highlights(sweep), Highlight("Trials", f"{len(sweep.trials):,}", counts)]
    runs, tracked = [run.folder for run in sweep.chosen_runs()], sorted(folder.path.glob("trials/*"))
    return Report(sweep.record["name"], subtitle, [_verdict(sweep)], highlights, sections, runs, tracked)


def _logged(chart: Parallel, sweep: Sweep) -> Parallel:
    """A sweep file may leave out `init_args`, which the logged config has."""

    def path(key: str) -> str:
        node, parts = sweep.record["base"], []
        for part in key.split("."):
            if part not in node and "init_args" in node:
                node, parts = node["init_args"], [*parts, "init_args"]
            node, parts = node.get(part) if isinstance(node.get(part), dict) else {}, [*parts, part]
        return ".".join(parts)

    summary_keys = [objective.column.replace(".", "_") for objective in sweep.objectives]
    return replace(chart, config_keys=list(map(path, sweep.labels)), summary_keys=summary_keys)


def _figure(objective: Objective, value: float | None) -> str:
    return shown(objective.cell(value)) or "unknown"


def _verdict(sweep: Sweep) -> Text:
    if sweep.complete.empty:
        return Text("No trial has completed, so there is nothing to choose from.", warning=True)
    if not sweep.chosen:
        return Text(
            "This sweep has not finished: its figures are from validation images alone.", warning=True
        )
    best, first = sweep.chosen[0], sweep.objectives[0]
    trial = sweep.trials.set_index("number").loc[best["number"]]
    settings = [
        f"{key} {shown(value)}" for key, value in sweep.settings_of(trial).items() if value is not None
    ]
    front = len(sweep.record["front"])
    others = f" It is one of {front} trials on the Pareto front." * (len(sweep.objectives) > 1 and front > 1)
    return Text(
        f"Trial {best['number']} did best on validation images, with {', '.join(settings)}. {first.label} on "
        f"the test images is {_figure(first, best['test'].get(first.column))}.{others}"
    )


def _highlights(sweep: Sweep) -> Iterator[Highlight]:
    for best in sweep.chosen[:1]:
        for objective in sweep.objectives:
            test, validation = (
                _figure(objective, best[key].get(objective.column)) for key in ("test", "validation")
            )
            yield Highlight(objective.label, test, f"on test images; {validation} on validation")


def _chosen(sweep: Sweep, logs: Mapping[str, Certified]) -> Iterator[Block]:
    if not sweep.chosen:
        return
    trials, rows = sweep.trials.set_index("number"), []
    for trial in sweep.chosen:
        row = {"Trial": str(trial["number"]), **sweep.settings_of(trials.loc[trial["number"]])}
        for one in sweep.objectives:
            row[one.label] = one.cell(trial["test"].get(one.column))
            row[f"{one.label}, spread"] = one.cell((trial.get("test_spread") or {}).get(one.column))
        rows.append(row | {"Config": trial["config"]})
    yield Table("Chosen trials on the test images", rows, "Chosen on validation images, then tested once.")
    tested = [
        (run, one) for run in sweep.chosen_runs() for one in run.certified if one.claim.data.split == "test"
    ]
    curves = [
        Entry(f"Model of {run.name} ({certified.detail})", certified, colour)
        for colour, (run, certified) in enumerate(tested[:MOST_CURVES])
    ]
    yield from radius_plots(curves, logs=logs, envelope=True)
    yield Text("To train the best model again, from the folder that holds the sweep:")
    config = f"./{sweep.folder.path.resolve().name}/{sweep.folder.best_path.name}"
    yield Code(shlex.join(["python", "-m", "lit_crdp", "fit", "--config", config]))


def _fronts(sweep: Sweep) -> Iterator[Plot]:
    """The first objective against each other one; alone, against the trial's number."""
    trials, (first, *others) = sweep.complete, sweep.objectives
    if not others:
        trials = trials.sort_values("number")
        numbers, scores = trials["number"].to_numpy(), trials[first.column]
        best = scores.cummax() if first.maximize else scores.cummin()
        series = [
            Series("Trials", numbers, scores, "cloud"),
            Series("Best so far", numbers, best, "steps", 1),
        ]
        yield Plot("Progress on validation images", "Trial", first.label, series, percent=first.is_share)
    on_front = trials["number"].isin(sweep.record.get("front") or [])
    for other in others:
        series = [
            Series(label, part[other.column], part[first.column], style, colour)
            for label, part, style, colour in (
                ("Other trials", trials[~on_front], "cloud", None),
                ("Pareto front", trials[on_front], "points", 1),
            )
            if len(part)
        ]
        title = "Pareto front on validation images"
        yield Plot(title, other.label, first.label, series, percent=first.is_share, percent_x=other.is_share)


def _failures(sweep: Sweep) -> Iterator[Table]:
    failed = sweep.trials[sweep.trials["state"] == "FAIL"]
    rows = [
        {"Trial": str(trial["number"]), **sweep.settings_of(trial), "Reason": trial["reason"]}
        for trial in failed.fillna({"reason": "unknown"}).to_dict("records")
    ]
    if rows:
        yield Table("Failed trials", rows)


def _all_trials(sweep: Sweep) -> Iterator[Table]:
    states = sweep.trials["state"].map(STATES)
    if rows := [row | {"State": state} for row, state in zip(sweep.rows(sweep.trials), states, strict=True)]:
        yield Table("Every trial, on validation images", rows, folded=True)

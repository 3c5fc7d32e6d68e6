"""From the folders that a user names to a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

from pandas.errors import EmptyDataError, ParserError

from lit_crdp.errors import UserError, check_choice
from lit_crdp.report.comparison import describe_comparison
from lit_crdp.report.content import Report, Section
from lit_crdp.report.results import Results
from lit_crdp.report.run import describe_run
from lit_crdp.report.smoothing_logs import read_log
from lit_crdp.report.sweep import describe_sweep
from lit_crdp.report.trials import Sweep
from lit_crdp.runs import RunFolder, SweepFolder

MOST_FOLDERS = 50
Paths = Sequence[str | Path]


def distinct_names(paths: Paths) -> dict[Path, str]:
    """Each path once, with the shortest ending that no other path has."""
    whole = list(dict.fromkeys(Path(path).resolve() for path in paths))

    def name(path: Path) -> str:
        endings = (path.parts[-length:] for length in range(1, len(path.parts) + 1))
        others = [other.parts for other in whole if other != path]
        return str(Path(*next(end for end in endings if all(other[-len(end) :] != end for other in others))))

    # Names head columns beside these two.
    return {path: f"./{name(path)}" if name(path) in ("Measure", "Setting") else name(path) for path in whole}


def describe(paths: Paths, baselines: Paths = (), baseline_norm: str = "l2") -> Report:
    """The content of a report on runs and sweeps, with outside certification logs as `baselines`."""
    if not 0 < len(paths) <= MOST_FOLDERS:
        raise UserError(f"A report takes 1 to {MOST_FOLDERS} folders, not {len(paths)}.")
    norm = check_choice("baseline_norm", baseline_norm, ("l1", "l2", "linf"))
    for path in paths:
        if not (SweepFolder(path).exists or RunFolder(path).config_path.is_file()):
            raise UserError(f"{path} is not a run or sweep folder: it has no config.yaml or sweep.json.")
    try:
        return _describe(distinct_names(paths), distinct_names(baselines), norm)
    except (
        KeyError,
        AttributeError,
        TypeError,
        FileNotFoundError,
        EmptyDataError,
        ParserError,
        BadZipFile,
    ) as error:
        raise UserError(
            f"A file in {', '.join(map(str, paths))} is damaged or missing: {error!r}."
        ) from error


def _describe(folders: dict[Path, str], baselines: dict[Path, str], norm: str) -> Report:
    sweeps = {name: SweepFolder(path) for path, name in folders.items() if SweepFolder(path).exists}
    runs = []
    for path, name in folders.items():
        if name in sweeps:  # among other folders, its best model stands for it
            sweep = Sweep(sweeps[name])
            runs += [sweep.results_of(best, name) for best in sweep.chosen[:1]]
        else:
            runs.append(Results(RunFolder(path), name))
    known = [certified for run in runs for certified in run.certified]
    logs = {name: read_log(path, norm, known) for path, name in baselines.items()}
    if len(folders) == 1:
        return describe_sweep(next(iter(sweeps.values())), logs) if sweeps else describe_run(runs[0], logs)
    report = describe_comparison(runs, logs)
    for name, folder in sweeps.items():
        part = describe_sweep(folder)
        sections = [replace(section, title=f"{name}: {section.title}") for section in part.sections]
        report.tracked = [*report.tracked, *part.tracked]
        report.sections = [*report.sections, Section(name, part.verdict), *sections]
    return report

"""Try the corners of a sweep's space, so that its mistakes show before the first trial."""

import itertools
import random

from lit_crdp.certification import check_certifiable
from lit_crdp.errors import UserError, check_choice
from lit_crdp.experiment.config import Config
from lit_crdp.experiment.trainers import new_trainer
from lit_crdp.experiment.training import logged_figures, prepare
from lit_crdp.sweep.scoring import certification_for
from lit_crdp.sweep.space import Parameter, Point, label, point_of, points_of
from lit_crdp.sweep.trials import FitTrials

_MOST_CORNERS, _MOST_FOR_PAIRS = 2000, 60


def check_trials(trials: FitTrials, gpus: int) -> None:
    for point in corners(trials.plan.parameters):
        try:
            _check(trials, trials.configs(point)[0], gpus)
        except UserError as error:
            settings = ", ".join(f"{key} = {label(value)}" for key, value in point.items())
            raise UserError(f"{error} The sweep reaches this with {settings}.") from error


def corners(parameters: list[Parameter]) -> list[Point]:
    """A few points that hold each choice and each end of a range, and as far as they go each pair of them."""
    points = list(itertools.islice(points_of(parameters, Parameter.ends), _MOST_CORNERS))
    generator = random.Random(0)
    if len(points) == _MOST_CORNERS:
        points = [point_of(parameters, lambda one: generator.choice(one.ends())) for _ in points]
    generator.shuffle(points)
    chosen: list[Point] = []
    seen: set[tuple[str, str]] = set()
    for point in points:
        settings = [repr(setting) for setting in point.items()]
        pairs = set(itertools.combinations_with_replacement(settings, 2))
        wanted = pairs if len(chosen) < _MOST_FOR_PAIRS else set(zip(settings, settings, strict=True))
        if not wanted <= seen:
            chosen.append(point)
            seen |= pairs
    return chosen


def _check(trials: FitTrials, config: Config, gpus: int) -> None:
    plan, setup = trials.plan, trials.setup(config)
    if (setup.trainer["devices"], setup.trainer["num_nodes"]) != (1, 1):
        raise UserError("Each trial runs on one device: set trainer.devices and trainer.num_nodes to 1.")
    new_trainer(setup.trainer | ({"accelerator": "cpu"} if gpus else {}))  # the GPUs are for the workers
    run = prepare(setup, trials.folder_of(config))
    example, _ = setup.data.split("validation").batch(slice(1))
    for objective in plan.objectives:
        if objective.is_certified:
            check_certifiable(run.classifier, example, certification_for(run, objective, plan.objectives))
    if plan.pruning:
        plan.pruning.metric = check_choice("pruning.metric", plan.pruning.metric, logged_figures(setup))

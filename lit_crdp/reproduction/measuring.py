"""Answer a question: fit its run, unless that is there already, and evaluate it."""

import logging
from contextlib import suppress
from functools import lru_cache

from lit_crdp.errors import Collapsed, NonFiniteOutput
from lit_crdp.experiment.attack import AttackPlan, attack_run
from lit_crdp.experiment.config import Config, instantiate, resolve_settings
from lit_crdp.experiment.fit import fit
from lit_crdp.experiment.run import open_run
from lit_crdp.experiment.training import prepare
from lit_crdp.report import write_report
from lit_crdp.reproduction.folder import Answer, ReproductionFolder
from lit_crdp.reproduction.questions import STATED_RADIUS, Cell, Curve, Question, Transfer, in_pixels
from lit_crdp.reproduction.recipes import Recipe, Recipes, paper_attack
from lit_crdp.reproduction.transfer import transfer_run
from lit_crdp.runs import Evaluation, RunFolder

log = logging.getLogger(__name__)


def plan_of(cell: Cell) -> AttackPlan:
    """The paper's attack keeps its step at every radius. APGD alone gets as many steps as the paper's."""
    attack = paper_attack(cell.data)
    efforts = {
        "paper": {"step_size": in_pixels(attack["step_size"], cell.units, cell.data)},
        "apgd-ce": {"steps": attack["steps"]},
    }
    radius = in_pixels(cell.radius, cell.units, cell.data)
    return AttackPlan(attack["norm"], radius, cell.attack, effort=efforts.get(cell.attack, {}))


class Laboratory:
    def __init__(self, recipes: Recipes, folder: ReproductionFolder) -> None:
        self._recipes, self._folder = recipes, folder
        self._open = lru_cache(1)(lambda path: open_run(path, hardware={"accelerator": recipes.accelerator}))

    def check(self, data: str) -> None:
        """Load a data set and its network, so that a missing file shows before hours of other work."""
        recipe = self._recipes.undefended(data)
        prepare(instantiate(self._config(recipe)), self._folder.run(recipe.name))

    def answer(self, question: Question) -> Answer:
        recipe = self._recipes.answering(question)
        folder = self._folder.run(recipe.name)
        try:
            self._fit(recipe)
            if folder.summary["status"] == "collapsed":
                return Answer(folder, None, "collapsed")
            return Answer(folder, self._evaluate(question, folder), None)
        except NonFiniteOutput as error:
            log.warning("%s diverged: %s", recipe.name, error)
            folder.path.mkdir(exist_ok=True)  # an ensemble has none if a member diverged
            return Answer(folder, None, "diverged")

    def _fit(self, recipe: Recipe) -> None:
        """A collapsed member still joins its ensemble: the paper's recipe made it."""
        folder = self._folder.run(recipe.name)
        if not folder.finished:
            for member in recipe.members:
                self._fit(member)
            log.info("Fitting %s", recipe.name)
            with suppress(Collapsed):
                fit(self._config(recipe), folder.path)

    def _config(self, recipe: Recipe) -> Config:
        runs = [str(self._folder.run(member.name).path) for member in recipe.members]
        changes = recipe.changes | ({"model.runs": runs} if runs else {})
        return resolve_settings([("config", recipe.preset), *changes.items()])

    def _evaluate(self, question: Question, folder: RunFolder) -> Evaluation:
        if isinstance(question, Curve):
            return Evaluation(folder.path / "evaluations" / folder.summary["evaluation"])
        run, images = self._open(folder.path), self._recipes.scale.questions[question]
        with run.locked():
            if isinstance(question, Transfer):
                cell = Cell("mnist", "ensemble", STATED_RADIUS["mnist"], question.units, "paper")
                return transfer_run(run, plan_of(cell), images)
            evaluation = attack_run(run, plan_of(question), images=images)
            write_report([folder.path])
        return evaluation

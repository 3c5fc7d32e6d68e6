import math

import pytest

from lit_crdp.experiment.config import resolve
from lit_crdp.reproduction import published
from lit_crdp.reproduction.measuring import plan_of
from lit_crdp.reproduction.questions import RADII, Cell, Curve, Transfer
from lit_crdp.reproduction.recipes import Recipes
from lit_crdp.reproduction.scales import FULL, REDUCED


@pytest.mark.parametrize(
    ("preset", "radius", "step_size", "epochs", "monitor"),
    [
        ("paper-mnist-laplace", 0.3, 2 / 255, 10, "last"),
        ("paper-cifar10-ensemble", 0.1, 17 / 255, 200, "val_loss"),
    ],
)
def test_presets_use_none_of_the_defaults_that_the_paper_lacks(preset, radius, step_size, epochs, monitor):
    config = resolve(["--config", preset])
    model = config["model"]["init_args"]
    attack = {"radius": radius, "steps": 40, "step_size": step_size, "random_start": False}
    assert attack.items() <= model["attack"].items()
    adam = {"learning_rate": 0.001, "weight_decay": 0, "schedule": "constant", "warmup": 0}
    assert adam.items() <= model["optimizer"].items()
    assert (config["trainer"]["max_epochs"], config["selection"]["monitor"]) == (epochs, monitor)
    assert not (model["noise"] or {}).get("clamp")


def test_the_full_scale_asks_for_every_published_cell_under_both_attacks():
    for (data, model), conditions in published.ACCURACIES.items():
        assert {len(figures) for figures in conditions.values()} <= {len(RADII[data, model])}
        for radius in RADII[data, model]:
            assert Cell(data, model, radius, "normalised", "paper") in FULL.questions
            assert Cell(data, model, radius, "pixel", "standard") in FULL.questions


def test_normalised_units_shrink_the_radius_and_the_step_alike():
    plan = plan_of(Cell("mnist", "undefended", 0.3, "normalised", "paper"))
    assert (plan.radius, plan.effort["step_size"]) == pytest.approx((0.09243, 0.0024165), rel=1e-4)
    plan = plan_of(Cell("cifar10", "undefended", 0.01, "pixel", "paper"))
    assert (plan.radius, plan.effort["step_size"]) == (0.01, 17 / 255)


def test_curves_follow_the_papers_calibration():
    assert Curve(6, 1.0, "pixel", "input").noise.scale == 2
    assert Curve(9, 1.0, "normalised", "input").noise.scale == pytest.approx(
        0.3081 * math.sqrt(2 * math.log(25))
    )


@pytest.mark.parametrize("scale", [FULL, REDUCED], ids=lambda scale: scale.name)
def test_recipes_have_one_name_exactly_where_they_are_the_same(scale):
    recipes = [Recipes(scale).answering(question) for question in scale.questions]
    recipes += [member for recipe in recipes for member in recipe.members]
    named = {recipe.name: recipe for recipe in recipes}
    assert all(recipe == named[recipe.name] for recipe in recipes)
    assert len({repr((one.preset, one.changes, one.members)) for one in named.values()}) == len(named)
    assert len(set(map(str, scale.questions))) == len(scale.questions)


def test_the_ensemble_is_the_papers_and_holds_the_single_models():
    recipes = Recipes(FULL)
    members = recipes.answering(Transfer("pixel")).members
    assert [member.changes.get("model.adversarial_ratio", 0) for member in members] == [1, 1, 0.5, 0.3, 0]
    assert len({member.name for member in members}) == 5
    assert recipes.answering(Cell("mnist", "adversarial", 0.3, "pixel", "paper")) in members
    assert recipes.answering(Cell("mnist", "undefended", 0.1, "normalised", "paper")) in members


def test_only_the_full_scale_trains_at_each_radius_with_every_step():
    cell = Cell("mnist", "adversarial", 0.5, "pixel", "paper")
    full, reduced = (Recipes(scale).answering(cell).changes for scale in (FULL, REDUCED))
    keys = [f"model.attack.{name}" for name in ("radius", "steps", "step_size")]
    assert [full[key] for key in keys] == pytest.approx([0.5, 40, 2 / 255])
    assert [reduced[key] for key in keys] == pytest.approx([0.3, 5, 16 / 255])

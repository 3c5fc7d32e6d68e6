"""Attack a trained run: an upper bound on its robust accuracy."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

from lit_crdp.cli import options
from lit_crdp.errors import UserError
from lit_crdp.imports import importing

SUITE_HELP = (
    "standard (the default) or thorough; paper or partial, the CRDP paper's weaker PGD; or one of fgsm, pgd, "
    "apgd-ce, apgd-dlr, funnel, boundary, square, spsa, lattice-climber; or the import path of your own"
)
_EFFORT = ("steps", "step_size", "restarts")
_ONE_RADIUS = ("attack", "share", "precision", *_EFFORT)
_PASSED_ON = (
    "attack",
    "share",
    "draws",
    "precision",
    "target",
    "samples",
    "vote_threshold",
    "positive_class",
    "scores",
)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_images(parser)
    options.add_fail_under(parser, "attacked", _accuracy_by_radius)
    add = parser.add_argument_group("attack").add_argument
    add("--norm", help="l1, l2 or linf (default: that of the certificates, or else of training)")
    add(
        "--radius",
        "--radii",
        type=options.number,
        nargs="+",
        help="in pixel units, such as 8/255; one or more",
    )
    add(
        "--curve",
        action="store_true",
        help="find each image's nearest fooling point, which gives the accuracy at every radius",
    )
    add("--attack", help=SUITE_HELP)
    add("--share", type=options.number, help="attack only this share of the images (partial: 0.3)")
    add("--steps", type=options.count, help="for a single attack")
    add("--step_size", type=options.number, help="for pgd, paper and partial")
    add("--restarts", type=options.count, help="for pgd and apgd")
    add("--precision", help="of the gradients: auto, float32 or bfloat16")
    add = parser.add_argument_group("randomized classifiers").add_argument
    add("--target", type=str.lower, choices=("vote", "draw"), help="default: vote if certifiable, else draw")
    add("--draws", type=options.count, help="draws that each gradient averages (default: 8)")
    add("--samples", type=options.count, help="fresh draws that judge each result (default: 1000)")
    add("--vote_threshold", type=options.number, help="default: that of the certificates")
    add("--positive_class", type=options.count, help="makes the threshold the binary rule, for this class")
    add("--scores", help="hard, or soft for the expected softmax")


def _accuracy_by_radius(result: Mapping[str, Any]) -> Mapping[Any, float]:
    if result["attack"] == "curve":
        return result["robust_accuracy"]
    return {attack["radius"]: attack["robust_accuracy"] for attack in result["attacks"]}


def run(arguments: Namespace) -> dict[str, Any] | None:
    with importing():
        from lit_crdp.experiment.attack import attack_run, plan_attacks
        from lit_crdp.experiment.curve import curve_run, plan_curve
        from lit_crdp.experiment.join import join_results
        from lit_crdp.experiment.terminal import print_attack, print_curve

    opened, given = options.opened_run(arguments), vars(arguments)
    effort = {name: given[name] for name in _EFFORT if given[name] is not None}
    passed_on = {name: given[name] for name in _PASSED_ON}
    threat = opened, arguments.norm, arguments.radius
    if arguments.curve:
        for name in (name for name in _ONE_RADIUS if given[name] is not None):
            raise UserError(f"--curve chooses its own attacks, and takes no --{name}.")
        jobs = [partial(curve_run, opened, plan_curve(*threat, **passed_on))]
    else:
        jobs = [
            partial(attack_run, opened, plan) for plan in plan_attacks(*threat, effort=effort, **passed_on)
        ]
    images, show = options.image_count(arguments, opened), print_curve if arguments.curve else print_attack
    with options.recording(opened):
        evaluations = [job(arguments.split, images, arguments.seed) for job in jobs]
        # Shown at the end, since the results improve each other.
        joins = join_results(opened.folder, *evaluations) if opened.is_main else []
        for evaluation in evaluations * opened.is_main:
            own_joins = (str(join) for join in joins if join.attack == evaluation)
            show(evaluation.summary, *own_joins, f"Attacks: {evaluation.path}")
    if not opened.is_main:
        return None
    summaries = [evaluation.summary for evaluation in evaluations]
    return summaries[-1] | {"attacks": summaries}

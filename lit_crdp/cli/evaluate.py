"""Certify and attack a model that you already have, without a config."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from lit_crdp.cli import options
from lit_crdp.cli.attack import SUITE_HELP
from lit_crdp.experiment.reading import read_arguments
from lit_crdp.imports import importing


def add_arguments(parser: ArgumentParser) -> None:
    number, count = options.number, options.count
    add = parser.add_argument_group("model and data").add_argument
    add(
        "--network",
        required=True,
        help="timm:NAME, hf:NAME or torchvision:NAME; a .pt2 or TorchScript file; or an import path",
    )
    add("--data", required=True, help="a folder of class folders, a CSV, an .npz, a name or an import path")
    add("--weights", metavar="FILE", help="a checkpoint or a state dict")
    add("--mean", type=number, nargs="+", help="the normalisation, if the network does not do it itself")
    add("--std", type=number, nargs="+")
    add("--class_map", metavar="FILE", help="lines of `class,output`, where names do not tell the outputs")
    add = parser.add_argument_group("certification").add_argument
    add("--norm", help="l2 (the default), l1 or linf")
    add("--radii", type=number, nargs="+", help="in pixel units (default: 0.25 and 0.5 in l2)")
    add(
        "--scale", dest="scales", type=number, nargs="+", help="of the noise; one or more (default: by radii)"
    )
    add("--denoiser", help="a diffusers model or its folder, or an import path")
    add("--images", type=count, help="spread over the data (default: 1000)")
    add("--samples", type=count, help="most noisy passes for an image (default: 10000)")
    add(
        "--failure_probability", type=number, help="the chance that one certificate is wrong (default: 0.001)"
    )
    add = parser.add_argument_group("attack").add_argument
    add("--attack", help=f"none; or {SUITE_HELP}")
    add("--attack_images", type=count, help="the smoothed model is attacked on so many (default: 100)")
    parser.add_argument("--run_dir", metavar="DIR", help="default: runs/evaluate-<hash of the settings>")
    parser.add_argument("--seed", type=count)
    parser.add_argument("--accelerator", help="cpu or gpu (default: the best there is)")
    options.add_devices(parser)
    options.add_fail_under(parser, "certified")
    parser.epilog = (
        "Any setting of fit can be added by its dotted name, as in --data.image_size 64. "
        "The same command resumes."
    )
    parser.set_defaults(overrides=[])


def run(arguments: Namespace) -> dict[str, Any] | None:
    overrides = read_arguments(arguments.overrides)
    with importing():
        from lit_crdp.experiment.evaluate import evaluate
        from lit_crdp.experiment.request import Request
        from lit_crdp.experiment.terminal import print_evaluation

    given = {field.name: getattr(arguments, field.name, None) for field in fields(Request)}
    request = Request(**{name: value for name, value in given.items() if value is not None})
    if (found := evaluate(request, overrides)) is not None:
        print_evaluation(found)
    return found

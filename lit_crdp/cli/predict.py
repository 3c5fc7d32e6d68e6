"""Give a label or an abstention, and a certified radius, for image files."""

import secrets
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lit_crdp.cli import options
from lit_crdp.imports import importing


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("paths", metavar="IMAGE", type=Path, nargs="+")
    parser.add_argument("--seed", type=options.count, help="default: fresh, so that nobody knows the noise")
    options.add_certification(parser)


def run(arguments: Namespace) -> None:
    with importing():
        from lit_crdp.experiment.predict import predict

    opened = options.opened_run(arguments)
    seed = secrets.randbits(62) if arguments.seed is None else arguments.seed
    for found in predict(opened, arguments.paths, options.certification_of(arguments, opened), seed):
        # Rounded down, so that the printed radius is certified too.
        radius = (
            "no certificate"
            if found.radius is None
            else f"{found.norm} radius {found.radius // 1e-4 * 1e-4:.4f}"
        )
        print(found.path, "abstain" if found.answer is None else found.answer, radius, sep="\t")

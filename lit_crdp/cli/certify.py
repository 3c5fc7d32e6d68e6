"""Certify a trained run: a lower bound on its robust accuracy."""

from argparse import ArgumentParser, Namespace

from lit_crdp.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_images(parser)
    parser.add_argument("--radii", type=options.number, nargs="+", help="report certified accuracy at these")
    parser.add_argument(
        "--stop_early",
        type=options.truth,
        metavar="{true,false}",
        help="false draws every sample, which gives a radius for each image and counts that can be read again",
    )
    options.add_certification(parser)


def run(arguments: Namespace) -> None:
    from lit_crdp.experiment.certify import certify_run, check_not_collapsed
    from lit_crdp.experiment.terminal import print_summary

    opened = options.opened_run(arguments)
    settings = options.certification_of(arguments, opened)
    images = arguments.images
    if images is None and arguments.split == "test":
        images = opened.setup.certification.images
    with opened.locked():
        evaluation = certify_run(opened, settings, arguments.split, images, arguments.seed)
    if opened.is_main:
        check_not_collapsed(evaluation)
        print_summary(evaluation.summary, f"Certificates: {evaluation.path}")

"""Options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from fractions import Fraction
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from lit_crdp.cli.verdict import Bar, ByRadius

if TYPE_CHECKING:
    from lit_crdp.certification import Certification
    from lit_crdp.experiment.run import Run


def number(text: str) -> float:
    """0.5, 8/255 or 1e-3."""
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except (ValueError, ZeroDivisionError):
        raise ArgumentTypeError(f"{text!r} is not a number") from None


def count(text: str) -> int:
    """10000 or 1e4."""
    if not number(text).is_integer():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text) if text.isdigit() else int(number(text))


def truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def share(text: str) -> float:
    if not 0 <= number(text) <= 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.6")
    return number(text)


def add_fail_under(
    parser: ArgumentParser, figure: str, by_radius: ByRadius = itemgetter("certified_accuracy")
) -> None:
    help = f"exit with status 3 if the {figure} accuracy at any radius is lower"
    parser.add_argument(
        "--fail_under", type=lambda text: Bar(share(text), figure, by_radius), metavar="SHARE", help=help
    )


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN", help="a run folder")
    parser.add_argument("--network", help="the run's network, where it is code from outside lit_crdp")
    parser.add_argument("--trust", action="store_true", help="import all code that the run's config names")
    parser.add_argument(
        "--data.root", dest="data_root", metavar="DIR", help="the run's data, if it has moved"
    )
    parser.add_argument("--accelerator", default="auto", help="cpu or gpu (default: the best there is)")
    parser.set_defaults(devices=None)


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument("--split", type=str.lower, default="test", choices=("train", "validation", "test"))
    parser.add_argument("--images", type=count, help="use this many images, spread over the split")
    parser.add_argument("--seed", type=count, help="default: the run's")
    add_devices(parser)


def add_devices(parser: ArgumentParser) -> None:
    help = "devices of a node that share the images (default: 1, or one for each task of srun or torchrun)"
    parser.add_argument("--devices", type=count, help=help)


def image_count(arguments: Namespace, run: "Run") -> int | None:
    """By default, the test images that the run certifies, or the whole of another split."""
    if arguments.images is None and arguments.split == "test":
        return run.setup.certification.images
    return arguments.images


def opened_run(arguments: Namespace) -> "Run":
    from lit_crdp.experiment.hardware import asked_layout, take_devices
    from lit_crdp.experiment.run import open_run

    take_devices(hardware := {"accelerator": arguments.accelerator} | asked_layout(arguments.devices))
    return open_run(arguments.run_dir, arguments.network, hardware, arguments.data_root, arguments.trust)


@contextmanager
def recording(run: "Run") -> Iterator[None]:
    """Be the only writer of the run's folder, and bring its report and W&B run up to date at the end."""
    from lit_crdp.experiment.sync import log_new_results
    from lit_crdp.report import write_report

    with run.locked():
        yield
        if run.is_main:
            write_report([run.folder.path])
            log_new_results(run.folder)


def add_certification(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("certification (defaults come from the run's config)").add_argument
    add("--samples", type=count, help="noisy passes for each image")
    add("--failure_probability", type=number, help="the chance that one certificate is wrong")
    add("--norm", help="l1, l2 or linf")
    add("--bound", help="two_class, one_class or pixeldp")
    add("--vote_threshold", type=number, help="answer only with a class whose probability exceeds this")
    add("--positive_class", type=count, help="makes the threshold the binary rule, for this class")
    add("--scores", help="hard, or soft for the expected softmax")
    add("--precision", help="auto, float32, bfloat16 or float16")
    add("--batch_size", type=count, help="noisy passes at once")


def certification_of(arguments: Namespace, run: "Run") -> "Certification":
    """The run's certification settings, with those on the command line in their place."""
    settings = run.setup.certification.full
    given: dict[str, Any] = {field.name: getattr(arguments, field.name, None) for field in fields(settings)}
    changes = {name: value for name, value in given.items() if value is not None}
    if "vote_threshold" in changes:
        changes.setdefault("bound", None)  # the run's own bound may be one for the plurality vote
    return replace(settings, **changes)

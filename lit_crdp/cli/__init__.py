"""The command line. Each command is a module that imports nothing heavy until it runs."""

import argparse
import codecs
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from typing import Any, NoReturn

from lit_crdp import __version__
from lit_crdp.cli.verdict import as_json, check_result
from lit_crdp.cluster import Ending, ranks, supervise
from lit_crdp.errors import UserError, suggestion
from lit_crdp.outside import searching_here

COMMANDS = (
    "evaluate",
    "fit",
    "certify",
    "attack",
    "analyze",
    "predict",
    "sweep",
    "report",
    "sync",
    "list",
    "reproduce",
)
_SHARED_AMONG_RANKS = ("evaluate", "fit", "certify", "attack")
_PLATFORMS = ("linux", "darwin")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if sys.platform not in _PLATFORMS:
        print(
            f"Error: lit-crdp runs on Linux and macOS, not {sys.platform}. On Windows, use WSL 2.",
            file=sys.stderr,
        )
        return 2
    _print_any_name()
    command = _Command(sys.argv[1:] if arguments is None else [str(word) for word in arguments])
    try:
        with searching_here(), _messages_on_stderr():
            return supervise(command.words, command.run, command.report, is_program=arguments is None)
    except SystemExit as stop:
        return int(stop.code or 0)


class _Command:
    def __init__(self, words: list[str]) -> None:
        self.words, self._owes_document = words, "--json" in words

    def run(self) -> None:
        parsed = _parse(self.words)
        if parsed.command in _SHARED_AMONG_RANKS:
            ranks.join()
        if not ranks.is_main:
            logging.getLogger("lit_crdp").setLevel(logging.ERROR)  # the first rank says the same
        with _stdout_on_stderr() if parsed.json else nullcontext():
            document = parsed.run(parsed)
        if document is not None:
            self._print(document)
            if hasattr(parsed, "fail_under"):
                check_result(document, parsed.fail_under)

    def report(self, ending: Ending) -> None:
        print(ending, file=sys.stderr)
        if ending.is_error:
            self._print({"error": ending.message})

    def _print(self, document: Any) -> None:
        if self._owes_document and ranks.is_main:
            self._owes_document = False
            print(as_json(document))


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="lit-crdp", description="Train, attack and certify randomized defences.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
    parsed, others = parser.parse_known_args(arguments)
    if hasattr(parsed, "overrides"):
        parsed.overrides = others
    elif others:
        known = commands.choices[parsed.command]._option_string_actions
        raise UserError(
            f"{parsed.command} does not take {others[0]}.{suggestion(others[0].split('=')[0], known)}"
        )
    return parsed


@contextmanager
def _stdout_on_stderr() -> Iterator[None]:
    """Whatever the user's code, a library in C or a child process prints must stay out of the document."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _print_any_name() -> None:
    """A name that the locale cannot spell is printed as UTF-8, and a byte that is not UTF-8 as \\xe9."""

    def as_utf8(error: UnicodeError) -> tuple[bytes, int]:
        assert isinstance(error, UnicodeEncodeError)
        name = error.object[error.start : error.end].encode("utf-8", "surrogateescape")
        return name.decode("utf-8", "backslashreplace").encode(), error.end

    codecs.register_error("lit_crdp.names", as_utf8)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="lit_crdp.names")


class _CurrentStderr(logging.Handler):
    """Looks stderr up for each message, so that a progress bar can keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("lit_crdp"), _CurrentStderr()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)

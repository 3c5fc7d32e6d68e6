"""The command line. Each command is a module that imports nothing heavy until it runs."""

import argparse
import codecs
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from typing import NoReturn

from lit_crdp import __version__
from lit_crdp.cli.verdict import as_json, check_result
from lit_crdp.errors import BelowTheBar, RunFailure, UserError, suggestion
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
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    _print_any_name()
    words = sys.argv[1:] if arguments is None else [str(word) for word in arguments]
    as_document, document = "--json" in words, None
    try:
        with searching_here(), _messages_on_stderr(), _exit_on_signals():
            parsed = _parse(words)
            with _stdout_on_stderr() if as_document else nullcontext():
                document = parsed.run(parsed)
            if document is not None and hasattr(parsed, "fail_under"):
                check_result(document, parsed.fail_under)
    except (UserError, RunFailure, OSError, MemoryError, BelowTheBar) as error:
        print(f"Error: {error or type(error).__name__}", file=sys.stderr)
        document = {"error": str(error)} if document is None else document
        return 2 if isinstance(error, UserError) else 3 if isinstance(error, BelowTheBar) else 1
    except SystemExit as stop:
        if stop.code in [128 + number for number in _STOP_SIGNALS]:
            print("Stopped. The same command resumes from the last saved work.", file=sys.stderr)
        return int(stop.code or 0)
    finally:
        if as_document and document is not None:
            print(as_json(document))
    return 0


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


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Left to Lightning, SIGTERM would exit with status 0 and Ctrl-C with 1."""
    earlier = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in _STOP_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

"""The run folder, which is the whole record of a run."""

from lit_crdp.runs.evaluation import Evaluation
from lit_crdp.runs.files import (
    EXAMPLES,
    FORMAT_VERSION,
    atomic,
    check_format,
    fingerprint,
    inert,
    read_json,
    read_table,
    write_examples,
    write_json,
    write_table,
    write_text,
)
from lit_crdp.runs.folder import RunFolder
from lit_crdp.runs.sweep_folder import SweepFolder

__all__ = [
    "EXAMPLES",
    "FORMAT_VERSION",
    "Evaluation",
    "RunFolder",
    "SweepFolder",
    "atomic",
    "check_format",
    "fingerprint",
    "inert",
    "read_json",
    "read_table",
    "write_examples",
    "write_json",
    "write_table",
    "write_text",
]

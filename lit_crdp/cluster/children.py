"""Start a module of this package in a further process, which imports what this one does."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def start_python(arguments: Sequence[str], variables: Mapping[str, str], **options: Any) -> subprocess.Popen:
    # -P: a file in the working directory must not take the place of a library.
    command = [sys.executable, "-P", *arguments]
    return subprocess.Popen(command, env={**variables, "PYTHONPATH": os.pathsep.join(sys.path)}, **options)

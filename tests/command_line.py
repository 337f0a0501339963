"""Running `mldcbp` in this process."""

import json
import os
import shlex

from typer.testing import CliRunner

from mldcbp.cli import app


def run(line, status=0):
    words = shlex.split(line.replace(os.sep, "/"))  # shlex would take a backslash for an escape
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def refusal(line):
    """The one line that a failing command prints."""
    result = run(line, status=1)
    *before, message = result.stderr.splitlines()
    assert all(" each" in line for line in before)  # what was understood of a plate
    assert not result.stdout
    return message

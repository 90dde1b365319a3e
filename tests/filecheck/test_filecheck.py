"""Runs the RUN lines of every .mlir file under this folder in process, which is far faster than lit.

A RUN line is a pipeline of `tile-opt` and `filecheck` commands. It may use `not`, `2>&1`, `%s` (the file), `%S` (its
folder) and a trailing backslash, all as in lit.
"""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from tilemlir.cli.opt import main as tile_opt

ROOT = Path(__file__).parent
DIRECTIVE = r"(?:-(?:NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-\d+))?(?:\{LITERAL\})?:"


def run_lines(text):
    joined = "\n".join(re.findall(r"//\s*RUN:(.*)", text)).replace("\\\n", " ")
    return [line.strip() for line in joined.splitlines()]


def commands_of(line, path):
    words = [word.replace("%s", str(path)).replace("%S", str(path.parent)) for word in shlex.split(line)]
    return [list(command) for is_pipe, command in groupby(words, "|".__eq__) if not is_pipe]


def run_command(words, piped_in, prefixes_used):
    """Returns what the command wrote to its standard output."""
    must_fail, merge_errors = words[0] == "not", "2>&1" in words
    tool, *arguments = [word for word in words[must_fail:] if word != "2>&1"]
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(data), "utf-8", write_through=True) for data in (piped_in, b"", b"")
    )
    with patch("sys.stdin", stdin), redirect_stdout(stdout), redirect_stderr(stdout if merge_errors else stderr):
        if tool == "tile-opt":
            status = tile_opt(arguments)
        else:
            assert tool == "filecheck", f"a RUN line cannot run '{tool}'"
            options = parse_argv_options([tool, *arguments])
            checks = Path(options.match_filename).read_text()
            for prefix in options.check_prefixes:
                assert re.search(rf"(?<![\w-]){prefix}{DIRECTIVE}", checks), f"no check uses the prefix {prefix}"
            prefixes_used.update(options.check_prefixes)
            status = Matcher.from_opts(options).run()
    output = stdout.buffer.getvalue()
    if status != int(must_fail):
        shown = stderr.buffer.getvalue() + output + (b"\nIts input was:\n" + piped_in if piped_in else b"")
        pytest.fail(f"exit status {status} from: {shlex.join(words)}\n{shown.decode(errors='replace')}", pytrace=False)
    return output


def run_file(path):
    text = path.read_text()
    assert run_lines(text), f"{path} has no RUN line"
    prefixes_used = set()
    for line in run_lines(text):
        piped = b""
        for words in commands_of(line, path):
            piped = run_command(words, piped, prefixes_used)
    if re.search(rf"//\s*CHECK{DIRECTIVE}", text):
        assert "CHECK" in prefixes_used, "no RUN line reads the CHECK lines"


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.mlir")), ids=lambda path: str(path.relative_to(ROOT)))
def test_file(path):
    run_file(path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("// CHECK: module", "no RUN line"),
        ("// RUN: tile-opt %s | filecheck %s\n// CHECK: func.func", "exit status 1"),
        ("// RUN: tile-opt %s | filecheck %s --check-prefixes=CHECK,GONE\n// CHECK: module", "prefix GONE"),
        ("// RUN: tile-opt %s\n// CHECK: module", "no RUN line reads"),
        ("// RUN: not tile-opt %s", "exit status 0"),
        ("// RUN: tile-opt %s | tile-opt\nnonsense", "exit status 1"),
        ("// RUN: cat %s", "cannot run 'cat'"),
    ],
)
def test_the_runner_fails_a_bad_test(text, complaint, tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_text(text + "\n")
    with pytest.raises((AssertionError, pytest.fail.Exception), match=complaint):
        run_file(path)

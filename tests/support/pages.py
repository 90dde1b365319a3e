"""Follows a page of the manual as its reader would, block by block, in an empty folder that has `examples`.

- The `python` blocks are one script, and `sh` blocks go to the shell.
- A block that starts with a file's name in a comment is saved as that file.
- A `text` block shows what the block before it prints. Its lines must be there in that order, with anything for `...`
  and any number for a number, since estimates and line numbers move.
"""

import io
import os
import re
import subprocess
import sys
import warnings
from contextlib import chdir, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def code_blocks(page):
    """The language and the text of each."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text())


def follow(blocks, folder, names=()):
    """Gives the script's names, which start as `names`, and all that was printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    script, lines, printed = folder / "page.py", 0, []
    script.write_text("".join(text for kind, text in blocks if kind == "python" and not FILE_NAME.match(text)))
    names = {"__name__": "page", **dict(names)}
    with chdir(folder):
        for kind, text in blocks:
            if file := FILE_NAME.match(text):
                Path(file[1]).write_text(text)
            elif kind == "python":
                printed.append(run_python(compile("\n" * lines + text, script, "exec"), names))
                lines += text.count("\n")
            elif kind == "sh":
                printed.append(run_shell(text))
            elif kind == "text":
                assert_shows(text, printed[-1])
    return names, "".join(printed)


def run_python(code, names):
    with redirect_stdout(io.StringIO()) as output, warnings.catch_warnings():
        warnings.showwarning = lambda *details: print(warnings.formatwarning(*details[:4]), end="")
        exec(code, names)
    return output.getvalue()


def run_shell(commands):
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        # Our plugin alone, since the others take seconds to import.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "tilemlir.as_tilelang.pytest_plugin",
    }
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", commands], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{commands}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def assert_shows(shown, printed):
    def plain(line):
        return " ".join(NUMBER.sub("0", line).split())

    rest = map(plain, printed.splitlines())
    for line in shown.splitlines():
        pattern = re.compile(".*".join(re.escape(plain(part)) for part in line.split("...")))
        assert line.strip() == "..." or any(map(pattern.fullmatch, rest)), f"{line!r} is not next in:\n{printed}"

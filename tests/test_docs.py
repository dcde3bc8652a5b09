"""The README and the manual: every example runs, and prints what its comments say.

A page's ``python`` blocks share one namespace, and its ``bash`` blocks hold `powerctl` commands. Installs and
long runs stand in ``console`` blocks, which are not run.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("docs/problems/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run_and_print_what_they_say(page, powerctl, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "bash":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                status, _, errors = powerctl(*arguments)
                assert (program, status) == ("powerctl", 0), errors
        else:
            exec(compile(code, page.name, "exec"), namespace)
            promised = NUMBER.findall(" ".join(re.findall(r"print\(.*\)  # (.*)", code)))
            assert set(promised) <= set(NUMBER.findall(capsys.readouterr().out)), code


def test_the_support_table_is_the_catalogs():
    table = runpy.run_path(ROOT / "docs" / "support_table.py")["table"]()
    assert table in (ROOT / "docs" / "backends.md").read_text(encoding="utf-8")


def test_the_manual_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    assert "MaxRounds" in (tmp_path / "api.html").read_text(encoding="utf-8")

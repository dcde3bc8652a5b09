"""The manual's recipe, with a SuperLink and two SuperNodes as real processes on 127.0.0.1."""

import ast
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.powerctl.flower.grid import LocalGrid

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "flower.md").read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def on_free_ports(page):
    with ExitStack() as held:
        for port in ("8000", "9094", "9095"):
            free = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            page = re.sub(rf"\b{port}\b", str(free), page)
    return page


def wait_for(port):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    pytest.fail(f"nothing listens on port {port}")


def end(process):
    """Each server is the leader of its own group, which holds the processes that it started."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_the_recipe_gives_the_same_losses_over_a_superlink_as_in_one_process(tmp_path):
    page = on_free_ports(PAGE)
    app = "\n".join(blocks(page, "python")[:2])
    names = "recipe/app.py", "recipe/pyproject.toml", "flower-home/config.toml"
    for name, text in zip(names, [app, *blocks(page, "toml")], strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    export, *servers, submit, _ = (shlex.split(line)[1:] for line in blocks(page, "console")[1].splitlines())
    settings = dict(setting.replace("$PWD", str(tmp_path)).split("=", 1) for setting in export[1:])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    where = {"cwd": tmp_path, "env": os.environ | settings | {"PATH": path, "PYTHONPATH": str(ROOT)}}

    with ExitStack() as running:
        for command in servers:
            running.callback(end, subprocess.Popen(command[:-1], start_new_session=True, **where))
            wait_for(int(command[command.index("--port") + 1]))
        shown = subprocess.run(
            submit, capture_output=True, text=True, timeout=400, check=True, **where
        ).stdout

    printed = re.search(r"The limit of 3 rounds was reached\. (\[.*\])", shown)
    assert printed, shown
    recipe = {}
    exec(app, recipe)
    alone = recipe["strategy"].start(LocalGrid(recipe["client"], 2), recipe["model"], num_rounds=3)
    losses = [metrics["loss"] for metrics in alone.train_metrics_clientapp.values()]
    assert ast.literal_eval(printed[1]) == pytest.approx(losses, rel=1e-12)
    assert losses[2] < losses[0] / 2

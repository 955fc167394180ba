"""The commands of dev.py, inside its environment. Each imports only what it needs: loading the host takes seconds."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from .environment import ROOT, STATE

SOURCE = {"__init__.py", "nodes", "vico_sampler", "tools"}
MOST_WORKERS = 4  # each holds gigabytes, and more would only wait for the one that has the browser
OLDEST_PYTHON = "3.12"
ON_THE_OLDEST = ["__init__.py", "nodes", "vico_sampler", "tools/catalogue", "tools/bench"]  # with all that they import


def demo(options: Namespace, _: list[str]) -> None:
    import_module("tools.demo").demo(options)


def test(_: Namespace, arguments: list[str]) -> int:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # small models gain more from workers than from threads
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large tensors, on Linux
    # Each worker, server and command imports the same packages, so their bytecode is kept, out of the way.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(STATE / "bytecode"))
    return _run("pytest", "--numprocesses=auto", f"--maxprocesses={MOST_WORKERS}", *arguments)


def lint(*_: object) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        # The checkout's own folder may not be a valid package name.
        import_module("tools.server").copy_part(SOURCE, Path(scratch, "vicoedit"))
        mypy = ["mypy", "--cache-dir", str(STATE / "mypy"), "--config-file", str(ROOT / "pyproject.toml")]
        oldest = ["--python-version", OLDEST_PYTHON, *(f"vicoedit/{part}" for part in ON_THE_OLDEST)]
        typed = _run(*mypy, "vicoedit", cwd=scratch) or _run(*mypy, *oldest, cwd=scratch)
    return _run("ruff", "check") or _run("ruff", "format", "--check") or typed


def bench(options: Namespace, _: list[str]) -> None:
    import_module("tools.host")
    import_module(f"tools.bench.{options.part}").main(options)


def evaluate(options: Namespace, _: list[str]) -> None:
    import_module("tools.host")
    if options.dreambooth:
        import_module("tools.evaluation.dreambooth").write_starter(options.dreambooth, options.manifest)
    elif options.model in ("studio", "real"):
        import_module(f"tools.evaluation.{options.model}").evaluate(options)
    else:
        import_module("tools.evaluation.run").evaluate(options)


def _run(module: str, *arguments: str, cwd: Path | str = ROOT) -> int:
    return subprocess.run([sys.executable, "-m", module, *arguments], cwd=cwd).returncode

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests.demo import check_the_demo
from tests.helpers import BIN, ROOT, git
from tests.seed import SeededSuite

APPLICATION = """
import opik

@opik.track(project_name="shop")
def answer(question):
    return "Refunds reach you within 24 hours."
"""


def follow_the_readme(venv, sandbox):
    """From an application with one bad trace, by the README's commands alone."""
    env = os.environ | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    del env["OPENAI_API_KEY"]
    Path("my_app.py").write_text(APPLICATION)
    git("init", "-q", "-b", "main"), git("add", "."), git("commit", "-qm", "released")
    subprocess.run(
        ["python", "-c", "import my_app; my_app.answer('Refunds?')"], env=env, check=True
    )
    [env["TRACE_ID"]] = sandbox.store.traces
    steps = re.findall(r"^   ((?:opik-gate|printf) .*)", (ROOT / "README.md").read_text(), re.M)
    codes = [subprocess.run(step, shell=True, env=env).returncode for step in steps]
    Path("my_app.py").write_text(APPLICATION.replace("within 24 hours", "in 5 to 7 business days"))
    return [*codes, subprocess.run(steps[-1], shell=True, env=env).returncode]


@pytest.mark.slow
def test_the_wheel_works_on_the_lowest_versions_beside_a_users_own_modules(
    sandbox, tmp_path, users_environment, monkeypatch
):
    # Python compiles only the modules that get used, which is far quicker than compiling them all.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)

    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info"))
    uv = [BIN / "uv", "--quiet"]
    run(*uv, "build", "--wheel", "--python", sys.executable, source, env=users_environment)
    run(*uv, "venv", "--python", sys.executable, venv)
    [wheel] = source.glob("dist/*.whl")
    lowest = ["--resolution", "lowest-direct", "-c", ROOT / "constraints-lowest.txt"]
    install = ["pip", "install", "--python", venv, *lowest, "-r", source / "pyproject.toml", wheel]
    run(*uv, *install, env=users_environment)

    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    beside = {
        Path(top, file) for top in ("flows", "tasks", "deployments") for file in files(source / top)
    }
    installed = files(next(venv.glob("lib/*/site-packages/opik_gate")))
    assert installed == files(source / "opik_gate") | beside
    # `prefect deploy` puts the checkout first on the path, where flows/ is not inside the package.
    run(venv / "bin/python", "-c", "import opik_gate.flows.verify", cwd=source)
    Path("shop").mkdir()
    with chdir("shop"):
        assert follow_the_readme(venv, sandbox) == [0, 0, 0, 4, 1, 0]

    suite = SeededSuite(sandbox)
    Path("flows").mkdir(), Path("flows/__init__.py").write_text("raise SystemExit(9)")
    Path("tasks.py").write_text("raise SystemExit(9)")
    suite.run(), suite.run()
    Path("opik-release-policy.yaml").write_text("judge_validated: true")
    assert run(venv / "bin/opik-gate", "verify", "suite").startswith(" SHIP ")
    check_the_demo(venv / "bin/opik-gate", tmp_path, sandbox)

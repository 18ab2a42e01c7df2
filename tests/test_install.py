"""The package as users install it, run away from the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import platformdirs
import pytest
from numba.core.caching import UserProvidedCacheLocator

from tests.server.harness import ROOT, deployment

PACKAGES = {"pgengine", "pgengine_server", "pgengine_client"}


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree, as it would be committed."""
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*identity, "commit", "--message", "Test")):
        call("git", *command, cwd=folder)
    return folder


def lend_kernels(packages, cache):
    """Spare the install its own compilation. Numba files kernels by their source's folder, and checks its content."""
    ours, theirs = (
        UserProvidedCacheLocator.get_suitable_cache_subpath(str(root / "pgengine/kernels/any.py"))
        for root in (ROOT, packages)
    )
    for compiled in platformdirs.user_cache_path("pgengine").glob(f"kernels/*/{ours}"):
        shutil.copytree(compiled, cache / "pgengine/kernels" / compiled.parent.name / theirs)


def install(requirement, source, prefix):
    """Into a new venv, whose site-packages it gives."""
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    # The dependencies are borrowed. Their folder's own .pth files, which lead to the checkout, are not read.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(prefix / "bin/python", "-m", "pip", "install", *options, requirement)
    assert {path.name for path in packages.iterdir() if not path.suffix} == PACKAGES
    # With the dashboard's files and the migrations, which no import would miss.
    committed = call("git", "ls-files", *PACKAGES, cwd=source).splitlines()
    assert [name for name in committed if not (packages / name).exists()] == []
    assert {"index.html", "0001_jobs.py"} < {Path(name).name for name in committed}
    return packages


def test_an_install_from_git_has_every_file_and_the_command(source, tmp_path):
    install(f"git+{source.as_uri()}", source, tmp_path)
    assert "serve" in call(tmp_path / "bin/pgengine", "--help", cwd=tmp_path)


def test_a_wheel_runs_the_main_job_beside_the_users_own_packages(source, tmp_path):
    prefix, project = tmp_path / "venv", tmp_path / "project"
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)  # by way of an sdist
    packages = install(*tmp_path.glob("*.whl"), source, prefix)

    for name in ("api", "worker", "store", "cli"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text(f"raise SystemExit('imported the user\\'s {name}')")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PGENGINE_", "PYTHONPATH"))}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    lend_kernels(packages, tmp_path / "cache")
    where = call(prefix / "bin/python", "-c", "import pgengine; print(pgengine.__file__)", cwd=project, env=env)
    assert Path(where).is_relative_to(packages)

    command = str(prefix / "bin/pgengine")
    with deployment("embedded", project) as launcher:
        server = launcher.run([command, "serve", "--port", "0"], env)
        server.wait_until(lambda: "ready at " in server.output)
        options = {"cwd": project, "env": env | {"PGENGINE_URL": server.output.partition("ready at ")[2].split()[0]}}
        address = call(command, "train", "CartPole-v1", "ppo", "--seed", 0, **options)
        assert json.loads(call(command, "jobs", "--json", **options))[0]["evaluation"]["score"] >= 475
        assert json.loads(call(command, "act", address, "[0, 0, 0.1, 1]", "--greedy", **options))["action"] == 1
        assert server.stop() == 0
    assert (project / "pgengine-data/pgengine.db").exists()

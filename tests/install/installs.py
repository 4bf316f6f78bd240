"""Installing Tardis as users do, outside the checkout. It needs a package index, so `make test-install` runs it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.guides import ROOT, blocks
from tests.harness import RouterProcess, environment, wait_for
from tests.install.commands import CLONE, pip_commands

VERSIONS = ("3.11", "3.12", "3.13")

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **{"env": environment()} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def find_pythons():
    """One of each version. A name on the path may be a pyenv shim that does not work, or lack `venv`."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin"), reverse=True)]
    found = {}
    for version in VERSIONS:
        for python in (folder / f"python{version}" for folder in folders):
            try:
                asked = [python, "-c", "import ensurepip, sys; print(sys.executable)"]
                found[version] = subprocess.check_output(asked, text=True, stderr=subprocess.DEVNULL).strip()
                break
            except (OSError, subprocess.CalledProcessError):
                continue
    return found


PYTHONS = find_pythons()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as one commit, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", folder)
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email="]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--message=Test", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.iterdir()
    return built


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return response.read()


def test_the_wheel_holds_the_three_packages_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    tracked = run("git", "ls-files", "tardis", "client/tardis_client", "pytest_tardis", cwd=repository).splitlines()
    assert held == {name.removeprefix("client/") for name in tracked}
    assert {"tardis/py.typed", "tardis_client/py.typed"} <= held
    assert {Path(name).suffix for name in held} <= {".py", ".typed", ".html", ".css", ".js", ".svg", ".sql"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", PYTHONS)
def test_it_installs_into_an_empty_environment_and_works(version, source, wheel, repository, tmp_path, spawn):
    run(PYTHONS[version], "-m", "venv", tmp_path / "env")
    python, tardis = tmp_path / "env/bin/python", str(tmp_path / "env/bin/tardis")
    run(python, "-m", "pip", "install", wheel if source == "wheel" else f"git+{repository.as_uri()}", cwd=tmp_path)
    run(tardis, "--help", cwd=tmp_path)  # It imports every command.

    router = RouterProcess(tmp_path / "router", command=[tardis]).start()
    try:
        page = ROOT / "tardis/web/page"
        assert fetch(router.url) == (page / "index.html").read_bytes()
        for file in page.rglob("*.*"):
            assert fetch(f"{router.url}/page/{file.relative_to(page)}") == file.read_bytes()
        assert "/v1/events" in router.call("/openapi.json")["paths"]
        run(tardis, "publish", "--url", router.url, "greeting", "hello", cwd=tmp_path)
        line = run(tardis, "subscribe", "--url", router.url, "--id", "a", "--count", "1", "greeting", cwd=tmp_path)
        assert json.loads(line)["payload"] == "hello"
    finally:
        assert (router.stop(), router.log.count("Traceback")) == (0, 0), router.log

    demo = spawn([tardis, "demo", "--port", "0"])
    url = wait_for(lambda: re.search(r"page: (\S+)\n", demo.stdout), timeout=60)[1]
    wait_for(lambda: json.loads(fetch(f"{url}v1/status"))["totals"]["acked"])
    assert (demo.stop(), demo.stderr) == (0, "")

    # By its exact version, or pip would settle for an older FastAPI that fits.
    newest = run(python, "-m", "pip", "install", "--dry-run", "--no-deps", "--quiet", "--report", "-", "fastapi")
    run(python, "-m", "pip", "install", f"fastapi=={json.loads(newest)['install'][0]['metadata']['version']}")
    run(python, "-m", "pip", "install", "django", "standardwebhooks")
    run(python, "-m", "pip", "check")
    shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("node_modules"))
    shop = spawn([python, tmp_path / "shop/run.py"])
    try:
        wait_for(lambda: "The shop is open" in shop.stdout and shop.stdout.count("billed") == 3, timeout=60)
        wait_for(lambda: shop.stdout.count("will pick up") == 3, timeout=60)
    finally:
        assert shop.stop() == 0, shop.stdout + shop.stderr


@pytest.fixture(scope="module")
def library_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT / "client")
    (built,) = folder.iterdir()
    return built


def test_the_librarys_wheel_holds_only_the_library_and_resolves_for_windows(library_wheel, repository, tmp_path):
    with zipfile.ZipFile(library_wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    assert {f"client/{name}" for name in held} == set(
        run("git", "ls-files", "client/tardis_client", cwd=repository).split()
    )
    assert re.findall(r"Requires-Dist: (\w+)", metadata) == ["aiohttp", "orjson"]
    windows = ["--platform", "win_amd64", "--only-binary", ":all:", "--target", tmp_path]
    run(sys.executable, "-m", "pip", "install", *windows, library_wheel)
    assert list(tmp_path.glob("orjson/*.pyd")) and list(tmp_path.glob("aiohttp/*.pyd"))


SERVICE = """
from tardis_client import SyncClient
from tardis_client.flows import App

client = SyncClient("service")
client.publish("greeting", {"to": "ada"})
client.on("greeting")(lambda event: print(event.payload, flush=True))
client.cron(EXPRESSION, name="nightly")(print)
"""
MODEL = """
import dataclasses, tardis_client
tardis_client.SyncClient("service").publish("greeting", dataclasses.make_dataclass("Greeting", [])())
"""


@pytest.mark.parametrize("source", ["wheel", "git", "lowest"])
@pytest.mark.parametrize("version", PYTHONS)
def test_the_library_alone_works_beside_an_old_websockets(
    version, source, library_wheel, repository, router, spawn, tmp_path
):
    run(PYTHONS[version], "-m", "venv", tmp_path / "env")
    python, env = tmp_path / "env/bin/python", {"TARDIS_URL": router.url}
    wanted = [f"git+{repository.as_uri()}#subdirectory=client" if source == "git" else library_wheel]
    if source == "lowest" and version == VERSIONS[0]:  # Those releases have no wheels for a later Python.
        declared = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]["dependencies"]
        wanted += [requirement.replace(">=", "==") for requirement in declared]
    run(python, "-m", "pip", "install", "websockets==10.4", *wanted, cwd=tmp_path)
    run(python, "-m", "pip", "check")
    assert not re.search("(?im)^(pydantic|click|cronsim|uvloop)=", run(python, "-m", "pip", "freeze"))

    command = [python, "-m", "tardis_client", "worker", "service:client", "--processes", "2"]
    (tmp_path / "service.py").write_text(SERVICE.replace("EXPRESSION", '"0 2 * * *"'))
    worker = spawn(command, env)
    wait_for(lambda: worker.stdout == '{"to":"ada"}\n' * 2 and router.counts("service")["schedules"])
    assert worker.stop() == 0, worker.stderr

    (tmp_path / "service.py").write_text(SERVICE.replace("EXPRESSION", '"0 25 * * *"'))
    for failing, words in [
        (command, "the cron expression '0 25 * * *' is wrong"),
        ([*command, "--reload"], "needs the package watchfiles"),
        ([python, "-c", MODEL], "needs pydantic"),
    ]:
        process = spawn(failing, env)
        assert process.popen.wait(60) == 1 and words in process.stderr, process.stderr


def test_the_guides_to_the_outbox_work_with_the_library_alone_and_the_oldest_orms(
    library_wheel, router, tmp_path, spawn
):
    run(PYTHONS[min(PYTHONS)], "-m", "venv", tmp_path / "env")
    python, env = tmp_path / "env/bin/python", environment(TARDIS_URL=router.url)
    run(python, "-m", "pip", "install", library_wheel, "django==4.2", "sqlalchemy==2.0.0")
    run(python, "-m", "django", "startproject", "mysite", ".", cwd=tmp_path)
    run(python, "manage.py", "startapp", "accounts", cwd=tmp_path)
    with (tmp_path / "mysite/settings.py").open("a") as settings:
        settings.write('INSTALLED_APPS += ["tardis_client.django", "accounts"]')
    for page in ("django", "transactions"):
        for block in blocks(f"docs/guides/{page}.md", "python"):
            block.run(tmp_path, router.port)
    sign_up = "from accounts.signup import sign_up; sign_up('ada')"
    for command in (["migrate"], ["shell", "-c", sign_up], ["tardis_relay", "--once"]):
        run(python, "manage.py", *command, cwd=tmp_path, env=env)
    run(python, "shop.py", cwd=tmp_path)
    spawn([python, "-m", "tardis_client", "worker", "shop:relay"], env)
    worker = spawn([python, "-u", "manage.py", "tardis_worker", "--processes", "1"], env)
    wait_for(lambda: "welcome, ada" in worker.stdout and router.counts("shop").get("published"))
    assert worker.stop() == 0


@pytest.mark.parametrize("command", pip_commands(), ids=" ".join)
def test_each_pip_command_that_users_are_given_works(command, repository, tmp_path):
    run("git", "clone", repository, tmp_path / "clone")
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", *(word.replace(CLONE, f"{tmp_path}/clone") for word in command), cwd=tmp_path)
    if "[postgres]" in command[-1]:  # pip only warns of an extra that does not exist.
        run(tmp_path / "env/bin/python", "-c", "import tardis.store.postgres.store", cwd=tmp_path)


def test_the_readmes_first_command_serves_from_a_fresh_clone(repository, tmp_path):
    run("git", "clone", repository, tmp_path / "clone")
    first = blocks("README.md", "sh")[0]
    first.marks = [("until", "Tardis is ready")]
    first.run(tmp_path / "clone", port=0, patience=600)


def test_the_files_that_the_dockerfile_copies_install_and_its_command_wants_a_token(tmp_path):
    dockerfile = (ROOT / "examples/deploy/Dockerfile").read_text().replace("/src", f"{tmp_path}/src")
    (tmp_path / "src/client").mkdir(parents=True)
    for line in re.findall("^COPY (.*)", dockerfile, re.MULTILINE):
        run("cp", "-R", *line.split(), cwd=ROOT)
    run(PYTHONS[max(PYTHONS)], "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", *shlex.split(re.search(r"RUN pip (.*) \\", dockerfile)[1]))
    run(tmp_path / "env/bin/python", "-c", "import tardis.store.postgres.store", cwd=tmp_path)
    command = [tmp_path / "env/bin/tardis", *json.loads(re.search("^CMD (.*)", dockerfile, re.MULTILINE)[1])]
    env = environment(TARDIS_SERVER_PORT="0")
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "token" in done.stderr, done.stderr

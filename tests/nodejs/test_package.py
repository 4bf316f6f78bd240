"""The library as a package: its checks, its tarball, its types and its guide."""

import json
import tarfile

import pytest

from tardis import __version__
from tests.guides import ROOT, blocks
from tests.harness import PATIENCE, wait_for
from tests.nodejs.rig import LIBRARY, run

TYPED = """
import { Client, Retry, TardisError, type Receipt, type TardisEvent } from "tardis-router-client";

const client = new Client("mail", { concurrency: 2, grace: "5s", logger: console });
client.on("a", (event, { signal }) => fetch(event.payload, { signal }));
client.on(["b", "c"], { backoff: [1, "1m"], since: new Date() }, (event) => event.publishedAt.getTime());
client.on("d", { batch: 10 }, (events) => events.map((event) => event.seq));
client.every("1m", { name: "sweep" }, () => Promise.reject(new Retry("busy", { after: 5 })));
export const receipt: Receipt = await client.publish("a", {}, { key: undefined, expires: "1h" });
export const idOf = (error: unknown) => error instanceof TardisError && error.maybeStored && error.eventId;

// @ts-expect-error The option is maxAttempts.
client.on("e", { max_attempts: 1 }, () => {});
// @ts-expect-error A batch is an array.
client.on("f", { batch: 10 }, (event: TardisEvent) => event.id);
// @ts-expect-error A schedule needs a name.
client.cron("@daily", {}, () => {});
"""


def test_the_source_passes_the_linter(installed):
    run(installed / "clone/client/node", "npm", "run", "lint")


def test_the_tarball_has_only_compiled_code_and_types_and_brings_no_other_package(installed):
    with tarfile.open(installed / f"project/tardis-router-client-{__version__}.tgz") as tarball:
        names = {name.removeprefix("package/") for name in tarball.getnames()}
    modules = [path.stem for path in (LIBRARY / "src").iterdir()]
    assert names == {"package.json", *(f"dist/{module}.{kind}" for module in modules for kind in ("js", "d.ts"))}
    assert [path.name for path in (installed / "project/node_modules").glob("[!.]*")] == ["tardis-router-client"]


@pytest.mark.parametrize("folder", ["client/node", "tests/nodejs/generated"])
def test_a_lock_file_names_no_registry(folder):
    packages = json.loads((ROOT / folder / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_a_strict_typescript_program_gets_the_types(installed, project):
    (project / "typed.mts").write_text(TYPED)
    tsc = installed / "clone/client/node/node_modules/.bin/tsc"
    run(project, tsc, "--strict", "--exactOptionalPropertyTypes", "--noEmit", "--module", "nodenext", "typed.mts")


@pytest.mark.parametrize("block", blocks("docs/guides/nodejs.md", "js"), ids=lambda block: block.where)
def test_the_guides_code_runs(project, shared_router, spawn, block):
    (project / "example.mjs").write_text(block.code)
    example = spawn(["node", "example.mjs"], {"TARDIS_URL": shared_router.url})
    if until := block.marked("until"):
        wait_for(lambda: until[0] in example.stdout or example.popen.poll() is not None)
    else:
        assert example.popen.wait(PATIENCE) == 0, example.stderr
    expected = until + block.marked("prints")
    assert expected and all(text in example.stdout for text in expected), example.stdout + example.stderr
    assert example.stderr == ""

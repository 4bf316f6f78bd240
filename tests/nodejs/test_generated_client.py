"""A client that `openapi-typescript` generates, with its defaults, from a router's /openapi.json."""

import json
import shutil

from tests.guides import ROOT, blocks
from tests.nodejs.rig import require_node, run


def test_the_generated_types_fit_every_route_and_the_guides_program_runs_on_them(router, tmp_path):
    require_node()
    folder = shutil.copytree(ROOT / "tests/nodejs/generated", tmp_path / "generated")
    run(folder, "npm", "ci")
    run(folder, "npm", "exec", "--no", "--", "openapi-typescript", f"{router.url}/openapi.json", "-o", "tardis.d.ts")
    with (folder / "routes.ts").open("a") as checks:
        for name, schema in router.call("/openapi.json")["components"]["schemas"].items():
            if "properties" in schema:
                required = " | ".join(map(json.dumps, schema.get("required", ()))) or "never"
                checks.write(f'requires<"{name}", {required}>();\n')
    [example] = blocks("docs/guides/other-languages.md", "ts")
    (folder / "example.ts").write_text(example.code.replace(":8000", f":{router.port}"))

    run(folder, "npm", "exec", "--no", "--", "tsc", "--strict", "--module", "nodenext", "routes.ts", "example.ts")

    assert run(folder, "node", "example.js").splitlines() == example.marked("prints")
    assert router.counts("archive")["acked"] == 1

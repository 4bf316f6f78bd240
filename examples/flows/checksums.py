"""Map and reduce: any worker hashes any file, four at a time, and one step then joins the results."""

import asyncio
import hashlib
import sys
from pathlib import Path

from tardis_client.flows import App, Context, Flow

app = App("checksums")


@app.step("hash@1")
def hash_file(ctx: Context) -> str:  # A plain def runs on a thread, so it may block.
    with open(ctx.item, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@app.step("manifest@1")
def manifest(ctx: Context) -> dict[str, str]:
    lines = [f"{digest}  {path}\n" for path, digest in zip(ctx.props["paths"], ctx.results, strict=True)]
    return {"manifest": "".join(lines)}


files = Flow("files", start="hash")
files.map("hash", over="paths", run="hash@1", window=4, max_attempts=2, reduce="manifest@1")
app.add(files)


async def main(paths: list[str]) -> None:
    async with app:
        run = await app.result(files, await app.start(files, {"paths": paths}))
    if run.status != "done":
        sys.exit(run.error)
    print(run.props["manifest"], end="")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or sorted(map(str, Path(__file__).parent.glob("*.py")))))

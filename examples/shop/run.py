"""Starts a throwaway router and every part of the shop, on free ports. Ctrl-C stops them."""

import base64
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
PYTHON = [sys.executable, "-m"]


class Shop(ExitStack):
    """Parts are stopped in the reverse of their order, so the router goes last."""

    def __init__(self) -> None:
        super().__init__()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TARDIS_")}
        self.env["PYTHONUNBUFFERED"] = "1"
        self.failures: queue.SimpleQueue[str] = queue.SimpleQueue()

    def start(self, name: str, *command: str) -> queue.SimpleQueue[str]:
        """Shows the part's output under its name. The queue gets the first URL in it, or "" if it ends without."""
        process = subprocess.Popen(
            command,
            cwd=HERE,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # Or Ctrl-C would reach all parts at once.
        )
        urls: queue.SimpleQueue[str] = queue.SimpleQueue()

        def show() -> None:
            for line in process.stdout or ():
                sys.stdout.write(f"{name:>12} | {line}")
                if url := re.search(r"http://[\d.:]+", line):
                    urls.put(url[0])
            urls.put("")
            if process.wait():
                self.failures.put(name)

        showing = threading.Thread(target=show)
        showing.start()
        self.callback(showing.join)
        self.callback(process.terminate)
        return urls

    def serve(self, name: str, *command: str) -> str:
        return self.start(name, *command).get() or sys.exit(f"{name} did not start")


def start_warehouse(shop: Shop, folder: Path) -> None:
    shop.env["WAREHOUSE_DATABASE"] = str(folder / "warehouse.db")
    subprocess.run([*PYTHON, "manage", "migrate", "--run-syncdb", "-v0"], cwd=HERE, env=shop.env, check=True)
    shop.start("relay", *PYTHON, "manage", "tardis_relay", "--id", "warehouse")
    shop.start("warehouse", *PYTHON, "manage", "tardis_worker")


def start_courier(shop: Shop) -> None:
    secret = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
    shop.env |= {"COURIER_SECRET": secret, "TARDIS_WEBHOOK_SECRET": secret}
    courier = shop.serve("courier", *PYTHON, "uvicorn", "courier:app", "--port", "0", "--no-access-log")
    shop.start("forward", *PYTHON, "tardis", "forward", "--id", "courier", "--to", f"{courier}/pickups", "parcel.*")


def main() -> None:
    if missing := [name for name in ("tardis", "fastapi", "django", "standardwebhooks") if not find_spec(name)]:
        sys.exit(f"The shop needs {' and '.join(missing)} installed; `make shop` in the clone sees to that.")
    with Shop() as shop:
        folder = Path(shop.enter_context(tempfile.TemporaryDirectory(prefix="tardis-shop-")))
        router = shop.serve("router", *PYTHON, "tardis", "serve", "--port", "0", "--data-dir", str(folder / "data"))
        shop.env["TARDIS_URL"] = router
        shop.start("billing", *PYTHON, "tardis", "worker", "billing:client", "--processes", "2")
        if shutil.which("node") and (HERE / "node_modules").exists():
            shop.start("mailer", "node", "mailer.mjs")
        else:
            print("The mailer is left out. It needs Node.js and npm, with which `make shop` installs its library.")
        start_warehouse(shop, folder)
        start_courier(shop)
        shop.start("phone_orders", *PYTHON, "phone_orders")
        store = shop.serve("storefront", *PYTHON, "uvicorn", "storefront:app", "--port", "0")
        order = '{"number": 4, "customer": "ada", "item": "teapot"}'
        print(
            f"\nThe shop is open. Watch it at {router}/, and order at {store}/docs or with:\n"
            f"  curl {store}/orders -H 'Content-Type: application/json' -d '{order}'\n"
        )
        sys.exit(f"{shop.failures.get()} has failed")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    main()

"""The Django app, in a project that is driven through its manage.py."""

import subprocess
import sys

import pytest
from sqlalchemy import create_engine, inspect, make_url

from tardis_client.sqlalchemy import metadata
from tests.harness import environment, wait_for
from tests.outbox.rig import payloads

FILES = {
    "manage.py": """
import os, sys
from django.core.management import execute_from_command_line

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line(sys.argv)
""",
    "services.py": "from tardis_client import SyncClient\nbilling = SyncClient('billing')",
    "orders/__init__.py": "",
    "orders/handlers.py": """
import os
import services
from django.contrib.auth.models import User
from django.db import transaction
from tardis_client.django import publish

@services.billing.on("user.joined")
@transaction.atomic
def bill(event):
    User.objects.filter(username=event.payload).update(is_staff=True)
    publish("user.billed", f"{event.payload} by {os.getpid()}")
""",
    "orders/tests.py": """
from django.core.management import call_command
from django.test import TestCase
from tardis_client.django import publish
from tardis_client.django.models import OutboxRow

class Outbox(TestCase):
    def test_it(self):
        publish("from.a.test", "seen")
        call_command("tardis_relay", once=True)
        self.assertFalse(OutboxRow.objects.exists())
""",
    "mail/__init__.py": "",
    "mail/handlers.py": """
from tardis_client import Client

async def send(event):
    print("mailed", event.payload, flush=True)

Client("mail").on("user.billed")(send)  # No variable holds it.
""",
}
JOIN = """
from contextlib import suppress
from django.contrib.auth.models import User
from django.db import transaction
from tardis_client.django import cancel, publish

for name in ("ada", "nobody", "grace"):
    with suppress(KeyError), transaction.atomic():
        User.objects.create(username=name)
        publish("user.joined", name, key="users")
        publish("reminder", name, timer=name, delay="1h")
        if name == "nobody":
            raise KeyError
cancel("ada")
"""


class Project:
    """It is run from another folder than its own."""

    def __init__(self, folder, database_url, router):
        url = make_url(database_url)
        database = {"ENGINE": f"django.db.backends.{url.get_backend_name().replace('sqlite', 'sqlite3')}"}
        database |= {"NAME": url.database, "USER": url.username, "PASSWORD": url.password}
        database |= {"HOST": url.host, "PORT": url.port} if url.host else {"OPTIONS": {"transaction_mode": "IMMEDIATE"}}
        apps = ["django.contrib.auth", "django.contrib.contenttypes", "tardis_client.django", "orders", "mail"]
        settings = f"SECRET_KEY = 'test'\nINSTALLED_APPS = {apps}\nDATABASES = {{'default': {database}}}"
        for name, text in (FILES | {"settings.py": settings}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self.folder, self.env = folder, {"TARDIS_URL": router.url}
        self.command = [sys.executable, str(folder / "manage.py")]

    def manage(self, *arguments, status=0):
        env = environment(**self.env)
        done = subprocess.run([*self.command, *arguments], env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def project(tmp_path, database_url, router):
    return Project(tmp_path / "site", database_url, router)


def test_commits_reach_the_apps_handlers_and_rollbacks_do_not(project, router, spawn, database_url):
    project.manage("migrate")
    router.kill()
    project.manage("shell", "-c", JOIN)
    relay = spawn([*project.command, "tardis_relay", "--id", "site"], project.env)
    worker = spawn([*project.command, "tardis_worker", "--max-events", "1"], project.env)
    router.start()
    for start in range(1, 4):  # Each of the four events takes a process of its own.
        wait_for(lambda start=start: worker.stdout.count("Found the handlers") >= start)
    wait_for(lambda: worker.stdout.count("mailed") == 2)
    assert (relay.stop(), worker.stop()) == (0, 0)
    assert "Traceback" not in relay.stderr + worker.stderr
    assert payloads(router, "user.joined") == ["ada", "grace"]
    assert len({payload.split()[-1] for payload in payloads(router, "user.billed")}) == 2
    assert [event["payload"] for event in router.call("/v1/delayed")["events"]] == ["grace"]

    engine = create_engine(database_url)
    for table in metadata.tables.values():
        columns = {column["name"]: column["nullable"] for column in inspect(engine).get_columns(table.name)}
        assert columns == {column.name: column.nullable for column in table.columns}
    engine.dispose()


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_projects_test_can_run_the_relay_and_the_migration_is_complete(project, router):
    assert project.manage("tardis_relay", "--once", status=1) == "CommandError: no such table: tardis_outbox\n"
    project.manage("test", "orders")
    assert payloads(router) == ["seen"]
    assert "No changes" in project.manage("makemigrations", "--check", "tardis")
    assert "those that do are billing, mail" in project.manage("tardis_worker", "biling", status=1)

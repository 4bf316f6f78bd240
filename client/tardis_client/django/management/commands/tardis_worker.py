"""`manage.py tardis_worker`."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.utils.autoreload import get_child_arguments
from django.utils.module_loading import autodiscover_modules

from tardis_client._worker import command
from tardis_client._worker.options import Options, add_worker_options
from tardis_client._worker.targets import Runnable, Together
from tardis_client.client import clients_with_handlers
from tardis_client.flows import App

MODULE = "handlers"


class Command(BaseCommand):
    help = f"Run the handlers and flows in each installed app's {MODULE}.py, until SIGTERM or Ctrl-C."
    requires_system_checks = ()  # `handle` runs them, so that with --reload a mistake ends only the child.

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", metavar="ID", nargs="*", help="Run only these client ids, or apps of flows.")
        add_worker_options(parser)

    def handle(self, *, names: list[str], **options: Any) -> None:
        def load() -> Runnable:
            self.check()
            found = _choose(_discover(), names)
            self.stdout.write(f"Found the handlers of {', '.join(name for name, _ in found)}.")
            connections.close_all()  # Handlers run on other threads, with connections of their own.
            return found[0][1] if len(found) == 1 else Together([each for _, each in found])

        command.run(Options(**options), "the apps' handlers", load, lambda more: [*get_child_arguments(), *more])


def _discover() -> list[tuple[str, Runnable]]:
    """Every client with a handler, wherever it was made, and each app of flows that one of the modules names."""
    clients = clients_with_handlers(lambda: autodiscover_modules(MODULE))
    modules = filter(None, (sys.modules.get(f"{app.name}.{MODULE}") for app in apps.get_app_configs()))
    # `isinstance` would wake a lazy object, such as `settings`.
    flows = {id(each): each for module in modules for each in vars(module).values() if issubclass(type(each), App)}
    return [*((client.id, client) for client in clients), *((app.name, app) for app in flows.values())]


def _choose(found: Sequence[tuple[str, Runnable]], names: Sequence[str]) -> list[tuple[str, Runnable]]:
    known = sorted({name for name, _ in found})
    if not known:
        raise CommandError(f"no installed app has a {MODULE}.py that registers a handler")
    for name in set(names).difference(known):
        raise CommandError(f"{name!r} has no handlers; those that do are {', '.join(known)}")
    return [(name, each) for name, each in found if name in names or not names]

"""Long-running processes on top of the router: sagas, waits, fan-out and topologies.

The modules without an underscore hold what users import. `_document` checks a flow, `_interpreter` works out what a run
does next, and `_worker` carries that out with the router and the user's functions.
"""

from tardis_client.flows._interpreter.preview import Preview
from tardis_client.flows.app import App
from tardis_client.flows.context import Context, Outcome, Sleep
from tardis_client.flows.errors import FlowError, RunRefused
from tardis_client.flows.flow import Flow
from tardis_client.flows.runs import Activity, Entry, MapProgress, Request, Run
from tardis_client.flows.sync import SyncApp

__all__ = [
    "Activity",
    "App",
    "Context",
    "Entry",
    "Flow",
    "FlowError",
    "MapProgress",
    "Outcome",
    "Preview",
    "Request",
    "Run",
    "RunRefused",
    "Sleep",
    "SyncApp",
]

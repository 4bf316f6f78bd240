"""The small built-in steps: `publish@1`, `sleep@1`, `fail@1` and `collect@1`."""

from typing import Any

from tardis_client import Reject
from tardis_client.flows._builtin.references import is_reference, resolve
from tardis_client.flows._names import business_key
from tardis_client.flows._values import Json, duration
from tardis_client.flows.context import Context, Sleep
from tardis_client.protocol import check_name, parse_time


async def publish(context: Context) -> None:
    """Publish an event. Its payload is the run's properties, unless you give one."""
    settings = resolve(context, context.settings)
    try:
        key = business_key(settings["key"]) if "key" in settings else None
        context.publish(settings["type"], settings.get("payload", context.run_props), key=key)
    except ValueError as error:
        raise Reject(str(error)) from None


def check_publish(settings: Json, step: Json) -> None:
    if "type" not in settings:
        raise ValueError("it needs props.type")
    check_name("props.type", settings["type"])


async def sleep(context: Context) -> Sleep:
    """Pause the run for a duration, or until a time."""
    try:
        return _pause(resolve(context, context.settings))
    except ValueError as error:
        raise Reject(str(error)) from None


def check_sleep(settings: Json, step: Json) -> None:
    if step["kind"] != "task":
        raise ValueError("only a task can sleep")
    if len(settings) != 1:
        raise ValueError("it needs either props.duration or props.until")
    if not any(map(is_reference, settings.values())):
        _pause(settings)


def _pause(settings: Json) -> Sleep:
    if "until" in settings:
        return Sleep(until=parse_time("until", settings["until"]))
    return Sleep(duration(settings["duration"]))


async def fail(context: Context) -> None:
    """Fail with a message, which undoes the finished steps."""
    raise Reject(str(resolve(context, context.settings.get("message", "the flow ends in failure here"))))


async def collect(context: Context) -> Any:
    """The reduce of a map that has only `into`."""
    return context.results

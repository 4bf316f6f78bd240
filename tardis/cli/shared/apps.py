"""Finding an app of flows in the user's code."""

import click

from tardis_client._program.user_module import import_module
from tardis_client.flows import App, Flow, FlowError


def load_app(target: str) -> tuple[App, list[Flow]]:
    """The app that `MODULE:APP` names, with its flows. Raises `FlowError`."""
    module_name, _, name = target.rpartition(":")
    if not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise FlowError(target, ["it is not MODULE:APP; for `app` in shop/orders.py, use shop.orders:app"])
    try:
        module = import_module(module_name, passing=(FlowError,))
    except click.ClickException as error:
        raise FlowError(target, [error.message]) from None
    app = getattr(module, name, None)
    if not isinstance(app, App):
        known = [f"{module_name}:{other}" for other, value in vars(module).items() if isinstance(value, App)]
        raise FlowError(target, [f"it is not an App; try {' or '.join(known)}" if known else "the module has no App"])
    return app, list(app._flows.values())

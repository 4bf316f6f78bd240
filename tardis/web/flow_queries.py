"""The models of the requests about flows."""

from typing import Literal

from pydantic import Field

from tardis.web.models import Counter
from tardis.web.parsing import Model
from tardis.web.queries import Name

MAX_TEXT = 1024 * 1024


class FlowText(Model):
    text: str = Field(max_length=MAX_TEXT, description="What a flow's file would hold.")
    format: Literal["json", "toml"] = "json"


class FlowVersion(Model):
    version: Counter = Field(description="The version that was last seen, or 0 if there was no drawn flow.")


class FlowDeploy(FlowText, FlowVersion):
    pass


class RunRequest(Model):
    kind: Literal["start", "signal", "cancel", "retry", "skip"]
    key: Name | None = Field(default=None, description="A start may go without.")
    name: Name | None = Field(default=None, description="The signal's.")
    props: str | None = Field(default=None, max_length=MAX_TEXT, description="For a start or a signal, as JSON text.")

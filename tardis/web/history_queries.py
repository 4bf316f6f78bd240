"""The models of the query strings of searches and stories."""

from pydantic import Field

from tardis.web.models import Counter
from tardis.web.parsing import Model
from tardis.web.queries import MAX_PATTERNS, Name, Paged, Time


class Search(Paged):
    text: Name | None = Field(default=None, description="Found in an id, key, type, header or payload, or as a seq.")


class WhichStory(Model):
    seq: list[Counter] = Field(default=[], max_length=1)
    whole: bool = Field(default=False, description="Also give all else that the first cause led to.")
    id: list[Name] = Field(
        default=[], max_length=MAX_PATTERNS, description="Events of the story at other routers. Give what they led to."
    )
    since: Time | None = Field(default=None, description="With `id`, from when to look.")

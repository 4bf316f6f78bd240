"""Where the router is, and how to be let in."""

import os
import ssl
from dataclasses import dataclass, field

from yarl import URL

from tardis_client.errors import CannotConnect
from tardis_client.protocol import DEFAULT_URL


@dataclass(frozen=True)
class Endpoint:
    url: URL
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext | bool

    @classmethod
    def resolve(cls, url: str | None, token: str | None, ca_file: str | os.PathLike[str] | None) -> "Endpoint":
        """What is not given comes from `TARDIS_URL`, `TARDIS_TOKEN` and `TARDIS_CA_FILE`."""
        token = (token or os.environ.get("TARDIS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise CannotConnect("the token has characters that no token has", "unauthorized")
        ca_file = ca_file or os.environ.get("TARDIS_CA_FILE")
        try:
            tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError as error:
            raise CannotConnect(f"cannot use the CA file {ca_file}: {error.strerror}", "bad_url") from None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return cls(_parse(url or os.environ.get("TARDIS_URL") or DEFAULT_URL), headers, tls)


def _parse(text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.user or url.password or url.query_string:
            raise CannotConnect("the router's URL cannot hold a login or a query; use TARDIS_TOKEN", "bad_url")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise CannotConnect(f"{text!r} is not a router's URL, which looks like {DEFAULT_URL}", "bad_url")

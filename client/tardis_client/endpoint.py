"""Where the router is, and how to be let in."""

import os
import ssl
from dataclasses import dataclass, field

from yarl import URL

from tardis_client.errors import CannotConnect
from tardis_client.protocol import DEFAULT_URL, MAX_ADDRESSES


@dataclass(frozen=True)
class Endpoint:
    """One router. Of its addresses, one is the leader's and the others are its standbys'."""

    urls: tuple[URL, ...]
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext | bool

    def __str__(self) -> str:
        return ",".join(map(str, self.urls))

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
        return cls(_addresses(url or os.environ.get("TARDIS_URL") or DEFAULT_URL), headers, tls)


def _addresses(text: str) -> tuple[URL, ...]:
    """A standby that names no scheme has that of the first address."""
    first, *standbys = map(str.strip, text.split(","))
    leader = _parse(first)
    if len(standbys) >= MAX_ADDRESSES:
        raise CannotConnect(f"a router has {len(standbys) + 1} addresses; the limit is {MAX_ADDRESSES}", "bad_url")
    others = [_parse(other if "://" in other else f"{leader.scheme}://{other}") for other in standbys if other]
    return tuple(dict.fromkeys([leader, *others]))


def _parse(text: str) -> URL:
    try:
        url = URL(text)
        if url.user or url.password or url.query_string:
            raise CannotConnect("the router's URL cannot hold a login or a query; use TARDIS_TOKEN", "bad_url")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise CannotConnect(f"{text!r} is not a router's URL, which looks like {DEFAULT_URL}", "bad_url")

"""Who may do what: tokens and their rights, and the checks that stand in for tokens on loopback."""

import asyncio
import ipaddress
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers

from tardis.config import Auth, Token
from tardis.errors import CannotStart, Refusal
from tardis.operations.flows.engine_ids import may_read_runs_by
from tardis_client.protocol import NOT_ITS_ID, check_client_id, matches
from tardis_client.protocol.schedules import owner_of

SHOWN_IDS = 8
SET_TOKENS = "set TARDIS_AUTH_ADMIN_TOKEN, or run `tardis token new`"
PROXY_HEADERS = re.compile(
    r"via|cdn-loop|(.*-)?forwarded(-.*)?|.*-(real|client|connecting)-ip|x-(original|envoy)-.*|(tailscale|ngrok)-.*"
)
"""The names of the headers that proxies, load balancers and tunnels add to a request."""


_is_from_proxy = lru_cache(maxsize=64)(PROXY_HEADERS.fullmatch)


def token_hash(secret: str) -> str:
    """Hash a token's secret. A plain hash is enough, since tokens are too long and random to guess."""
    return "sha256:" + sha256(secret.encode()).hexdigest()


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Rights:
    """What one token may do. Each method raises a `forbidden` refusal unless the token allows it."""

    token: Token

    def act_as(self, client_id: str) -> None:
        if not _allows(self.token.clients, client_id):
            own = ", ".join(map(repr, self.token.clients[:SHOWN_IDS]))
            self._need(False, f"{NOT_ITS_ID} {client_id!r}{own and f', only as {own}'}")

    def publish(self, event_type: str) -> None:
        # This runs for every event, so the message is made only when it is needed.
        if self.token.admin:
            return
        if not _allows(self.token.publish, event_type):
            self._need(False, f"publish {event_type!r}")
        if event_type.endswith(".catalog.deploy") and event_type.startswith("flows.") and event_type.count(".") == 3:
            self._need(False, "deploy a flow, since a flow can have workers call URLs and run SQL")

    def own_id(self, preferred: str) -> str:
        """This client id if the token may act as it, and otherwise the first that the token names."""
        named = (each for each in self.token.clients if "*" not in each)
        return preferred if may(self.act_as, preferred) else check_client_id(next(named, preferred))

    def read_state(self, client_id: str) -> None:
        """Whoever may steer an app's runs may read them, and its flows."""
        steering = may_read_runs_by(client_id)
        if not (self.token.view or (steering and _allows(self.token.publish, steering))):
            self.act_as(client_id)

    def publish_any(self) -> None:
        self._need(bool(self.token.publish), "publish anything")

    def subscribe(self, pattern: str) -> None:
        # Matched as plain text, a star in `pattern` can fall only under a star of the right: so the right
        # covers every type that the pattern does.
        is_own_schedule = (owner := owner_of(pattern)) is not None and _allows(self.token.clients, owner)
        self._need(is_own_schedule or _allows(self.token.subscribe, pattern), f"subscribe to {pattern!r}")

    def may_see(self, client_id: str) -> bool:
        """Whether the token may view the router, or act as this id. Unlike the others, it does not raise."""
        return self.token.admin or self.token.view or _allows(self.token.clients, client_id)

    def view(self) -> None:
        self._need(self.token.view, "view the router")

    def administer(self) -> None:
        self._need(False, "administer the router")

    def _need(self, allowed: bool, action: str) -> None:
        if not allowed and not self.token.admin:
            raise Refusal("forbidden", f"the token {self.token.name!r} may not {action}")


def _allows(patterns: Iterable[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)


def _hash_of_variable(name: str, value: SecretStr) -> str:
    secret = value.get_secret_value().strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise CannotStart(f"{name} cannot be sent in a header; use printable ASCII, as from `openssl rand -hex 32`")
    return token_hash(secret)


@lru_cache(maxsize=16)  # Only what passes is cached. Parsing the host would take a twentieth of a publish.
def _check_site(host: str, origin: str | None) -> None:
    try:
        own_host = is_loopback(urlsplit("//" + host).hostname or "")
        own_origin = origin is None or urlsplit(origin).netloc.lower() == host.lower()
    except ValueError:
        own_host = own_origin = False
    if not own_host:
        cause = f"with no tokens set, Host must be a loopback name, not {host[:256]!r}"
        raise Refusal("forbidden", f"{cause}; on the router, {SET_TOKENS}")
    if not own_origin:
        raise Refusal("forbidden", "with no tokens set, a page of another site may not call the router")


ANYONE = Rights(Token(name="anyone on this machine", hash=token_hash(""), admin=True))


class Access:
    """Holds the router's tokens, identifies callers, and ends what a revoked token had under way.

    With no tokens, whoever reaches the port may do anything, but no web page or proxy may do it for others.
    """

    def __init__(self, auth: Auth) -> None:
        self.has_tokens = False
        """Once set it stays set: revoking the last token lets nobody in, not everybody."""
        self._rights: dict[str, Rights] = {}
        self._lasting: dict[Callable[[], object], Rights] = {}
        self._nodes: dict[str, Counter[str]] = {}
        """For each client id, the hashes of the tokens with which its nodes are connected."""
        self.load(auth)

    def load(self, auth: Auth) -> None:
        """Take on these tokens, and end the connections whose rights have changed or gone."""
        tokens = list(auth.tokens)
        if auth.client_token:
            digest = _hash_of_variable("TARDIS_AUTH_CLIENT_TOKEN", auth.client_token)
            everything = {right: ["*"] for right in ("clients", "publish", "subscribe")}
            tokens.append(Token.model_validate({"name": "client", "hash": digest, **everything}))
        if auth.admin_token:
            digest = _hash_of_variable("TARDIS_AUTH_ADMIN_TOKEN", auth.admin_token)
            tokens.append(Token(name="admin", hash=digest, admin=True))
        known: dict[str, Rights] = {}
        for token in tokens:
            if twin := known.get(token.hash):
                raise CannotStart(f"the tokens {twin.token.name!r} and {token.name!r} are the same; give each its own")
            known[token.hash] = Rights(token)
        self._rights = known
        self.has_tokens |= bool(known)
        for end, rights in list(self._lasting.items()):
            if not self.still_holds(rights):
                end()

    def still_holds(self, rights: Rights) -> bool:
        """Whether these rights are unchanged by any reload of the tokens."""
        current = self._rights.get(rights.token.hash) if self.has_tokens else ANYONE
        return rights is current or rights == current

    def require(self, rights: Rights) -> None:
        """Refuse a request whose token has been changed or revoked since the request began."""
        if not self.still_holds(rights):
            if rights.token.hash in self._rights:
                raise Refusal("unavailable", "the token's rights were changed; send the request again")
            raise Refusal("unauthorized", "the token was revoked")

    @contextmanager
    def lasting(self, rights: Rights, end: Callable[[], object]) -> Iterator[None]:
        """Have `end` called if these rights are revoked meanwhile."""
        self.require(rights)
        self._lasting[end] = rights
        try:
            yield
        finally:
            del self._lasting[end]

    @contextmanager
    def as_node(self, rights: Rights, client_id: str, end: Callable[[], object]) -> Iterator[None]:
        """Like `lasting`, for a node's connection."""
        with self.lasting(rights, end):
            (tokens := self._nodes.setdefault(client_id, Counter()))[rights.token.hash] += 1
            try:
                yield
            finally:
                tokens -= Counter([rights.token.hash])
                if not tokens:
                    del self._nodes[client_id]

    def of_nodes(self, client_id: str) -> list[Rights]:
        """The rights of the client id's connected nodes. With no tokens there are none, and no limits either."""
        return [self._rights[digest] for digest in self._nodes.get(client_id, ()) if digest in self._rights]

    @asynccontextmanager
    async def as_long_as(self, rights: Rights) -> AsyncIterator[None]:
        """Run a block that is cancelled wherever it waits, with a refusal, if these rights are revoked."""
        try:
            async with asyncio.timeout(None) as block:
                with self.lasting(rights, lambda: None if block.expired() else block.reschedule(0)):
                    yield
        except TimeoutError:
            self.require(rights)
            raise

    def check_site(self, headers: Headers) -> None:
        """With no tokens set, refuse a request that another site's page has sent.

        A browser never sends a token on its own, so with tokens there is nothing for a page to borrow.
        """
        if self.has_tokens:
            return
        _check_site(headers.get("host", ""), headers.get("origin"))

    def check_direct(self, headers: Headers, http_version: str | None) -> None:
        """With no tokens set, refuse a request that came through a proxy.

        A proxy connects over loopback like a local program, and would make an admin of whoever reaches it.
        """
        if self.has_tokens:
            return
        name = next(filter(_is_from_proxy, headers), None)
        sign = name and f"has the header {name[:64]}"
        # By default nginx adds no header and rewrites Host, so only its version of HTTP gives it away.
        if sign or http_version == "1.0":
            cause = f"with no tokens set, nothing may come through a proxy, and this request {sign or 'is HTTP/1.0'}"
            raise Refusal("forbidden", f"{cause}; on the router, {SET_TOKENS}")

    def identify(self, headers: Headers) -> Rights:
        """Find the rights of the request's bearer token, or refuse the request."""
        if not self.has_tokens:
            return ANYONE
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refusal("unauthorized", "this router needs a token: set TARDIS_TOKEN, or Authorization: Bearer")
        rights = self._rights.get(token_hash(secret.strip()))
        if rights is None:
            raise Refusal("unauthorized", "the router does not know this token")
        return rights


def may(check: Callable[..., None], *arguments: str) -> bool:
    """Whether one of the checks of `Rights` passes."""
    try:
        check(*arguments)
    except Refusal:
        return False
    return True

"""Settings. Flags beat `TARDIS_<SECTION>_<KEY>` variables, which beat the file, which beats the defaults."""

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from tardis.errors import CannotStart
from tardis.policy import MAX_HOLDERS, Policy
from tardis_client.protocol import MAX_DELAY, MAX_ROUTERS, Shard
from tardis_client.protocol.durations import parse_duration
from tardis_client.protocol.sizes import GIB, KIB, MIB, parse_size

DEFAULT_FILE = Path("application.toml")

_PATHS = [("storage", "data_dir"), ("server", "tls_cert"), ("server", "tls_key")]
_SECRETS = [("auth", "admin_token"), ("auth", "client_token")]
_LINK_VARIABLE = re.compile(r".+_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP|SCTP)(_.+)?)")


def _not_empty(value: object) -> object:
    """An empty path would mean the working directory."""
    if value == "":
        raise ValueError("it is empty; give a path")
    return value


def _postgres_url(value: object) -> object:
    """The message leaves the value out, since it may hold a password."""
    if not isinstance(value, str) or not value.startswith(("postgresql://", "postgres://")):
        raise ValueError("it must begin with postgresql://; leave it out to keep the journal in files")
    return value


def _schema_name(name: str) -> str:
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,39}", name):
        raise ValueError("it takes up to 40 lower-case letters, digits and _, and cannot begin with a digit or pg_")
    return name


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Location = Annotated[Path, BeforeValidator(_not_empty)]
Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, le=MAX_DELAY)]
Interval = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=MAX_DELAY)]
Size = Annotated[int, BeforeValidator(parse_size), Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Server(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8000, ge=0, le=65535)
    tls_cert: Location | None = None
    tls_key: Location | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together; set both")
        return self


class Storage(Section):
    data_dir: Location = Path("data")
    event_files: bool = True
    keep_files: int = Field(default=10_000, ge=0)
    keep_files_size: Size = 128 * MIB
    history: Duration = 24 * 3600
    history_size: Size = GIB
    min_free: Size = 128 * MIB
    url: Annotated[SecretStr, BeforeValidator(_postgres_url)] | None = None
    schema_: Annotated[str, AfterValidator(_schema_name)] = Field(default="tardis", alias="schema")
    lease: Duration = Field(default=5, ge=1, le=3600)
    max_size: Size = 16 * GIB

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.url and self.max_size <= self.min_free:
            raise ValueError("max_size must be larger than min_free, which is kept back from it")
        return self

    @property
    def has_event_files(self) -> bool:
        return self.event_files and self.url is None

    @property
    def segment_size(self) -> int:
        """History goes a segment at a time, so a segment is small beside `history_size`."""
        return min(16 * MIB, max(16 * KIB, self.history_size // 8))


class Delivery(Section):
    heartbeat: Interval = 30
    node_timeout: Interval = 75
    reconnect_grace: Duration = 3
    ack_timeout: Interval = 30
    handler_limit: Interval = 15 * 60
    retry_first: Interval = 1
    retry_max: Interval = 5 * 60
    catch_up: Duration = 10 * 60
    dedup_window: Interval = 10 * 60

    @model_validator(mode="after")
    def _heard_in_time(self) -> Self:
        if self.node_timeout <= self.heartbeat:
            raise ValueError(
                f"node_timeout ({self.node_timeout:g} s) must be longer than heartbeat ({self.heartbeat:g} s)"
            )
        return self


class Limits(Section):
    payload: Size = Field(default=MIB, gt=0, le=16 * MIB)
    connections: int = Field(default=10_000, gt=0)
    client_ids: int = Field(default=10_000, gt=0, le=MAX_HOLDERS)
    subscriptions: int = Field(default=2000, gt=0)
    remembered_ids: int = Field(default=6_000_000, gt=0, le=16_000_000)
    state_entries: int = Field(default=5_000_000, gt=0)

    @property
    def message(self) -> int:
        """The largest body or frame. JSON escapes can make a payload six times its size."""
        return max(8 * MIB, 6 * self.payload + MIB)


class Cluster(Section):
    shard: int | None = Field(default=None, ge=0)
    shards: int | None = Field(default=None, ge=1, le=MAX_ROUTERS)

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.shard is None) != (self.shards is None):
            raise ValueError("shard and shards go together; set both")
        if self.shards and self.shard not in range(self.shards):
            raise ValueError(f"shards are numbered from 0, so with {self.shards} the last is {self.shards - 1}")
        return self

    @property
    def number(self) -> Shard | None:
        return None if self.shard is None or self.shards is None else Shard(self.shard, self.shards)


class Token(Section):
    """`clients`, `publish` and `subscribe` hold patterns."""

    name: str = Field(min_length=1)
    hash: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")
    clients: list[str] = []
    publish: list[str] = []
    subscribe: list[str] = []
    view: bool = False
    admin: bool = False


class Auth(Section):
    tokens: list[Token] = []
    admin_token: SecretStr | None = Field(default=None, min_length=16)
    client_token: SecretStr | None = Field(default=None, min_length=16)


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = "info"
    format: Annotated[Literal["text", "json"], BeforeValidator(_lower)] = "text"


class Settings(Section):
    server: Server = Server()
    storage: Storage = Storage()
    delivery: Delivery = Delivery()
    limits: Limits = Limits()
    cluster: Cluster = Cluster()
    auth: Auth = Auth()
    log: Logging = Logging()

    def policy(self) -> Policy:
        return Policy(
            **self.delivery.model_dump(exclude={"heartbeat", "handler_limit"}),
            keep_files=self.storage.keep_files if self.storage.has_event_files else 0,
            keep_files_size=self.storage.keep_files_size,
            max_payload=self.limits.payload,
            max_client_ids=self.limits.client_ids,
            max_subscriptions=self.limits.subscriptions,
            max_remembered_ids=self.limits.remembered_ids,
            max_state_entries=self.limits.state_entries,
        )


# `schema_` has its underscore because pydantic has a method called `schema`.
KEYS = [f"{section}.{key.rstrip('_')}" for section, defaults in Settings() for key, _ in defaults]


def load(file: Path | None, environ: Mapping[str, str], flags: Mapping[str, object]) -> Settings:
    """`flags` maps names like "server.port" to values; None stands for a flag that was not given."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    values = _read(file) if file else {}
    sources: dict[str, str] = {}
    overrides: list[tuple[str, object, str]] = [
        (name.lower().replace("_", ".", 2)[7:], value, name) for name, value in _variables(environ)
    ]
    overrides += [(name, value, "the command line") for name, value in flags.items() if value is not None]
    for name, value, source in overrides:
        section, _, key = name.partition(".")
        if isinstance(values.setdefault(section, {}), dict):
            values[section][key] = value
            sources[name] = source
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise CannotStart(_explain(error, sources, file)) from None


def _variables(environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """The variables that are meant as settings, misspelt ones included."""
    prefixes = tuple(f"TARDIS_{section.upper()}_" for section in Settings.model_fields)
    return [
        (name, value) for name, value in environ.items() if name.startswith(prefixes) and not _is_link(name, environ)
    ]


def _is_link(name: str, environ: Mapping[str, str]) -> bool:
    """Whether Kubernetes or Docker set this variable, to describe a Service or a linked container like `tardis-server`.

    Some of their names could be a setting or a misspelling of one. Those count only beside the rest of their link.
    """
    if _LINK_VARIABLE.fullmatch(name):
        return True
    if name.endswith("_PORT") and (url := re.fullmatch(r"(tcp|udp|sctp)://.+:(\d+)", environ[name])):
        return f"{name}_{url[2]}_{url[1].upper()}" in environ
    # Docker adds ALIAS_NAME=/container/alias, and ALIAS_ENV_... for each variable of the linked container.
    aliases = [name[: found.start()] for found in re.finditer("(?=_ENV_|_NAME$)", name)]
    return any(environ.get(f"{alias}_NAME", "").upper().replace("-", "_").endswith(f"/{alias}") for alias in aliases)


def _read(file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CannotStart(f"cannot read the settings file {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CannotStart(f"{file} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise CannotStart(f"{file} is not valid TOML: {error}") from None
    if isinstance(values.setdefault("storage", {}), dict):
        values["storage"].setdefault("data_dir", str(Storage().data_dir))
    for section, key in _PATHS + _SECRETS:
        table = values.get(section)
        if isinstance(table, dict) and key in table:
            if (section, key) in _SECRETS:
                raise CannotStart(
                    f"{file}: {section}.{key} would keep a token in plain text; "
                    f"set TARDIS_AUTH_{key.upper()} instead, or run `tardis token new`"
                )
            if isinstance(table[key], str) and table[key]:
                table[key] = file.absolute().parent / os.path.expanduser(table[key])
    return values


def _explain(error: ValidationError, sources: Mapping[str, str], file: Path | None) -> str:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    # A fault of a whole section may come from any of its keys.
    within = [source for key, source in sources.items() if key.startswith(f"{name}.")]
    source = sources.get(name) or " and ".join(dict.fromkeys(map(str, filter(None, [file, *within]))))
    if first["type"] != "extra_forbidden":
        return f"{source}: {name}: {first['msg'].removeprefix('Value error, ')}"
    if name.startswith("auth.tokens."):
        known = [f"{name.rpartition('.')[0]}.{key}" for key in Token.model_fields]
    elif len(first["loc"]) == 1 and isinstance(first["input"], dict):
        known = list(Settings.model_fields)
    else:  # A right key in the wrong section is nearer than any misspelling.
        known = [key for key in KEYS if key.endswith(f".{first['loc'][-1]}")] or KEYS
    return f"{source}: unknown setting {name!r}; did you mean {get_close_matches(name, known, 1, 0)[0]!r}?"

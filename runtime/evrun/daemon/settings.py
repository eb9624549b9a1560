"""The daemon's settings, and how they are read from a TOML file, `EVRUN_*` variables and flags."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from evkernels.descriptor import ISA_NAMES, MAX_WORKERS
from evrun.config import rules
from evrun.config.rules import FILE, SECONDS, SWITCH, choice, count, flag_of, setting, settings_of
from evrun.daemon.cgroups import core_limit, has_cores_to_spare, memory_limit
from evrun.errors import InvalidRequest
from evrun.wire.credentials import checked_token, read_token
from evrun.wire.grpc_options import KEEPALIVE_SECONDS
from evrun.wire.status import MOST_SESSION_GIB, Limits

OVERHEAD_BYTES = 256 << 20  # the most that the daemon and its children use beyond `memory_bytes`
WEB_BYTES = 256 << 20  # the same for the live page's process
NEWEST_PYTHON_FOR_MODELS = (3, 14)  # as in the extra
_LEAST_DEFAULT_MEMORY = 32 << 20
_POLL_MICROSECONDS = 1000


@dataclass(frozen=True, kw_only=True)
class _AccessSettings:
    """Where a daemon listens and who may use it. A private daemon ignores these."""

    listen: tuple[str, ...] = setting(
        rules.ADDRESSES,
        "Where to listen: unix:PATH or HOST:PORT. The flag may be repeated.",
        (),
        described="auto, a socket for this user alone",
    )
    metrics: str | None = setting(rules.ADDRESS, "Serve Prometheus metrics at HOST:PORT.")
    web: str | None = setting(rules.ADDRESS, "Serve the live page at HOST:PORT.")
    token_file: Path | None = setting(FILE, "Require this file's bearer token. Or set EVRUN_TOKEN.")
    tls_cert: Path | None = setting(FILE, "Serve TLS on TCP, with this PEM certificate chain.")
    tls_key: Path | None = setting(FILE, "The certificate's PEM key, unencrypted.")
    tls_client_ca: Path | None = setting(FILE, "Require client certificates from this authority.")
    insecure: bool = setting(
        SWITCH, "Allow an unprotected address that other hosts can reach.", False
    )


@dataclass(frozen=True, kw_only=True)
class _OperationSettings:
    workers: int = setting(
        count(MAX_WORKERS),
        "Threads that share one job.",
        lambda: min(MAX_WORKERS, core_limit()),
        described=f"one for each core that the cgroup allows, up to {MAX_WORKERS}",
    )
    poll_microseconds: int = setting(
        count(10_000, least=0),
        "How long to stay awake for the next job, while jobs come back to back.",
        lambda: _POLL_MICROSECONDS if has_cores_to_spare() else 0,
        described=f"{_POLL_MICROSECONDS}, or 0 with one core or a cgroup's CPU quota",
    )
    isa: str | None = setting(
        choice(*ISA_NAMES), "The kernels' instruction set.", described="the CPU's best"
    )
    ev74: str | None = setting(
        choice("soft", "neat", "cvu"),
        "soft emulates the EV74 on the host's CPU; neat and cvu use a board's.",
        described="soft, unless /dev/cvu exists",
    )
    pipeline_ev74: str | None = setting(
        choice("soft"), "Run pipelines' ev74 steps on this device.", described="that of ev74"
    )
    mla: str = setting(
        choice("onnx", "neat"),
        "onnx runs models on the host's CPU; neat uses a board's MLA.",
        "onnx",
    )
    neat_python: Path | None = setting(
        rules.FILE, "The board's interpreter that has pyneat.", described="~/pyneat/bin/python"
    )
    cvu_graph_id: int | None = setting(
        count(255, least=0), "The id under which the platform's firmware links evrun's entry."
    )
    cvu_allow_reset: bool = setting(
        SWITCH, "Reset a hung EV74, which ends its other users' jobs too.", False
    )
    cvu_timeout_seconds: float = setting(SECONDS, "When the board's driver gives up on a job.", 5)
    models: Path | None = setting(
        rules.FOLDER,
        "The folder of models to run: NAME.onnx or NAME/model.onnx, or .tar.gz for neat.",
    )
    log_level: str = setting(
        choice("debug", "info", "warning", "error"), "The lowest level to log.", "info"
    )
    keepalive_seconds: float = setting(
        SECONDS,
        "End a client's session after this long with no answer to a ping.",
        KEEPALIVE_SECONDS,
    )
    drain_seconds: float = setting(SECONDS, "How long accepted jobs get at shutdown.", 30)


@dataclass(frozen=True)
class Catalog:
    """The cameras and the pipelines of the settings file, by name."""

    cameras: Mapping[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    pipelines: Mapping[str, bytes] = field(default_factory=dict)


# Takes the file's tables of cameras and of pipelines, and its path. The SDK has their rules.
CheckCatalog = Callable[[Mapping[str, Any], Mapping[str, Any], Path], Catalog]


@dataclass(frozen=True, kw_only=True)
class Settings(_OperationSettings, _AccessSettings):
    limits: Limits = field(default_factory=Limits)
    token: str | None = field(default=None, repr=False)  # from `token_file` or EVRUN_TOKEN
    catalog: Catalog = field(default_factory=Catalog)
    is_private: bool = False


ACCESS, OPERATION, LIMITS = map(settings_of, (_AccessSettings, _OperationSettings, Limits))
GROUPS = {"Addresses and access": ACCESS, "Operation": OPERATION, "Limits": LIMITS}
SETTINGS = ACCESS | OPERATION | LIMITS

_OTHER_VARIABLES = ("EVRUN_CONFIG", "EVRUN_TOKEN", "EVRUN_FIRMWARE", "EVRUN_CLIENT_ONLY")
_TABLES = {"cameras": "[cameras.NAME]", "pipelines": "[pipelines.NAME.STAGE]"}
_FROM_KUBERNETES = ("EVRUN_PORT", "EVRUN_SERVICE_")  # set if there is a Service named evrun
# An empty variable counts as unset, except where that would leave the daemon open.
_NEVER_EMPTY = ("token_file", "tls_client_ca")
_NEEDS = {"tls_cert": "tls_key", "tls_key": "tls_cert", "tls_client_ca": "tls_cert"}


class _Given(NamedTuple):
    value: Any
    where: str  # the flag, the variable, or the file and its key


def load_settings(
    flags: Mapping[str, Any],
    config: str | None,
    environment: Mapping[str, str],
    check_catalog: CheckCatalog | None = None,
) -> Settings:
    """Flags win over variables, and variables over the file."""
    _require_known_variables(environment)
    config_field = "EVRUN_CONFIG" if config is None else "--config"
    config = environment.get("EVRUN_CONFIG") if config is None else config
    if config == "":  # the file that went missing may be the one that restricts access
        raise InvalidRequest(config_field, "must be a file's path; got ''")
    given, tables = _from_file(Path(config), config_field) if config else ({}, {})
    variables, token = _from_environment(environment, SETTINGS), None
    if "EVRUN_TOKEN" in environment:  # an empty one is a secret that went missing, so it is refused
        if "token_file" in variables:
            raise InvalidRequest("EVRUN_TOKEN", "cannot go with EVRUN_TOKEN_FILE")
        token = checked_token(environment["EVRUN_TOKEN"], "EVRUN_TOKEN")
        given.pop("token_file", None)
    given |= variables | {name: _parse(name, flags[name], flag_of(name)) for name in flags}
    settings = _assemble(given, token)
    if not (config and check_catalog and tables):
        return settings
    cameras, most = tables.get("cameras", {}), settings.limits.camera_count
    if len(cameras) > most:
        rule = f"must be at most camera_count, {most}; got {len(cameras)}"
        raise InvalidRequest(f"{config}: cameras", rule)
    catalog = check_catalog(cameras, tables.get("pipelines", {}), Path(config))
    return replace(settings, catalog=catalog)


def load_private_settings(environment: Mapping[str, str]) -> Settings:
    """A private daemon has its owner's environment, so it ignores variables it has no use for."""
    quiet = {"EVRUN_LOG_LEVEL": environment.get("EVRUN_LOG_LEVEL") or "warning"}
    return _assemble(_from_environment({**environment, **quiet}, OPERATION | LIMITS), None)


def _parse(name: str, value: object, where: str, folder: Path = Path()) -> _Given:
    parsed = SETTINGS[name].rule.parse(value, where)
    return _Given(folder / parsed if isinstance(parsed, Path) else parsed, where)


def _from_file(path: Path, field: str) -> tuple[dict[str, _Given], dict[str, Any]]:
    """Its settings, and its tables."""
    from evrun.config.toml_file import read_toml  # a private daemon reads no file

    given, tables, hint = {}, {}, 'text and sizes go in quotes, as in "512MiB"'
    for name, value in read_toml(path, field, hint).items():
        where = f"{path}: {name}"
        if name in SETTINGS:
            given[name] = _parse(name, value, where, path.parent)
        elif name in _TABLES:
            if not isinstance(value, dict):
                raise InvalidRequest(where, f"must be tables such as {_TABLES[name]}")
            tables[name] = value
        elif isinstance(value, dict):
            only = " and ".join(_TABLES.values())
            raise InvalidRequest(where, f"settings go at the top level; the only tables are {only}")
        else:
            raise InvalidRequest(where, _unknown(name, SETTINGS))
    return given, tables


def _from_environment(environment: Mapping[str, str], names: Collection[str]) -> dict[str, _Given]:
    given = {}
    for name in names:
        text = environment.get(variable := f"EVRUN_{name.upper()}")
        if text or (text == "" and name in _NEVER_EMPTY):
            given[name] = _parse(name, text, variable)
    return given


def _require_known_variables(environment: Mapping[str, str]) -> None:
    known = [*_OTHER_VARIABLES, *(f"EVRUN_{name.upper()}" for name in SETTINGS)]
    injected = _FROM_KUBERNETES if "KUBERNETES_SERVICE_HOST" in environment else ()
    for name in environment:
        if name.startswith("EVRUN_") and name not in known and not name.startswith(injected):
            raise InvalidRequest(name, _unknown(name, known, "EVRUN_"))


def _unknown(name: str, known: Collection[str], prefix: str = "") -> str:
    """The prefix is left out of the comparison, as it would make any two names look alike."""
    import difflib  # only a refusal needs it

    stems = {other.removeprefix(prefix).lower(): other for other in known}
    for nearest in difflib.get_close_matches(name.removeprefix(prefix).lower(), stems, 1):
        return f"is not a setting; did you mean {stems[nearest]}?"
    return "is not a setting; 'evrun serve --help' lists them"


def _default_memory(has_web: bool) -> int:
    room = max(memory_limit() - OVERHEAD_BYTES - has_web * WEB_BYTES, _LEAST_DEFAULT_MEMORY)
    return min(Limits().memory_bytes, room >> 20 << 20)


def _assemble(given: Mapping[str, _Given], token: str | None) -> Settings:
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise InvalidRequest(flag_of(name), f"needs {flag_of(needed)} too")
    if "token_file" in given:  # read only now, because one that was overridden need not exist
        token = read_token(*given["token_file"])
    values = {name: value for name, (value, _) in given.items()}
    limits = {name: values.pop(name) for name in LIMITS if name in values}
    memory = limits.setdefault("memory_bytes", _default_memory("web" in values))
    limits.setdefault(
        "model_memory_bytes", min(Limits().model_memory_bytes, memory_limit() >> 21 << 20)
    )
    share = limits.setdefault("session_memory_bytes", min(memory // 2, MOST_SESSION_GIB << 30))
    if share > memory:
        rule = f"must not exceed memory_bytes, {memory}; got {share}"
        raise InvalidRequest("--session-memory-bytes", rule)
    return Settings(**values, token=token, limits=Limits(**limits))

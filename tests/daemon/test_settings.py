"""Settings from flags, variables and a file."""

import codecs
import dataclasses
import tomllib
from pathlib import Path

import pytest

import evrun
from evrun.cli import main
from evrun.config.rules import flag_of
from evrun.daemon.settings import SETTINGS, Settings, load_private_settings, load_settings
from tests.support.credentials import TOKEN


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Upper-case names are variables, and the others flags."""
    monkeypatch.chdir(tmp_path)

    def load(toml=None, **given):
        if toml is not None:
            Path("e.toml").write_bytes(toml.encode() if isinstance(toml, str) else toml)
        variables = {name: given.pop(name) for name in list(given) if name.isupper()}
        return load_settings(given, None if toml is None else "e.toml", variables)

    return load


def test_defaults(load):
    assert load() == load("") == load(EVRUN_WORKERS="") == Settings()


# Every key of release 0.1.0. Never edit this: such a file must open in every later release.
FIRST_RELEASE = """
listen = ["unix:/run/evrun/evrun.sock", "[::1]:50074"]
metrics = "127.0.0.1:9174"
token_file = "token"
tls_cert = "board.pem"
tls_key = "/etc/evrun/board.key"
tls_client_ca = "ca.pem"
insecure = true
workers = 3
isa = "neon"
ev74 = "cvu"
cvu_graph_id = 0
cvu_allow_reset = true
cvu_timeout_seconds = 2.5
log_level = "error"
keepalive_seconds = 7
drain_seconds = "11s"
memory_bytes = "2GiB"
session_memory_bytes = "300MB"
session_jobs = 12
session_buffers = 13
session_plans = 14
sessions = 15
buffers = 16
execute_message_bytes = 1048576
execute_calls = 17
watchdog_seconds = 18
graph_steps = 19
"""


def test_a_file_of_the_first_release_with_every_key(load):
    Path("token").write_text(TOKEN)
    settings = dataclasses.asdict(load(FIRST_RELEASE))
    expected = tomllib.loads(FIRST_RELEASE) | {
        "listen": ("unix:/run/evrun/evrun.sock", "[::1]:50074"),
        "token": TOKEN,
        "token_file": Path("token"),
        "tls_cert": Path("board.pem"),
        "tls_key": Path("/etc/evrun/board.key"),
        "tls_client_ca": Path("ca.pem"),
        "drain_seconds": 11,
        "memory_bytes": 2 << 30,
        "session_memory_bytes": 300_000_000,
    }
    found = settings | settings["limits"]
    assert {name: found[name] for name in expected} == expected


def test_flags_win_over_variables_and_those_over_the_file(load):
    toml = 'sessions = 1\nsession_jobs = 1\nsession_plans = 1\nlisten = "unix:a"\ninsecure = true'
    settings = load(
        toml,
        EVRUN_SESSION_JOBS="2",
        EVRUN_SESSION_PLANS="2",
        EVRUN_LISTEN="unix:b, unix:c",
        EVRUN_INSECURE="false",
        session_plans="3",
    )
    limits = settings.limits
    assert (limits.sessions, limits.session_jobs, limits.session_plans) == (1, 2, 3)
    assert (settings.listen, settings.insecure) == (("unix:b", "unix:c"), False)


def test_a_token_that_is_replaced_need_not_exist(load):
    Path("token").write_text("flag")
    assert load('token_file = "none"', EVRUN_TOKEN="variable").token == "variable"
    assert load(EVRUN_TOKEN_FILE="none", token_file="token").token == "flag"
    assert load(EVRUN_TOKEN="variable", token_file="token").token == "flag"


def test_paths_in_the_file_start_at_its_folder(load):
    Path("etc").mkdir()
    Path("etc/token").write_text(TOKEN)
    Path("etc/e.toml").write_text('token_file = "token"\ntls_cert = "c"\ntls_key = "/k"')
    settings = load(EVRUN_CONFIG="etc/e.toml")
    assert (settings.token, settings.tls_cert, settings.tls_key) == (
        TOKEN,
        Path("etc/c"),
        Path("/k"),
    )
    assert TOKEN not in repr(settings)


def test_sizes(load):
    for nbytes, spellings in {
        512 << 20: ["536870912", "512MiB", "512 mib", "512Mi", "512M", "0.5GiB", " 524288KiB "],
        2 * 10**9: ["2GB", "2000 MB", "2000000kB"],
    }.items():
        for spelling in spellings:
            limits = load(memory_bytes=spelling).limits
            assert (limits.memory_bytes, limits.session_memory_bytes) == (nbytes, nbytes // 2)
    assert load(memory_bytes="64GiB").limits.session_memory_bytes == 3 << 30


def test_values_as_people_type_them(load):
    toml = 'workers = "2"\r\nlog_level = "DEBUG"\r\ndrain_seconds = "2.5s"\r\ninsecure = "no"\r\n'
    assert load(toml.encode("utf-8-sig")) == Settings(
        workers=2, log_level="debug", drain_seconds=2.5
    )


def test_token_files_as_people_save_them(load):
    for saved in (
        f"\n {TOKEN}\t\r\n\r\n".encode(),
        codecs.BOM_UTF8 + TOKEN.encode(),
        f"{TOKEN}\r\n".encode("utf-16"),
    ):
        Path("token").write_bytes(saved)
        assert load(token_file="token").token == TOKEN


MISTAKES = [
    ("worker = 2", "e.toml: worker: is not a setting; did you mean workers?"),
    ('LOG-LEVEL = "info"', "did you mean log_level?"),
    ("[limits]\nsessions = 2", "e.toml: limits: settings go at the top level"),
    ("workers = true", "e.toml: workers: must be a whole number in 1..4; got True"),
    ("workers = 1.5", "got 1.5"),
    ("listen = [50074]", "e.toml: listen: must be unix:PATH or HOST:PORT; got [50074]"),
    ("metrics = 9174", "e.toml: metrics: must be HOST:PORT; got 9174"),
    ("drain_seconds = nan", "e.toml: drain_seconds: must be seconds above 0"),
    ("memory_bytes = 512", "must be a size from 4KiB to 1024GiB, such as 512MiB; got 512"),
    ("\nmemory_bytes = 512MiB", "(at line 2, column 19); text and sizes go in quotes"),
    ("isa = \u201cavx2\u201d", "it has a left double quotation mark there"),
    ("workers =\xa02", "it has a no-break space there"),
    ("workers =", "--config: 'e.toml' is not valid TOML"),
    ("listen = " + "[" * 5000, "--config: 'e.toml' is not valid TOML"),
    ("workers = 2".encode("utf-16"), "--config: 'e.toml' must be saved as UTF-8"),
    (f'token = "{TOKEN}"', "e.toml: token: is not a setting; did you mean token_file?"),
    (f'token_file = "{TOKEN}"', "e.toml: token_file: names no file"),
    ({"EVRUN_WORKER": "2"}, "EVRUN_WORKER: is not a setting; did you mean EVRUN_WORKERS?"),
    ({"EVRUN_HOST": "x"}, "EVRUN_HOST: is not a setting; 'evrun serve --help' lists them"),
    ({"EVRUN_INSECURE": "maybe"}, "EVRUN_INSECURE: must be true or false; got 'maybe'"),
    ({"EVRUN_CONFIG": "none"}, "EVRUN_CONFIG: 'none' cannot be read"),
    ({"EVRUN_CONFIG": "/dev/zero"}, "'/dev/zero' must be at most 67108864 bytes"),
    ({"EVRUN_CONFIG": ""}, "EVRUN_CONFIG: must be a file's path"),
    ({"EVRUN_TOKEN": ""}, "EVRUN_TOKEN: a token has 1..4096 characters, got 0"),
    ({"EVRUN_TOKEN_FILE": ""}, "EVRUN_TOKEN_FILE: must be a file's path"),
    ({"EVRUN_TLS_CLIENT_CA": ""}, "EVRUN_TLS_CLIENT_CA: must be a file's path"),
    ({"EVRUN_TOKEN": f"{TOKEN}\nx"}, f"character {len(TOKEN) + 1} is not"),
    ({"EVRUN_TOKEN": TOKEN, "EVRUN_TOKEN_FILE": "t"}, "cannot go with EVRUN_TOKEN_FILE"),
    ({"log_level": "warn"}, "--log-level: must be one of debug, info, warning, error; got 'warn'"),
    ({"memory_bytes": "1,5GiB"}, "--memory-bytes: must be a size"),
    ({"session_memory_bytes": "2GiB"}, "--session-memory-bytes: must not exceed memory_bytes"),
    ({"tls_cert": "c"}, "--tls-cert: needs --tls-key too"),
    ({"tls_client_ca": "c"}, "--tls-client-ca: needs --tls-cert too"),
]


def test_a_file_with_megabytes_of_comments_opens(tmp_path):
    (path := tmp_path / "long.toml").write_text("#" * 2**21 + "\nsessions = 3\n")
    assert load_settings({}, str(path), {}).limits.sessions == 3


def test_a_mistake_is_named_in_one_line(load):
    for given, said in MISTAKES:
        with pytest.raises(evrun.InvalidRequest) as refusal:
            load(**given) if isinstance(given, dict) else load(given)
        (line,) = str(refusal.value).splitlines()
        assert said in line
        assert TOKEN not in line


def test_the_variables_of_a_kubernetes_service_are_overlooked(load):
    injected = {"EVRUN_PORT": "tcp://board.test:50074", "EVRUN_SERVICE_HOST": "board.test"}
    assert load(**injected, KUBERNETES_SERVICE_HOST="cluster.test") == Settings()
    with pytest.raises(evrun.InvalidRequest, match="EVRUN_PORT"):
        load(**injected)


async def test_a_private_daemon_ignores_addresses_and_access(monkeypatch, capfd):
    ignored = {
        "EVRUN_LISTEN": "nowhere",
        "EVRUN_METRICS": "nowhere",
        "EVRUN_TOKEN": TOKEN,
        "EVRUN_TLS_CERT": "none",
        "EVRUN_CONFIG": "none",
        "EVRUN_OWNERS_OWN": "1",
    }
    assert load_private_settings(ignored) == Settings(log_level="warning")
    for name, value in (ignored | {"EVRUN_SESSIONS": "3", "EVRUN_LOG_LEVEL": "info"}).items():
        monkeypatch.setenv(name, value)
    async with evrun.local() as client:
        assert (await client.status()).limits.sessions == 3
    assert '"session opened"' in capfd.readouterr().err


def test_help_has_every_flag(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    main(["serve", "--help"])
    words = capsys.readouterr().out.split()
    assert set(map(flag_of, SETTINGS)) | {"1GiB,", "64MiB."} <= set(words)

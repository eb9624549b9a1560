"""Reads and checks the tokens and certificates of either end. No error repeats a secret."""

import codecs
import hashlib
import os
import ssl
from pathlib import Path

from evrun.errors import InvalidRequest

PathLike = str | os.PathLike[str]

_MAX_TOKEN = 4096


def checked_token(token: object, field: str) -> str:
    if not isinstance(token, str):
        raise InvalidRequest(field, f"must be a str, got {type(token).__name__}")
    token = token.strip()
    if not 0 < len(token) <= _MAX_TOKEN:
        raise InvalidRequest(field, f"a token has 1..{_MAX_TOKEN} characters, got {len(token)}")
    for place, char in enumerate(token, 1):
        if not "!" <= char <= "~":
            raise InvalidRequest(
                field, f"a token is one word of printable ASCII, and character {place} is not"
            )
    return token


def read_token(path: PathLike, field: str) -> str:
    if not os.path.lexists(path):  # it may be the token itself, so it is not repeated
        raise InvalidRequest(field, "names no file; it takes the path of a file with the token")
    data = read_file(path, field)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    return checked_token(data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace"), field)


def token_digest(token: str) -> bytes:
    """Digests are all of one length, so comparing them does not tell the token's."""
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def server_tls(
    protocol: str, cert: PathLike, key: PathLike, client_ca: PathLike | None = None
) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.options |= ssl.OP_NO_RENEGOTIATION
    tls.set_alpn_protocols([protocol])
    tls.load_cert_chain(cert, key)
    if client_ca:
        tls.load_verify_locations(client_ca)
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it need not be a root
    return tls


def read_authorities(path: PathLike, field: str) -> bytes:
    pem = _read_pem(path, field)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidRequest(field, f"{os.fspath(path)!r} holds no PEM certificate") from None
    return pem


def read_identity(cert: PathLike, key: PathLike, fields: tuple[str, str]) -> tuple[bytes, bytes]:
    """The key and the certificate chain. gRPC would not say what is wrong with them."""
    chain, secret = read_authorities(cert, fields[0]), _read_pem(key, fields[1])
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password=b"")
    except ssl.SSLError:
        raise InvalidRequest(
            fields[1],
            f"{os.fspath(key)!r} must be the unencrypted PEM key of {os.fspath(cert)!r}",
        ) from None
    return secret, chain


def _read_pem(path: PathLike, field: str) -> bytes:
    """Python's TLS library, which checks the file, skips a byte order mark. gRPC's does not."""
    return read_file(path, field).removeprefix(codecs.BOM_UTF8)


def read_file(path: PathLike, field: str) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InvalidRequest(field, f"must be a file's path, got {type(path).__name__}")
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        # A caller who gives the PEM itself, and not its path, must not find it in a log.
        name = repr(os.fspath(path)) if "\n" not in str(path) else "that path"
        raise InvalidRequest(field, f"{name} cannot be read: {cause}") from None

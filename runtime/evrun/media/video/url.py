"""A camera's URL, taken apart."""

import re
import string
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_PARTS = re.compile(r"(\w+)://(?:([^/?#]*)@)?([^/?#]*)(.*)", re.DOTALL)
_OTHER_SERVERS = re.compile(r"(?<=leads to )\S+(?=,)|(?<=reached at )\S+")


@dataclass(frozen=True, slots=True, repr=False)
class Url:
    scheme: str
    host: str
    port: int
    target: str  # the path and the query
    credentials: bytes  # USER:PASSWORD, or nothing

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None if it is malformed, or of a scheme that no camera has."""
        if not (parts := _PARTS.fullmatch(text)) or (scheme := parts[1].lower()) not in PORTS:
            return None
        try:
            place = urlsplit(f"//{parts[3]}")
            host, port = (place.hostname or "").encode("idna").decode(), place.port
            credentials = unquote_to_bytes((parts[2] or "").encode(errors="surrogateescape"))
            target = quote(parts[4], string.punctuation, errors="surrogateescape")
        except ValueError:
            return None
        if not re.fullmatch(r"[\w.:%-]+", host):
            return None
        if scheme.startswith("http"):
            target = "/" + target.partition("#")[0].removeprefix("/")
        return cls(scheme, host, port or PORTS[scheme], target, credentials)

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_implied = self.scheme.startswith("http") and self.port == PORTS[self.scheme]
        return host if is_implied else f"{host}:{self.port}"

    @property
    def text(self) -> str:
        """Without the credentials."""
        return f"{self.scheme}://{self.authority}{self.target}"

    def join(self, reference: str) -> str:
        try:
            return urljoin(self.text, reference.strip())
        except ValueError:
            return ""

    def shares_secrets_with(self, other: Self) -> bool:
        """Whether `other` may have this URL's password: the same server, or its host with TLS."""
        is_same = (self.scheme, self.port) == (other.scheme, other.port)
        return self.host == other.host and (is_same or other.scheme == f"{self.scheme}s")


def header_text(value: str) -> str:
    """A header is read as Latin-1, and a URL in it must be sent back as the same bytes."""
    return value.encode("latin-1").decode(errors="surrogateescape")


def without_hosts(error: str, location: object) -> str:
    """Errors call a camera by its name, but a redirect's or a certificate's may name a host."""
    if url := Url.parse(str(location)):
        return _OTHER_SERVERS.sub("another server", error).replace(f"'{url.host}'", "its host")
    return error

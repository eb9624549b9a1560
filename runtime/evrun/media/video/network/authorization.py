"""Basic and Digest authentication, which HTTP and RTSP share (RFC 7617 and RFC 7616).

urllib's handlers know no RTSP, and send a wrong password six times."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable
from typing import Self

_SCHEME_OR_FIELD = re.compile(r'([\w-]+)\s*(?:(=)\s*(?:"((?:\\.|[^"\\])*)"|([^\s,]*)))?')
_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}


def basic(credentials: bytes) -> str:
    user, _, password = credentials.partition(b":")
    return "Basic " + base64.b64encode(user + b":" + password).decode()


class Challenge:
    """What a server asks for in a 401. Headers are Latin-1, so each character is a byte."""

    def __init__(self, digest: dict[str, str] | None) -> None:
        self._digest = digest
        self._uses = 0

    @classmethod
    def best_of(cls, headers: Iterable[str]) -> Self | None:
        """Digest before Basic, which gives the password away."""
        offers: list[dict[str, str] | None] = []
        for header in headers:
            for scheme, fields in _schemes_in(header):
                if scheme == "basic":
                    offers.append(None)
                elif scheme == "digest" and _hash_of(fields):
                    offers.append(fields)
        # Some cameras offer SHA-256 for accounts that have only an MD5 hash.
        offers.sort(key=lambda offer: (offer is None, _hash_of(offer or {}) != "md5"))
        return cls(offers[0]) if offers else None

    @property
    def is_stale(self) -> bool:
        """The password was right, and only the nonce was too old."""
        return (self._digest or {}).get("stale", "").lower() == "true"

    @property
    def nonce(self) -> str:
        return (self._digest or {}).get("nonce", "")

    def renew(self, information: str) -> None:
        """A reply's Authentication-Info may name the nonce of the next request."""
        nonce = _schemes_in(information)[0][1].get("nextnonce")
        if self._digest and nonce and nonce != self.nonce:
            self._digest["nonce"], self._uses = nonce, 0

    def answer(self, credentials: bytes, method: str, uri: str) -> str:
        if (asked := self._digest) is None:
            return basic(credentials)

        def digest(*parts: str) -> str:
            return hashlib.new(_hash_of(asked), ":".join(parts).encode("latin-1")).hexdigest()

        self._uses += 1
        user, _, password = credentials.decode("latin-1").partition(":")
        realm, nonce = asked.get("realm", ""), self.nonce
        count, our_nonce = f"{self._uses:08x}", secrets.token_hex(8)
        key = digest(user, re.sub(r"\\(.)", r"\1", realm), password)
        if asked.get("algorithm", "").lower().endswith("-sess"):
            key = digest(key, nonce, our_nonce)
        has_qop = "auth" in re.split(r"[\s,]", asked.get("qop", "").lower())
        protection = (count, our_nonce, "auth") if has_qop else ()
        response = digest(key, nonce, *protection, digest(method, uri))
        escaped_user = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\r\n]", "", user))
        fields = [f'username="{escaped_user}"', f'realm="{realm}"', f'nonce="{nonce}"']
        fields += [f'uri="{uri}"', f'response="{response}"']
        if asked.get("algorithm"):
            fields.append(f"algorithm={asked['algorithm']}")
        if "opaque" in asked:
            fields.append(f'opaque="{asked["opaque"]}"')
        if protection:
            fields += ["qop=auth", f"nc={count}", f'cnonce="{our_nonce}"']
        return "Digest " + ", ".join(fields)


def _schemes_in(header: str) -> list[tuple[str, dict[str, str]]]:
    """Each with its fields. The first has no name, and holds those that precede any scheme."""
    schemes: list[tuple[str, dict[str, str]]] = [("", {})]
    for name, equals, quoted, bare in _SCHEME_OR_FIELD.findall(header):
        if equals:
            schemes[-1][1].setdefault(name.lower(), quoted or bare)
        elif name.lower() in ("basic", "digest", "bearer", "negotiate", "ntlm"):
            schemes.append((name.lower(), {}))
    return schemes


def _hash_of(fields: dict[str, str]) -> str:
    return _HASHES.get((fields.get("algorithm") or "MD5").upper().removesuffix("-SESS"), "")

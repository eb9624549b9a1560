"""Logs in to a camera: answers its challenge, and spaces out attempts so as not to be locked out.

HTTP and RTSP share Basic and Digest authentication (RFC 7617 and RFC 7616). urllib's handlers know
no RTSP, and send a wrong password six times.
"""

import base64
import hashlib
import math
import re
import secrets
import threading
import time
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

_SCHEME_OR_FIELD = re.compile(r'([\w-]+)\s*(?:(=)\s*(?:"((?:\\.|[^"\\])*)"|([^\s,]*)))?')
_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
# Three failures in a few minutes can lock an account for half an hour. The first wait is short,
# because a camera that is starting may refuse everybody.
WAITS = (30.0, 600.0, 1860.0)
# The longest that others wait for one source's login. It is short once the password seems good,
# since a refusal comes quickly, and a recorder that answers slowly is only fetching video.
_TURN_SECONDS, _SHORT_TURN_SECONDS = 3, 0.25
_PROOF_SECONDS = 5  # how long a password that was accepted is taken to be good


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

    def note_next_nonce(self, information: str) -> None:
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
    """Lists the schemes with their fields. Fields before any scheme go under an empty name."""
    schemes: list[tuple[str, dict[str, str]]] = [("", {})]
    for name, equals, quoted, bare in _SCHEME_OR_FIELD.findall(header):
        if equals:
            schemes[-1][1].setdefault(name.lower(), quoted or bare)
        elif name.lower() in ("basic", "digest", "bearer", "negotiate", "ntlm"):
            schemes.append((name.lower(), {}))
    return schemes


def _hash_of(fields: dict[str, str]) -> str:
    return _HASHES.get((fields.get("algorithm") or "MD5").upper().removesuffix("-SESS"), "")


@dataclass
class _Refusals:
    count: int = 0
    locked_until: float = 0
    last_accepted: float = -math.inf

    def add(self) -> None:
        self.locked_until = time.monotonic() + WAITS[min(self.count, len(WAITS) - 1)]
        self.count += 1

    def clear(self) -> None:
        self.count, self.locked_until, self.last_accepted = 0, 0, time.monotonic()


@dataclass
class _SharedAccount(_Refusals):
    turn: object = None
    turn_ends: float = 0

    @property
    def is_proven(self) -> bool:
        return time.monotonic() - self.last_accepted < _PROOF_SECONDS


_lock = threading.Lock()
_accounts = weakref.WeakValueDictionary[Hashable, _SharedAccount]()


class Login:
    """One source's use of an account.

    Sources that share an account take turns to try its password, so that a refusal is known to the
    others before they try.
    """

    def __init__(self, account: Hashable) -> None:
        with _lock:
            self._account = _accounts.setdefault(account, _SharedAccount())
        # It has its own count too: an account may be good for only some of a recorder's cameras.
        self._own = _Refusals()
        self.is_first_attempt = True

    @property
    def lockout_seconds(self) -> float:
        """How long this source must wait before it tries the password again."""
        # Waiting at its first attempt would end a source, so a second source may try for itself.
        may_try_anyway = self.is_first_attempt and self._account.count < 2
        until = max(self._own.locked_until, 0 if may_try_anyway else self._account.locked_until)
        return max(0, until - time.monotonic())

    def take_turn(self) -> bool:
        """False while it must wait after a refusal, or another source awaits an answer."""
        with _lock:
            account, now = self._account, time.monotonic()
            is_taken = account.turn not in (None, self)
            if self.lockout_seconds or (is_taken and now < account.turn_ends):
                return False
            seems_good = not account.count and (account.is_proven or is_taken)
            account.turn = self
            account.turn_ends = now + (_SHORT_TURN_SECONDS if seems_good else _TURN_SECONDS)
            return True

    def retry_at_once(self) -> bool:
        """Allows one immediate retry after a first refusal, whose cause may be an old nonce."""
        with _lock:
            if self._own.count or self._account.count:
                return False
            self._own.count = self._account.count = 1
            return True

    def end_turn(self, is_accepted: bool | None) -> None:
        """`is_accepted` is None if the camera did not say whether the password is right."""
        with _lock:
            self.is_first_attempt &= is_accepted is None
            if is_accepted:
                self._own.clear()
                self._account.clear()
            elif is_accepted is not None:
                self._own.add()
                # If the password has just worked, but never here, this camera alone is forbidden.
                if not self._account.is_proven or self._own.last_accepted > -math.inf:
                    self._account.add()
            if self._account.turn is self:
                self._account.turn = None

    def close(self) -> None:
        """Lets the account be forgotten, even if a traceback still refers to this object."""
        self._account = _SharedAccount()

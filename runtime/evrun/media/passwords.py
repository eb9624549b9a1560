"""Keeps a camera's password out of whatever people read."""

import re

_IN_QUERY = re.compile(
    r"(pass(?:word|wd|phrase)?|pwd|pw|token|jwt|secret|key|auth|sig(?:nature)?)=[^&]*",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9+.-]*:/\S+", re.IGNORECASE)


def without_password(url: str) -> str:
    scheme = re.match(r"[a-z][a-z0-9+.-]*:/+", url, re.IGNORECASE)
    start = scheme.end() if scheme else 0
    first, slash, rest = url[start:].partition("/")
    rest = first + slash + _IN_QUERY.sub(r"\1=***", rest)  # first, since it may hold an "@" too
    # The last "@" ends it, because people paste passwords with "@", "/" or "#" unescaped.
    credentials, at, place = rest.rpartition("@")
    user, colon, _ = credentials.partition(":")
    hidden = f"{user}:***" if colon else credentials
    return url[:start] + hidden + at + _IN_QUERY.sub(r"\1=***", place)


def without_passwords(text: str) -> str:
    """For a message that may quote a URL."""
    return _URL.sub(lambda url: without_password(url[0]), text)

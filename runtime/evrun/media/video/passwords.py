"""Keeps a camera's secrets out of whatever people read."""

import hashlib
import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]{0,31}(?::[/\\]+|;?//)|//", re.IGNORECASE)
_LOCAL_PATH = re.compile(r"unix:|(?:/(?!/)|\.{1,2}/|~)(?!.*:/)")
_AUTHORITY = re.compile(r"[^/?#]*")
_HOST_AND_PORT = re.compile(r"(?:\[[^]]*\]|[^:;&=%]*)(?::\d{0,5})?")
_START_OF_PARAMETERS = re.compile(r"[?#;&=]|%3[dfb]", re.IGNORECASE)
# These tell one recorder's cameras apart, and a number so short is no secret.
_CHANNEL = re.compile(
    r"(?:ch|chn|channel|cam|camera|monitor|stream|subtype|profile)(?:_?(?:id|no))?=\d{1,3}",
    re.IGNORECASE,
)
_SECRET_WORDS = r"(?:pass(?:w(?:or)?d)?|pwd?|pin|token|key|auth|secret|admin)"
_SECRET_WORD = re.compile(_SECRET_WORDS, re.IGNORECASE)
_START_OF_SECRET = re.compile(rf":|(?<![a-z]){_SECRET_WORDS}[-_,]", re.IGNORECASE)
_LATER_HOST = re.compile(r"@(?:[\w.-]+(?::\d+)?/|\d+(?:\.\d+){3})")
_PASSWORD_PARAMETER = re.compile(r"(?:pas|pw|auth|[?&;]p(?==))\w*=[^&;]*", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_LONG_TOKEN = 16
_URL_LIKE = re.compile(r"[a-z]:[/\\]|\w:[^\s'\"@]{0,256}@|\?[\w.-]{1,64}=", re.IGNORECASE)
_QUOTED_OR_BARE = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1).){1,2000})\1(?!\w)|[^\s(]\S*""")


class Secret(str):
    """A URL that does not show its secrets in a container's repr, or among a traceback's locals."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(without_password(str(self)))


def without_password(url: str) -> str:
    """Hides whatever could be a secret. The URL may be mistyped, or a missing file's path."""
    if _LOCAL_PATH.match(url):
        return url
    scheme = _SCHEME.match(url)
    start = scheme.end() if scheme else 0
    credentials, at, place = _split_at_host(url[start:])
    if not scheme and ":" not in credentials:  # such as clip@2x.mp4
        credentials, at, place = "", "", url
    first, colon, _ = (credentials + at + _AUTHORITY.findall(place)[0]).partition(":")
    if scheme and colon and _LATER_HOST.search(place):
        # That "@" may end a password, so what seems to be the host may be a part of one.
        return url[:start] + ("***" if "@" in first or _is_token(first) else first) + ":***"
    user, _, password = credentials.partition(":")
    shown_user = at and (f"{user}:***@" if password and not _is_token(user) else "***@")
    parameters = _START_OF_PARAMETERS.search(place)
    end = parameters.start() if parameters else len(place)
    path = _hidden_path(place[:end]) if scheme else place[:end]
    return url[:start] + shown_user + path + _hidden_parameters(place[end:])


def without_passwords(text: str) -> str:
    """For a message that may quote a URL."""

    def hide(match: re.Match[str]) -> str:
        quote, words = match[1] or "", match[2] or match[0]
        if not (found := _URL_LIKE.search(words)):
            return match[0]
        if quote and " " in words[: found.start()]:  # a sentence
            return quote + without_passwords(words) + quote
        scheme = _SCHEME.search(words)
        start = scheme.start() if scheme and scheme.start() <= found.start() else 0
        # The end of a value that was shortened has lost whatever would mark it as a secret.
        url, dots, _ = words[start:].partition("...")
        # Neither a repeated name's number nor a sentence's punctuation is part of it.
        url, after, *_ = *re.split(r"( #\d+)$" if quote else r"([,;:.)]{1,3})$", url), ""
        return quote + words[:start] + without_password(url) + after + dots + quote

    return _QUOTED_OR_BARE.sub(hide, text)


def is_url_like(text: str) -> bool:
    return bool(_URL_LIKE.search(text))


def password_parameters(target: str) -> list[str]:
    """Those of a path and query that a camera is likely to take for a login."""
    return _PASSWORD_PARAMETER.findall(target)


def _split_at_host(rest: str) -> tuple[str, str, str]:
    """The last "@" ends a password, because people paste them with "@", "/" or "#" unescaped.
    One among the parameters of a well-formed URL does not."""
    end = len(_AUTHORITY.findall(rest)[0])
    if _HOST_AND_PORT.fullmatch(rest[:end].rpartition("@")[2]):
        parameter = re.search(r"=", rest[end:])
        end += parameter.start() if parameter else len(rest)
    else:
        end = len(rest)
    credentials, at, place = rest[:end].rpartition("@")
    return credentials, at, place + rest[end:]


def _hidden_path(place: str) -> str:
    host, *segments = place.split("/")
    if not _HOST_AND_PORT.fullmatch(host):  # a password whose "@" is missing
        return re.split(r"[:&%]", host)[0] + ":***"
    shown = [host]
    for before, segment in zip(["", *segments], segments, strict=False):
        if segment and _SECRET_WORD.fullmatch(before):
            shown.append("***")
        elif _is_token(segment):
            shown.append(f"***{_tag(segment)}")
        elif (secret := _START_OF_SECRET.search(segment)) and secret.end() < len(segment):
            shown.append(segment[: secret.end()] + "***")
        else:
            shown.append(segment)
    return "/".join(shown)


def _hidden_parameters(parameters: str) -> str:
    def hide(match: re.Match[str]) -> str:
        mark, (name, equals, _) = match[1], match[2].partition("=")
        if _CHANNEL.fullmatch(match[2]) or not match[2]:
            return match[0]
        is_named = equals and mark in "?&;" and re.fullmatch(r"[\w.-]+", name)
        return f"{mark}{name}=***" if is_named and not _is_token(name) else f"{mark}***"

    before, mark, _ = parameters.partition("#")
    # A ";" parts the parameters of a path, but may be part of a value in a query.
    marks = "&" if before.startswith("?") else "&;?"
    return re.sub(rf"(?s)(^%..|^.|[{marks}])([^{marks}]*)", hide, before) + (mark and "#***")


def _is_token(text: str) -> bool:
    """Whether it looks made by a machine: long, or jumping between digits and cases."""
    runs = re.findall(r"[A-Za-z0-9]{8,}", text)
    return (
        any(len(run) >= _LONG_TOKEN for run in runs)
        or any(len(run) < 2.5 * len(_WORD.findall(run)) for run in runs)
        or (len(text) >= 24 and bool(re.search(r"\d", text)))
    )


def _tag(token: str) -> str:
    """Tells cameras apart. A short token gets none, since guesses could be tried against it."""
    digest = hashlib.sha256(token.encode(errors="replace")).hexdigest()
    return digest[:4] if len(token) >= _LONG_TOKEN else ""

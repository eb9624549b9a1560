"""What the daemon tells the live page's process, as one line of JSON on its standard input.

The process answers with a line for each peer whose token it refuses.
"""

from typing import NamedTuple


class WebOrders(NamedTuple):
    daemon: str  # an address that only this process may use
    listener_fds: list[int]
    tls_fds: list[int]  # none; or the certificate, the key and perhaps the clients' authority
    token_digest: str  # in hexadecimal
    most_views: int
    most_photograph_bytes: int

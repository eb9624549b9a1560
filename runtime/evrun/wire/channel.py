"""The command channel: a stream socket that carries a local session's frames in place of gRPC.

Each frame is a serialised Command or Reply, after its length. Payloads are cut into pieces, and
credits are counted, as on any session's stream.
"""

import struct

ASK_FOR_CHANNEL = b"\1"  # follows the token on the side socket
FRAME_LENGTH = struct.Struct("<I")

"""How the transport says that something went wrong. Imports neither Flower nor gRPC."""

from ..common.logs import printable

# The code of the error reply that stands in for an oversized or undecodable one. It lies well
# clear of Flower's own codes.
BAD_REPLY = 100

# gRPC refuses a status of over 8 KB, and one character can take 12 bytes there.
LONGEST_REASON = 600


def one_line(reason: str) -> str:
    """A reason from another machine, made safe to send, store and print."""
    return printable(reason[:LONGEST_REASON]) + "…" * (len(reason) > LONGEST_REASON)

"""Flower's Grid over gRPC with mutual TLS, and in one process."""

import os

from ..common.flower_offline import keep_flower_offline

keep_flower_offline()
# gRPC's core would log on stderr what the transport explains in a line of its own. Flower, if
# it was imported first, has set "error"; any other level is the user's choice.
if os.environ.get("GRPC_VERBOSITY", "error") == "error":
    os.environ["GRPC_VERBOSITY"] = "NONE"

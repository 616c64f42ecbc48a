"""Flower's Grid over gRPC with mutual TLS, and in one process."""

from ..common.flower_offline import keep_flower_offline

keep_flower_offline()

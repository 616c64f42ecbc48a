"""Sends a round's train messages, with what our own clients need beside the model."""

from collections.abc import Iterator

from flwr.app import ArrayRecord, ConfigRecord, Error, Message, RecordDict

from ...common import protocol
from ...common.scoring_messages import has_consent
from ...tasks.state import portable
from ...transport.failures import BAD_REPLY
from ..game.panel import is_by_members
from .aggregators import Orders
from .exchange import Exchange
from .recorder import Recorder


def ask_to_train(
    exchange: Exchange, orders: Orders, recorder: Recorder, *, alone: bool = False
) -> Iterator[tuple[str, Message]]:
    """Each client's reply, as it arrives."""
    run = recorder.run
    added = {protocol.CHAIN_HEAD: run.head, protocol.ALONE: alone}
    added |= {protocol.RUN: run.digest, protocol.OPERATOR: recorder.operator}
    if run.header.frozen:
        added[protocol.FROZEN_DIGEST] = run.header.frozen

    def compose(client: str, node: int) -> Message:
        order = orders[client]
        content = RecordDict(dict(order.content))
        configs = protocol.records_of(content, ConfigRecord) or {protocol.CONFIG: ConfigRecord()}
        key, config = next(iter(configs.items()))
        content[key] = ConfigRecord({**config, **added})
        if client in exchange.lacking_frozen:
            content[protocol.FROZEN] = ArrayRecord(portable(recorder.model.frozen))
        kind, group = order.metadata.message_type, order.metadata.group_id
        return Message(content, node, kind, ttl=exchange.ttl, group_id=group)

    replies = exchange.replies(compose)
    return (
        ((name, _if_consented(each)) for name, each in replies) if is_by_members(run) else replies
    )


def _if_consented(reply: Message) -> Message:
    """The reply, or else a rejection, which keeps its update from reaching any other member."""
    if reply.has_error() or has_consent(reply.content):
        return reply
    reason = "it has not agreed to show its update to the members who score"
    return Message(Error(BAD_REPLY, reason), reply_to=reply)

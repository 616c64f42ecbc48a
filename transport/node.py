"""A client's side of the gRPC Grid: stay connected, and answer the latest message."""

import logging
import random
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from flwr.app import Message, UserConfig
from flwr.clientapp import ClientApp

from ..common.errors import IntFedSVError
from . import service
from .addresses import Address
from .channel import check_server_certificate, open_channel
from .failures import one_line
from .flower_internals import set_task_identity
from .framing import BadMessage, EncodedMessage, TruncatedMessage, frames, read_message
from .responder import Responder
from .tls.credentials import Credentials, load_credentials, name_in

logger = logging.getLogger(__name__)

FIRST_BACKOFF = 0.05
CONNECT_TIMEOUT = 20.0
QUIET_WAIT = 10.0  # a server that is only starting up deserves no warning


def run_client(
    app: ClientApp,
    address: str,
    certificates: Path,
    *,
    patience: float = 3600,
    node_config: UserConfig | None = None,
) -> None:
    """Run `app` in this thread until the run is finished. Any other end is an IntFedSVError."""
    set_task_identity()
    own = load_credentials(certificates, "client")
    responder = Responder(app, name_in(own.certificate.subject), node_config)
    listener = _Listener(Address.parse(address), own, patience)
    listener.start()
    try:
        while delivery := listener.next_delivery():
            channel, message = delivery
            _send_reply(channel, message.metadata.message_id, responder.answer(message))
            del delivery, message  # a model's worth of memory
    finally:
        listener.stop()


def _send_reply(channel: grpc.Channel, message_id: str, reply: EncodedMessage) -> None:
    try:
        send = channel.stream_unary(f"/{service.SERVICE}/{service.REPLY}")
        refusal = send(frames(reply), metadata=((service.REPLY_TO, message_id),))
    except grpc.RpcError, ValueError:  # ValueError: the channel is closed already
        refusal = b"the round or the connection ended first"
    if refusal:
        logger.warning("The reply was not taken: %s", one_line(refusal.decode(errors="replace")))


class _Listener(threading.Thread):
    """Reconnects and receives while the app trains, and keeps only the latest message.

    The server sends the next one only after it has had a reply to the last, or has given up on it.
    """

    def __init__(self, address: Address, own: Credentials, patience: float) -> None:
        super().__init__(name="listener", daemon=True)
        self._address = address
        self._own = own
        self._patience = patience
        self._changed = threading.Condition()
        self._channel: grpc.Channel | None = None
        self._delivery: tuple[grpc.Channel, Message] | None = None
        self._over = False
        self._failure: Exception | None = None

    def next_delivery(self) -> tuple[grpc.Channel, Message] | None:
        """A message and the channel for its reply, or None once the run is finished."""
        with self._changed:
            self._changed.wait_for(lambda: self._over or self._delivery)
            if self._failure:
                raise self._failure
            delivery, self._delivery = self._delivery, None
            return delivery

    def stop(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
        if self._channel:
            self._channel.close()
        self.join(timeout=1)

    def run(self) -> None:
        try:
            while not self._over:
                if call := self._connect():
                    self._receive(call)
        except Exception as error:
            self._failure = error
        with self._changed:
            self._over = True
            self._changed.notify_all()

    def _connect(self) -> Any:
        """A Listen call that the server has admitted, or None if there is no more need of one."""
        started, backoff, warned = time.monotonic(), FIRST_BACKOFF, False
        timeout = min(CONNECT_TIMEOUT, max(self._patience, 1))
        while call := self._start_call(timeout):
            if service.ADMITTED in (call.initial_metadata() or ()):
                logger.info("Connected to %s", self._address)
                return call
            self._check_status(call)
            if self._over:
                break
            check_server_certificate(self._address, self._own, timeout)
            waited = time.monotonic() - started
            if waited >= self._patience:
                raise IntFedSVError(
                    f"no server answered at {self._address} for {self._patience:g} s; check the "
                    "address, and that the server is running"
                )
            if waited >= QUIET_WAIT and not warned:
                logger.warning("Waiting for %s: %s", self._address, one_line(call.details()))
                warned = True
            with self._changed:
                self._changed.wait_for(lambda: self._over, backoff * random.uniform(0.75, 1))
            backoff = min(1.3 * backoff, service.LONGEST_BACKOFF)
        return None

    def _start_call(self, timeout: float) -> Any:
        self._own.check_dates()
        with self._changed:
            if self._over:
                return None
            if self._channel:
                self._channel.close()
            self._channel = open_channel(self._address, self._own, timeout)
            return self._channel.unary_stream(f"/{service.SERVICE}/{service.LISTEN}")(b"")

    def _receive(self, call: Any) -> None:
        try:
            with suppress(grpc.RpcError, TruncatedMessage):
                while True:
                    self._deliver(read_message(call))
        except BadMessage as error:
            raise self._incompatible() from error
        finally:
            self._deliver(None)  # the server has given up on whatever came down this link
        self._check_status(call)
        if not self._over:
            logger.warning("Lost the server at %s; reconnecting", self._address)

    def _deliver(self, message: Message | None) -> None:
        with self._changed:
            self._delivery = (self._channel, message) if self._channel and message else None
            self._changed.notify_all()

    def _check_status(self, call: Any) -> None:
        if call.code() == service.DISMISSED:
            raise IntFedSVError(one_line(call.details()))
        if call.code() == grpc.StatusCode.UNIMPLEMENTED:
            raise self._incompatible()
        if call.code() == grpc.StatusCode.OK:
            self._over = True

    def _incompatible(self) -> IntFedSVError:
        return IntFedSVError(
            f"the server at {self._address} speaks another protocol; install the same version of "
            "IntFedSV on both sides"
        )

"""Where a running server's reports and files go."""

from importlib.util import find_spec

from ...common.errors import IntFedSVError
from ..ledger import Ledger, RunRecord
from .files import publish, write_run_files


class Publisher:
    def __init__(self, ledger: Ledger, *, tensorboard: bool) -> None:
        self._ledger = ledger
        self._log = None
        if tensorboard:
            if find_spec("tensorboard") is None:
                raise IntFedSVError("logging to TensorBoard needs the extra `tensorboard`")
            from .tensorboard_log import TensorBoardLog

            self._log = TensorBoardLog(ledger.folder)

    def publish(self, run: RunRecord) -> None:
        publish(self._ledger, run)
        if self._log:
            self._log.add(self._ledger.run(run.id))

    def write_file(self, run: RunRecord, name: str, data: bytes) -> None:
        write_run_files(self._ledger, run, {name: data})

    def close(self) -> None:
        if self._log:
            self._log.close()

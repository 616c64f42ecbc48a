"""The ledger's final model of a run, and the check of a saved one against it."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError

from ...tasks.batches import State
from ...tasks.state import decode, digest_of, encode
from ..ledger import MODEL_FILE, Ledger, RunRecord
from ..reports.files import write_file


def stored_model(ledger: Ledger, run: RunRecord) -> State:
    """With each tied tensor named once. It is empty if the first release pruned it."""
    if run.latest_model not in ledger.tensor_digests(run.id):
        return {}
    parts = [decode(ledger.tensors(run.id, digest)) for digest in run.final_tensors]
    return {name: part[name] for part in parts for name in part}


def restore_model(ledger: Ledger, run: RunRecord) -> None:
    path = ledger.folder_of("run", run.id) / MODEL_FILE
    if not path.exists() and (state := stored_model(ledger, run)):
        write_file(path, encode(state))


def check_saved_model(path: Path, data: bytes, ledger: Ledger, run: RunRecord) -> Iterator[str]:
    try:
        saved = decode(data)
    except SafetensorError as error:
        yield f"{path} cannot be read: {error}"
        return
    stored = stored_model(ledger, run)
    if not (_holds(saved, stored) if stored else _may_have_been(saved, run)):
        yield f"{path} is not the final model of {run.name}"


def _holds(saved: State, stored: State) -> bool:
    """The file may name a tied tensor twice, and keep in bfloat16 what the ledger widens."""
    return stored.keys() <= saved.keys() and all(
        any(torch.equal(one.to(tensor.dtype), tensor) for one in candidates)
        for name, tensor in saved.items()
        for candidates in [[stored[name]] if name in stored else stored.values()]
    )


def _may_have_been(saved: State, run: RunRecord) -> bool:
    """Where the first release pruned the model, its digest is left. That leaves out frozen
    tensors and the second name of a tied one, so it says nothing of a file that has those."""
    varied = [tensor for tensor in saved.values() if len(tensor.unique()) > 1]
    tied = any(torch.equal(one, other) for one, other in itertools.combinations(varied, 2))
    narrow = any(tensor.dtype == torch.bfloat16 for tensor in saved.values())
    return bool(run.header.frozen) or tied or narrow or digest_of(saved) == run.latest_model

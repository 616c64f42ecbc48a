import safetensors.torch
import torch

from intfedsv.tasks.state import decode, digest_of, encode

TYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.float64]
STATE = {
    **{str(dtype): torch.arange(6).view(2, 3).to(dtype) for dtype in TYPES},
    "scalar": torch.tensor(2.5),
    "empty": torch.empty(0, 3),
    "strided": torch.arange(6.0).view(2, 3).T,
    "complex": torch.tensor([1 + 2j]),
    '医院 "x"': torch.ones(1),
}


def test_the_library_reads_what_is_written():
    read = safetensors.torch.load(encode(STATE))
    assert read.keys() == STATE.keys()
    for name, tensor in STATE.items():
        assert (read[name].dtype, read[name].tolist()) == (tensor.dtype, tensor.tolist())


def test_a_digest_depends_on_the_values_and_not_on_their_order():
    assert digest_of(dict(reversed(STATE.items()))) == digest_of(decode(encode(STATE)))
    assert digest_of(STATE | {"scalar": torch.tensor(2.0)}) != digest_of(STATE)

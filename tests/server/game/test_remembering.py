"""A fit is used again only for the very same numbers."""

import numpy as np

from intfedsv.server.game.remembering import remembering


def test_equal_arrays_share_a_result_and_any_change_gets_its_own():
    joined = remembering(np.append)
    first, second = np.zeros(4), np.zeros(2)
    result = joined(first, second)
    assert joined(first.copy(), second.copy()) is result

    second[1] = 1e-300
    assert joined(first, second)[-1] == 1e-300
    copied = remembering(np.copy)
    for same_bytes in first, first.reshape(2, 2), first.view(np.int64):
        found = copied(same_bytes)
        assert (found.shape, found.dtype) == (same_bytes.shape, same_bytes.dtype)

import copy

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from intfedsv.client.training import train
from intfedsv.common.settings import Training
from intfedsv.tasks.losses import cross_entropy, squared_error

CPU = torch.device("cpu")


def test_it_is_sgd_with_momentum_and_a_cosine_schedule():
    torch.manual_seed(0)
    inputs, labels, model = torch.randn(30, 5), torch.randint(3, (30,)), nn.Linear(5, 3)
    reference = copy.deepcopy(model)
    optimizer = torch.optim.SGD(reference.parameters(), 0.3, momentum=0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(inputs), labels).backward()
        optimizer.step()
        schedule.step()
    settings = Training(epochs=4, learning_rate=0.3, weight_decay=0.01)
    train(model, TensorDataset(inputs, labels), settings, cross_entropy, CPU)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(("keep_best_epoch", "weight"), [(True, 8.0), (False, -20.0)])
def test_the_best_epoch_is_kept_unless_that_is_turned_off(keep_best_epoch, weight):
    # Steps this long overshoot the optimum at 1, and further each time: 0, then 8, then −20.
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    settings = Training(
        epochs=2, batch_size=999, learning_rate=4, momentum=0, keep_best_epoch=keep_best_epoch
    )
    train(model, TensorDataset(torch.ones(300, 1), torch.ones(300)), settings, squared_error, CPU)
    assert model.weight.item() == pytest.approx(weight, rel=1e-4)


def test_no_batch_is_left_with_one_example_for_batch_norm():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
    data = TensorDataset(torch.randn(65, 2), torch.randint(2, (65,)))
    train(model, data, Training(epochs=1), cross_entropy, CPU)
    assert model[0].num_batches_tracked == 2

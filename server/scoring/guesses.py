"""Two guesses at what a coalition would reach by itself: by its weights, and by its outputs."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ...tasks.batches import State
from ...tasks.state import decode
from ...valuation.pinning import mixing_weights
from ..evaluation import Metric
from ..game.game import Game
from ..ledger import Ledger

DECAY = 0.5  # what is left of a round's pull on the model after one more round
REPLAYED_ROUNDS = 8  # past them, under a hundredth is left


@torch.no_grad()
def replayed_states(ledger: Ledger, game: Game, final: State) -> list[State]:
    """For each player, the final model moved the way that its updates differed from the mean."""
    moved = [{name: tensor.clone() for name, tensor in final.items()} for _ in game.players]
    floating = [name for name, tensor in final.items() if tensor.is_floating_point()]
    for age, record in enumerate(reversed(game.run.rounds[-REPLAYED_ROUNDS:])):
        weights = {client: update.weight for client, update in record.accepted.items()}
        mean, present = {name: torch.zeros_like(final[name]) for name in floating}, []
        for player, state in zip(game.players, moved, strict=True):
            own = {client: weights[client] for client in game.holdings[player] if client in weights}
            present += [state] if own else []
            for client, weight in own.items():  # one at a time, since models may be large
                update = decode(ledger.tensors(game.run.id, record.accepted[client].tensors or ""))
                for name in floating:  # a mask's infinities differ by NaN, and stay as they are
                    offset = (update[name] - final[name]).nan_to_num()
                    state[name].add_(offset, alpha=DECAY**age * weight / sum(own.values()))
                    mean[name].add_(offset, alpha=weight / sum(weights.values()))
        for state, name in product(present, floating):
            state[name].sub_(mean[name], alpha=DECAY**age)
    for state in moved:
        for name in floating:
            if name.endswith("running_var"):  # which must stay above zero
                state[name] = torch.maximum(state[name], final[name] / 10)
    return moved


@torch.no_grad()
def blend_scores(
    metric: Metric, game: Game, solos: list[Tensor], final: Tensor, targets: Tensor
) -> np.ndarray:
    """Each coalition's score, were its answer a mean of its members' solo models' answers.

    Where there are classes, a member has more say on the examples that look like its own classes.
    That is Bayes' rule for pooled data whose parts differ in their mix of classes.
    """
    mixing = torch.from_numpy(mixing_weights(game.members, game.examples)).float()
    mixing[0] = mixing[-1]  # the empty coalition's score is known, so any will do
    if (shared := metric.probabilities(final)) is None:
        outputs = torch.stack(solos).float()
        blends = (blend.to(final.dtype) for blend in _blends(mixing, outputs))
        return np.array([metric.score_outputs(blend, targets) for blend in blends])
    tiny = torch.finfo(torch.float32).tiny
    answers = torch.stack([metric.probabilities(own) for own in solos]).float()  # pyright: ignore[reportArgumentType]
    priors = answers.mean(dim=1, keepdim=True)  # (players, 1, ..., classes)
    pooled = torch.tensordot(mixing[-1], priors, 1).clamp(min=tiny)
    answers *= (shared * priors / pooled).sum(dim=-1, keepdim=True) + 1e-12
    scores = []
    for blend in _blends(mixing, answers):
        blend /= blend.sum(dim=-1, keepdim=True).clamp(min=tiny)
        scores.append(metric.score_outputs(metric.from_probabilities(blend), targets))
    return np.array(scores)


def _blends(mixing: Tensor, answers: Tensor) -> Iterator[Tensor]:
    """Several for each reading of all the answers, in a tenth of the memory that those take."""
    for rows in mixing.split(max(len(answers) // 10, 1)):
        yield from torch.tensordot(rows, answers, 1)

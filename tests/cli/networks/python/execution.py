"""Holds the ways in which `net.python` calls and updates a module to plain PyTorch's.

execution.py FOLDER_OF_THE_PACKAGE
"""

import random
import sys

import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, sys.argv[1])
from pipe_privacy._net.execution import Execution
from pipe_privacy._net.network import Network
from pipe_privacy._net.optimizer import Optimizer

torch.set_num_threads(1)

CPU = torch.device("cpu")
CLASSES = 3
PLAIN = Execution(CPU)
FASTEST = Execution(CPU, uses_bfloat16=True, has_channels_last=True)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def random_module(rng, channels):
    """Draws layers with all their options, and with the idioms that expect a contiguous result."""
    layers = []
    for _ in range(3):
        groups, kernel = rng.choice([1, channels]), rng.randint(1, 4)
        outputs = groups * rng.randint(1, 3)
        options = rng.choice([{"padding": "same"}, {"padding": "valid"}, {"padding": 1}])
        options["stride"] = 1 if options["padding"] == "same" else rng.randint(1, 2)
        options["padding_mode"] = rng.choice(["zeros", "reflect"])
        pools = [
            nn.MaxPool1d(2),
            nn.MaxPool1d(3, 2, 1, ceil_mode=True),
            nn.MaxPool1d(2, 1, dilation=2),
            nn.AvgPool1d(2),
            Call(lambda x: functional.max_pool1d(x, 2, return_indices=True)[0]),
            Call(lambda x: x + x.view(len(x), -1).flip(1).view(x.shape)),
            nn.Sequential(Call(lambda x: x[:, :, None]), nn.LazyConv2d(outputs, 1), nn.Flatten(2)),
        ]
        layers += [
            nn.Conv1d(
                channels, outputs, kernel, dilation=rng.randint(1, 2), groups=groups, **options
            ),
            nn.BatchNorm1d(outputs),
            nn.ELU(inplace=rng.random() < 0.5),
            rng.choice(pools),
        ]
        channels = outputs
    return nn.Sequential(*layers, Call(lambda x: x.view(len(x), -1)), nn.LazyLinear(CLASSES))


def channels_last_changes_no_logit_and_no_gradient():
    for seed in range(40):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        batch = torch.randn(4, rng.randint(1, 3), 400, dtype=torch.float64)
        module = random_module(rng, batch.shape[1]).double()
        results = []
        for execution in (PLAIN, Execution(CPU, has_channels_last=True)):
            logits = execution.logits(module, batch.clone(), CLASSES)
            results.append([logits, *torch.autograd.grad(logits.sin().sum(), module.parameters())])
        torch.testing.assert_close(results[0], results[1], atol=1e-5, rtol=1e-5)


def times_reach_the_first_layer_and_logits_leave_the_last_unrounded():
    seen = {}

    class Gaps(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.last = nn.Linear(15, 8), nn.Linear(8, CLASSES)

        def forward(self, times):
            copied = torch.zeros(times.shape)
            copied[:] = torch.cat([times[..., :4], times[..., 4:]], -1).abs()
            seen["gaps"] = functional.conv1d(copied, torch.tensor([[[-1.0, 1.0]]]))
            seen["hidden"] = self.hidden(seen["gaps"].flatten(1))
            seen["logits"] = self.last(seen["hidden"])
            return seen["logits"], "an extra output"

    # In bfloat16 all of these times are 64.
    FASTEST.logits(Gaps(), 64 + torch.arange(16.0).repeat(2, 1, 1) / 128, CLASSES)
    assert (seen["gaps"] == 1 / 128).all(), seen["gaps"]
    assert (seen["hidden"].dtype, seen["logits"].dtype) == (torch.bfloat16, torch.float32)


def a_module_is_not_called_in_a_way_that_it_cannot_take():
    def through_numpy(x):
        return x * float(x.detach().numpy().size > 0)

    def through_a_view(x):
        x.view(len(x), -1)[:, ::2] = 0
        return x

    for function, expected, note in [
        (torch.sin, FASTEST, None),
        (through_numpy, Execution(CPU, has_channels_last=True), "runs in float32"),
        (through_a_view, Execution(CPU, uses_bfloat16=True), "its logits change"),
    ]:
        module = nn.Sequential(nn.Conv1d(1, 4, 3), Call(function), nn.Flatten(), nn.Linear(32, 3))
        network = Network(None, {}, CLASSES, torch.randn(2, 1, 10))
        chosen, notes = network.choose_execution(module, FASTEST, insists_on_bfloat16=False)
        assert chosen == expected and [note in text for text in notes] == [True] * bool(note), notes


def each_optimizer_is_that_of_its_class():
    for name in ["Adam", "AdamW", "Adamax", "RMSprop"]:
        ours = [torch.randn(3, 4, requires_grad=True), torch.randn(5, requires_grad=True)]
        theirs = [weights.detach().clone().requires_grad_() for weights in ours]
        optimizer = Optimizer(name.lower(), ours, weight_decay=0.1)
        expected = getattr(torch.optim, name)(theirs, 0.05, weight_decay=0.1)
        for step in range(5):
            # The second parameter has a gradient only in some steps.
            for weights in ours[: 1 + step % 2] + theirs[: 1 + step % 2]:
                weights.sin().sum().backward()
            optimizer.update(0.05, beta1=0.9)
            expected.step()
            expected.zero_grad()
        torch.testing.assert_close(ours, theirs)


each_optimizer_is_that_of_its_class()
channels_last_changes_no_logit_and_no_gradient()
times_reach_the_first_layer_and_logits_leave_the_last_unrounded()
a_module_is_not_called_in_a_way_that_it_cannot_take()

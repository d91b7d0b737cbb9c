"""The networks in plain PyTorch, layer by layer as their papers' code has them.

    oracle.py KIND PARAMS_JSON INPUTS_JSON CLASSES FILE

writes random weights, a ragged batch, and the outputs and gradients that they give. INPUTS_JSON
has the dimensions of one row of each input.
It computes in 64 bits, so that any error in a comparison is the other side's.
"""

import itertools
import json
import math
import sys

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional


def same(x, span, stride, value=0.0):
    """Keras's `same` padding, for a window that spans so many positions."""
    length = x.shape[-1]
    total = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
    return functional.pad(x, (total // 2, total - total // 2), value=value)


class Conv(nn.Conv1d):
    """A convolution with "same", "causal" or no extra padding, and its batch norm."""

    def __init__(self, *args, pad, eps, **options):
        super().__init__(*args, **options)
        self.pad, self.norm = pad, nn.BatchNorm1d(self.out_channels, eps)

    def forward(self, x):
        reach = self.dilation[0] * (self.kernel_size[0] - 1)
        if self.pad == "same":
            x = same(x, reach + 1, self.stride[0])
        elif self.pad == "causal":
            x = functional.pad(x, (reach, 0))
        return self.norm(super().forward(x))


class Dense(nn.Linear):
    """A dense layer with its batch norm and activation."""

    def __init__(self, inputs, outputs, eps=1e-3, activate=functional.relu):
        super().__init__(inputs, outputs)
        self.norm, self.activate = nn.BatchNorm1d(outputs, eps), activate

    def forward(self, x):
        return self.activate(self.norm(super().forward(x)))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride, dilations, project, plain):
        super().__init__()
        style = {"pad": "same" if plain else "causal", "eps": 1e-5, "bias": False}
        dilations = (1, 1) if plain else dilations
        self.first = Conv(inputs, outputs, 3, stride, dilation=dilations[0], **style)
        self.second = Conv(outputs, outputs, 3, dilation=dilations[1], **style)
        self.projection = Conv(inputs, outputs, 1, stride, **style) if project else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.projection(x)).relu()


class ResNet(nn.Module):
    def __init__(self, width, plain):
        super().__init__()
        self.stem = Conv(1, width, 7, 2, 3, pad=None, eps=1e-5, bias=False)
        self.blocks = nn.Sequential()
        for stage in range(4):
            outputs, stride = width * 2**stage, 2 if stage else 1
            self.blocks.append(Residual(outputs // stride, outputs, stride, (1, 2), True, plain))
            self.blocks.append(Residual(outputs, outputs, 1, (4, 8), False, plain))

    def forward(self, x):
        x = self.stem(x.view(len(x), 1, -1)).relu()
        return self.blocks(functional.max_pool1d(same(x, 3, 2, -math.inf), 3, 2)).mean(2)


class VarCnn(nn.Module):
    def __init__(
        self, classes, features, width, metadata=None, share_weights=False, convolutions=None
    ):
        super().__init__()
        self.sequences, self.shared = len(features), share_weights
        count = 1 if share_weights else len(features)
        self.trunks = nn.ModuleList(ResNet(width, convolutions == "plain") for _ in range(count))
        if metadata is not None:
            self.metadata = Dense(7, 32)
            self.hidden = Dense(8 * width * len(features) + 32, 16 * width)
        self.logits = nn.LazyLinear(classes)

    def forward(self, *inputs):
        sequences, metadata = inputs[: self.sequences], inputs[self.sequences :]
        if self.shared:
            parts = self.trunks[0](torch.cat(sequences)).split(len(inputs[0]))
        else:
            parts = [trunk(x) for trunk, x in zip(self.trunks, sequences, strict=True)]
        if metadata:
            return self.logits(self.hidden(torch.cat([*parts, self.metadata(*metadata)], 1)))
        return self.logits(*parts)


class Mlp(nn.Module):
    def __init__(self, classes, length, hidden):
        super().__init__()
        self.dense = nn.Sequential(*map(Dense, [length, *hidden], hidden))
        self.logits = nn.Linear(hidden[-1], classes)

    def forward(self, x):
        return self.logits(self.dense(x))


class Df(nn.Module):
    def __init__(self, classes, length, width, pad_pools):
        super().__init__()
        self.pad_pools, self.blocks, inputs = pad_pools, nn.ModuleList(), 1
        for outputs in (width, 2 * width, 4 * width, 8 * width):
            first = Conv(inputs, outputs, 8, pad="same", eps=1e-3)
            second = Conv(outputs, outputs, 8, pad="same", eps=1e-3)
            self.blocks.append(nn.ModuleDict({"first": first, "second": second}))
            inputs = outputs
        flat = self.convolve(torch.zeros(2, 1, length)).shape[1]
        self.dense = nn.Sequential(Dense(flat, 16 * width), Dense(16 * width, 16 * width))
        self.logits = nn.Linear(16 * width, classes)

    def convolve(self, x):
        x = x.view(len(x), 1, -1)
        for position, block in enumerate(self.blocks):
            activate = functional.relu if position else functional.elu
            x = activate(block["second"](activate(block["first"](x))))
            x = functional.max_pool1d(same(x, 8, 4, -math.inf) if self.pad_pools else x, 8, 4)
        return x.transpose(1, 2).flatten(1)

    def forward(self, x):
        return self.logits(self.dense(self.convolve(x)))


class RfConv2d(nn.Conv2d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, (3, 6), padding=1)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x):
        return self.norm(super().forward(x))


class Rf(nn.Module):
    def __init__(self, classes, length, width):
        super().__init__()
        self.width, sizes = width, [1, width, width, 2 * width, 2 * width]
        self.image = nn.ModuleList(map(RfConv2d, sizes, sizes[1:]))
        sizes = [width * times for times in (1, 4, 4, 8, 8, 16)] + [classes]
        self.sequence = nn.ModuleList(
            Conv(*pair, 3, padding=1, pad=None, eps=1e-5) for pair in itertools.pairwise(sizes)
        )

    def forward(self, x):
        x = x.view(len(x), 1, 2, -1)
        for conv, pool in zip(self.image, [1, (1, 3), 1, (2, 2)], strict=True):
            x = functional.max_pool2d(conv(x).relu(), pool)
        x = x.view(len(x), self.width, -1)
        for conv, pool in zip(self.sequence, [1, 3, 1, 3, 1, 1], strict=True):
            x = functional.max_pool1d(conv(x).relu(), pool)
        return x.mean(2)


class Inception(nn.Module):
    """Four parallel convolutions, whose mean goes to a batch norm."""

    def __init__(self, inputs, outputs):
        super().__init__()
        convs = [nn.Conv1d(inputs, outputs, size) for size in (1, 3, 5, 7)]
        self.kernels = nn.ParameterList(conv.weight for conv in convs)
        self.bias = nn.Parameter(torch.stack([conv.bias.detach() for conv in convs]))
        self.norm = nn.BatchNorm1d(outputs)

    def branches(self, x):
        pairs = zip(self.kernels, self.bias, strict=True)
        return torch.stack([functional.conv1d(x, *pair, padding="same") for pair in pairs], 1)

    def forward(self, x):
        return self.norm(self.branches(x).mean(1))


class GatedInception(Inception):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.squeeze = nn.Linear(outputs, outputs // 16, bias=False)
        self.excite = nn.Linear(outputs // 16, 4 * outputs, bias=False)

    def forward(self, x):
        branches = self.branches(x)
        gate = self.excite(functional.gelu(self.squeeze(branches.sum(1).mean(2)))).sigmoid()
        return self.norm((branches * gate.view(len(x), 4, -1, 1)).sum(1))


class Wfcat(nn.Module):
    def __init__(self, classes, length):
        super().__init__()
        self.gated = GatedInception(18, 32)
        self.plain = nn.ModuleList(
            Conv(*pair, 6, padding=1, pad=None, eps=1e-5)
            for pair in itertools.pairwise([32, 32, 64, 64])
        )
        sizes = [64, 128, 128, 256, 256, 512, classes]
        self.inception = nn.ModuleList(map(Inception, sizes, sizes[1:]))

    def forward(self, x):
        for position, layer in enumerate([self.gated, *self.plain, *self.inception]):
            x = functional.gelu(layer(x))
            if position in (1, 3, 5, 7):
                x = functional.avg_pool1d(x, 3)
        return x.mean(2)


def attend(queries, keys, values, heads, kept=None):
    """Attention over [batch, positions, channels]. Each query may keep only its highest scores."""
    parts = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    queries, keys, values = parts
    scores = queries @ keys.mT / math.sqrt(queries.shape[-1])
    if kept and kept < scores.shape[-1]:
        scores = scores.masked_fill(scores < scores.topk(kept).values[..., -1:], -math.inf)
    return (scores.softmax(-1) @ values).transpose(1, 2).flatten(2)


class Transformer(nn.Module):
    """A transformer block around the method `attend`, which gives `attended` channels."""

    def __init__(self, channels, attended, bias):
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.attention_output = nn.Linear(attended, channels)
        self.expand = nn.Linear(channels, 4 * channels, bias)
        self.contract = nn.Linear(4 * channels, channels, bias)

    def forward(self, x):
        x = x + self.attention_output(self.attend(self.attention_norm(x)))
        return x + self.contract(functional.gelu(self.expand(self.feed_forward_norm(x))))


class AresTransformer(Transformer):
    def __init__(self, channels):
        super().__init__(channels, channels, bias=True)
        self.projection = nn.Linear(channels, 3 * channels)

    def attend(self, x):
        return attend(*self.projection(x).chunk(3, 2), heads=8, kept=20)


class AresResidual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = Conv(inputs, outputs, 7, pad="same", eps=1e-5)
        self.second = Conv(outputs, outputs, 7, pad="same", eps=1e-5)
        self.projection = nn.Conv1d(inputs, outputs, 1)

    def forward(self, x):
        x = (self.second(self.first(x).relu()).relu() + self.projection(x)).relu()
        return functional.max_pool1d(x, 8, 4)


class Ares(nn.Module):
    def __init__(self, classes, length, width):
        super().__init__()
        sizes = [8, width, 2 * width, 4 * width, 8 * width]
        self.blocks = nn.Sequential(*map(AresResidual, sizes, sizes[1:]))
        self.positions = nn.Parameter(
            torch.randn(self.blocks(torch.zeros(2, 8, length))[0].T.shape)
        )
        self.transformer = nn.Sequential(*(AresTransformer(8 * width) for _ in range(4)))
        self.logits = nn.Linear(8 * width, classes)

    def forward(self, x):
        return self.logits(self.transformer(self.blocks(x).mT + self.positions).mean(1))


class ConvProjection(nn.Module):
    def __init__(self, channels, stride):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 7, stride, 3, groups=channels)
        self.linear = nn.Linear(channels, channels // 10 * 10)

    def forward(self, x):
        return self.linear(self.conv(x.mT).mT)


class LaserbeakTransformer(Transformer):
    def __init__(self, channels):
        super().__init__(channels, channels // 10 * 10, bias=False)
        self.queries, self.keys, self.values = (ConvProjection(channels, n) for n in (1, 4, 4))

    def attend(self, x):
        return attend(self.queries(x), self.keys(x), self.values(x), heads=x.shape[2] // 10)


class Pair(nn.Module):
    """Two of Laserbeak's convolutions with their activations, and a pool."""

    def __init__(self, sizes, kernel, activate):
        super().__init__()
        self.kernel, self.activate = kernel, activate
        self.first = Conv(*sizes[:2], kernel, pad="same", eps=1e-5)
        self.second = Conv(*sizes[1:], kernel, pad="same", eps=1e-5)

    def forward(self, x):
        x = self.activate(self.second(self.activate(self.first(x))))
        return functional.max_pool1d(x, self.kernel, 4, self.kernel // 2)


class TunedStage(Pair):
    def __init__(self, inputs, outputs, depth):
        super().__init__([inputs, 3 * outputs, outputs], 7, functional.gelu)
        self.blocks = nn.Sequential(*(LaserbeakTransformer(inputs) for _ in range(depth)))
        self.shortcut = nn.Conv1d(inputs, outputs, 4, 4, 2)

    def forward(self, x):
        x = self.blocks(x.mT).mT
        pooled = super().forward(x)
        return pooled + self.shortcut(x)[..., : pooled.shape[2]]


class Laserbeak(nn.Module):
    def __init__(self, classes, length, variant):
        super().__init__()
        self.is_tuned = variant != "df-multi"
        if self.is_tuned:
            self.groups = nn.ModuleList(Pair([1, 54, 18], 7, functional.gelu) for _ in range(6))
            self.projection = nn.Conv1d(108, 54, 1)
            depth, sizes = 2 if variant == "attention" else 0, [54, 70, 91, 118, 154]
            stages = [TunedStage(*pair, depth) for pair in itertools.pairwise(sizes)]
        else:
            stages = [Pair([6, 32, 32], 8, functional.elu)]
            stages += [Pair([n, 2 * n, 2 * n], 8, functional.relu) for n in (32, 64, 128)]
        self.stages = nn.Sequential(*stages)
        flat = self.convolve(torch.zeros(2, 6, length)).shape[1]
        units, activate = (1024, functional.gelu) if self.is_tuned else (512, functional.relu)
        self.dense = nn.Sequential(*(Dense(n, units, 1e-5, activate) for n in (flat, units)))
        self.logits = nn.Linear(units, classes)

    def convolve(self, x):
        if self.is_tuned:
            pairs = zip(self.groups, x.split(1, 1), strict=True)
            x = self.projection(torch.cat([group(channel) for group, channel in pairs], 1))
        return self.stages(x).flatten(1)

    def forward(self, x):
        return self.logits(self.dense(self.convolve(x)))


class Twin(nn.Module):
    """One trunk on both of two sequences, self-attention over both, and a second trunk."""

    def __init__(self, classes):
        super().__init__()
        self.first = Conv(1, 8, 5, pad="same", eps=1e-3)
        self.repeated = Conv(8, 8, 3, pad="same", eps=1e-3)
        self.projection = nn.Linear(8, 24)
        self.wide = Conv(8, 8, 3, pad="same", eps=1e-3)
        self.narrow = Conv(8, 8, 1, pad="same", eps=1e-3)
        self.logits = nn.Linear(8, classes)

    def trunk(self, x):
        x = functional.max_pool1d(same(self.first(x).relu(), 3, 2, -math.inf), 3, 2)
        return self.repeated(self.repeated(x).relu()).relu()

    def forward(self, left, right):
        x = torch.cat([self.trunk(left), self.trunk(right)], 2).mT
        x = (x + attend(*self.projection(x).chunk(3, 2), heads=2)).mT
        return self.logits((self.wide(x) + self.narrow(x)).relu().mean(2))


NETWORKS = {
    "net.df": Df,
    "net.mlp": Mlp,
    "net.rf": Rf,
    "net.wfcat": Wfcat,
    "net.ares": Ares,
    "net.laserbeak": Laserbeak,
}


def random_batch(dimensions):
    """Six random rows. Those of channels end in zeros, from almost all of a row to none of it."""
    if len(dimensions) == 1:
        return torch.randn(6, *dimensions)
    size = math.prod(dimensions)
    lengths = torch.tensor([1, 40, size // 3, size // 2, size - 1, size])
    is_live = torch.arange(size) < lengths[:, None]
    return (torch.randn(6, size) * is_live).view(6, *dimensions)


def main():
    kind, params, dimensions, classes, path = sys.argv[1:]
    params, dimensions, classes = json.loads(params), json.loads(dimensions), int(classes)
    torch.manual_seed(0)
    inputs = [random_batch(of_input) for of_input in dimensions]
    labels = torch.arange(len(inputs[0])) % classes
    if kind == "twin":
        model = Twin(classes)
    elif kind == "net.var-cnn":
        model = VarCnn(classes, **params)
    else:
        length = dimensions[0][-1]
        model = NETWORKS[kind](classes, length, **params)
    # The first pass gives the lazy layers their sizes.
    model(*inputs)
    weights = {k: v for k, v in model.state_dict().items() if v.is_floating_point()}
    for name, weight in weights.items():
        if "norm." in name:
            weight.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.3, 0.3)))

    tensors = {f"weight/{name}": weight.clone() for name, weight in weights.items()}
    tensors |= {f"input/{position}": x for position, x in enumerate(inputs)}
    model, inputs = model.double(), [x.double() for x in inputs]
    tensors |= {"labels": labels, "test": model.eval()(*inputs), "train": model.train()(*inputs)}
    functional.cross_entropy(tensors["train"], labels).backward()
    tensors |= {f"gradient/{name}": weight.grad for name, weight in model.named_parameters()}
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path)


if __name__ == "__main__":
    main()

"""Var-CNN, DF and RF in PyTorch, written for speed.

PyTorch has no channels-last layout for 1-D layers. So a sequence is held as an image of one row,
with the dimensions [batch, channels, 1, positions]. The initial weights and the constants of batch
norm are PyTorch's, except where a comment says otherwise.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

METADATA_COLUMNS = 7


def has_bfloat16(device: str) -> bool:
    return device == "cuda" or torch.cpu._is_avx512_bf16_supported()


def conv_norm(
    inputs: int, outputs: int, kernel: tuple[int, int], **options: Any
) -> list[nn.Module]:
    """Returns a convolution and its batch norm, which would cancel a bias."""
    return [nn.Conv2d(inputs, outputs, kernel, bias=False, **options), nn.BatchNorm2d(outputs)]


def pad(left: int, right: int) -> nn.Module:
    return nn.ConstantPad2d((left, right, 0, 0), 0)


def hidden_layer(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]


class CausalBlock(nn.Module):
    """A residual block of Var-CNN: two causal convolutions, and a shortcut past them."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, dilations: tuple[int, int], project: bool
    ) -> None:
        super().__init__()
        first, second = dilations
        self.convolutions = nn.Sequential(
            pad(2 * first, 0),
            *conv_norm(inputs, outputs, (1, 3), stride=(1, stride), dilation=(1, first)),
            nn.ReLU(inplace=True),
            pad(2 * second, 0),
            *conv_norm(outputs, outputs, (1, 3), dilation=(1, second)),
        )
        self.shortcut = nn.Sequential()
        if project:
            self.shortcut.extend(conv_norm(inputs, outputs, (1, 1), stride=(1, stride)))

    def forward(self, x: Tensor) -> Any:
        return self.convolutions(x).add_(self.shortcut(x)).relu_()


class VarCnn(nn.Module):
    """One of Var-CNN's two networks, which takes a sequence and the metadata."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.resnet = nn.Sequential(
            *conv_norm(1, 64, (1, 7), stride=(1, 2), padding=(0, 3)),
            nn.ReLU(inplace=True),
            nn.MaxPool2d((1, 3), stride=(1, 2), ceil_mode=True),
        )
        for stage, (inputs, outputs) in enumerate(pairwise([64, 64, 128, 256, 512])):
            stride = 2 if stage else 1
            self.resnet.append(CausalBlock(inputs, outputs, stride, (1, 2), project=True))
            self.resnet.append(CausalBlock(outputs, outputs, 1, (4, 8), project=False))
        self.metadata = nn.Sequential(*hidden_layer(METADATA_COLUMNS, 32))
        self.classifier = nn.Sequential(
            *hidden_layer(512 + 32, 1024), nn.Dropout(0.5), nn.Linear(1024, classes)
        )

    def forward(self, sequence: Tensor, metadata: Tensor) -> Any:
        branches = [self.resnet(sequence).mean((2, 3)), self.metadata(metadata)]
        return self.classifier(torch.cat(branches, dim=1))


class Df(nn.Sequential):
    """Deep Fingerprinting's network, which Tik-Tok uses too."""

    def __init__(self, classes: int, positions: int) -> None:
        super().__init__()
        for block, (inputs, outputs) in enumerate(pairwise([1, 32, 64, 128, 256])):
            for channels in (inputs, outputs):
                self.extend([pad(3, 4), *conv_norm(channels, outputs, (1, 8))])
                self.append(nn.ReLU(inplace=True) if block else nn.ELU(inplace=True))
            # This is Keras's `same` padding. Where its total is odd, `ceil_mode` adds the rest.
            pooled = -(-positions // 4)
            left = (4 * (pooled - 1) + 8 - positions) // 2
            self.append(nn.MaxPool2d((1, 8), stride=(1, 4), padding=(0, left), ceil_mode=True))
            self.append(nn.Dropout(0.1))
            positions = pooled
        self.extend([nn.Flatten(), *hidden_layer(256 * positions, 512), nn.Dropout(0.7)])
        self.extend([*hidden_layer(512, 512), nn.Dropout(0.5), nn.Linear(512, classes)])


def rf_convs(channels: Iterable[int], kernel: tuple[int, int]) -> list[nn.Module]:
    """Returns a convolution, batch norm and ReLU from each of `channels` to the next."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        conv, norm = conv_norm(inputs, outputs, kernel, padding=(kernel[0] // 2, 1))
        if kernel[0] > 1:
            # RF's authors draw the weights of their 2-D layers by He's rule.
            nn.init.kaiming_normal_(conv.get_parameter("weight"), mode="fan_out")
        layers += [conv, norm, nn.ReLU(inplace=True)]
    return layers


class Rf(nn.Module):
    """Robust Fingerprinting's network, which takes an image with a row for each direction."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.image = nn.Sequential(
            *rf_convs([1, 32, 32], (3, 6)), nn.MaxPool2d((1, 3)), nn.Dropout(0.1),
            *rf_convs([32, 64, 64], (3, 6)), nn.MaxPool2d(2), nn.Dropout(0.1),
        )  # fmt: skip
        self.sequence = nn.Sequential(
            *rf_convs([32, 128, 128], (1, 3)), nn.MaxPool2d((1, 3)), nn.Dropout(0.3),
            *rf_convs([128, 256, 256], (1, 3)), nn.MaxPool2d((1, 3)), nn.Dropout(0.3),
            *rf_convs([256, 512, classes], (1, 3)),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Any:
        x = self.image(x).reshape(len(x), 32, 1, -1)
        return self.sequence(x.contiguous(memory_format=torch.channels_last)).mean((2, 3))

"""The module that gpu.toml trains through `net.python`, and gpu_peer.py in PyTorch."""

from torch import nn


def network(classes: int) -> nn.Module:
    """Three blocks of convolutions over a sequence of any length."""
    layers: list[nn.Module] = []
    for inputs, outputs in [(1, 32), (32, 64), (64, 128)]:
        convolution = nn.Conv1d(inputs, outputs, 7, padding=3)
        layers += [convolution, nn.BatchNorm1d(outputs), nn.ReLU(), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(classes))

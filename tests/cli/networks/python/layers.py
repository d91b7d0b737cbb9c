"""A module that mine.py imports."""

from torch import nn


def blocks(width):
    return nn.Sequential(nn.Conv1d(1, width, 5), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1))

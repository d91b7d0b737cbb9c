"""The Python side of `net.python`, which computes with the user's module as pipe's loop asks."""

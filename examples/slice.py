"""Writes the part of GPT-2 that check.py needs, small enough to carry to a host without a network.

usage: slice.py model.safetensors slice.safetensors
"""

import sys

import numpy as np
from safetensors.numpy import load_file, save_file

TOKENS = 2000


def main() -> None:
    source, destination = sys.argv[1:]
    checkpoint = load_file(source)
    kept = {name: tensor for name, tensor in checkpoint.items() if name.startswith("h.0.mlp.")}
    kept["wte.weight"] = checkpoint["wte.weight"][:TOKENS]
    save_file({name: tensor.astype(np.float16) for name, tensor in kept.items()}, destination)


if __name__ == "__main__":
    main()

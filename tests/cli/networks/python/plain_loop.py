"""Repeats the training of `Fixed` in plain PyTorch, and holds a stored model to the result.

plain_loop.py FOLDER_OF_THE_MODEL
"""

import json
import sys
from pathlib import Path

import torch
from mine import Fixed
from pyarrow import feather
from safetensors.torch import load_file
from torch.nn import functional

model = Path(sys.argv[1])
(features_node,) = [
    n for n in json.loads(Path("out/run.json").read_text())["nodes"] if n["stage"] == "sequence"
]
rows = feather.read_table(features_node["path"] + "/features.arrow").to_pylist()
predictions = feather.read_table(model / "predictions.arrow")
classes = json.loads(predictions.schema.metadata[b"pipe"])["classes"]
predicted = set(predictions["id"].to_pylist())
train = [row for row in rows if row["id"] not in predicted]
x = torch.tensor([[(row["values"] + [0.0] * 64)[:64]] for row in train])
y = torch.tensor([classes.index(row["class"]) for row in train])

module = Fixed(len(classes))
optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.5)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, 20, pct_start=0.2)
for _ in range(20):
    optimizer.zero_grad()
    functional.cross_entropy(module(x), y, label_smoothing=0.1).backward()
    torch.nn.utils.clip_grad_norm_(module.parameters(), 0.2)
    (0.01 * (module[0].weight.square().sum() + module[3].weight.square().sum())).backward()
    optimizer.step()
    schedule.step()

stored = load_file(model / "model-0.safetensors")
del stored["pipe.seed"]
torch.testing.assert_close(stored, dict(module.state_dict()), atol=2e-4, rtol=0)

values = {row["id"]: (row["values"] + [0.0] * 64)[:64] for row in rows}
tested = torch.tensor([[values[name]] for name in predictions["id"].to_pylist()])
for column, expected in [
    ("probabilities", module(tested).softmax(1)),
    ("embedding", module[1](module[0](tested)).flatten(1)),
]:
    found = torch.tensor(predictions[column].to_pylist())
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)

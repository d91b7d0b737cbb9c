"""`PEERS NETWORK` prints the traces a second that the peers' network tests in tuned PyTorch."""

import ctypes
import sys
import time

import torch

sys.path.append(sys.argv[1])
import networks

device = "cuda" if torch.cuda.is_available() else "cpu"
batch, bfloat16 = 512, True
if device == "cpu":
    batch, bfloat16 = 16, torch.cpu._is_avx512_bf16_supported()
torch.backends.cudnn.benchmark = True
# As in training: freed activations are reused.
ctypes.CDLL(None).mallopt(-4, 0)
ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
model = (networks.VarCnn if sys.argv[2] == "var-cnn" else networks.Df)(100)
model = model.to(device, memory_format=torch.channels_last).eval()
x = torch.randn(batch, 1, 1, 5000, device=device).sign().to(memory_format=torch.channels_last)
metadata = torch.randn(batch, 7, device=device)
with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=bfloat16):
    for count in (3, 25):
        start = time.perf_counter()
        for _ in range(count):
            model(x, metadata).sum().item()
print(count * batch / (time.perf_counter() - start))

"""Check a transformer encoder with over a million parameters: in float64, in float32, and with one bias detached.

Exits 1 if a verdict is wrong or takes a minute or more.
"""

import sys
import time

import torch

import gradconform

BROKEN = "layers.1.linear1.bias"


class DetachedBias(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.linear(x, self.weight, self.bias.detach())


def encoder(dtype, broken):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    if broken:
        model.layers[1].linear1 = DetachedBias(256, 512)
    return model.to(dtype), torch.randn(2, 16, 256, dtype=dtype)


def main():
    missed = False
    for dtype, broken in [(torch.float64, False), (torch.float32, False), (torch.float64, True), (torch.float32, True)]:
        model, x = encoder(dtype, broken)
        start, work = time.perf_counter(), time.process_time()
        result = gradconform.check(model, x)
        seconds, work = time.perf_counter() - start, time.process_time() - work
        count = sum(parameter.numel() for parameter in model.parameters())
        print(
            f"{count:,} parameters, {dtype}, {seconds:.0f} s ({work:.0f} s of processor time)\n{result}\n", flush=True
        )
        right = [finding.argument for finding in result.findings] == [BROKEN] if broken else result.status == "pass"
        missed |= not right or seconds >= 60
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

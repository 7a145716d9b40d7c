"""Watching and `check_step` under DDP, FSDP2 and tensor parallelism. Two processes run this file under torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import gradconform
from gradconform.reports.outcomes import diagnosis


def network():
    """The first layer's rows do not divide evenly between the ranks."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 2))


def sharded(mesh, divisor=None):
    for part in ((model := network())[1], model):
        fully_shard(part, mesh=mesh)
        if divisor:
            part.set_gradient_divide_factor(divisor)
            part.set_force_sum_reduction_for_comms(True)
    return model, dist.get_rank()


def split(mesh):
    return parallelize_module(network(), mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()}), 0


def split_with_a_shared_gain(mesh):
    """Each rank sees only its own uses of the gain, whose gradient is never summed."""
    model, data = split(mesh)
    model[2] = nn.PReLU()
    return model, data


def split_by_hand(mesh):
    def summed(layer, inputs, output):
        dist.all_reduce(output)

    model = network()
    model[3].weight.data += dist.get_rank()
    model[3].register_forward_hook(summed)
    return model, 0


SETTINGS = {
    "replicated": (lambda mesh: (DistributedDataParallel(network()), dist.get_rank()), "pass", "clipped"),
    "never averaged": (lambda mesh: (network(), dist.get_rank()), "wrong-gradient", "different gradients"),
    "sharded": (sharded, "pass", "clipped"),
    "sharded and summed": (lambda mesh: sharded(mesh, 1.0), "wrong-gradient", "summed over the ranks"),
    "split": (split, "pass", ""),
    "split with a shared gain": (split_with_a_shared_gain, "wrong-gradient", "2.weight[0]"),
    "split by hand": (split_by_hand, "inconclusive", "different values of 3.weight"),
}


def stepper(model, seed, clips):
    optimiser = torch.optim.SGD(model.parameters(), 0.1, foreach=False)

    def step(model):
        optimiser.zero_grad()
        (loss := model(torch.randn(6, 4, generator=torch.Generator().manual_seed(seed))).square().mean()).backward()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimiser.step()
        return loss.item()

    return step


def main(folder):
    dist.init_process_group("gloo")
    mesh, seen = init_device_mesh("cpu", (2,)), {}
    if folder == "train":
        step = stepper(model := network(), dist.get_rank(), clips=False)
        return [step(model) for _ in range(3)]
    for name, (make, _, words) in SETTINGS.items():
        model, seed = make(mesh)
        step = stepper(model, seed, clips=words == "clipped")
        checked = gradconform.check_step(step, model)
        with gradconform.watch() as watched:
            step(model)
        seen[name] = [[diagnosis(result), str(result)] for result in (checked, *watched.results)]
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(seen))
    return dist.destroy_process_group()


def torchrun(*words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    return subprocess.run([*launcher, *map(str, words)], env=environment, capture_output=True, text=True, timeout=240)


def test_every_rank_gets_the_right_result(tmp_path):
    done = torchrun(__file__, tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    # To `check_step`, a plain model that talks to no other rank is one rank's own.
    assert [seen["never averaged"].pop(0)[0] for seen in (first, second)] == ["pass", "pass"]
    assert first == second
    for name, (_, expected, words) in SETTINGS.items():
        for found, text in first[name]:
            assert (found, words in text) == (expected, True), (name, text)


@pytest.mark.slow
def test_under_torchrun_one_run_file_is_written_before_any_rank_fails(tmp_path):
    done = torchrun("-m", "gradconform", "watch", "--json", tmp_path / "run.json", __file__, "train")
    run = json.loads((tmp_path / "run.json").read_text())
    assert (done.returncode, run["running"], done.stdout.count("results not as expected")) == (1, False, 1)
    assert [result["status"] for result in run["results"]] == ["fail", "fail"]


if __name__ == "__main__":
    main(sys.argv[1])

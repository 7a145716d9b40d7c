"""`check_step` under DistributedDataParallel. Two processes run this file, and meet through a file."""

import json
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gradconform import UsageError, check_step


def loss_of(model, x):
    return model(x).square().mean()


def plain(model, x):
    loss = loss_of(model, x)
    loss.backward()
    return loss


def accumulates(model, x):
    with model.no_sync():
        first = plain(model, x[:3])
    return first + plain(model, x[3:])


def never_syncs(model, x):
    with model.no_sync():
        return plain(model, x)


def divides_twice(model, x):
    loss = loss_of(model, x)
    (loss / dist.get_world_size()).backward()
    return loss


def raises_before_backward(model, x):
    loss = loss_of(model, x)
    if dist.get_rank() == 1:
        raise ValueError("bad batch")
    loss.backward()
    return loss


def raises_after_backward(model, x):
    loss = plain(model, x)
    if dist.get_rank() == 0:
        raise ValueError("bad batch")
    return loss


def one_rank_skips_the_sync(model, x):
    return (never_syncs if dist.get_rank() else plain)(model, x)


def one_rank_returns_nothing(model, x):
    loss = plain(model, x)
    return None if dist.get_rank() else loss


RUNS = {
    "plain": (plain, {}, "pass", ""),
    "with a twin": (plain, {"twin": loss_of}, "pass", ""),
    "accumulates": (accumulates, {}, "pass", ""),
    "never syncs": (never_syncs, {}, "fail", "different gradients"),
    "divides twice": (divides_twice, {}, "fail", "0.5"),
    "raises before backward": (raises_before_backward, {}, "error", "rank 1: ValueError: bad batch"),
    "raises after backward": (raises_after_backward, {}, "error", "rank 0: ValueError: bad batch"),
    "one rank skips the sync": (one_rank_skips_the_sync, {}, "error", "different collective calls"),
    "one rank returns nothing": (one_rank_returns_nothing, {}, "refused", "must return its loss"),
    "plain, after all of those": (plain, {}, "pass", ""),
}


def main(rank, meeting):
    dist.init_process_group("gloo", meeting, timedelta(seconds=60), world_size=2, rank=rank)
    torch.manual_seed(rank)
    model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1)))
    x, seen = torch.randn(6, 4), {}
    for name, (step, options, *_) in RUNS.items():
        try:
            result = check_step(step, model, x, **options)
            seen[name] = result.status, str(result)
        except UsageError as error:
            seen[name] = "refused", str(error)
    plain(model, x)
    print(json.dumps(seen | {"gradient": model.module[0].weight.grad.tolist()}))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    meeting = (tmp_path_factory.mktemp("ranks") / "meeting").as_uri()
    commands = ([sys.executable, __file__, str(rank), meeting] for rank in range(2))
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        return [json.loads(process.communicate(timeout=240)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_every_rank_gets_the_right_result_and_can_train_on(ranks):
    for name, (*_, status, words) in RUNS.items():
        for seen in ranks:
            assert seen[name][0] == status, (name, seen[name])
            assert words in seen[name][1], (name, seen[name])
    assert ranks[0]["gradient"] == ranks[1]["gradient"]


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])

"""The ranks of `torch.distributed` deciding on a step: one judges the accounts of all, and all get its result."""

import io
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from gradconform.core.contract.errors import UsageError, summarise

# Ranks reach a step together, since they have just averaged its gradients. Only an unwatched one takes this long.
ARRIVAL = timedelta(minutes=2)
PATIENCE = timedelta(days=1)  # for the rank that judges. If it dies, the others are told at once.
POLL_SECONDS = 0.05
ALONE = (
    "only some ranks have reached this step under watch. Start every rank with it, as in "
    "`torchrun --nproc-per-node 2 -m gradconform watch train.py`, and not from inside the script"
)

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


class Team:
    """All the ranks. It talks over groups of its own, whose operations cannot be mistaken for the script's."""

    def __init__(self) -> None:
        self._store: Any = None
        self._size = self._rank = 0  # They are kept, since the script may close its group before the end.

    @contextmanager
    def meeting(self) -> Iterator[Any]:
        """Gives a group, or None in a single process."""
        if world_size() == 1:
            yield None
            return
        self._store, self._size, self._rank = dist.distributed_c10d._get_default_store(), world_size(), rank()
        if not self._all_reach(ARRIVAL):
            self._store = None
            raise UsageError(ALONE)
        group = dist.new_group(backend="gloo", timeout=PATIENCE)
        try:
            yield group
        finally:
            dist.destroy_process_group(group)

    def wait(self, *, is_patient: bool = True) -> None:
        """Until every rank has got this far. A rank that is not patient only tells the others that it has."""
        with suppress(RuntimeError):  # The rank that hosts the store has seen them all, and gone.
            if self._store is not None:
                self._all_reach(PATIENCE if is_patient else timedelta(0))

    def _all_reach(self, limit: timedelta) -> bool:
        """Each rank counts its arrivals in the store, so that this also works for a later team."""
        mine = self._store.add(f"gradconform/arrivals/{self._rank}", 1)
        deadline = time.monotonic() + limit.total_seconds()
        while any(self._store.add(f"gradconform/arrivals/{other}", 0) < mine for other in range(self._size)):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True


def decided(group: Any, account: Any, judge: Callable[[Sequence[Any]], T]) -> T:
    """What the group's first rank makes of every rank's account. If it raises, all do."""
    if group is None:
        return judge([account])
    first, size = dist.get_process_group_ranks(group)[0], dist.get_world_size(group)
    torch.save(account, sent := io.BytesIO(), pickle_protocol=pickle.HIGHEST_PROTOCOL)
    gathered: Any = [None] * size if rank() == first else None
    dist.gather_object(sent.getvalue(), gathered, first, group)
    reply: list[Any] = [None, ""]
    try:
        if gathered:
            reply[0] = judge([torch.load(io.BytesIO(one), _here, weights_only=False) for one in gathered])
    except BaseException as error:
        reply[1] = str(error) if isinstance(error, UsageError) else f"rank {first} raised {summarise(error)}"
        raise
    finally:
        dist.broadcast_object_list(reply, first, group)
    if reply[1]:
        raise UsageError(reply[1])
    return reply[0]


def _here(storage: Any, location: str) -> Any:
    """Another rank's accelerator is replaced by this one's."""
    return storage if location == "cpu" else storage.to(device=torch.device(torch.device(location).type))

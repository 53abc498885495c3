"""The processes that make batches for the training loop."""

import os
import pickle
import sys
from collections.abc import Iterable
from functools import partial

import cv2
import torch
from more_itertools import constrained_batches, flatten
from torch.utils.data import DataLoader

from godiff_edge.errors import UserError
from godiff_edge.training.batches import Batch, Batches

_MOST_WORKERS = 12
_BYTES_PER_TURN, _BATCHES_PER_TURN = 256 * 2**20, 100
# Python's default, a fork server, would have each worker import torch and decode the frames anew.
_FORKS = sys.platform == "linux"


def load_batches(batches: Batches, steps: range, device: torch.device) -> Iterable[Batch | UserError]:
    """The batches of `steps`, in order."""
    workers = batches.recipe.train.workers
    if workers is None:
        workers = _count_workers(device)
    if not workers:
        return (batches[step] for step in steps)
    if _FORKS:
        batches.preload(len(steps))
    start = "fork" if _FORKS else None
    loader = partial(
        DataLoader, batches, None, sampler=steps, num_workers=workers, multiprocessing_context=start
    )
    if device.type == "cuda":
        _allow_many_open_files()
        return loader()
    # A worker beside the model stalls all of its threads, so they take turns at the cores. What waits for its
    # turn is plain bytes: tensors would be in shared memory, of which a container has only 64 MB.
    turns = constrained_batches(
        loader(collate_fn=pickle.dumps), _BYTES_PER_TURN, _BATCHES_PER_TURN, strict=False
    )
    return map(pickle.loads, flatten(turns))


def _count_workers(device: torch.device) -> int:
    cores = cv2.getNumberOfCPUs() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # Within a container's quota.
    if device.type == "cuda":
        return max(0, min(_MOST_WORKERS, cores - 1))
    threads = min(_MOST_WORKERS, cores, torch.get_num_threads())
    return threads if _FORKS and threads > 1 else threads // 8


def _allow_many_open_files() -> None:
    """On Linux each tensor that a loader process has queued holds a file open, and 1,024 are soon used up."""
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

"""A long job: cut into chunks, shared among processes, and carried on after a kill.

What is in a chunk, and each image's seed, depend on the recipe and the data alone. So the result is the
same whichever process does a chunk, and however often the job was stopped.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from godiff_edge.errors import UserError, require_extra
from godiff_edge.files import hash_value, write_text
from godiff_edge.outputs import output_folder, workspace_of
from godiff_edge.progress import progress

T = TypeVar("T")
R = TypeVar("R")


def accelerate_state() -> Any:
    import torch
    from accelerate import PartialState

    # A process with no chunks left waits for the others, which after a restart can take hours.
    return PartialState(cpu=not torch.accelerator.is_available(), timeout=timedelta(days=7))


@dataclass(frozen=True)
class Team:
    """The processes that `accelerate launch` or `torchrun` started, or this one alone."""

    index: int = 0
    size: int = 1
    wait: Callable[[], None] = lambda: None

    @staticmethod
    def join() -> "Team":
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return Team()
        require_extra("train", "Working in several processes")
        state = accelerate_state()
        return Team(state.process_index, state.num_processes, state.wait_for_everyone)

    @property
    def leads(self) -> bool:
        return self.index == 0


@dataclass(frozen=True)
class Job:
    workspace: Path
    team: Team

    def map(
        self, label: str, work: Callable[[T], R], chunks: Sequence[T], result: type[R], threads: int = 1
    ) -> list[R]:
        """`work` of every chunk, in order. Each result is stored at once, and never made twice."""
        folder = self.workspace / "chunks" / label
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{number}.json" for number in range(len(chunks))]
        adapter = TypeAdapter(result)
        pending = [number for number, path in enumerate(paths) if not path.exists()]
        self.team.wait()  # All have seen the same list before any shortens it.
        mine = pending[self.team.index :: self.team.size]

        def do(number: int) -> None:
            write_text(paths[number], adapter.dump_json(work(chunks[number])).decode())

        pool = ThreadPoolExecutor(threads)
        try:
            done = pool.map(do, mine) if threads > 1 else map(do, mine)
            for _ in progress(done, label, unit="batch", total=len(mine), disable=not self.team.leads):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
        self.team.wait()
        return [adapter.validate_json(path.read_bytes()) for path in paths]


@contextmanager
def open_job(
    out: Path, entries: Sequence[str], identity: object, inputs: Iterable[Path], overwrite: bool
) -> Iterator[Job]:
    """`output_folder` for a team: the first process holds it, and the others work in its workspace."""
    team = Team.join()
    if team.leads:
        with output_folder(
            out, entries, overwrite=overwrite, inputs=inputs, job=hash_value(identity)
        ) as work:
            team.wait()
            yield Job(work, team)
            team.wait()
    else:
        team.wait()
        if not workspace_of(out).is_dir():
            raise UserError(f"Process {team.index} cannot see {out}. Put --out on storage that all share.")
        yield Job(workspace_of(out), team)
        team.wait()
    team.wait()

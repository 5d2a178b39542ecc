"""Distributes independent tasks over a Ray cluster, or runs them locally if none is connected."""

import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from codeprivacy.core.errors import BenchError, get_first_line
from codeprivacy.core.validation import require
from codeprivacy.core.workers import allow_allocator_tuning

MAX_TASK_RETRIES = 3
MAX_PENDING_TASKS_PER_SLOT = 3  # bounds the memory of results that have not been consumed
CONNECT_TIMEOUT_SECONDS = 10
ADDRESS_HINT = "Pass the HOST:PORT that `ray start --head` printed, or auto."
TOKEN_HINT = (
    "Run `ray get-auth-token` on the head node. On this machine, save its output as ~/.ray/auth_token, "
    "or set RAY_AUTH_TOKEN to it, or set RAY_AUTH_TOKEN_PATH to a file that contains it. "
    "RAY_AUTH_MODE must have the same value as on the head node."
)
_is_connected = ContextVar("is_connected", default=False)


@dataclass(frozen=True)
class _RayAllocation:
    """The `ray.remote` options of one task, and how many such tasks the cluster can run concurrently."""

    remote_options: dict[str, int]
    slot_count: float


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[None]:
    """Make `map_on_cluster` use an existing cluster inside the block. No cluster is ever started.

    Args:
        address: HOST:PORT of the head node, or "auto". With None, tasks run in this process.
    """
    if not address:
        yield
        return
    require(find_spec("ray") is not None, "Ray is not installed. Run `scripts/setup ray`.")
    try:
        if address != "auto":
            _check_address_reachable(address)
        import ray

        is_callers_connection = ray.is_initialized()
        if not is_callers_connection:
            _initialize_ray(address)
    except (OSError, ValueError, RuntimeError) as error:
        raise BenchError(
            f"could not join a Ray cluster at {address}: {get_first_line(error)}\n{ADDRESS_HINT} "
            "This machine must be one of its nodes: `ray start --address=HOST:PORT --num-cpus=0`."
        ) from error
    reset_token = _is_connected.set(True)
    try:
        yield
    finally:
        _is_connected.reset(reset_token)
        if not is_callers_connection:
            ray.shutdown()


def is_connected() -> bool:
    """Return whether the caller is inside a `connect_to_cluster` block that has an address."""
    return _is_connected.get()


def map_on_cluster[T](
    function: Callable[[Any, Any], T],
    shared: Any,
    items: Iterable[Any],
    gpus: int = 1,
    reuse_workers: bool = False,
) -> Iterator[T]:
    """Yield `function(shared, item)` for each item, in order. A task is retried if its worker dies.

    Args:
        function: A picklable callable.
        shared: The first argument of every call. It is sent to the cluster once.
        items: The second argument of each call.
        gpus: The GPUs of each task, which also gets a proportional number of cores. On a cluster without
            GPUs, each task gets half of a node's cores.
        reuse_workers: Whether GPU tasks share processes. Otherwise each exits to release its GPU memory.
    """
    if not is_connected():
        for item in items:
            yield function(shared, item)
        return
    import ray

    allocation = _plan_allocation(gpus, reuse_workers)
    remote_task: Any = ray.remote(max_retries=MAX_TASK_RETRIES, **allocation.remote_options)(_run_task)
    # Ray would resolve a top-level reference for every task. Inside a list, the worker can cache its value.
    wrapped_reference = [ray.put(shared)]
    pending_results = deque[Any]()
    try:
        for item in items:
            pending_results.append(remote_task.remote(function, wrapped_reference, item, Path.cwd()))
            if len(pending_results) >= MAX_PENDING_TASKS_PER_SLOT * allocation.slot_count:
                yield ray.get(pending_results.popleft())
        while pending_results:
            yield ray.get(pending_results.popleft())
    except ray.exceptions.RayError as error:
        raise BenchError(f"a task failed on the cluster. Finished work is kept.\n{error}") from error


def _check_address_reachable(address: str) -> None:
    """Fail quickly, because Ray itself would retry for minutes."""
    url = urlsplit(f"//{address}")
    if not (url.hostname and url.port):
        raise BenchError(f'"{address}" is not an address. {ADDRESS_HINT}')
    socket.create_connection((url.hostname, url.port), timeout=CONNECT_TIMEOUT_SECONDS).close()


def _initialize_ray(address: str) -> None:
    """Connect this process to the cluster at `address`, with the token that Ray finds."""
    import ray

    try:
        ray.init(address=address, logging_level="ERROR")
    except ray.exceptions.AuthenticationError as error:
        reason = error.message.partition(". ")[0]
        raise BenchError(
            f"could not authenticate to the Ray cluster at {address}: {reason}\n{TOKEN_HINT}"
        ) from error


def _plan_allocation(gpu_count: int, reuse_workers: bool) -> _RayAllocation:
    import ray

    total_resources = ray.cluster_resources()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    require(bool(nodes), "the Ray cluster has no workers.")
    if not total_resources.get("GPU"):
        core_count = max(1, int(min(node["CPU"] for node in nodes)) // 2)
        return _RayAllocation({"num_cpus": core_count}, total_resources["CPU"] // core_count)
    require(
        any(node.get("GPU", 0) >= gpu_count for node in nodes),
        f"no node of the cluster has {gpu_count} GPUs.",
    )
    cores_per_gpu = min(node["CPU"] / node["GPU"] for node in nodes if node.get("GPU"))
    remote_options = {
        "num_gpus": gpu_count,
        "num_cpus": int(gpu_count * cores_per_gpu),
        "max_calls": 0 if reuse_workers else 1,  # 0 means unlimited
    }
    return _RayAllocation(remote_options, total_resources["GPU"] // gpu_count)


def _run_task[T](
    function: Callable[[Any, Any], T], wrapped_reference: list[Any], item: Any, working_directory: Path
) -> T:
    """Call `function` in the driver's `working_directory`, if this node has it, so relative paths resolve."""
    allow_allocator_tuning()
    with chdir(working_directory if working_directory.is_dir() else "."):
        return function(_fetch_shared_value(wrapped_reference[0]), item)


@lru_cache(maxsize=1)
def _fetch_shared_value(reference: Any) -> Any:
    import ray

    return ray.get(reference)

"""PyTorch's storages, autograd graphs and GPU allocator. Nothing here imports it or starts CUDA."""

from __future__ import annotations

from heapq import heappop, heappush
from time import thread_time

from .kinds import bases_of, members_of, module_name
from .origins import loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .kinds import Kind
    from .measures import Amounts

# A tensor's and its storage's C++ objects.
_OVERHEAD_BYTES = 400
# Autograd nodes to visit: from one tensor, in one look, and from any tensor however many were before it.
_MOST_NODES, _MOST_NODES_IN_ALL, _LEAST_NODES = 2_500, 15_000, 12
_MOST_GRAPH_SECONDS = 0.015
_LEAF_NUMBER = 2**64 - 1


class Tensors:
    """For one look: a storage counts once, however many views share it."""

    def __init__(self) -> None:
        self._storages: set[int] = set()
        self._nodes_left = _MOST_NODES_IN_ALL

    def measure(self, tensor: Any, kind: Kind, weight: float) -> Amounts:
        """What one such tensor holds, when this one stands for `weight` of them."""
        amounts: Amounts = {"anon": _OVERHEAD_BYTES}
        core = loaded("torch._C")
        if core is None or _dispatches(kind.cls):
            return amounts
        with core["DisableTorchFunction"]():  # Or a subclass's `__torch_function__` would run.
            node = kind.base.grad_fn.__get__(tensor)
            if node is not None:
                amounts.update(self._graph(node, _MOST_NODES if weight == 1 else _LEAST_NODES))
            device = kind.base.device.__get__(tensor).type
            storage = kind.base.untyped_storage(tensor)
            if storage.nbytes() > 2 * kind.base.numel(tensor) * kind.base.element_size(tensor):
                amounts["views"] = 1
        if device != "meta" and storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            # Views of one large tensor are not each as large as it. One user is the storage's own wrapper.
            views = core["_storage_Use_Count"](storage._cdata) - 1
            share = max(1 / weight, 1 / max(views, 1))
            resource = "gpu" if device != "cpu" else "shmem" if storage.is_shared() else "anon"
            amounts[resource] = amounts.get(resource, 0) + storage.nbytes() * share
            if resource == "shmem":
                amounts["files"] = share
        return amounts

    def _graph(self, head: Any, most: int) -> Amounts:
        """The operations behind a tensor. Oldest first, which leads back through the steps that it spans."""
        most = max(min(most, self._nodes_left), _LEAST_NODES)
        deadline = thread_time() + _MOST_GRAPH_SECONDS
        newest = oldest = head._sequence_nr()
        waiting, seen = [(newest, 1, head)], {newest}
        visited = deepest = 0
        while waiting and visited < most and (visited % 64 or thread_time() < deadline):
            number, depth, node = heappop(waiting)
            visited, oldest, deepest = visited + 1, min(oldest, number), max(deepest, depth)
            for earlier, _ in node.next_functions:
                number = _LEAF_NUMBER if earlier is None else earlier._sequence_nr()
                if number != _LEAF_NUMBER and number not in seen:
                    seen.add(number)
                    heappush(waiting, (number, depth + 1, earlier))
        self._nodes_left -= visited
        if not waiting:
            return {"graph": visited}
        # Operations are numbered in order, so the span stands in for the part that was not visited.
        return {"graph": max(visited, newest - oldest), "bottomless": deepest > _MOST_NODES // 4}


def _dispatches(cls: type) -> bool:
    """A subclass with `__torch_dispatch__` answers even for its size in Python, and has no real storage."""
    return any(
        "__torch_dispatch__" in members_of(base) and module_name(base) not in ("torch", "torch._C")
        for base in bases_of(cls)
    )


def gpu_allocator() -> dict[str, int]:
    """Bytes in tensors against bytes kept from the driver, over the devices that the job has used."""
    cuda, core = loaded("torch.cuda"), loaded("torch._C")
    if cuda is None or core is None or cuda.get("_initialized") is not True or core["_cuda_isInBadFork"]():
        return {}
    devices = [core["_cuda_memoryStats"](index) for index in range(core["_cuda_getDeviceCount"]())]
    return {
        f"gpu_{name}": sum(device[f"{name}_bytes"]["all"]["current"] for device in devices)
        for name in ("allocated", "reserved")
    }

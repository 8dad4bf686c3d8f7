"""CYCLES. Tells the recorder when the cycle collector runs, and which references hold its CUDA tensors.

Before a collection it works out which objects are garbage, as the collector is about to. It changes nothing
about the collection, and the recorder reports only memory that then really is freed.

references.py also uses the functions on the graph of objects. They are here since CYCLES loads one file.
"""

import collections
import ctypes
import gc
import itertools
import operator
import re
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

# The calls that the recorder takes.
BEGIN, HELD, END = range(3)

Graph = dict[int, list[int]]
generic_dictionary = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def reach(edges: Graph, starts: Iterable[int]) -> dict[int, int]:
    """Maps each node that some edge leads to, nearest first, to the one before it."""
    came_from: dict[int, int] = {}
    queue = collections.deque(starts)
    while queue:
        node = queue.popleft()
        for following in edges.get(node, ()):
            if following not in came_from:
                came_from[following] = node
                queue.append(following)
    return came_from


def collectable_objects(oldest: int, known: Container[int] = ()) -> dict[int, Any]:
    """The objects of those generations, by id, but for those known and any tuple that a thread is building.

    That thread would fail on finding a second reference. So tuples are dropped within one call that runs no
    Python code and keeps the GIL, and only those that another object refers to are taken back.
    """
    everything: list[Any] = []
    # All three are lazy, and the first and the last yield nothing.
    fill: Iterator[None] = filter(None, map(everything.extend, map(gc.get_objects, range(oldest + 1))))
    others = itertools.compress(
        everything, map(operator.is_not, map(type, everything), itertools.repeat(tuple))
    )
    empty: Iterator[None] = filter(None, map(list.clear, [everything]))
    found: list[Any] = list(itertools.chain(fill, others, empty))
    objects = {id(item): item for item in found if item is not found and id(item) not in known}
    found.clear()  # it holds itself, and would be garbage that holds everything
    holders = list(objects.values())
    while holders:
        for held in gc.get_referents(holders.pop()):
            if type(held) is tuple and id(held) not in objects and id(held) not in known:
                objects[id(held)] = held
                holders.append(held)
    return objects


def references_among(objects: dict[int, Any]) -> Graph:
    return {key: [id(to) for to in gc.get_referents(objects[key]) if id(to) in objects] for key in objects}


def reverse(edges: Graph) -> Graph:
    referrers: Graph = collections.defaultdict(list)
    for holder, targets in edges.items():
        for held in targets:
            referrers[held].append(holder)
    return referrers


def find_garbage(objects: dict[int, Any]) -> Graph:
    """The references among the objects that only other garbage refers to. `objects` holds each just once."""
    edges = references_among(objects)
    inside = collections.Counter(to for targets in edges.values() for to in targets)
    # Two references are ours: the dictionary's and the call's.
    alive = {key for key in objects if sys.getrefcount(objects[key]) - 2 > inside[key]}
    alive.update(reach(edges, alive))
    return {key: [to for to in edges[key] if to not in alive] for key in objects if key not in alive}


def attributes_of(item: Any) -> Any:
    """Its __dict__, even where its class has made a property of that."""
    if not vars(type)["__dictoffset__"].__get__(type(item)):
        return {}
    return generic_dictionary(id(item), None)


def is_plain_word(key: Any) -> bool:
    """Whether a key reads as a name in a program. Any other may be data, or a credential."""
    word = r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,8})\d{0,2}|\d{1,3}"
    return (
        type(key) is str
        and len(key) <= 32
        and re.fullmatch(rf"_*(?:{word})(?:[_.](?:{word}))*", key) is not None
    )


def reference_name(holder: Any, held: Any) -> str:
    if isinstance(holder, dict):
        keys = (key for key, value in dict.items(holder) if value is held)
        return next((f"[{key!r}]" for key in keys if type(key) is int or is_plain_word(key)), "")
    if isinstance(holder, types.FrameType):
        return f" of {holder.f_code.co_name}()"
    return next((f".{name}" for name, value in attributes_of(holder).items() if value is held), "")


def describe(path: list[Any]) -> str:
    # Whether an object refers to its attributes directly or through its __dict__ depends on Python's version.
    path = [item for n, item in enumerate(path) if n == 0 or item is not attributes_of(path[n - 1])]
    links = [
        type(holder).__name__ + reference_name(holder, held)
        for holder, held in zip(path, path[1:], strict=False)
    ]
    return " -> ".join([*links, type(path[-1]).__name__])


def follow(came_from: dict[int, int], start: int, end: int) -> list[int]:
    path = [start, came_from[start]]
    while path[-1] != end:
        path.append(came_from[path[-1]])
    return path


def chain(objects: dict[int, Any], referrers: Graph, tensor: int) -> str:
    """The nearest cycle that holds the tensor, and the references from there to it."""
    towards_tensor = reach(referrers, [tensor])
    for node in [tensor, *towards_tensor]:
        around = reach(referrers, [node])
        if node in around:
            cycle = [objects[key] for key in follow(around, node, node)]
            if node == tensor:
                return describe(cycle)
            onwards = [objects[key] for key in follow(towards_tensor, node, tensor)]
            if cycle[0] is attributes_of(owner := cycle[-2]):
                cycle, onwards = [owner, *cycle[:-1]], [owner, *onwards]
            return f"{describe(cycle)}, which holds {describe(onwards)}"
    return ""


class Watcher:
    MAX_CHAINS = 16  # a collection; further tensors are put down to the first

    def __init__(self, tell: Callable[[int, int, bytes], None]) -> None:
        self.tell = tell

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        torch: Any = sys.modules.get("torch")
        cuda = getattr(torch, "cuda", None)
        if sys.is_finalizing() or not getattr(cuda, "_initialized", False):
            return
        if phase == "stop":
            self.tell(END, 0, b"")
            return
        self.tell(BEGIN, 0, b"")
        # The collector may run inside a compiled function, and Dynamo must not compile us.
        set_tracer = torch._C._dynamo.eval_frame.set_eval_frame
        tracer = set_tracer(None)
        try:
            self.explain(torch, info["generation"])
        finally:
            set_tracer(tracer)

    def explain(self, torch: Any, oldest: int) -> None:
        objects = collectable_objects(oldest)
        plain = (torch.Tensor, torch.nn.Parameter)
        tensors = [key for key in objects if type(objects[key]) in plain]
        garbage = find_garbage(objects) if tensors else {}
        referrers = reverse(garbage)
        with torch._C.DisableTorchFunction():
            held_tensors = [
                k
                for k in tensors
                if k in garbage and objects[k].is_cuda and torch._C._has_storage(objects[k])
            ]
            for key in held_tensors[: self.MAX_CHAINS]:
                address = objects[key].untyped_storage().data_ptr()
                self.tell(HELD, address, chain(objects, referrers, key).encode(errors="replace"))


def install(_argument: bytes, tell_address: int) -> None:
    gc.callbacks.append(
        Watcher(ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_uint64, ctypes.c_char_p)(tell_address))
    )

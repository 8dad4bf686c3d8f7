"""Finds the job's models and optimizers, for variables.py. The rules of sources/python/worker.h apply.

They are sought near the job's variables, since a walk of all objects would keep the GIL for too long.
"""

import gc
import itertools
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import frames
    import modules


Ref = weakref.ReferenceType[Any]
PARAMETER, BUFFER, GRADIENT, OPTIMIZER_STATE, COMMUNICATION = range(1, 6)  # BlockRole
MAX_DEPTH, MAX_OBJECTS, MAX_ITEMS, AT_A_TIME = 4, 2000, 1024, 8


# Trainers keep tensors where no module or torch.optim.Optimizer shows them.
KEPT_BY_CLASS = {
    "DeepSpeedZeroOptimizer": {
        "bit16_groups_flat": PARAMETER,
        "single_partition_of_fp32_groups": OPTIMIZER_STATE,
        "averaged_gradients": GRADIENT,
        "grads_in_partition": GRADIENT,
        "ipg_buffer": COMMUNICATION,
    },
    "DeepSpeedZeroOptimizer_Stage3": {
        "fp16_partitioned_groups_flat": PARAMETER,
        "fp32_partitioned_groups_flat": OPTIMIZER_STATE,
        "grad_partitions_flat_buffer": GRADIENT,
    },
    "IPGBucket": {"buffer": COMMUNICATION},
    "IPGBucketZ3": {"buffer": COMMUNICATION},
    "BF16_Optimizer": {"fp32_groups_flat_partition": OPTIMIZER_STATE, "fp32_groups_gradients_flat": GRADIENT},
    "FP16_Optimizer": {"fp32_groups_flat": OPTIMIZER_STATE},
    "_ParamAndGradBuffer": {"grad_data": GRADIENT, "param_data": PARAMETER},
}


def attributes(item: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def items_in(container: Any, start: int = 0, count: int = MAX_ITEMS) -> list[Any]:
    cls = type(container)
    if issubclass(cls, dict):
        return list(itertools.islice(dict.values(container), start, start + count))
    base: Any = list if issubclass(cls, list) else tuple if issubclass(cls, tuple) else None
    return [] if base is None else list(base.__getitem__(container, slice(start, start + count)))


def entries(table: Any, start: int = 0, count: int = MAX_ITEMS) -> list[tuple[Any, Any]]:
    is_table = issubclass(type(table), dict)
    return list(itertools.islice(dict.items(table), start, start + count)) if is_table else []


def torch_class(module: str, name: str) -> Any:
    """One that nothing derives from, while PyTorch has not defined it."""
    return vars(sys.modules.get(module, sys)).get(name, types.EllipsisType)


def is_tensor(item: Any) -> bool:
    return issubclass(type(item), torch_class("torch._C", "TensorBase"))


def kept_by(cls: type) -> dict[str, int]:
    return next((KEPT_BY_CLASS[name] for name in modules.class_names(cls) if name in KEPT_BY_CLASS), {})


# What a search does with an object, by its class.
IGNORE, OPEN, FOLLOW, MODULE, KEEPER = range(5)
OPAQUE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, set, deque)


def treatment_of(cls: type) -> int:
    if issubclass(cls, (list, tuple, dict)):
        return OPEN
    if issubclass(cls, (*OPAQUE, torch_class("torch._C", "TensorBase"))):
        return IGNORE
    if not vars(type)["__weakrefoffset__"].__get__(cls) or not vars(type)["__dictoffset__"].__get__(cls):
        return IGNORE
    if issubclass(cls, torch_class("torch.nn.modules.module", "Module")):
        return MODULE
    return (
        KEEPER
        if issubclass(cls, torch_class("torch.optim.optimizer", "Optimizer")) or kept_by(cls)
        else FOLLOW
    )


keepers: dict[int, Ref] = {}  # optimizers, and the objects of KEPT_BY_CLASS


class Discovery:
    """Breadth first. Between its steps it has only weak references, so that nothing lives longer."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Ref, int]] = deque()
        self.models: list[Ref] = []
        self.seen: set[int] = set()
        self.treatments: dict[int, int] = {}

    def meet(self, items: list[Any], depth: int) -> None:
        for item in itertools.islice(items, MAX_ITEMS):  # the list grows as containers are opened
            treatment = self.treatments.get(id(type(item)))
            if treatment is None:
                treatment = self.treatments[id(type(item))] = treatment_of(type(item))
            if treatment == IGNORE or id(item) in self.seen:
                continue
            self.seen.add(id(item))
            if treatment == OPEN:
                items += self.worth_meeting(item)
            else:
                self.note(item, treatment, depth)

    def worth_meeting(self, container: Any) -> list[Any]:
        """A long container has items of one kind, which is mostly data."""
        first = items_in(container, count=4 * AT_A_TIME)
        if len(first) < 4 * AT_A_TIME:
            return first
        return items_in(container) if treatment_of(type(first[0])) == KEEPER else []

    def note(self, item: Any, treatment: int, depth: int) -> None:
        if treatment == MODULE:
            self.models.append(weakref.ref(item))
        elif treatment == KEEPER:
            keepers[id(item)], depth = weakref.ref(item), 0
        if depth < MAX_DEPTH:
            self.waiting.append((weakref.ref(item), depth + 1))


def held_by(item: Any) -> list[Any]:
    """Asking for __dict__ would make one for an object that does without, and slow the job's use of it."""
    held = gc.get_referents(item)
    own = next((value for value in held if type(value) is dict), None) if len(held) <= 3 else None
    # That may be its __dict__, or one of a few attributes that it holds without one.
    values = held if own is None else [value for value in held if value is not own] + items_in(own)
    # A module's parts belong to its model.
    parts = attributes(item).get("_modules") if issubclass(type(item), modules.module_class()) else None
    return [value for value in values if value is not parts]


def running_frames() -> list[types.FrameType]:
    """Also those of the exception that ended the job. The outermost of each thread comes first."""
    error = vars(sys).get("last_traceback")
    ended = frames.traceback_frames(error) if type(error) is types.TracebackType else []
    # With this thread's own they would be a cycle, which keeps the variables of calls that have returned.
    threads = [
        frame for frame in sys._current_frames().values() if frame.f_code is not running_frames.__code__
    ]
    return ended + [frame for innermost in threads for frame in frames.outermost_first(innermost)]


def meet_variables(discovery: Discovery, start: int) -> bool:
    chosen = running_frames()[start : start + AT_A_TIME]
    for frame in chosen:
        discovery.meet([value for _, value in frames.frame_variables(frame)], 0)
    return bool(chosen)


def meet_globals(discovery: Discovery, start: int) -> bool:
    chosen = items_in(attributes(sys.modules.get("__main__")), start, 4 * AT_A_TIME)
    discovery.meet(chosen, 0)
    return bool(chosen)


def discover() -> Iterator[None]:
    discovery = Discovery()
    for key in [key for key, keeper in keepers.items() if keeper() is None]:
        del keepers[key]
    for meet, stride in (meet_globals, 4 * AT_A_TIME), (meet_variables, AT_A_TIME):
        for start in range(0, MAX_OBJECTS, stride):
            if not meet(discovery, start):
                break
            yield
    for known in [*modules.models()[-64:], *keepers.values()]:
        discovery.meet([known()], 0)
        yield
    for _ in range(MAX_OBJECTS):
        if not discovery.waiting:
            break
        holder, depth = discovery.waiting.popleft()
        discovery.meet(held_by(holder()), depth)
        yield
    for model in discovery.models:
        yield from modules.name_if_new(model)

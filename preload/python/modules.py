"""Finds the path of each module that a hook has seen. A task of the worker: see sources/python/worker.h."""

import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

NATIVE: dict[str, int]
Ref = weakref.ReferenceType[Any]


word, an_object = ctypes.c_uint64, ctypes.py_object
take_new = ctypes.PYFUNCTYPE(word, ctypes.c_void_p, word)(NATIVE["take_new"])  # noqa: F821
if_alive = ctypes.PYFUNCTYPE(an_object, word, word, an_object)(NATIVE["if_alive"])  # noqa: F821


give_name = ctypes.PYFUNCTYPE(ctypes.c_uint32, word, ctypes.c_char_p, word, ctypes.c_int)(
    NATIVE["name"]  # noqa: F821
)
died = ctypes.PYFUNCTYPE(None, word, an_object)(NATIVE["died"])  # noqa: F821


# The attributes under which wrappers keep a module. They are no part of a path.
STANDS_IN_FOR = {"_orig_mod", "_checkpoint_wrapped_module"}
WRAPPED = STANDS_IN_FOR | {"_fsdp_wrapped_module", "_forward_module"}
WRAPS_MODULE = {"DistributedDataParallel", "DataParallel", "DeepSpeedEngine", "Float16Module"}
MAX_SIGHTINGS = 128
sightings = (word * (2 * MAX_SIGHTINGS))()


class Known:
    __slots__ = ("model", "module", "name", "number")

    def __init__(self, module: Any) -> None:
        # The callback has no Python frame, which Dynamo would try to compile.
        self.module: Ref = weakref.ref(module, functools.partial(died, id(module)))
        self.model = self.module
        self.name: tuple[str, int] | None = None
        self.number = 0


known: dict[int, Known] = {}
roots: dict[int, Ref] = {}
searches: dict[int, int] = {}  # in vain, by the id of the class
sweep_at = 1024


def lookup(module: Any) -> Known | None:
    entry = known.get(id(module))
    return entry if entry is not None and entry.module() is module else None


def number_of(module: Any) -> int:
    """Its ModuleId, or 0 if it is in no model that has been seen."""
    entry = lookup(module)
    return 0 if entry is None else entry.number


def models() -> list[Ref]:
    """The modules that are part of no other one, oldest first. Some may have died."""
    return list(roots.values())


def module_class() -> Any:
    return vars(sys.modules["torch.nn.modules.module"])["Module"]


def children(module: Any) -> list[tuple[str, Any]]:
    attributes = object.__getattribute__(module, "__dict__")
    held: Any = dict.get(attributes, "_modules")
    # TorchScript keeps them in a wrapper of its own.
    if type(held) is vars(sys.modules.get("torch.jit._script", sys)).get("OrderedModuleDict"):
        held = vars(held)["_python_modules"]
    # What Dynamo generates may hold the job's modules, under names of its own.
    if not issubclass(type(held), dict) or "_param_name_to_source" in attributes:
        return []
    base = module_class()
    return [(k, v) for k, v in dict.copy(held).items() if type(k) is str and issubclass(type(v), base)]


def class_names(cls: type) -> list[str]:
    return [vars(type)["__name__"].__get__(base) for base in vars(type)["__mro__"].__get__(cls)]


def is_wrapped(parent: Any, attribute: str) -> bool:
    if attribute != "module":
        return attribute in WRAPPED
    return not WRAPS_MODULE.isdisjoint(class_names(type(parent)))


def named_modules(model: Ref) -> Iterator[tuple[str, Ref]]:
    """Each module once, in PyTorch's order, without wrappers in the paths. It keeps none of them alive."""
    seen: set[int] = set()
    waiting = [("", model)]
    while waiting:
        path, ref = waiting.pop()
        if ref() is not None and id(ref()) not in seen:
            seen.add(id(ref()))
            waiting += paths_below(path, ref())
            yield path, ref


def paths_below(path: str, parent: Any) -> list[tuple[str, Ref]]:
    prefix = path + "." if path else ""
    return [
        (path if is_wrapped(parent, attribute) else prefix + attribute, weakref.ref(child))
        for attribute, child in (() if parent is None else reversed(children(parent)))
    ]


def shown_as(module: Any) -> Any:
    for _ in STANDS_IN_FOR:
        module = next((child for name, child in children(module) if name in STANDS_IN_FOR), module)
    return module


def name_one(module: Any, path: str, model: Ref, inside: set[int]) -> None:
    if module is None:
        return
    inside.add(id(module))
    entry = lookup(module)
    if entry is None:
        entry = known[id(module)] = Known(module)
    earlier = entry.model()
    if earlier is not None and id(earlier) not in inside:
        return  # two models share it, and the first has named it
    if module is not model():
        roots.pop(id(module), None)
    entry.model = model
    shown = shown_as(module)
    if entry.name != (name := (path, id(type(shown)))):
        entry.name = name
        entry.number = give_name(id(module), path.encode(errors="replace"), id(shown), earlier is not None)


def name_model(model: Ref) -> Iterator[None]:
    if model() is None:
        return
    roots[id(model())] = model
    inside: set[int] = set()
    for path, ref in named_modules(model):
        name_one(ref(), path, model, inside)
        yield


def name_if_new(model: Ref) -> Iterator[None]:
    if lookup(model()) is None:
        yield from name_model(model)


def in_main_script() -> list[Ref]:
    """For a script that calls the parts of its model, as in model.encoder(x)."""
    base, main = module_class(), sys.modules.get("__main__")
    values = list(vars(main).values()) if type(main) is type(sys) else []
    return [weakref.ref(value) for value in values if issubclass(type(value), base)]


def sighted(index: int) -> Ref | None:
    module = if_alive(sightings[2 * index], sightings[2 * index + 1], module_class())
    return None if module is None else weakref.ref(module)


def model_of(module: Any) -> Ref | None:
    entry = lookup(module)
    return None if entry is None else entry.model


def place(module: Ref, callers: list[Ref]) -> Iterator[None]:
    """Names a module that no known model had when that was last looked at."""
    kind = id(type(module()))
    # It may have been added since. But a loss that is made anew in each step must not cost a search each.
    searches[kind] = count = searches.get(kind, 0) + 1
    if count <= 16 or count.bit_count() == 1:
        owners = [model for caller in callers if (model := model_of(caller())) is not None]
        for model in owners[:1] or models()[-16:]:
            yield from name_model(model)
        for model in in_main_script():
            yield from name_if_new(model)
    if lookup(module()) is not None:
        searches[kind] = 0
    yield from name_if_new(module)


def follow_sightings(count: int) -> Iterator[None]:
    module = sighted(0)
    if module is not None and lookup(module()) is not None:
        return  # it came with its model
    callers = []
    for index in range(1, count):
        if (caller := sighted(index)) is not None:
            callers.append(caller)
            yield from name_if_new(caller)
        yield
    if module is not None and module() is not None and lookup(module()) is None:
        yield from place(module, callers)


def sweep() -> Iterator[None]:
    global sweep_at
    for address in list(known):
        if known[address].module() is None:
            del known[address]
            roots.pop(address, None)
        yield
    sweep_at = 2 * len(known) + 1024
    if len(searches) > 1024:
        searches.clear()


def run() -> Iterator[None]:
    if "torch.nn.modules.module" not in sys.modules:
        return  # C++ that uses PyTorch, in a Python that does not
    if "_wrapped_call_impl" not in vars(module_class()):
        raise LookupError("this PyTorch calls them in an unknown way")
    while count := take_new(sightings, MAX_SIGHTINGS):
        yield from follow_sightings(count)
        yield
    if len(known) > sweep_at:
        yield from sweep()

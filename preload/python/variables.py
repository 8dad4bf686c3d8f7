"""Tells which blocks are parameters, buffers and optimizer state. A task of sources/python/worker.h."""

import ctypes
import gc
import itertools
import math
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import discovery
    import modules


NATIVE: dict[str, int]
Name = tuple[str, int]  # and the number of its module
NO_NAME = ("", 0)
MAX_RANGES = 128
KEPT_ON_PARAMETER = {"main_grad": discovery.GRADIENT, "main_param": discovery.OPTIMIZER_STATE}  # by Megatron
SHARDS = ("ds_tensor", "_local_shard")  # of ZeRO-3 and FSDP, whose parameter is gathered or empty
attributes, entries, items_in = discovery.attributes, discovery.entries, discovery.items_in
is_tensor, torch_class, AT_A_TIME = discovery.is_tensor, discovery.torch_class, discovery.AT_A_TIME


def native(name: str, *signature: Any) -> Any:
    return ctypes.PYFUNCTYPE(*signature)(NATIVE[name])  # noqa: F821


# Tensors go by id, since ctypes would ask an object for its __class__.
flag, word, text = ctypes.c_bool, ctypes.c_uint64, ctypes.c_char_p
holds_block = native("holds_block", flag, word)
tell = native("tell", flag, word, ctypes.c_uint8, text, ctypes.c_uint32, text, ctypes.c_void_p, word, word)


check = native("check", None, word, word)
tell_plan = native("tell_plan", None, ctypes.c_int, text)
tell_untrained = native("tell_untrained", None, text)
began, ended = native("began", None), native("ended", None, flag)


def dense_parts(tensor: Any, depth: int = 3) -> list[Any]:
    """The tensor, or what it wraps, as a DTensor or a quantized weight does."""
    if holds_block(id(tensor)):
        return [tensor]
    if depth == 0 or type(tensor) is torch_class("torch.nn.parameter", "Parameter"):
        return []
    held = [
        item for referent in gc.get_referents(tensor) for item in [referent, *items_in(referent, count=16)]
    ]
    return [part for item in held if is_tensor(item) for part in dense_parts(item, depth - 1)]


def property_of(tensor: Any, name: str) -> Any:
    with torch_class("torch._C", "DisableTorchFunction")():
        return vars(torch_class("torch._C", "TensorBase"))[name].__get__(tensor)


def tell_of_dense(tensor: Any, role: int, name: Name) -> bool:
    shape, dtype = property_of(tensor, "shape"), property_of(tensor, "dtype")
    dtype_name, lengths = str(dtype).removeprefix("torch.").encode(), (word * len(shape))(*shape)
    size = math.prod(shape) * dtype.itemsize
    label = name[0].encode(errors="replace")
    return bool(tell(id(tensor), role, label, name[1], dtype_name, lengths, len(shape), size))


class Search:
    def __init__(self) -> None:
        self.names: dict[int, Name] = {}  # by the id of a parameter or buffer
        self.places: dict[int, Name] = {}  # by the id of a module: its path and its number
        self.found_news = False
        self.of_modules: dict[int, tuple[int, bool]] = {}  # by a parameter's id: its module, requires_grad
        self.trained: set[int] = set()  # the ids of tensors that an optimizer updates
        self.plans: dict[int, list[float]] = {}  # by device; see format/events/training_plan.h

    def name_in(self, module: Any, attribute: Any) -> Name:
        path, number = self.places.get(id(module), NO_NAME)
        return (f"{path}.{attribute}".lstrip("."), number) if type(attribute) is str else NO_NAME

    def describe(self, item: Any, role: int, name: Name = NO_NAME, depth: int = 2) -> None:
        """A tensor, or those in a container."""
        if not is_tensor(item):
            for inner in items_in(item, count=64) if depth else []:
                self.describe(inner, role, name, depth - 1)
        else:
            for part in dense_parts(item):
                self.found_news |= tell_of_dense(part, role, name)


def describe_parameter(search: Search, parameter: Any, name: Name) -> None:
    if not is_tensor(parameter) or id(parameter) in search.names:
        return
    search.names[id(parameter)] = name
    if name[1]:
        search.of_modules[id(parameter)] = name[1], property_of(parameter, "requires_grad")
    kept = attributes(parameter)
    search.describe(next((kept[key] for key in SHARDS if key in kept), parameter), discovery.PARAMETER, name)
    for key, role in KEPT_ON_PARAMETER.items():
        if is_tensor(kept.get(key)):
            search.names[id(kept[key])] = name
            search.describe(kept[key], role, name)
    # The hooks cannot see into a wrapper.
    if not holds_block(id(parameter)) and dense_parts(parameter) and property_of(parameter, "is_leaf"):
        search.describe(property_of(parameter, "grad"), discovery.GRADIENT, name)


def describe_module(search: Search, module: Any, start: int) -> bool:
    """This and the next three do a little from `start` on, and return whether there may be more."""
    parameters, buffers = (
        entries(attributes(module).get(table), start, AT_A_TIME) for table in ("_parameters", "_buffers")
    )
    for attribute, parameter in parameters:
        describe_parameter(search, parameter, search.name_in(module, attribute))
    for attribute, buffer in buffers:
        if is_tensor(buffer) and id(buffer) not in search.names:
            search.names[id(buffer)] = name = search.name_in(module, attribute)
            search.describe(buffer, discovery.BUFFER, name)
    return AT_A_TIME in (len(parameters), len(buffers))


def describe_shards(search: Search, state: Any, start: int) -> bool:
    """While a module runs, FSDP2 has a gathered copy in the place of each of its parameters."""
    groups = items_in(attributes(state).get("_fsdp_param_groups")) or [
        attributes(state).get("_fsdp_param_group")
    ]
    chosen = [p for group in groups for p in items_in(attributes(group).get("fsdp_params"), start, AT_A_TIME)]
    for held in map(attributes, chosen):
        place = attributes(held.get("_module_info"))
        name = search.name_in(place.get("module"), place.get("param_name"))
        describe_parameter(search, held.get("sharded_param"), name)
        search.names[id(held.get("_unsharded_param"))] = name
    return len(chosen) >= AT_A_TIME


def describe_state(search: Search, optimizer: Any, start: int) -> bool:
    chosen = entries(attributes(optimizer).get("state"), start, AT_A_TIME)
    for parameter, state in chosen:
        search.describe(state, discovery.OPTIMIZER_STATE, search.names.get(id(parameter), NO_NAME))
    return len(chosen) == AT_A_TIME


def is_set(group: dict[Any, Any], option: str) -> bool:
    value = group.get(option)
    return (type(value) is bool or type(value) is int or type(value) is float) and value != 0


def copies_for_update(optimizer: Any, group: dict[Any, Any]) -> tuple[float, float]:
    """How many times a parameter's size its state takes, and its temporaries. NaN if that is unknown."""
    names = set(modules.class_names(type(optimizer)))
    has_foreach = "foreach" in group and group["foreach"] is not False and not is_set(group, "fused")
    adds_decay = is_set(group, "weight_decay") and not is_set(group, "decoupled_weight_decay")
    if "foreach" in group and names & {"Adam", "AdamW", "NAdam", "RAdam"}:
        return 2 + is_set(group, "amsgrad"), has_foreach * (1 + (adds_decay and "AdamW" not in names))
    if "RMSprop" in names:
        return 1 + is_set(group, "momentum") + is_set(group, "centered"), has_foreach * (1 + adds_decay)
    if "SGD" in names:
        return is_set(group, "momentum"), has_foreach * adds_decay
    return math.nan, math.nan


def plan_training(search: Search, tensor: Any, copies: tuple[float, float]) -> None:
    if not is_tensor(tensor) or id(tensor) in search.trained or not property_of(tensor, "requires_grad"):
        return
    search.trained.add(id(tensor))
    for part in dense_parts(tensor):
        size = math.prod(property_of(part, "shape")) * property_of(part, "dtype").itemsize
        plan = search.plans.setdefault(property_of(part, "device").index or 0, [0, 0, 0])
        for place, times in enumerate((1, *copies)):
            plan[place] += times * size


def untrained_ranges(search: Search) -> str:
    # A trainer's optimizer works on master copies, which may be shards or be on the CPU.
    if not search.plans or any(
        discovery.kept_by(type(keeper())) for keeper in list(discovery.keepers.values())
    ):
        return ""
    untrained: dict[int, bool] = {}
    for key, (module, requires_grad) in search.of_modules.items():
        untrained[module] = untrained.get(module, True) and requires_grad and key not in search.trained
    runs = [list(run) for is_so, run in itertools.groupby(sorted(untrained), untrained.get) if is_so]
    return " ".join(f"{run[0]} {run[-1]}" for run in runs[:MAX_RANGES])


told_plans: dict[int, str] = {}
told_untrained = ""


def tell_plans(search: Search) -> None:
    global told_untrained
    if search.trained and (ranges := untrained_ranges(search)) != told_untrained:
        told_untrained = ranges
        tell_untrained(ranges.encode())
    for device, plan in search.plans.items():
        sizes = " ".join(str(int(size)) for size in plan if not math.isnan(size))
        if told_plans.get(device) != sizes:
            told_plans[device] = sizes
            tell_plan(device, sizes.encode())


def describe_loose_parameters(search: Search, optimizer: Any, start: int) -> bool:
    """Beside a model, a plain tensor that is optimized may be a master copy, or an input."""
    groups = [group for group in items_in(attributes(optimizer).get("param_groups")) if type(group) is dict]
    chosen = [
        (tensor, group) for group in groups for tensor in items_in(group.get("params"), start, AT_A_TIME)
    ]
    for tensor, group in chosen:
        plan_training(search, tensor, copies_for_update(optimizer, group))
        if not search.places or issubclass(type(tensor), torch_class("torch.nn.parameter", "Parameter")):
            describe_parameter(search, tensor, NO_NAME)
    return len(chosen) >= AT_A_TIME


def describe_kept(search: Search, keeper: Any) -> None:
    for attribute, role in discovery.kept_by(type(keeper)).items():
        search.describe(attributes(keeper).get(attribute), role)


def sharding_states() -> list[discovery.Ref]:
    table = attributes(sys.modules.get("torch.distributed._composable_state")).get("_module_state_mapping")
    states = items_in(attributes(table).get("data", table), count=discovery.MAX_OBJECTS)
    return [state if type(state) is weakref.ref else weakref.ref(state) for state in states]


def in_pieces(describe: Any, search: Search, holders: list[discovery.Ref]) -> Iterator[None]:
    for holder in holders:
        start = 0
        while describe(search, holder(), start):
            start += AT_A_TIME
            yield
        yield


def search_variables(search: Search) -> Iterator[None]:
    found = []
    for model in modules.models():
        yield from modules.name_model(model)  # it may have gained parts, or models
    for model in modules.models():
        for path, module in modules.named_modules(model):
            search.places.setdefault(id(module()), (path, modules.number_of(module())))
            found.append(module)
            yield
    yield from in_pieces(describe_shards, search, sharding_states())
    yield from in_pieces(describe_module, search, found)
    keepers = list(discovery.keepers.values())
    for keeper in keepers:
        describe_kept(search, keeper())
        yield
    yield from in_pieces(describe_loose_parameters, search, keepers)
    tell_plans(search)
    yield from in_pieces(describe_state, search, keepers)


is_checked = False


def check_once() -> None:
    global is_checked
    if not is_checked:
        is_checked = True
        probe = torch_class("torch._C", "_VariableFunctions").empty(1, device="cpu")
        check(id(probe), probe.data_ptr())


def run() -> Iterator[None]:
    began()
    search = Search()
    if "torch.optim.optimizer" in sys.modules:  # else PyTorch is still loading, or is used from C++ alone
        check_once()
        yield from discovery.discover()
        yield from search_variables(search)
    ended(search.found_news)

"""HOLDERS. Tells the recorder which reference keeps each CUDA storage. The job stands still meanwhile."""

import _thread
import collections
import contextlib
import ctypes
import gc
import sys
import time
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import frames
    import references
    import tensor_reader

NATIVE: dict[str, int]
begin = ctypes.PYFUNCTYPE(ctypes.c_int)(NATIVE["begin"])  # noqa: F821
dying_error = ctypes.PYFUNCTYPE(ctypes.c_void_p)(NATIVE["dying_error"])  # noqa: F821
tell = ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_uint64, ctypes.c_int64, ctypes.c_char_p)(NATIVE["tell"])  # noqa: F821
end = ctypes.PYFUNCTYPE(None, ctypes.c_int)(NATIVE["end"])  # noqa: F821

AT_OOM, MAY_WAIT = 1, 2  # from begin()
CUT_SHORT, WITHOUT_GRAPHS = 1, 2  # for end()
WALK_SECONDS, NAMING_SECONDS, ALL_SECONDS = 4.0, 0.3, 5.0
BACKWARD_SECONDS = 10.0


def is_passed_on(path: references.Path) -> bool:
    return path.expression.startswith(("args[", "kwargs["))


class Tally:
    """The candidates for each storage's holder."""

    def __init__(self, reader: tensor_reader.Reader) -> None:
        self.reader = reader
        self.extents: dict[tuple[int, int, int], dict[references.Path, set[tuple[int, int] | None]]] = {}

    def add(self, tensor: Any, path: references.Path) -> None:
        if place := self.reader.place_of(tensor):
            self.extents.setdefault(place, {}).setdefault(path, set()).add(self.reader.extent_of(tensor))

    def add_storage(self, storage: Any, path: references.Path) -> None:
        reader, device = self.reader, self.reader.get(storage, "device")
        if device is not None and device.type == "cuda":
            with contextlib.suppress(RuntimeError):
                place = (
                    device.index,
                    reader.storage_type.data_ptr(storage),
                    reader.storage_type.nbytes(storage),
                )
                self.extents.setdefault(place, {path: {None}})

    def tell_best(self) -> None:
        """Among equals the one that holds most wins, so a list explains its last item too."""
        totals: collections.Counter[references.Path] = collections.Counter()
        for (_, _, size), paths in self.extents.items():
            totals.update(dict.fromkeys(paths, size))
        for (device, address, size), paths in self.extents.items():
            viewed = {
                path: -1 if None in extents else min(size, sum(extent[1] for extent in extents if extent))
                for path, extents in paths.items()
            }
            best = min(
                paths,
                key=lambda p: (
                    p.standing,
                    p.is_graph,
                    p.origin,
                    is_passed_on(p),
                    -totals[p],
                    -viewed[p],
                    p.depth,
                    len(p.text()),
                    p,
                ),
            )
            tell(device, address, viewed[best], best.text().encode(errors="replace"))


def name_model(names: references.Names, model: Any, named: set[int]) -> None:
    """Whichever way was shortest, a model's parts go by the model's name."""
    pending = [(model, names.of(model), names.of(model))]
    while pending:
        module, path, root = pending.pop()
        if id(module) in named:
            continue
        # A wrapper that only a framework knows of, such as DDP, does not name the user's model.
        if path.origin != references.OWN:
            own = names.of(module) if id(module) in names.came_from else path
            own = references.from_own_class(own, module)
            if own.origin == references.OWN and own.standing <= references.RUNNING:
                path = root = own
        named.add(id(module))
        names.paths[id(module)] = path
        for kind in ("parameters", "buffers"):
            tensors = part_of(module, f"_{kind}")
            whole = root.then(f".{kind}()")._replace(standing=references.MODEL)
            if tensors:
                names.paths[id(tensors)] = whole._replace(is_final=True)
            for name, tensor in dict.items(tensors):
                # A buffer is named only for the graph that it keeps, which is a fault of that one buffer.
                is_named = kind == "buffers" and type(name) is str and name.isidentifier()
                if tensor is not None:
                    names.paths.setdefault(
                        id(tensor), path.then(f".{name}") if is_named else whole.then("[*]")
                    )
        for name, child in dict.items(part_of(module, "_modules")):
            if child is not None:
                is_name = type(name) is str and name.isidentifier()
                pending.append((child, path.then(f".{name}" if is_name else "[*]"), root))


def part_of(module: Any, name: str) -> dict[Any, Any]:
    part = dict.get(references.attributes_of(module), name)
    # An OrderedDict's truth is its own, but another subclass's may not be.
    return part if type(part) is dict or type(part) is collections.OrderedDict else {}


class Search:
    def __init__(self, torch: Any, reads_graphs: bool, start: float) -> None:
        self.module_type, self.optimizer_type = torch.nn.Module, torch.optim.Optimizer
        self.reader = reader = tensor_reader.Reader(torch)
        wanted = (
            reader.tensor_type,
            reader.storage_type,
            reader.saved_type,
            self.module_type,
            self.optimizer_type,
        )
        self.walk = references.Walk(
            lambda cls: issubclass(cls, wanted) or reader.is_node(cls), start + WALK_SECONDS
        )
        self.names, self.tally = references.Names(self.walk), Tally(reader)
        self.reads_graphs = reads_graphs
        self.named_modules: set[int] = set()
        self.nodes: dict[int, Any] = {}
        self.starts: list[tuple[Any, references.Path]] = []  # of graphs that are still to be read
        self.storages: list[tuple[Any, references.Path]] = []

    def take_stock(self) -> None:
        while self.walk.found or self.starts:
            self.name_found()
            # The newest node reaches the most, and a list of losses explains more than its last item's name.
            # But the pass that is running belongs to its variables, and not to a cache that it fills.
            # The user's own variables come first, and then those of a library's outermost function.
            counts = collections.Counter(path for _, path in self.starts)
            for path in counts:
                if path.standing == references.RUNNING and path.expression.count(".") > 1:
                    counts[path] = 0
            self.starts.sort(
                key=lambda s: (
                    -s[1].standing,
                    -s[1].origin,
                    -s[1].depth,
                    counts[s[1]],
                    tensor_reader.sequence_number(s[0]),
                )
            )
            while self.starts:
                self.read_graph(*self.starts.pop())

    def unexplained(self, standing: int) -> set[int]:
        """The ids of the tensors whose storage has no holder of that standing or a better one."""
        places = {
            id(tensor): self.reader.place_of(tensor) for tensor in tensor_reader.all_tensors(self.reader)
        }
        return {
            key
            for key, place in places.items()
            if place and all(path.standing > standing for path in self.tally.extents.get(place, ()))
        }

    def name_found(self) -> None:
        found, self.walk.found, names = self.walk.found, [], self.names
        for holder, held in found:
            names.mark_as_leading(holder)
            names.mark_as_leading(held)
        name_owners(self, list({id(held): held for _, held in found}.values()))
        for holder, held in found:
            self.walk.check_time(grace=NAMING_SECONDS)
            if self.reader.is_tensor(held):
                self.add_tensor(held, names.through(holder, held))
            elif issubclass(type(held), self.reader.storage_type):
                self.storages.append((held, names.through(holder, held)))
            elif self.reads_graphs and type(held) is self.reader.saved_type:
                path = names.through(holder, held)._replace(is_final=True)
                self.walk.start_at(tensor_reader.saved_values(self.reader, held), path)
            elif self.reads_graphs and self.reader.is_node(type(held)) and not self.reader.is_tensor(holder):
                self.starts.append((held, names.through(holder, held)))

    def add_tensor(self, tensor: Any, path: references.Path) -> None:
        self.tally.add(tensor, path)
        node, gradient = (
            tensor_reader.links_in_autograd(self.reader, tensor) if self.reads_graphs else (None, None)
        )
        owner = self.names.of(tensor) if path.standing == references.MODEL else path
        if node is not None:
            self.starts.append((node, owner.then(".grad_fn")))
        if gradient is not None:
            self.walk.start_at(gradient, owner.then(".grad"))
            self.tally.add(gradient, owner.then(".grad"))

    def read_graph(self, start: Any, path: references.Path) -> None:
        path = path._replace(is_final=True, is_graph=True)
        pending = [start]
        while pending:
            node = pending.pop()
            if id(node) not in self.nodes:
                self.nodes[id(node)] = node
                following, kept = tensor_reader.node_contents(self.reader, node)
                pending += following
                self.walk.start_at(kept, path)


def name_owners(search: Search, found: list[Any]) -> None:
    modules = [item for item in found if issubclass(type(item), search.module_type)]
    children = {id(child) for module in modules for child in dict.values(part_of(module, "_modules"))}
    for module in modules:
        if id(module) not in children:
            name_model(search.names, module, search.named_modules)
    for optimizer in found:
        if issubclass(type(optimizer), search.optimizer_type):
            path = search.names.of(optimizer)
            search.names.paths[id(optimizer)] = path._replace(standing=references.OPTIMIZER)


def error_chain(error: Any) -> list[Any]:
    """An exception and those that it was raised from or during, newest first."""
    chain = {id(error): error} if issubclass(type(error), BaseException) else {}
    pending = list(chain.values())
    while pending:
        later = pending.pop()
        for link in ("__context__", "__cause__"):
            earlier = vars(BaseException)[link].__get__(later)
            if earlier is not None and id(earlier) not in chain:
                chain[id(earlier)] = earlier
                pending.append(earlier)
    return list(chain.values())


def frames_of_errors(at_oom: bool, oom_type: type) -> Iterator[tuple[types.FrameType, str]]:
    """Each frame, and the exception whose traceback keeps it. One that ran at the fatal OOM has none."""
    errors = [(vars(sys).get("last_value"), "sys.last_value")]
    for handled in sys._current_exceptions().values():  # type: ignore[attr-defined, unused-ignore]
        errors.append((handled[1] if type(handled) is tuple else handled, "the {} being handled"))
    if address := dying_error():
        errors.insert(0, (ctypes.cast(address, ctypes.py_object).value, "the {} being handled"))
    for newest, label in errors:
        chain = error_chain(newest)
        fatal = next((n for n, error in enumerate(chain) if issubclass(type(error), oom_type)), 0)
        for n, error in enumerate(chain):
            name = (label if n == 0 else "an earlier {}").format(references.class_name(type(error)))
            for frame in frames.traceback_frames(vars(BaseException)["__traceback__"].__get__(error)):
                yield frame, "" if at_oom and n <= fatal else name


def frame_path(frame: types.FrameType, error: str, depth: int = 0) -> references.Path:
    where = f" in {references.function_name(frame.f_code)}"
    if error:
        return references.Path("", references.STALE, f"{where}, a frame in the traceback of {error}")
    file = frame.f_code.co_filename
    if not references.is_installed(file):
        return references.Path("", references.RUNNING, where)
    origin = references.PYTORCH if type(file) is str and "/torch/" in file else references.PACKAGE
    return references.Path("", references.RUNNING, where, origin=origin, depth=depth)


def reserve_modules(walk: references.Walk) -> list[dict[str, Any]]:
    """Every module's globals, the script's first."""
    namespaces = []
    for name, module in sorted(dict.items(sys.modules), key=lambda item: item[0] != "__main__"):
        prefix = "" if name in ("__main__", "__mp_main__") else name
        if issubclass(type(module), types.ModuleType):
            namespace = references.attributes_of(module)
            if walk.reserve(namespace, references.Path(prefix, references.LASTING, is_namespace=True)):
                namespaces.append(namespace)
    return namespaces


def enter_tracebacks(search: Search) -> None:
    walk = search.walk
    while walk.tracebacks:
        traceback = walk.tracebacks.pop(0)
        search.names.mark_as_leading(traceback)
        error = search.names.of(traceback).text()
        for frame in frames.traceback_frames(traceback):
            walk.start_at(frame, frame_path(frame, error))


def walk_everything(
    search: Search, threads: list[types.FrameType], errors: list[tuple[types.FrameType, str]]
) -> None:
    """From the roots that explain best, since the first way to an object gives its name."""
    walk = search.walk
    namespaces = reserve_modules(walk)
    found = [(frame, "") for innermost in threads for frame in frames.outermost_first(innermost)]
    found += sorted(errors, key=lambda item: bool(item[1]))
    found = [item for depth, item in enumerate(found) if walk.reserve(item[0], frame_path(*item, depth))]
    walk.spread(namespaces[:1])
    for frame, _ in found:
        walk.start_at(frame.f_globals, references.Path("", references.LASTING, is_namespace=True))
        walk.spread([frame])
    search.take_stock()
    # Most objects are the libraries' own, and most often nothing is left for them to explain.
    if not gc.get_freeze_count() and not search.unexplained(references.RUNNING):
        return
    enter_tracebacks(search)
    search.take_stock()
    walk.enter_classes()
    walk.spread(namespaces[1:])
    enter_tracebacks(search)
    search.take_stock()
    if sought := search.unexplained(references.STALE):
        references.start_at_unreachable(walk, sought)
        search.take_stock()


def other_threads() -> list[types.FrameType]:
    by_thread = sys._current_frames()
    del by_thread[_thread.get_ident()]
    return [*by_thread.values()][::-1]  # the oldest first


def is_in_backward() -> bool:
    """The engine releases what nodes saved, and sets gradients, without the GIL."""
    return any(
        frame.f_code.co_name in ("_engine_run_backward", "backward", "grad")
        and frame.f_code.co_filename.endswith(("torch/autograd/graph.py", "torch/autograd/__init__.py"))
        for innermost in other_threads()
        for frame in frames.outermost_first(innermost)
    )


def find_holders(torch: Any, at_oom: bool) -> int:
    start = references.now()
    search = Search(torch, reads_graphs=not is_in_backward(), start=start)
    shortcomings = 0 if search.reads_graphs else WITHOUT_GRAPHS
    try:
        walk_everything(search, other_threads(), list(frames_of_errors(at_oom, torch.cuda.OutOfMemoryError)))
    except TimeoutError:
        shortcomings |= CUT_SHORT
        search.walk.deadline += NAMING_SECONDS
        with contextlib.suppress(TimeoutError):
            search.name_found()
    for storage, path in search.storages:
        search.tally.add_storage(storage, path)
    search.tally.tell_best()
    return shortcomings


@contextlib.contextmanager
def job_paused() -> Iterator[None]:
    """Keeps the GIL. If the job ran on, whatever it let go of would stay alive until the walk ends."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(ALL_SECONDS)
    try:
        # A thread that was waiting already has its turn now.
        settled = references.now() + min(2 * interval, 0.05)
        while references.now() < settled:
            pass
        yield
    finally:
        sys.setswitchinterval(interval + 1e-7)  # it rounds down


def run() -> Iterator[None]:
    torch: Any = sys.modules.get("torch")
    request = begin()
    shortcomings = 0
    try:
        patience = references.now() + (BACKWARD_SECONDS if request & MAY_WAIT else 0)
        while getattr(torch, "cuda", None):
            if is_in_backward() and references.now() < patience:
                time.sleep(0.002)
                yield
                continue
            with job_paused(), torch._C.DisableTorchFunction():
                if not is_in_backward() or references.now() >= patience:
                    shortcomings = find_holders(torch, bool(request & AT_OOM))
                    break
    finally:
        end(shortcomings)

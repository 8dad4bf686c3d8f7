"""Walks Python's objects, and names the way to each as a person would write it: `monitor.acts[*]`.

It runs none of the job's code, so objects are known by id, and classes are read through `type` itself.
"""

import collections
import gc
import re
import sys
import time
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import cycles
    import frames

# Where several references keep a block, the lowest of these explains it best.
MODEL, OPTIMIZER, LASTING, RUNNING, STALE, UNREACHABLE = range(6)
OWN, PACKAGE, PYTORCH = range(3)
MAX_KEYS = 4  # a dictionary with more that lead to tensors is a collection, and not a record
MAX_LINKS = 6
MAX_LENGTH = 160
MAX_ARGUMENTS = 64


class Path(NamedTuple):
    expression: str
    standing: int
    where: str = ""  # " in main()"
    is_namespace: bool = False  # of a dictionary whose keys are names
    is_final: bool = False  # it also stands for all that lies beyond
    is_graph: bool = False
    origin: int = OWN  # whose running function it begins in
    depth: int = 0  # of that function, where it is not the user's

    def text(self) -> str:
        return self.expression + self.where

    def then(self, link: str) -> "Path":
        if self.is_final or len(self.expression) > MAX_LENGTH:
            return self
        return self._replace(
            expression=(self.expression + link).lstrip("."), is_namespace=False, is_graph=False
        )


def now() -> float:
    """Not time.monotonic(), which test suites replace with a clock that stands still."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def attributes_of(item: Any) -> Any:
    return cycles.attributes_of(item)


def class_name(cls: type) -> str:
    return str.__str__(vars(type)["__name__"].__get__(cls))


def is_installed(file: Any) -> bool:
    return type(file) is not str or bool(re.search(r"/(site|dist)-packages/|/lib/python3[.\dt]*/", file))


def is_own_class(cls: type) -> bool:
    name = vars(type)["__dict__"].__get__(cls).get("__module__")
    module = dict.get(sys.modules, name) if type(name) is str else None
    if not issubclass(type(module), types.ModuleType) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    return name == "__main__" or not is_installed(dict.get(attributes_of(module), "__file__"))


def descriptors(cls: type, kind: type) -> dict[str, Any]:
    """The class's descriptors of one built-in kind, whatever a subclass has put in their place."""
    bases = reversed(vars(type)["__mro__"].__get__(cls))
    items = (item for base in bases for item in vars(type)["__dict__"].__get__(base).items())
    return {name: value for name, value in items if type(value) is kind and type(name) is str}


def function_name(code: types.CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2] + "()"


def attribute_links(item: Any) -> dict[int, str]:
    links = {}
    for name, member in descriptors(type(item), types.MemberDescriptorType).items():
        try:
            links[id(member.__get__(item))] = f".{name}"
        except (AttributeError, TypeError):
            continue
    return links | name_links(attributes_of(item))


def name_links(namespace: dict[Any, Any]) -> dict[int, str]:
    items = reversed(dict.items(namespace))  # the first name of a value counts
    return {
        id(value): f".{name}" if type(name) is str and name.isidentifier() else "[*]" for name, value in items
    }


class Walk:
    """Breadth first. It keeps each reference to a wanted object, and the first to any other."""

    def __init__(self, is_wanted: Callable[[type], bool], deadline: float) -> None:
        self.is_wanted, self.deadline = is_wanted, deadline
        self.came_from: dict[int, Any] = {}
        self.roots: dict[int, Path] = {}
        self.found: list[tuple[Any, Any]] = []  # the holder, and the wanted object
        self.tracebacks: list[Any] = []  # put off, since their frames reach much that has a better name
        self.classes: list[type] | None = []  # put off until enter_classes(), since they reach so much
        self.wanted_types: dict[int, bool] = {}
        self.special_types = {id(types.FrameType), id(list)}  # for special_referents()
        self.kept: list[Any] = []  # so that no id is used again

    def check_time(self, grace: float = 0) -> None:
        if now() > self.deadline + grace:
            raise TimeoutError

    def reserve(self, item: Any, path: Path) -> bool:
        """Makes a root of an object that has not been met. No walk passes through it."""
        if id(item) in self.came_from:
            return False
        self.came_from[id(item)], self.roots[id(item)] = None, path
        self.kept.append(item)
        return True

    def start_at(self, item: Any, path: Path) -> None:
        if self.reserve(item, path):
            self.spread([item])

    def enter_classes(self) -> None:
        classes, self.classes = self.classes, None
        self.spread(classes or ())

    def spread(self, starts: Iterable[Any]) -> None:
        came_from, wanted_types, queue = self.came_from, self.wanted_types, list(starts)
        get_referents, is_tracked, special = gc.get_referents, gc.is_tracked, self.special_types
        for count, holder in enumerate(queue):
            if not count & 255:
                self.check_time()
            if id(type(holder)) in special:
                referents = self.special_referents(holder)
            else:
                referents = filter(is_tracked, get_referents(holder))
            for held in referents:
                is_wanted = wanted_types.get(id(type(held)))
                if is_wanted or (is_wanted is None and self.meet_type(type(held))):
                    self.found.append((holder, held))
                if (key := id(held)) not in came_from:
                    came_from[key] = holder
                    queue.append(held)

    def meet_type(self, cls: type) -> bool:
        if issubclass(cls, (type, list, types.FrameType, types.TracebackType)):
            self.special_types.add(id(cls))
        return self.wanted_types.setdefault(id(cls), self.is_wanted(cls))

    def special_referents(self, holder: Any) -> Iterable[Any]:
        if type(holder) is types.FrameType:
            return filter(gc.is_tracked, [value for _, value in frames.frame_variables(holder)])
        if type(holder) is types.TracebackType:
            self.tracebacks.append(holder)
            return ()
        if self.classes is not None and issubclass(type(holder), type):
            self.classes.append(holder)
            return ()
        referents = gc.get_referents(holder)
        # A list may have wanted objects that the collector does not track, as a checkpoint's inputs are.
        return referents if len(referents) <= MAX_ARGUMENTS else filter(gc.is_tracked, referents)


def start_at_unreachable(walk: Walk, tensors: set[int]) -> None:
    """For objects that no variable leads to. Either native code holds their holders, or they are garbage."""
    objects = cycles.collectable_objects(2, known=walk.came_from)
    try:
        start_at_holders(walk, objects, [key for key in tensors if key in objects])
    finally:
        objects.clear()  # it has our own variables too, and as garbage it would keep all that was met


def start_at_holders(walk: Walk, objects: dict[int, Any], sought: list[int]) -> None:
    walk.check_time()
    garbage = cycles.find_garbage(objects)
    referrers = cycles.reverse(cycles.references_among(objects))
    farthest_first = [
        key for key in reversed(cycles.reach(referrers, sought)) if key in garbage or not referrers[key]
    ]
    # An instance makes a better name than a list in the same cycle.
    for key in sorted(farthest_first, key=lambda key: not dict.__len__(attributes_of(objects[key]))):
        where = ", in a reference cycle that is garbage" if key in garbage else ", which native code holds"
        walk.start_at(objects[key], Path(class_name(type(objects[key])), UNREACHABLE, where))


class Names:
    """The paths of a walk's objects, worked out only for those that lead to something wanted."""

    def __init__(self, walk: Walk) -> None:
        self.came_from, self.paths = walk.came_from, walk.roots
        self.leading: set[int] = set()
        self.links: dict[int, dict[int, str]] = {}  # by holder, and then by what it holds

    def mark_as_leading(self, item: Any) -> None:
        while item is not None and id(item) not in self.leading:
            self.leading.add(id(item))
            item = self.came_from.get(id(item))

    def of(self, item: Any) -> Path:
        chain = [item]
        while id(chain[-1]) not in self.paths:
            chain.append(self.came_from[id(chain[-1])])
        for place in range(len(chain) - 1, 0, -1):
            self.paths[id(chain[place - 1])] = self.through(chain[place], chain[place - 1])
        return self.paths[id(item)]

    def through(self, holder: Any, held: Any) -> Path:
        path = self.of(holder)
        if issubclass(type(held), type):
            return Path(class_name(held), LASTING)
        if path.is_final:
            return path
        if id(holder) not in self.links:
            self.links[id(holder)] = self.links_of(holder, path)
        return follow(path, holder, self.links[id(holder)].get(id(held)), held)

    def links_of(self, holder: Any, path: Path) -> dict[int, str]:
        if type(holder) is types.FrameType:
            return {id(value): f".{name}" for name, value in reversed(frames.frame_variables(holder))}
        if path.is_namespace:
            return name_links(holder)
        if type(holder) is tuple and type(function := self.came_from.get(id(holder))) is types.FunctionType:
            return closure_links(function, holder)
        if type(holder) is list or type(holder) is tuple:
            return {}
        links = attribute_links(holder) if type(holder) is not dict else {}
        return links | self.key_links(holder) if issubclass(type(holder), dict) else links

    def key_links(self, holder: dict[Any, Any]) -> dict[int, str]:
        keys = {id(value): key for key, value in dict.items(holder) if id(value) in self.leading}
        if len(keys) > MAX_KEYS:
            return {}
        return {value: f"['{key}']" for value, key in keys.items() if cycles.is_plain_word(key)}


def closure_links(function: types.FunctionType, cells: tuple[Any, ...]) -> dict[int, str]:
    if cells is not function.__closure__:
        return {}
    code = function.__code__
    names = zip(code.co_freevars, cells, strict=False)
    return {id(cell): f"{function_name(code)}.<closure>.{name}" for name, cell in names}


def from_own_class(path: Path, item: Any) -> Path:
    """A user knows their own class, and not the variables of the framework that is running it."""
    if path.origin != OWN and path.standing == RUNNING and is_own_class(type(item)):
        return Path(class_name(type(item)), RUNNING)
    return path


def follow(path: Path, holder: Any, link: str | None, held: Any) -> Path:
    """Extends the holder's path, or begins anew at a class where that is shorter and says more."""
    cls = type(holder)
    if cls is types.CellType or type(held) is types.TracebackType:
        return path
    if link is not None and "<closure>" in link:
        function = path.expression.removesuffix(".__closure__")
        if "<" not in function and "._" not in function:
            return path._replace(expression=function + link[link.index(".<closure>") :])
        return Path(link, min(path.standing, LASTING))
    if cls is types.FrameType and link == ".self":
        where = "" if path.standing == RUNNING else path.where
        return Path(class_name(type(held)), path.standing, where, origin=path.origin, depth=path.depth)
    is_container = issubclass(cls, (list, tuple, dict, set, frozenset, collections.deque))
    is_own_dictionary = type(held) is dict and held is attributes_of(holder)
    if is_own_dictionary or (link is not None and link[0] == "." and not path.is_namespace):
        is_obscure = "<" in path.expression or ".__" in path.expression
        is_long = path.expression.count(".") + path.expression.count("[") >= MAX_LINKS
        if (is_obscure or is_long) and not issubclass(cls, (type, types.FunctionType, types.MethodType)):
            path = path._replace(expression=class_name(cls))
        path = from_own_class(path, holder)
    if is_own_dictionary:
        return path._replace(is_namespace=True)
    if link is None:
        kind = class_name(cls)
        link = "[*]" if is_container else ".<cache>" if kind == "_lru_cache_wrapper" else f".<{kind}>"
    # A linked list is one holder.
    return path.then("" if link[0] == "." and path.expression.endswith(link) else link)

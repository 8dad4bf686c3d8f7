"""Finds what each line of generated code, FX's or Inductor's, was compiled from.

describe() runs just before the compiler executes that code, on its thread. It reads the compiler's state and
changes none, so the job compiles and caches what it would without us.
"""

import bisect
import collections
import functools
import inspect
import itertools
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

CALL = re.compile(r'^ *File "(.+)", line (\d+), in (.+)(?:\n {4}(.*))?', re.MULTILINE)
ASSIGNMENT = re.compile(r"\s+(\w+)(?: ?: [^=]*)? = ")
BUFFER = re.compile(r"\s+(\w*buf\d+) = ")
OUTPUT = re.compile(r"\s+extern_kernels\..*\bout=(\w+)")  # such a kernel may take a workspace
KERNEL = re.compile(r"\s*#.* Source Nodes: \[(.*?)\], Original ATen: \[(.*?)\]")
PRINTED_CALL = re.compile(r"\s*#.* File: (.+):\d+ in (.+?), code: (.*)")
# Dynamo names a module by the expression that reaches it, such as L['self']._modules['layers'][0].
ROOT = re.compile(r"[LG]\['(\w+)'\](?:(?<='args'\])\[0\])?(?:.*\.cell_contents)?")
NO_PART_OF_A_PATH = re.compile(r"slice\(.*?\)|\b(?:_modules|_orig_mod|_(?:checkpoint|fsdp)_wrapped_module)\b")
# A fused kernel often ends in these, which take no memory.
VIEWS = {"view", "_unsafe_view", "reshape", "t", "transpose", "permute", "expand", "squeeze", "unsqueeze"}
VIEWS |= {"slice", "select", "split", "split_with_sizes", "as_strided", "alias", "detach"}
# As eager code names them.
AS_WRITTEN = {"_to_copy": "to", "_softmax": "softmax", "_log_softmax": "log_softmax"}

Place = tuple[str, str, str]  # a file's name, a function and a line's text, which survive edits elsewhere


class Call(NamedTuple):
    file: str
    line: int
    function: str
    text: str


class Module(NamedTuple):
    path: tuple[str, ...] = ()
    type: str = ""
    is_in_running_module: bool = False


class Source(NamedTuple):
    calls: tuple[Call, ...] = ()  # innermost first
    module: Module = Module()


class Origin(NamedTuple):
    source: Source
    operator: str
    fx: tuple[str, str, str, str] = ("", "", "", "")


def describe(code: CodeType) -> tuple[tuple[Any, ...], str | None]:
    """Rows for sources/python/origins.cpp, and what went wrong."""
    # Dynamo must not compile us.
    dynamo = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    set_tracer = getattr(getattr(dynamo, "eval_frame", None), "set_eval_frame", None)
    tracer = set_tracer(None) if set_tracer else None
    try:
        reader = Reader()
        origins = reader.of_fx() if code.co_filename.startswith(("<", "fx_")) else reader.of_inductor(code)
        return tuple(reader.rows(code, origins)) if origins else (), None
    except Exception as error:  # These are PyTorch's internals, and the job must go on without them.
        return (), ascii(error)
    finally:
        if set_tracer:
            set_tracer(tracer)


def local_of(function: str, name: str) -> Any:
    """Of the function that is loading the code."""
    frame: Any = sys._getframe()
    for _ in range(10):
        if frame is None:
            break
        if frame.f_code.co_name == function:
            return frame.f_locals.get(name)
        frame = frame.f_back
    return None


def places(calls: Iterable[Call]) -> tuple[Place, ...]:
    return tuple((os.path.basename(call.file), call.function, call.text) for call in calls)


def operator_name(target: object) -> str:
    """Gives aten::addmm for aten.addmm.default."""
    parts = re.fullmatch(r"(\w+)\.(\w+)[\w.]*", str(target))
    return f"{parts[1]}::{AS_WRITTEN.get(parts[2], parts[2])}" if parts else ""


def operator_of(node: Any) -> str:
    target = node.meta.get("original_aten") or node.target
    return operator_name(target) if type(target).__module__ == "torch._ops" else ""


def is_view(operator: str) -> bool:
    return operator.removeprefix("aten::") in VIEWS


def merged(sources: list[Source]) -> Source:
    """What they have in common. A part of the module's path in which they differ becomes a star."""
    if not sources:
        return Source()
    levels = zip(*(source.calls for source in sources), strict=False)
    calls = tuple(same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, levels))
    modules = {source.module for source in sources}
    if len({(len(module.path), module.type) for module in modules}) > 1:
        return Source(calls)
    parts = zip(*(module.path for module in modules), strict=True)
    path = tuple(same[0] if len(set(same)) == 1 else "*" for same in parts)
    return Source(calls, sources[0].module._replace(path=path))


# A stack trace has no classes. These are the qualified names of the modules' methods, with their lines.
methods: dict[tuple[str, str], dict[range, str]] = collections.defaultdict(dict)
learnt_classes: weakref.WeakSet[type] = weakref.WeakSet()


def learn_methods(kind: type) -> None:
    if kind in learnt_classes:
        return
    learnt_classes.add(kind)
    for base in kind.__bases__:
        learn_methods(base)
    for member in list(vars(kind).values()):
        function = inspect.unwrap(member) if type(member) is FunctionType else None
        if type(function) is FunctionType:
            code = function.__code__
            last = max((line or 0 for *_, line in code.co_lines()), default=0)
            methods[code.co_filename, code.co_name][range(code.co_firstlineno, last + 1)] = (
                function.__qualname__
            )


class TracedGraph:
    """Dynamo's nodes. It runs on a warm cache too, and has today's lines where the cache may not."""

    def __init__(self, nodes: Iterable[tuple[str, Source]]) -> None:
        self.by_key: dict[object, list[Source]] = collections.defaultdict(list)
        for name, source in nodes:
            stack = places(source.calls)
            for key in {name, stack, stack[:1]}:
                self.by_key[key].append(source)
        self.find = functools.cache(self._find)

    def _find(self, name: str, stack: tuple[Place, ...]) -> Source:
        named, placed = self.by_key.get(name, []), self.by_key.get(stack, []) if stack else []
        both = [source for source in named if places(source.calls)[: len(stack)] == stack]
        return merged(both or placed)


# A backward pass is compiled later than its forward pass.
recent_graphs: collections.deque[TracedGraph] = collections.deque(maxlen=8)


class Reader:
    """Reads one file. It keeps nothing of the job's beyond that."""

    def __init__(self) -> None:
        self.node_order: dict[Any, int] = {}
        self.stacks: dict[str, tuple[Call, ...]] = {}

    def calls(self, trace: str | None) -> tuple[Call, ...]:
        trace = trace or ""
        if trace not in self.stacks:
            found = reversed(CALL.findall(trace))
            self.stacks[trace] = tuple(
                Call(file, int(n), name, text.strip()) for file, n, name, text in found
            )
        return self.stacks[trace]

    def source(self, node: Any) -> Source:
        calls = self.calls(node.meta.get("stack_trace"))
        modules = list(
            (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}).values()
        )
        if not modules:
            return Source(calls)
        for _, kind in modules:
            if isinstance(kind, type):
                learn_methods(kind)
        expression, kind = modules[-1]
        root = ROOT.search(expression)
        path = re.findall(r"\w+", NO_PART_OF_A_PATH.sub("", expression[root.end() :] if root else expression))
        name = kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]
        # Such a node does call its module, which is then the running one.
        if node.op == "call_module":
            return Source(calls, Module(tuple(path), name) if root else Module())
        return Source(calls, Module(tuple(path), name, not root or root[1] in ("self", "fn", "args")))

    def of_fx(self) -> dict[int, Origin]:
        module = local_of("recompile", "self")
        if module is None:
            return {}
        nodes = {node.name: node for node in module._graph.nodes if node.op.startswith("call_")}
        origins = {}
        for number, text in enumerate(module._code.split("\n"), 1):
            if (assigned := ASSIGNMENT.match(text)) and (node := nodes.get(assigned[1])):
                fx = node.op, node.name, str(node.target), node.meta.get("stack_trace") or ""
                origins[number] = Origin(self.source(node), operator_of(node), fx)
        return origins

    def traced_graph(self) -> TracedGraph | None:
        state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
        output = getattr(getattr(state, "current_tx", None), "output", None)
        if output is None:
            return None
        graph_module = sys.modules["torch.fx"].GraphModule
        inner = [module.graph for module in output.nn_modules.values() if isinstance(module, graph_module)]
        nodes = (
            node for graph in (output.graph, *inner) for node in graph.nodes if node.op.startswith("call_")
        )
        recent_graphs.appendleft(TracedGraph((node.name, self.source(node)) for node in nodes))
        return recent_graphs[0]

    def of_inductor(self, code: CodeType) -> dict[int, Origin]:
        if "call" not in code.co_names:  # a kernel's own file
            return {}
        with open(code.co_filename, errors="replace") as file:
            lines = file.read().split("\n")
        from_cache = self.cached_lookup(lines, self.traced_graph())
        buffers = getattr(sys.modules["torch._inductor.virtualized"].V.graph, "name_to_buffer", {})
        origins = {}
        for number, name, kernel in buffers_and_kernels(lines):
            origin = self.of_buffer(buffers[name]) if name in buffers else None
            if kernel and not (origin and origin.source.module.type):
                # Older releases give the nodes of a backward pass no module.
                cached = from_cache(number, kernel)
                origin = cached if not origin or cached.source.calls == origin.source.calls else origin
            if origin:
                origins[number] = origin
        return origins

    def of_buffer(self, buffer: Any) -> Origin | None:
        """Of the operators that were fused into it, the last made the result."""
        nodes = [node for node in buffer.origins if node.op == "call_function"]
        if not nodes:
            return None
        order = self.node_order
        if nodes[0] not in order:
            order.update((node, index) for index, node in enumerate(nodes[0].graph.nodes))
        last = max(nodes, key=lambda n: (not is_view(operator_of(n)), bool(n.stack_trace), order.get(n, 0)))
        return Origin(self.source(last), operator_of(last))

    def cached_lookup(
        self, lines: list[str], traced: TracedGraph | None
    ) -> Callable[[int, re.Match[str]], Origin]:
        """For code from the cache, which has lost its nodes. A kernel's comment and line lead to Dynamo's."""
        is_backward = any("tangents_" in line for line in lines)
        is_shifted = lines[0].startswith('r"""')  # text was put in front after the map was made
        line_map = [] if is_shifted else local_of("load_by_key_path", "linemap") or []
        entry = local_of("after_deserialization", "self")
        printed = printed_places(getattr(entry, "inductor_post_grad_graph_str", "") if is_backward else "")

        def look_up(number: int, kernel: re.Match[str]) -> Origin:
            name = kernel[1].rpartition(", ")[2]
            mapped = bisect.bisect_right(line_map, number, key=lambda item: item[0])
            calls = self.calls(line_map[mapped - 1][1]) if mapped else ()
            stack = places(calls) or printed.get(name, ())
            # Most names in a backward pass are not Dynamo's, even where they look alike.
            if traced and not is_backward:
                source = traced.find(name, stack)
            else:
                found = (graph.find("", stack) for graph in recent_graphs)
                source = next((source for source in found if source.calls), Source())
            operators = [operator_name(operator) for operator in kernel[2].split(", ")]
            operator = max(reversed(operators), key=lambda operator: not is_view(operator))
            return Origin(source if source.calls else Source(calls), operator)

        return look_up

    def rows(self, code: CodeType, origins: dict[int, Origin]) -> Iterator[tuple[Any, ...]]:
        @functools.cache
        def call_row(call: Call) -> tuple[bytes, int, bytes, bytes]:
            named = (
                name
                for span, name in methods.get((call.file, call.function), {}).items()
                if call.line in span
            )
            return os.fsencode(call.file), call.line, encoded(call.function), encoded(next(named, ""))

        @functools.cache
        def calls_row(calls: tuple[Call, ...]) -> tuple[Any, ...]:
            return tuple(map(call_row, calls))

        @functools.cache
        def origin_row(number: int) -> tuple[Any, ...]:
            (calls, module), operator, fx = origins[number]
            texts = map(encoded, (operator, ".".join(module.path), module.type, *fx))
            return calls_row(calls), module.is_in_running_module, *texts

        for function in functions_in(code):
            starts: list[tuple[int, int]] = []
            for offset, _, number in function.co_lines():
                if number and (not starts or starts[-1][1] != number):
                    starts.append((offset, number))
            if any(number in origins for _, number in starts):
                lines = tuple((offset, n, origin_row(n) if n in origins else ()) for offset, n in starts)
                yield id(function), os.fsencode(code.co_filename), lines


def encoded(text: str) -> bytes:
    return text.replace("\0", "").encode(errors="replace")


def functions_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from functions_in(constant)


def buffers_and_kernels(lines: list[str]) -> Iterator[tuple[int, str, re.Match[str] | None]]:
    """Each line that makes a buffer, with the comment of the kernel that fills it."""
    kernels = [(number, found) for number, text in enumerate(lines, 1) if (found := KERNEL.match(text))]
    for number, text in enumerate(lines, 1):
        if assigned := BUFFER.match(text) or OUTPUT.match(text):
            # A buffer is allocated before its kernel's comment, unless the kernel returns it.
            index = bisect.bisect(kernels, number, key=lambda kernel: kernel[0]) - ("= empty_" not in text)
            yield number, assigned[1], kernels[index][1] if 0 <= index < len(kernels) else None


def printed_places(graph: str) -> dict[str, tuple[Place, ...]]:
    """The innermost line of each node in what print_readable() gave."""
    found = {}
    place: tuple[Place, ...] = ()
    for text in graph.split("\n"):
        if text.lstrip().startswith("#"):
            call = PRINTED_CALL.match(text)
            place = ((os.path.basename(call[1]), call[2], call[3].strip()),) if call else ()
        elif assigned := ASSIGNMENT.match(text):
            found[assigned[1]] = place
    return found

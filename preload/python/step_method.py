"""STEP_ON=python:NAME. Wraps that method once it exists, so that each call of it begins a step.

The preload carries this source inside it, because the job's Python need not have the package.
"""

import atexit
import builtins
import ctypes
import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpumemtrace import _compiled
else:
    import _gpumemtrace_compiled as _compiled


def marking(function: Callable[..., Any], mark: Callable[[], None]) -> Callable[..., Any]:
    def mark_before(_: None, graph: Callable[[], Any]) -> Any:
        mark()
        return graph()

    marker = _compiled.Marker("STEP_ON's method", mark_before, is_exact_at_start=True)

    @_compiled.run_by_dynamo
    def is_compiled_away() -> bool:
        return _compiled.move_out_of_graph(marker)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_compiled_away():
            mark()
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        mark()
        return await function(*args, **kwargs)

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


class Watcher:
    """Waits for the method's module to be imported, or for its class to be defined in the main script."""

    def __init__(self, name: str, mark: Callable[[], None]) -> None:
        self.name = name
        self.mark = mark
        self.done = False
        self.build_class = builtins.__build_class__

    def wrap(self, owner: object, path: str) -> None:
        *parents, last = path.split(".")
        try:
            owner = functools.reduce(getattr, parents, owner)
            if self.done:  # a package that imports lazily has just done so
                return
            method = inspect.getattr_static(owner, last)
            if not isinstance(owner, type) and last not in getattr(owner, "__dict__", ()):
                raise TypeError("name the class, and not an object of it")
            if isinstance(method, staticmethod | classmethod):
                setattr(owner, last, type(method)(marking(method.__func__, self.mark)))
            elif inspect.isroutine(method):
                setattr(owner, last, marking(method, self.mark))
            else:
                raise TypeError("it is not a function or method")
        except AttributeError:
            return  # a module that is imported later may have it
        except Exception as error:  # this runs inside the job's import statement
            print(f"[gpumemtrace] cannot count steps by {self.name}: {error}", file=sys.stderr)
        self.done = True
        if builtins.__build_class__ == self.build_and_wrap_class:
            builtins.__build_class__ = self.build_class

    def wrap_within(self, owner: object, owner_name: str) -> None:
        if not self.done and self.name.startswith(f"{owner_name}."):
            self.wrap(owner, self.name.removeprefix(f"{owner_name}."))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.done or not self.name.startswith(f"{name}."):
            return None
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is not None and spec.loader is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                self.wrap_within(module, module.__name__)

            spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec

    def build_and_wrap_class(self, *args: Any, **kwargs: Any) -> Any:
        made = self.build_class(*args, **kwargs)
        if isinstance(made, type) and made.__module__ in ("__main__", "__mp_main__"):
            main = sys.modules[made.__module__]
            script = os.path.splitext(os.path.basename(getattr(main, "__file__", "")))[0]
            for module in ("__main__", script, getattr(main.__spec__, "name", script)):
                self.wrap_within(made, f"{module}.{made.__qualname__}")
        return made

    def report_if_not_found(self) -> None:
        # Launchers and other helpers of the job are not expected to have it.
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if not self.done and getattr(cuda, "_initialized", False):
            advice = "name the module that defines it, not a package that imports it lazily"
            print(f"[gpumemtrace] no steps: {self.name} was never found; {advice}", file=sys.stderr)


def install(name: bytes, mark_address: int) -> None:
    watcher = Watcher(os.fsdecode(name), ctypes.CFUNCTYPE(None)(mark_address))
    sys.meta_path.insert(0, watcher)
    builtins.__build_class__ = watcher.build_and_wrap_class
    atexit.register(watcher.report_if_not_found)
    for module_name, module in list(sys.modules.items()):
        watcher.wrap_within(module, module_name)

"""The one numba decorator, and the store that keeps what it compiles.

numba's own store does not notice a change to a function or constant from another file, recompiles in a read-only
install, and fails on a file damaged by a power cut.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from pipehark.edge.atomic import write_atomic

Function = TypeVar("Function", bound=Callable[..., Any])

_DIGEST_BYTES = 32
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_config: Any = numba.config  # filled in at run time


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result. The kernel releases the GIL and does not check for division by zero."""
    compiled: Any = numba.njit(function, **_OPTIONS)
    compiled._cache = _Store(function)
    return cast(Function, compiled)


class _Store(NullCache):
    """One file for each function, signature and processor: beside the source, or else in the user's cache folder."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _sources_digest(function.__module__)
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 - no home
        self._folders = [Path(function.__code__.co_filename).parent / "__pycache__"]
        if user_cache.is_absolute():
            self._folders.append(user_cache / "pipehark")
        if _config.CACHE_DIR:
            self._folders = [Path(_config.CACHE_DIR)]

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        for path in self._paths(sig, target_context.codegen()):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                if stored == self._sealed(stored[_DIGEST_BYTES:]):
                    # Running compiled code needs only numba's allocator, not the whole compiler that numba would load.
                    rtsys.initialize(target_context)
                    return CompileResult._rebuild(target_context, *pickle.loads(stored[_DIGEST_BYTES:]))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        for path in self._paths(sig, cres.codegen):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomic(path, self._sealed(dumps(cres._reduce())))
                return

    def _paths(self, sig: Any, codegen: Any) -> list[Path]:
        versions = (sys.implementation.cache_tag, numba.__version__, _config.BOUNDSCHECK)
        target = hashlib.sha256(repr((sig, codegen.magic_tuple(), versions)).encode()).hexdigest()
        return [folder / f"{self._name}-{target[:16]}.kernel" for folder in self._folders]

    def _sealed(self, code: bytes) -> bytes:
        return hashlib.sha256(self._sources + code).digest() + code


@functools.cache
def _sources_digest(module: str) -> bytes:
    """A hash of a module's source and that of every module of its package which it imports, directly or not."""
    imports = re.compile(rf"^from ({module.partition('.')[0]}\S*) import (\([^)]*\)|.*)", re.MULTILINE)
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in sources and (path := getattr(sys.modules.get(name), "__file__", None)):
            sources[name] = Path(path).read_text(encoding="utf-8")
            for parent, members in imports.findall(sources[name]):
                waiting += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).digest()

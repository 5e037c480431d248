"""A hash of a user's code and of the values that it uses, read from the live objects and equal across processes."""

import dis
import hashlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_WEIGHT_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".pt", ".pth", ".onnx", ".safetensors", ".pkl", ".joblib")


def is_built_in(definition: Any) -> bool:
    return str(definition.__module__).startswith("core.")


def hash_object(root: Any, user_package: str = "", visited: Mapping[int, Any] | None = None) -> str:
    """Hash `root` recursively, and library code outside `user_package` by name only. Warn about unhashable values."""
    digest, stack, visited = hashlib.sha256(), [root], dict(visited or {})
    while stack:
        value = stack.pop()
        if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str, bytes):
            digest.update(hashlib.sha256(value).digest() if isinstance(value, bytes) else repr(value).encode())
            if isinstance(value, str) and value.lower().endswith(_WEIGHT_SUFFIXES) and Path(value).is_file():
                stack.append(Path(value))
        elif type(value) is tuple:
            digest.update(b"(%d)" % len(value))
            stack += value
        elif id(value) in visited:
            digest.update(b"@%d" % visited[id(value)][0])
        elif isinstance(value, set | frozenset):  # iteration order depends on PYTHONHASHSEED
            enclosing = visited | {id(value): (len(visited), value)}
            stack.append(("set", *sorted(hash_object(item, user_package, enclosing) for item in value)))
        else:
            visited[id(value)] = len(visited), value  # the reference prevents reuse of the id
            try:
                stack.append(_get_state(value, user_package))
            except Exception as error:
                stack.append(type(value))
                warnings.warn(
                    f"Cannot hash {value!r:.200} ({error}), so a change to it may not start a new run. "
                    "After changing it, raise the matcher's `version` or edit the code that uses it.",
                    stacklevel=2,
                )
        digest.update(b",")
    return digest.hexdigest()[:20]


def _get_state(value: Any, user_package: str) -> tuple[Any, ...]:
    """Return the values that define `value`: by default, those that pickle would store."""
    match value:
        case PathLike():
            if not (str(value).lower().endswith(_WEIGHT_SUFFIXES) and Path(value).is_file()):
                return (str(value),)
            with Path(value).open("rb") as file:
                return str(value).encode(errors="replace"), hashlib.file_digest(file, "sha256").digest()
        case list():
            return "list", *value
        case Mapping():
            return "mapping", *value.items()
        case np.ndarray() if not value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tobytes()
        case ModuleType():
            return (value.__name__,)
        case CodeType():
            return value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, value.co_consts
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget, value.fset
        case cached_property():
            return (value.func,)
        case type() if _is_dynamic_class(value) or not _is_library(value.__module__, user_package):
            attributes = {name: item for name, item in vars(value).items() if not _is_metadata(name, item)}
            return value.__bases__, *sorted(attributes.items())
        case FunctionType() if not _is_library(value.__globals__.get("__name__", "__main__"), user_package):
            references = _find_references(value, user_package)
            return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), *references
        case type() if is_built_in(value) and hasattr(value, "declared_name"):
            return value.declared_name, value.version  # type: ignore[attr-defined]
        case type() | FunctionType():
            wrapped = getattr(value, "__wrapped__", None)
            # A `singledispatch` function holds the user's implementations in `registry`.
            implementations = [value.registry] if wrapped and hasattr(value, "registry") else []
            return str(value.__module__).partition(".")[0], value.__qualname__, wrapped, *implementations
    if hasattr(type(value), "detach"):  # a tensor, whose pickle contains its address
        return (np.asarray(value.detach().cpu().double()),)
    if wrapped := getattr(value, "__wrapped__", None):  # a compiled or cached function, without its cache
        return (wrapped,)
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return (reduced,)
    return tuple(tuple(item) if isinstance(item, Iterator) else item for item in reduced)


def _is_dynamic_class(value: type) -> bool:
    """Detect a class from `exec`, `type()` or `new_class()`, whose `__module__` names a standard module."""
    if value.__module__ not in ("builtins", "abc", "types") or not value.__flags__ & _HEAP_TYPE:
        return False
    return getattr(sys.modules[value.__module__], value.__name__, None) is not value


def _is_metadata(name: str, attribute: Any) -> bool:
    return name.startswith(("__annotate", "_abc_")) or (name[:2] == "__" and not isinstance(attribute, FunctionType))


def _find_references(function: FunctionType, user_package: str) -> list[Any]:
    """Return the globals, closure values, imports and user-module attributes that `function` references."""
    codes, values = [function.__code__], []
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    instructions = [item for code in codes for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            values.append(function.__globals__.get(instruction.argval))
        elif instruction.opname == "IMPORT_NAME":
            level, from_list, module = (item.argval for item in instructions[index - 2 : index + 1])
            if level or not _is_library(module, user_package):
                with suppress(ImportError):  # an optional dependency; a required one fails when the function runs
                    values.append(__import__(module, function.__globals__, None, from_list, level))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            values.append(cell.cell_contents)
    names, expanded = sorted({name for code in codes for name in code.co_names}), set()
    for value in values:
        if isinstance(value, ModuleType) and value not in expanded and not _is_library(value.__name__, user_package):
            expanded.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
    return values


@cache
def _is_library(module: str, user_package: str) -> bool:
    package = module.partition(".")[0]
    if package == "core" or package in sys.stdlib_module_names:
        return True
    with suppress(ValueError):  # a notebook's module has no spec
        spec = importlib.util.find_spec(package)
        paths = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return package not in (user_package, "__main__") and any("-packages" in str(path) for path in paths)
    return False

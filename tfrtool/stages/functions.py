"""A user's Python function: finding it, sending it to a worker, and showing how it failed."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from copy import copy
from functools import cache, reduce
from typing import Any

from tfrtool.errors import UsageError, file_errors
from tfrtool.wording import nearest

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def own_frames(error: BaseException) -> str:
    """The exception, then the frames of its traceback that are the user's."""
    summary = traceback.TracebackException.from_exception(error)
    frames = [
        f
        for f in summary.stack
        if not f.filename.startswith((_PACKAGE, "<frozen", os.path.dirname(importlib.__file__)))
    ]
    *source, what = (
        list(summary.format_exception_only())
        if isinstance(error, SyntaxError)
        else ["".join(summary.format_exception_only())]
    )
    return "".join([what, *traceback.format_list(frames), *source]).rstrip()


@cache
def _module(where: str, source: bytes | None) -> Any:
    if not where.endswith(".py"):
        sys.path.append(os.getcwd())
        return importlib.import_module(where)
    sys.path.append(os.path.dirname(os.path.abspath(where)))  # It may import its neighbours, as a script can.
    name = os.path.basename(where).removesuffix(".py")
    spec = importlib.util.spec_from_file_location(name, where)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    if source is None:
        spec.loader.exec_module(module)
    else:
        exec(compile(source, where, "exec"), vars(module))
    return module


def load_module(where: str, source: bytes | None = None) -> Any:
    """From a file's path, or a module's name, which may be in the current folder."""
    try:
        return _module(where, source)
    except (Exception, SystemExit) as error:
        raise UsageError(f"can't load {where}: {own_frames(error)}") from None


@cache
def _load(recipe: str | bytes, source: bytes | None) -> Callable[..., Any]:
    if isinstance(recipe, bytes):
        import pickle

        return pickle.loads(recipe)  # type: ignore[no-any-return]
    where, _, name = recipe.rpartition(":")
    module = load_module(where, source)
    function = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UsageError(f"{where} has no function {name!r}{nearest(name, known)}")
    return function  # type: ignore[no-any-return]


class Function:
    """A callable, or `FILE.py:NAME` or `package.module:NAME`, which is loaded only where it runs."""

    def __init__(self, given: Callable[..., Any] | str, parallel: bool) -> None:
        self._given: Callable[..., Any] | str | bytes = given
        self._source: bytes | None = None
        self.name = given if isinstance(given, str) else getattr(given, "__name__", "function")
        if isinstance(given, str):
            where, _, name = given.rpartition(":")
            if not (where and name):
                raise UsageError(f"{given!r} is not of the form FILE.py:FUNCTION or package.module:FUNCTION")
            if where.endswith(".py") and not os.path.isfile(where):
                raise UsageError(f"can't load {where}: there is no such file")
        elif parallel:
            import cloudpickle

            try:
                self._given = cloudpickle.dumps(given)
            except Exception as error:
                raise UsageError(f"{self.name} can't be sent to worker processes: {error}") from None

    def for_remote(self) -> Function:
        """For another machine, with the text of its file."""
        other = copy(self)
        if isinstance(self._given, str) and (where := self._given.rpartition(":")[0]).endswith(".py"):
            with file_errors("read", where), open(where, "rb") as file:
                other._source = file.read()
        return other

    def load(self) -> Callable[..., Any]:
        return self._given if callable(self._given) else _load(self._given, self._source)

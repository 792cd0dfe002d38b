"""Finds the message type that `--proto` or `--decode` names."""

from __future__ import annotations

from functools import cache, reduce
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfrtool.arguments import wrong_type
from tfrtool.errors import UsageError, file_errors
from tfrtool.protos.fields import field_types
from tfrtool.storage.urls import split_reference
from tfrtool.storage.user_code import load_module
from tfrtool.types.feature_type import Types
from tfrtool.wording import nearest


class PortableType(NamedTuple):
    """A message type as plain data, which can be sent to a process that lacks the type's file or module."""

    descriptor_set: bytes
    name: str

    @classmethod
    def of(cls, given: Any) -> PortableType:
        """Describe a generated message class, or the type that text such as `FILE.proto:package.Message` names."""
        if isinstance(given, PortableType):
            return given
        if isinstance(given, str):
            where, name = _split(given)
            if not _is_module(where):
                return _from_file(where, name)
            given = _from_module(where, name)
        if not hasattr(given, "FromString"):
            raise wrong_type("the message type", 'a protobuf class, or text such as "FILE.proto:Message"', given)
        files: dict[str, Any] = {}
        _collect_files(given.DESCRIPTOR.file, files)
        descriptor_set = descriptor_pb2.FileDescriptorSet(file=files.values())
        return cls(descriptor_set.SerializeToString(), given.DESCRIPTOR.full_name)

    def load(self) -> Any:
        """Return the message class."""
        return _load(*self)

    def types(self, float32: tuple[str, ...]) -> Types:
        """Return the types of the message's flattened fields. `float32` names the doubles to round."""
        return field_types(self.load().DESCRIPTOR, float32)


@cache
def _load(descriptor_set: bytes, name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for described in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
        pool.Add(described)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _collect_files(file: Any, files: dict[str, Any]) -> None:
    """Add the description of a .proto file to `files`, after those of the files that it imports."""
    if file.name not in files:
        for imported in file.dependencies:
            _collect_files(imported, files)
        files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)


def _from_source(path: str, name: str) -> PortableType:
    """Compile a .proto file. The name of a message in the file's own package may leave the package out."""
    from tfrtool.protos.compiling import compiled

    descriptor_set = compiled(path)
    package = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file[-1].package
    in_package = PortableType(descriptor_set, f"{package}.{name}")
    try:
        in_package.load()
    except KeyError:
        return PortableType(descriptor_set, name)
    return in_package


def _from_file(path: str, name: str) -> PortableType:
    if path.endswith(".proto"):
        found = _from_source(path, name)
    else:
        with file_errors("read", path), open(path, "rb") as file:
            found = PortableType(file.read(), name)
    try:
        found.load()
        return found
    except (DecodeError, TypeError):
        raise UsageError(f"{path} is no whole descriptor set; make one with `protoc --include_imports -o`") from None
    except KeyError:
        files = descriptor_pb2.FileDescriptorSet.FromString(found.descriptor_set).file
        known = [f"{f.package}.{message.name}".lstrip(".") for f in files for message in f.message_type]
        raise UsageError(f"{path} has no message {name!r}{nearest(name, known)}") from None


def _split(recipe: str) -> tuple[str, str]:
    where, name = split_reference(recipe)
    if not (where and name):
        raise UsageError(f"{recipe!r} is not of the form FILE.proto:Message, SET.desc:Message or module_pb2:Message")
    return where, name


def _is_module(where: str) -> bool:
    return where.endswith(("_pb2", ".py"))


def message_type(recipe: str) -> Any:
    """Return the message class that `FILE.proto:Message`, `SET.desc:Message` or `module_pb2:Message` names."""
    where, name = _split(recipe)
    return _from_module(where, name) if _is_module(where) else _from_file(where, name).load()


def _from_module(where: str, name: str) -> Any:
    module = load_module(where)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if not hasattr(found, "FromString"):
        known = [key for key, value in vars(module).items() if hasattr(value, "FromString")]
        raise UsageError(f"{where} has no message {name!r}{nearest(name, known)}")
    return found

"""Finds the message type that `--proto` names."""

from functools import reduce
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfrtool.errors import UsageError, file_errors
from tfrtool.stages.functions import load_module
from tfrtool.wording import nearest


def _from_descriptor_set(path: str, name: str) -> Any:
    with file_errors("read", path), open(path, "rb") as file:
        data = file.read()
    pool = descriptor_pool.DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(data).file
        for described in files:
            pool.Add(described)
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    except (DecodeError, TypeError):
        raise UsageError(f"{path} is no whole descriptor set; make one with `protoc --include_imports -o`") from None
    except KeyError:
        known = [f"{f.package}.{message.name}".lstrip(".") for f in files for message in f.message_type]
        raise UsageError(f"{path} has no message {name!r}{nearest(name, known)}") from None


def message_type(recipe: str) -> Any:
    where, _, name = recipe.rpartition(":")
    if not (where and name):
        raise UsageError(f"{recipe!r} is not of the form SET.desc:package.Message or module_pb2:Message")
    if not where.endswith(("_pb2", ".py")):
        return _from_descriptor_set(where, name)
    module = load_module(where)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if not hasattr(found, "FromString"):
        known = [key for key, value in vars(module).items() if hasattr(value, "FromString")]
        raise UsageError(f"{where} has no message {name!r}{nearest(name, known)}")
    return found

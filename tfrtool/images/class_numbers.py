"""Numbers the classes of a folder of images or annotations, where no label map does.

Sorted order alone would give a class another number in a split that lacks an earlier class. So the numbers are compared
with those that the *neighbours* would get: the folders nearby that seem to hold other parts of the same data set.

- A folder that is named as a split, such as `data/test`, `voc_val` or `val2017/images`, gets the numbers of the
  matching training split, if that has all its classes.
- It is an error if a folder would get other numbers than another split, or than a local folder beside it that shares at
  least half of the shorter list of classes.
- So is a folder with subfolders such as `train` and `test`, or with subfolders that each hold the same further folders,
  unless a label map lists them as the classes.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from tfrtool.errors import UsageError
from tfrtool.redaction import redacted
from tfrtool.storage import urls
from tfrtool.storage.names import natural_order
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.wording import listed

_TRAINING = ("train", "training", "trainval")
_SPLITS = (*_TRAINING, "test", "testing", "val", "valid", "validation", "dev", "eval")
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPLITS)})(?![a-z])", re.IGNORECASE)
_NAMES_SEARCHED = 3  # How many names at the end of a path may say which split it is, as in `train/images/small`.


def are_splits(names: Collection[str]) -> bool:
    """Whether folders are named as splits are, like `train` and `test`, or `train2017` and `val2017`.

    One such name among others may be a class, as `train` is among vehicles.
    """
    forms = [_SPLIT_WORD.sub("/", name) for name in names if _SPLIT_WORD.search(name)]
    return len(set(forms)) < len(forms) or (len(names) == 1 and forms == ["/"])


def matching(folder: str, pattern: str) -> list[str]:
    """The paths in a folder that match a glob pattern, in order. A folder that can't be listed has none."""
    with suppress(OSError):
        return sorted(path for path, _ in storage_for(folder).glob(urls.join(glob.escape(folder), pattern)))
    return []


def _other_splits(folder: str) -> dict[str, str]:
    """The folders whose path is this one's with another word for the split near its end, and the split of each."""
    separator, first_name = ("/", 3) if is_url(folder) else (os.sep, 1)  # A URL's host or bucket is never changed.
    names, found = folder.split(separator), {}
    for count in range(1, min(_NAMES_SEARCHED, len(names) - first_name) + 1):
        ending = separator.join(names[-count:])
        if not (words := _SPLIT_WORD.findall(names[-count])):
            continue
        own = words[-1]
        in_own_case = str.upper if own.isupper() else str.title if own.istitle() else str.lower
        for split in _SPLITS:
            other = folder.removesuffix(ending) + re.sub(rf"(?<![A-Za-z]){own}(?![A-Za-z])", in_own_case(split), ending)
            if other != folder and (info := file_info(other)) and info.is_folder:
                found[other] = split
    return found


def _folders_beside(folder: str) -> list[str]:
    """The local folders that have the same parent. Below the working directory, `b/x` is also beside `a/x`."""
    if is_url(folder):
        return []
    path = Path(folder)
    found = matching(str(path.parent), "*/")
    if Path.cwd() in path.parent.parents:
        found += matching(str(path.parent.parent), f"*/{glob.escape(path.name)}/")
    return [os.path.normpath(other) for other in found if Path(other) != path]


def _disagree(ours: list[str], theirs: list[str]) -> bool:
    """Whether some number stands for different classes in the two lists."""
    return any(one != other for one, other in zip(ours, theirs, strict=False))


def _disagreement(folder: str, ours: list[str], neighbour: str, theirs: list[str]) -> UsageError:
    return UsageError(
        f"{redacted(folder)} has the classes {listed(ours)}, but {redacted(neighbour)} has {listed(theirs)}, so their "
        "numbers would not agree; give both the same --label-map, a text file with a class name on each line"
    )


def ordered_classes(folder: str, names: Collection[str], classes_in: Callable[[str], Collection[str]]) -> list[str]:
    """The classes in the order of their numbers, for a folder that has the classes `names`.

    They are the folder's own, sorted, or those of its training split if that has them all. `classes_in` gives the
    classes of a neighbour. A UsageError is raised if a neighbour's numbers would disagree with these.
    """
    folder = folder.rstrip("/") if is_url(folder) else os.path.abspath(folder)
    ours = sorted(names, key=natural_order)
    splits = _other_splits(folder)
    for neighbour, split in splits.items():
        theirs = sorted(classes_in(neighbour), key=natural_order)
        if split in _TRAINING and set(ours) <= set(theirs):
            return theirs
        # A neighbour with only some of our classes is dealt with when it is converted itself.
        if _disagree(ours, theirs) and (split in _TRAINING or not set(theirs) <= set(ours)):
            raise _disagreement(folder, ours, neighbour, theirs)
    for neighbour in _folders_beside(folder):
        if neighbour in splits:
            continue
        theirs = sorted(classes_in(neighbour), key=natural_order)
        shared = len(set(ours) & set(theirs))
        is_related = 2 * shared >= min(len(ours), len(theirs))
        if is_related and shared < len(theirs) and _disagree(ours, theirs):
            raise _disagreement(folder, ours, neighbour, theirs)
    return ours

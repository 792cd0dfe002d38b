"""The methods of `Dataset` that change the features of records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from tfrtool.api.dataset.base import BaseDataset
from tfrtool.arguments import feature_name, feature_names, wrong_type

if TYPE_CHECKING:
    from tfrtool.stages.pad import Value


class Editing(BaseDataset):
    def select(self, *names: str | Iterable[str]) -> Self:
        """Keep only the features whose names match these names or glob patterns.

        A pattern that is exactly the name of a feature means that feature alone. A name that no record has is an error.
        A glob may match nothing, unless nothing at all is selected.

        If some records have a feature named `x[0]` and others have only `x0`, the pattern `x[0]` is an error. Put the
        name in backticks to match only itself. A lone `*` always means every feature.
        """
        from tfrtool.stages.select import Select

        return self.then(Select(feature_names(*names), keep=True))

    def drop(self, *names: str | Iterable[str]) -> Self:
        """Remove the features whose names match these names or glob patterns, which work as in `select`.

        A name that no record has is an error only if a feature has a name near it, as `user` is near `usr`.
        """
        from tfrtool.stages.select import Select

        return self.then(Select(feature_names(*names), keep=False))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Rename features, given as `{old: new}`. All are renamed at once, so two names can be swapped."""
        from tfrtool.stages.select import Rename

        if not hasattr(names, "items"):
            raise wrong_type("the names to rename", "a dict {old: new}", names)
        renames = {feature_name("rename", old): feature_name("rename", new) for old, new in names.items()}
        return self.then(Rename(renames))

    def set(self, name: str, expression: str) -> Self:
        """Add or replace a feature with the value of an expression, as in `set("n", "len(tokens)")`.

        The feature gets the type of the result, or perhaps none if that depends on a feature without one:

        - The shape is NumPy's. The first axis stays a feature list's steps. It stays the steps of an RLDS `Dataset`,
          unless a slice shortens it or the name is outside the `Dataset`.
        - An integer dtype stays if it holds every possible result, as uint8 does for `255 - x`. With `x = x * 2`, it
          stays if all the actual results fit and `x` has no encoding. Otherwise it becomes int64, as `int(x * 2)`
          always does.
        - A float feature keeps its dtype. Any other becomes float32, or float64 if it comes from an encoded float64.
        - The encoding stays. A new feature has none, unless it is a copy, a float64, or has two sizes that vary.
        - Class names stay if every possible result is a class or -1, as in `0 if label == 2 else label`. If each
          class gives a class, as in `1 - label` for two, they stay unless a label of -1 gives a number that is none.

        Where the actual results decide the type, later steps wait for them, as they do after `map`.
        """
        from tfrtool.stages.computed import Set

        return self.records("set").then(Set(feature_name("set", name), expression))

    def keep_items(self, prefix: str, expression: str) -> Self:
        """Filter the parallel lists under a prefix together, keeping the items for which an expression is true.

        For example, `keep_items("box", "`box/label` != 3")` removes the boxes of class 3 from every `box/...` feature.

        Every record is kept, even if its lists become empty. The lists must be equally long, apart from those that are
        empty or missing. The items of a feature list are its steps. If an item has several values, the feature's type
        must give its shape. In the expression, `x[6]` is then each item's seventh value, while `axis=` and `x[:, 6]`
        count the items as the first axis.

        If the items are the steps of an RLDS Dataset, `is_first` and `is_last` move to the first and last that stay.
        """
        from tfrtool.stages.keep_items import KeepItems

        return self.records("keep-items").then(KeepItems(feature_name("keep_items", prefix), expression))

    def pad(self, name: str, length: int, value: Value = None) -> Self:
        """Make a feature exactly `length` values long, by cutting it or adding `value` (by default 0, or empty bytes).

        For a feature list of a SequenceExample, `length` is the number of steps.

        Lengths count stored values, so a length of 6 makes `float32 (?, 2)` a `float32 (3, 2)`. A feature loses its
        type if a row is cut or if it is encoded, and its class names unless `value` is a class or -1. A missing list is
        padded as an empty one. Added steps are empty, unless all steps in the first records are equally long.
        """
        from tfrtool.stages.pad import Pad

        return self.records("pad").then(Pad(feature_name("pad", name), length, value))

    def decode(self, name: str, type: str) -> Self:
        """Replace a bytes feature with the values that it encodes.

        `type` is "tensor" for the output of `tf.io.serialize_tensor`, or a NumPy type such as "float32" for a raw
        array. With "SET.desc:package.Message" or "module_pb2:Message", the feature holds that protobuf message, and its
        fields become features named `name/a/b`.
        """
        from tfrtool.stages.decode import Decode

        if not isinstance(type, str):
            raise wrong_type("the type to decode", 'text, such as "float32"', type)
        if ":" in type:
            from tfrtool.stages.flatten import DecodeMessage

            return self.then(DecodeMessage(feature_name("decode", name), type))
        return self.then(Decode(feature_name("decode", name), type))

    def resize(self, name: str, size: int | tuple[int, int] | str) -> Self:
        """Shrink a feature's images to a longest side, such as 512, or give them an exact `(width, height)`.

        The size may also be text, as in "224x112". The name "image" also finds `image/encoded`. Files keep their
        format, and those that need no change are copied. The stated size and hash, masks, and boxes, keypoints and
        areas that are in pixels follow.

        The feature may hold one file, a list of frames, or raw pixels with a typed shape. Channels, depth, colour
        profile and EXIF orientation are kept, but CMYK becomes RGB, and JPEG is saved with quality 95. The filter is
        bilinear, or nearest neighbour for palettes, depth images, and features named with a word such as `mask`,
        `segmentation` or `label`. An animated image, or one of over 178,956,970 pixels, is an error.

        Among several images, a feature follows the one whose name it repeats, as `wrist_mask` does `wrist_image`, or
        else the one named `image`. A stated size or hash changes only if it was right. Coordinates are pixels if their
        `box_format` says so, if they are int64, or if one in the record reaches 2, and all records must agree. Pixels
        in an unknown order are an error: polygons, or a `bbox` without a `box_format` if the proportions change.
        """
        from tfrtool.images.resize.stage import Resize

        return self.records("resize").then(Resize(feature_name("resize", name), size))

    def flatten_proto(self, proto: Any = None) -> Self:
        """Turn records that hold another protobuf message into records with its fields as features, named `a/b`.

        `proto` is a generated message class, or text: "FILE.proto:Message", "SET.desc:package.Message" or
        "module_pb2:Message". The default is the one given to `read`. TensorBoard events and TF-Ranking lists need none.
        A source file's imports are looked for in its folder, then in each folder above it, then in the current one.

        In the message               In the record
        The field b of message a     The feature a/b. So is a map's key b, or an Example's feature b.
        An unset or empty field      No feature. One that can't be unset, as in proto3, has its default.
        A repeated message a         Feature lists a/b, with a step for each item. `unbatch` makes records of them.
        A field that is not defined  An error where it would be lost, and otherwise a warning.

        If a repeated message lies inside another, its items' values lie end to end in the outer item's step. To keep
        the lists aligned, each inner item gives exactly one value to each: the default for an unset field, the name of
        the member that is set for a oneof, and the number of items, in `NAME.lengths`, for a repeated field. A message,
        key or repeated field that no item of a record has gives that record no features.

        Features get the types that the definition states. An enum is a class label, so `kind == "BUS"` works, unless
        it has a number below 0 or over 9,999 and so is text. A double keeps its 8 bytes unless the option `float32`
        names it. Features have no type in maps, Examples, recursive messages, events and `decode`, or past the first
        10,000 fields. There, an enum is its name, and numbers must fit int64 or float32.

        A TF-Ranking list gives the features `context/NAME` and the feature lists `examples/NAME`. A TensorBoard event
        gives an Example for each summary value, or one if it has none:

        step, tag                    The training step, and the value's name.
        wall_time_us                 Microseconds since 1970.
        scalar                       The value, if it is one number.
        image/encoded_image_string   The images of an image summary, for `extract`.
        tensor                       The serialized tensor, for `decode`.
        histo/bucket and so on       The other fields, except empty strings. Enums are numbers, and histograms float32.
        """
        from tfrtool.stages.flatten import FlattenProto

        return self.then(FlattenProto(self.plan.options.proto if proto is None else proto, self.plan.options.float32))

    def map(self, function: Callable[[Any], Any] | str, *, parallel: bool = False, typed: bool = False) -> Self:
        """Call a function on each record, which it gets as a dict of lists.

        The function returns a dict to replace the record, a list of dicts to make several, or None to drop it. With
        `parallel` it runs in worker processes. Those import the main script, so put the script's work under `if
        __name__ == "__main__":`.

        Each feature keeps its type if all the results fit it. With `typed`, the function gets the arrays that `numpy`
        gives and returns such arrays, whose dtypes and shapes become their features' types.

        Values may be scalars, `str`, nested lists or NumPy values, and None leaves a feature out. An empty list, or
        integers for a float feature, keep the feature's kind. A raw record is passed as its bytes.

        With `typed`, an array of the feature's dtype keeps its encoding. An unchanged image keeps its file, and a
        changed one becomes a PNG. float64 is rounded to a float feature's dtype. Elsewhere float64, complex numbers and
        images of a new dtype are stored as `raw` bytes. A new array under an RLDS `Dataset` joins it if it has an item
        for each step. A size that differs between results becomes `?`. If two do, an unencoded or `raw` array is stored
        flat, with a warning. A feature that some results lack becomes optional.

        The function runs once for each record. If a later step needs the types, as `explode` and Parquet do, the
        results wait in a temporary file until all are there. A job that may stop early (`numpy`, a loader, `take`), or
        that writes a folder on Ray, waits only for 10,000 records or 64 MB. A later result that contradicts a type in
        use is then an error.
        """
        from tfrtool.stages.mapping import Map

        return self.records("map").then(Map(function, parallel, typed))

    def map_feature(self, name: str, function: Callable[[Any], Any] | str, *, parallel: bool = False) -> Self:
        """Call a function on one feature's list of values, and store what it returns. `parallel` is as in `map`."""
        from tfrtool.stages.mapping import MapFeature

        return self.records("map-feature").then(MapFeature(feature_name("map_feature", name), function, parallel))

    def merge(self, right: BaseDataset, on: str | Iterable[str], *, how: str = "inner") -> Self:
        """Add to each record the features of the record in `right` that has the same key, as the `join` command does.

        `on` names the key's feature, or several. With `how="inner"`, records that have no match are left out, and with
        "left" they are kept. "semi" keeps the records that have a match and "anti" those that have none, unchanged.
        The order of the records stays as it is.
        """
        from tfrtool.stages.join.source import merged

        if not isinstance(right, BaseDataset):
            raise wrong_type("the right side of merge", "a Dataset, such as tfrtool.from_csv(PATH)", right)
        return type(self)(merged(self.records("merge").plan, right.records("merge").plan, feature_names(on), how))

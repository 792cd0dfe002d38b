"""What a user asks `verify` or `repair` to check, with the mistakes that can be seen before any data is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.arguments import FeatureKey
from tfrtool.checks.payloads import PayloadChecks
from tfrtool.errors import UsageError
from tfrtool.features.types import NO_TYPES
from tfrtool.job import Reporter


class RecordChecks(NamedTuple):
    """The checks that each record passes or fails by itself. Each field is the option of that name."""

    parse: bool = False
    schema: str | None = None
    allow_extra: bool = False
    images: bool = False
    pixel_boxes: bool = False
    assertions: Sequence[str] = ()

    def payload_checks(self, reporter: Reporter) -> tuple[PayloadChecks, list[str]]:
        """Read the schema file. Return the checks, and a warning for each feature with constraints left unchecked."""
        schema, types, warnings = None, NO_TYPES, []
        if self.schema is not None:
            from tfrtool.features.schema import Schema
            from tfrtool.features.sidecars import schema_or_types_in

            found = schema_or_types_in(self.schema, reporter.note)
            schema, types = (found, found.stated_types()) if isinstance(found, Schema) else (None, found)
            for constraints in schema.unchecked if schema else ():
                warnings.append(f"{self.schema} has constraints that are not checked: {constraints}")
        elif self.allow_extra:
            raise UsageError("--allow-extra needs --schema")
        if self.images:
            from tfrtool.checks.images import pillow

            pillow()  # It fails here if Pillow is missing.
        elif self.pixel_boxes:
            raise UsageError("--pixel-boxes needs --images")
        return PayloadChecks(self.parse, schema, self.allow_extra, self.images, types, self.pixel_boxes), warnings


NO_CHECKS = RecordChecks()


class SetChecks(NamedTuple):
    """The checks that compare records with each other, or with another data set. Each field is an option."""

    against: Sequence[str] = ()
    max_drift: float | None = None
    max_count_change: float | None = None
    drift_features: Sequence[str] = ()
    expect_unique: Sequence[FeatureKey] = ()
    disjoint_from: Sequence[str] = ()
    disjoint_by: FeatureKey | None = None

    def require_consistent(self) -> None:
        has_limit = self.max_drift is not None or self.max_count_change is not None
        if self.against and not has_limit:
            raise UsageError("--against needs a limit: --max-drift, --max-count-change, or both")
        if has_limit and not self.against:
            raise UsageError("--max-drift and --max-count-change need --against")
        if self.drift_features and self.max_drift is None:
            raise UsageError("--drift-features needs --max-drift")
        if self.max_drift is not None and not 0 <= self.max_drift < 1:
            raise UsageError(f"drift is scored from 0 to 1, so --max-drift must be under 1, not {self.max_drift:g}")
        if self.max_count_change is not None and not 0 <= self.max_count_change < float("inf"):
            raise UsageError("--max-count-change must be a share of 0 or more, such as 20%")
        if self.disjoint_by and not self.disjoint_from:
            raise UsageError("--disjoint-by needs --disjoint-from")

"""What every part of `Dataset` builds on: the plan, its options, and arguments that are datasets or paths."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Self

from tfrtool.arguments import feature_names, items_of, optional_seed, wrong_type
from tfrtool.engine.optimiser import parse_rules
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.named import source_for
from tfrtool.engine.stage import Stage, at_least
from tfrtool.errors import UsageError
from tfrtool.job import Options
from tfrtool.wording import parse_size

Path = str | os.PathLike[str]
Inputs = Path | Iterable[Path]
Key = str | Iterable[str]  # The name of a feature, or of several.


class BaseDataset:
    """Holds a dataset's plan. No method changes it: each returns a new dataset with another plan."""

    def __init__(self, plan: Plan) -> None:
        if any(stage.needs_common_order for stage in plan.stages):
            from tfrtool.engine.sharing import require_disjoint_shards

            require_disjoint_shards(plan)
        self.plan = plan

    def __copy__(self) -> Self:
        return type(self)(self.plan)

    def then(self, stage: Stage) -> Self:
        """Add a step that is given as a `Stage` object. Every other method that adds a step calls this one.

        :meta private:
        """
        return type(self)(self.plan.then(stage))

    def options(
        self,
        *,
        jobs: int | None = None,
        memory: int | str | None = None,
        tmp_dir: Path | None = None,
        seed: int | None = None,
        epoch: int | None = None,
        verify: bool | None = None,
        skip_errors: bool | None = None,
        partial: bool | None = None,
        float32: str | Iterable[str] | None = None,
        optimize: str | None = None,
        engine: str | None = None,
        address: str | None = None,
        schema: Path | None = None,
    ) -> Self:
        """Change how the whole dataset runs, including earlier steps. Each option means what it does on the command
        line.

        For example, `jobs` is `-j`, `memory` is `--memory`, and `verify=False` is `--no-verify`. Only Python has
        `epoch`, which is 0 by default. Each epoch gives other random choices, even in steps with their own `seed`.
        The option `seed` does not reach those steps.
        """
        if engine not in (None, "local", "ray") or (address and engine == "local"):
            raise UsageError("the engine is local or ray, and only ray takes an address")
        given = {
            "jobs": None if jobs is None else at_least(1, "the number of jobs", jobs),
            "epoch": None if epoch is None else at_least(0, "the epoch", epoch),
            "memory": None if memory is None else parse_size(memory),
            "tmp_dir": tmp_dir and os.fspath(tmp_dir),
            "rules": None if optimize is None else parse_rules(optimize),
            "engine": "ray" if address and not engine else engine, "address": address,
            "schema": schema and os.fspath(schema), "seed": optional_seed(seed), "verify": verify,
            "skip_errors": skip_errors, "partial": partial,
            "float32": None if float32 is None else tuple(feature_names(float32)),
        }  # fmt: skip
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return type(self)(self.plan._replace(options=self.plan.options._replace(**changes)))

    def join(self, *, context: Iterable[str] = (), flat: bool = False) -> Self:
        """Turn each window or batch into one record: a SequenceExample with a step for each member.

        With `flat`, make an Example instead, with the members' values end to end. The features in `context` are taken
        from the first member only.
        """
        from tfrtool.stages.stacking import Stack

        return self.then(Stack(feature_names(context), flat))

    def records(self, purpose: str = "this") -> Self:
        """Make sure that the elements are single records: call `join` if they are windows or batches, else do nothing.

        `purpose` names the caller in the error for batches of windows, which can't become records.

        :meta private:
        """
        from tfrtool.stages.stacking import require_flat

        require_flat(self.plan.properties, purpose)
        return self.join() if self.plan.properties.depth else self


def patterns_of(inputs: Iterable[Inputs]) -> list[str]:
    paths: list[Any] = []
    for given in inputs:  # Taking a Dataset for a list of paths would read all of it, and it may be endless.
        paths += [given] if isinstance(given, os.PathLike | BaseDataset) else items_of(given)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise wrong_type("an input", "a path", path)
    patterns = [str(os.fspath(path)) for path in paths]
    if not patterns:
        raise UsageError("there is no input to read")
    return patterns


def plan_of(data: BaseDataset | Inputs) -> Plan:
    """The plan of an argument that is a dataset, or the paths of files, for a job that runs at once."""
    if isinstance(data, BaseDataset):
        return data.plan
    options = Options().searching_once()
    return Plan(source_for(patterns_of([data]), None, options), options=options)


def plan_or_paths(against: BaseDataset | Inputs | None) -> Plan | list[str]:
    """The records of an argument that is a dataset, or else its paths, which are none for None."""
    if isinstance(against, BaseDataset):
        return against.records("a comparison").plan
    return [] if against is None else patterns_of([against])


def announced(plan: Plan) -> Plan:
    """Tell the plan's reporter that it is about to run, and return it. Call this before reading or writing anything."""
    plan.options.reporter.before_run(plan)
    return plan

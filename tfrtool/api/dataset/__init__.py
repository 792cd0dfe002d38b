"""The `Dataset` class: a plan, with methods that add stages to it or run it. The commands are built on it.

Its methods are in one module for each subject. `editing`, `choosing` and `grouping` add stages, `results` and `writing`
run them, and all build on `base`. A method imports its stage inside its body, so that other jobs start quickly.
"""

from typing import Any

from tfrtool.api.dataset.base import Inputs, Key, Path, patterns_of, plan_of
from tfrtool.api.dataset.choosing import Choosing
from tfrtool.api.dataset.editing import Editing
from tfrtool.api.dataset.grouping import Grouping
from tfrtool.api.dataset.results import Results
from tfrtool.api.dataset.writing import Writing
from tfrtool.errors import UsageError

__all__ = ["Dataset", "Inputs", "Key", "Path", "patterns_of", "plan_of"]


class Dataset(Editing, Choosing, Grouping, Results, Writing):
    """A description of some records and of the steps to apply to them.

    Each method that adds a step returns a new dataset and reads nothing. Data is read when you iterate, count or write,
    and again on each such pass. An *element* is a record or, after `batch` or `window`, a group of records. A dataset
    can be pickled or passed to a forked process, unless it reads from an iterator. A pass that has already started
    goes on only in the parent.

    Get one from `read` or a `from_*` function. Iterating gives each record as a dict of lists of int, float or bytes.
    """

    def __repr__(self) -> str:
        return f"<Dataset: {self.plan.label}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the plan with cloudpickle, which can also store lambdas and local functions."""
        import pickle

        import cloudpickle

        try:
            return _unpickle, (cloudpickle.dumps(self.plan),)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"this dataset can't be pickled, because of an object that it uses: {error}") from None


def _unpickle(pickled_plan: bytes) -> Dataset:
    import pickle

    return Dataset(pickle.loads(pickled_plan))

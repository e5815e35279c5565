"""The levels of a model's factors, numbered in one sequence that later tables can add to."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.tables import ids
from lrl.tables.cells import Codes
from lrl.tables.frames import Name, Table, listing, locate
from lrl.tables.lookalikes import Spellings
from lrl.tables.spelling import MAX_LEVELS

MAX_FACTOR_LEVELS = 5_000_000
_MOST_RUNS = 50
Columns = tuple[Name, ...]


def factor_columns(factors: Any) -> list[list[Name]]:
    """The columns of each factor that a `factors` argument names."""
    if factors is None:
        return []
    given: list[Any] = [factors] if isinstance(factors, str | Integral) else list(factors)
    if not all(groupings := [ids.task_columns(factor) for factor in given]):
        raise InputError(
            f"factors is {factors!r}. Give each factor a column, or a list of columns."
        )
    return groupings


@attrs.frozen(eq=False, slots=False)
class Levels:
    """Level k has the key keys[k], and belongs to the factor of the columns columns[owners[k]]."""

    columns: tuple[Columns, ...] = ()
    keys: Sequence[str] = ()
    owners: Codes = attrs.Factory(lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, table: Table, factors: Any, task: Columns) -> Self:
        """Return the factors that an argument names, with no level yet."""
        columns = tuple(tuple(locate(table, names)) for names in factor_columns(factors))
        seen = [set(task)]
        for names in columns:
            if set(names) in seen:
                twin = "the task" if set(names) == set(task) else "another factor"
                raise InputError(
                    f"The factor {listing(names)} is the same as {twin}. Leave it out."
                )
            seen.append(set(names))
        return cls(columns)

    def with_own_effects(self, table: Table, others: Columns) -> list[Name]:
        """Return the columns that only combinations name, and which therefore stay features.

        One is left out if it is an id: if it tells its factor's levels apart alone, or has too many
        values for a category. So are the `others`, which have another role.
        """

        def count(names: Sequence[Name]) -> int:
            return len(ids.task_ids(table, names, optional=True)[0])

        alone = {*others, *(names[0] for names in self.columns if len(names) == 1)}
        found = (
            name
            for names in self.columns
            for name in names
            if name not in alone and 1 < count([name]) < min(count(names), MAX_LEVELS + 1)
        )
        return list(dict.fromkeys(found))

    @cached_property
    def _places(self) -> list[dict[str, int]]:
        places: list[dict[str, int]] = [{} for _ in self.columns]
        for place, (factor, key) in enumerate(zip(self.owners.tolist(), self.keys, strict=True)):
            places[factor][key] = place
        return places

    @cached_property
    def _spellings(self) -> list[list[list[Spellings]]]:
        """For each factor, runs of its keys, and for each run the texts of each column."""
        return [[ids.spellings(p, len(c))] for p, c in zip(self._places, self.columns, strict=True)]

    def spellings(self, name: Name) -> list[Spellings]:
        """Return the texts that the levels have in a column."""
        factors = zip(self.columns, self._spellings, strict=True)
        return [run[names.index(name)] for names, runs in factors if name in names for run in runs]

    def extended(self, factor: int, keys: Sequence[str]) -> "Levels":
        """Return these levels, and after them those of `keys` that are new to the factor."""
        known = self._places[factor]
        if not (new := [key for key in keys if key not in known]):
            return self
        if len(known) + len(new) > MAX_FACTOR_LEVELS:
            raise InputError(
                f"The factor {listing(self.columns[factor])} has over {MAX_FACTOR_LEVELS:,} "
                "levels, the limit. Merge its rare ones."
            )
        owners = np.append(self.owners, np.full(len(new), factor))
        more, places = Levels(self.columns, [*self.keys, *new], owners), list(self._places)
        # Copying the index takes a twentieth of the time of building it again.
        places[factor] = known | {key: place for place, key in enumerate(new, len(self.keys))}
        vars(more)["_places"] = places
        if len(runs := self._spellings[factor]) < _MOST_RUNS:
            vars(more)["_spellings"] = spellings = list(self._spellings)
            spellings[factor] = [
                *runs,
                ids.spellings(dict.fromkeys(new), len(self.columns[factor])),
            ]
        return more

    def keys_of(self, factor: int) -> list[str]:
        return list(self._places[factor])

    def read(
        self, table: Table, columns: Sequence[Sequence[Name]], counted: NDArray[np.bool_] | None
    ) -> tuple["Levels", Codes]:
        """Return the levels with those of the `counted` rows added, and rows×factors codes.

        `columns` are the table's own names for the factors. A missing or unknown level is −1.
        """
        found = [ids.task_ids(table, names, optional=True) for names in columns]
        levels, codes = self, np.empty((table.shape[0], len(found)), np.int64)
        for factor, (keys, own) in enumerate(found if counted is not None else ()):
            used = np.unique(own[counted])
            levels = levels.extended(factor, [keys[k] for k in used[used >= 0].tolist()])
        for factor, (keys, own) in enumerate(found):
            places = levels._places[factor]
            codes[:, factor] = np.array([*(places.get(key, -1) for key in keys), -1])[own]
        return levels, codes

"""What lrl raises and warns. Each message names the cause and the remedy."""


class LrlError(Exception):
    """The base of every error that lrl raises on purpose."""


class InputError(LrlError, ValueError):
    """Data, a file or an argument cannot be used as given."""


class RowError(InputError):
    """One row of a table is at fault. A caller who knows the row by another number can say so."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = int(row), column, problem

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.column, f"row {self.row} (counting from 0)"]))
        return f"In {place}, {self.problem}"


class UnlearnedError(InputError):
    """A column moves the target in a way that the fit had no rows to learn."""


class ComponentError(LrlError, ValueError):
    """A component is unknown, does not fit another, or broke its protocol."""


class LrlWarning(UserWarning):
    """The base of every warning that lrl gives, and the category of its notices."""


class RowWarning(LrlWarning):
    """A notice that names one row, between the words `before` and `after`."""

    def __init__(self, before: str, row: int, after: str) -> None:
        super().__init__(before, row, after)
        self.before, self.row, self.after = before, int(row), after

    def __str__(self) -> str:
        return f"{self.before}row {self.row} (counting from 0){self.after}"


class ConvergenceWarning(LrlWarning):
    """A solver or the optimiser stopped short of its tolerance."""


class PluginWarning(LrlWarning):
    """A plugin, or one of its components, was left out."""

"""The options that several commands take."""

import glob
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

TYPES = ("number", "category", "date", "duration", "exact")
# A choice of scale that the regressor makes itself, and so no component.
LOGNORMAL = "lognormal"


def expanded(names: list[str]) -> list[str]:
    """The files that patterns such as *.csv stand for, where the shell has left them alone."""
    found = []
    for name in names:
        matches = [] if Path(name).exists() else glob.glob(name)  # noqa: PTH207
        found += sorted(matches) or [name]
    return found


Tables = Annotated[
    list[str],
    typer.Argument(
        metavar="TABLE...",
        callback=expanded,
        help="CSV, TSV, Parquet or xlsx files, a folder of Parquet files, or - for standard input.",
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `lrl fit` wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Write the result to stdout as JSON.")]
AsRows = Annotated[
    bool, typer.Option("--json", help="Write JSON to stdout: the rows, or with -o a summary.")
]
TableOutput = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="A .csv or .tsv file. Default: stdout."),
]


def check_level(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise typer.BadParameter("give a level between 0 and 1, such as 0.9.")
    return level


Interval = Annotated[
    float | None,
    typer.Option(
        metavar="LEVEL", callback=check_level, help="Add an interval, such as 0.9 for 90%."
    ),
]


def _check_levels(levels: list[float] | None) -> list[float]:
    for level in levels or ():
        check_level(level)
    return levels or []


Quantiles = Annotated[
    list[float] | None,
    typer.Option(
        "--quantile",
        metavar="LEVEL",
        callback=_check_levels,
        help="Add a quantile, such as 0.95. Repeatable.",
    ),
]
TotalBy = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN",
        help="Write the total for each value; or none, for one in all. Repeatable.",
    ),
]


def level(
    interval: float | None, quantiles: object, total_by: object, is_smooth: bool
) -> float | None:
    """The level of the intervals. Totals have one unless something else is asked for."""
    return interval or (0.9 if total_by and is_smooth and not quantiles else None)


def option(panel: str, name: str, metavar: str | None, text: str, **more: Any) -> Any:
    """An option under a heading of the help."""
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


def table_separator(output: Path | None) -> str:
    """The separator that the name of an output table asks for."""
    suffix = output.suffix.lower() if output else ""
    if suffix in (".parquet", ".xlsx", ".xls", ".json"):
        raise typer.BadParameter("the table is written as .csv or .tsv.", param_hint="--output")
    return "\t" if suffix == ".tsv" else ","


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Weights(StrEnum):
    COUNTS = "counts"
    RELATIVE = "relative"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


@dataclass
class FileOptions:
    """How the table is written."""

    encoding: Annotated[str, option("File", "--encoding", "NAME", "Such as cp1252.")] = "utf-8"
    separator: Annotated[
        str | None, option("File", "--separator", "CHAR", "If not a comma, ; | or tab.")
    ] = None
    sheet: Annotated[str | None, option("File", "--sheet", "NAME", "The sheet of a workbook.")] = (
        None
    )
    decimal: Annotated[
        Decimal | None, option("File", "--decimal", None, "The decimal mark, if in doubt.")
    ] = None
    date_order: Annotated[
        DateOrder | None, option("File", "--date-order", None, "Day, month and year, if in doubt.")
    ] = None
    missing: Annotated[
        list[str] | None,
        option("File", "--missing", "TEXT", "Means no value, instead of NA, n/a... Repeatable."),
    ] = None
    scratch: Annotated[
        Path | None, option("File", "--scratch", "FOLDER", "Where temporary files go.")
    ] = None
    keep_totals: Annotated[
        bool, option("File", "--keep-totals", None, "Rows that look like totals are data.")
    ] = False

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            self.separator = "\t"
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise typer.BadParameter("give one character, or `tab`.", param_hint="--separator")


@dataclass
class Roles:
    """What the columns are for."""

    task: Annotated[
        list[str] | None,
        option("Columns", "--task", "COLUMN", "Says which task a row belongs to. Repeatable."),
    ] = None
    target: Annotated[str | None, option("Columns", "--target", "COLUMN", "What to predict.")] = (
        None
    )
    weight: Annotated[
        str | None, option("Columns", "--weight", "COLUMN", "How much each row counts.")
    ] = None
    weights: Annotated[
        Weights | None,
        option("Columns", "--weights", None, "What a weight means.", case_sensitive=False),
    ] = None
    time: Annotated[
        str | None, option("Columns", "--time", "COLUMN", "A number or a date. Levels then drift.")
    ] = None
    season: Annotated[
        list[str] | None,
        option("Columns", "--season", "LENGTH", "Of a season in --time; or none. Up to three."),
    ] = None
    exposure: Annotated[
        str | None, option("Columns", "--exposure", "COLUMN", "What a count's mean grows with.")
    ] = None
    trials: Annotated[
        str | None, option("Columns", "--trials", "COLUMN", "What the target counts successes of.")
    ] = None
    choice_set: Annotated[
        list[str] | None,
        option("Columns", "--choice-set", "COLUMN", "Rows are its options. Repeatable."),
    ] = None
    factor: Annotated[
        list[str] | None,
        option("Columns", "--factor", "COLUMN", "A further grouping; A:B combines. Repeatable."),
    ] = None
    varying: Annotated[
        list[str] | None,
        option(
            "Columns", "--varying", "COLUMN", "Its effect differs by task; or none. Repeatable."
        ),
    ] = None
    feature: Annotated[
        list[str] | None,
        option("Columns", "--feature", "COLUMN", "Use only these features. Repeatable."),
    ] = None
    drop: Annotated[
        list[str] | None, option("Columns", "--drop", "COLUMN", "Leave a column out. Repeatable.")
    ] = None
    type: Annotated[
        list[str] | None,
        option("Columns", "--type", "COLUMN=TYPE", f"One of {', '.join(TYPES)}. Repeatable."),
    ] = None
    classify: Annotated[
        bool | None,
        option("Columns", "--classify/--regress", None, "Override what the target suggests."),
    ] = None

    @property
    def seasons(self) -> list[float] | None:
        """The --season options, as the estimator takes them."""
        if not self.season:
            return None
        if not self.time:
            raise typer.BadParameter("it needs --time COLUMN.", param_hint="--season")
        if [text.lower() for text in self.season] == ["none"]:
            return []
        with suppress(ValueError):
            lengths = list(map(float, self.season))
            if len(lengths) <= 3 and all(0 < length < math.inf for length in lengths):
                return lengths
        advice = "give a length above 0, such as 12, up to three times; or none."
        raise typer.BadParameter(advice, param_hint="--season")

    @property
    def types(self) -> dict[str, str]:
        """The --type options, by column."""
        pairs = [given.rpartition("=") for given in self.type or ()]
        if not all(name and kind in TYPES for name, _, kind in pairs):
            advice = f"write COLUMN=TYPE, where TYPE is one of {', '.join(TYPES)}."
            raise typer.BadParameter(advice, param_hint="--type")
        return {name: kind for name, _, kind in pairs}


def _component(kind: str, text: str) -> Any:
    return option("Model", f"--{kind}", "NAME[:KEY=VALUE,...]", text)


@dataclass
class Method:
    """How the model is fitted."""

    trees: Annotated[
        bool, option("Model", "--trees", None, "Add boosted trees, as far as they help.")
    ] = False
    loss: Annotated[
        str | None, _component("loss", "lognormal, or a name that `lrl plugins` lists.")
    ] = None
    keep_outliers: Annotated[
        bool, option("Model", "--keep-outliers", None, "Count gross errors in the target too.")
    ] = False
    solver: Annotated[str | None, _component("solver", "Solves each task.")] = None
    learner: Annotated[str | None, _component("learner", "Learns online, with --stream.")] = None
    oracle: Annotated[str | None, _component("oracle", "Finds the learner's eigenvectors.")] = None
    strength: Annotated[
        float | None, option("Model", "--strength", "X", "The regularisation. Tuned if not given.")
    ] = None
    refine: Annotated[
        bool, option("Model", "--refine/--no-refine", None, "Or keep the certified optimum.")
    ] = True
    rank: Annotated[
        int | None, option("Model", "--rank", "N", "The most shared directions.", min=1)
    ] = None
    tol: Annotated[float, option("Model", "--tol", "X", "The gap at which to stop.")] = 1e-3
    jobs: Annotated[int | None, option("Model", "--jobs", "N", "Threads; -1 for all cores.")] = None
    seed: Annotated[
        int, option("Model", "--seed", "N", "Seeds every choice.", min=0, max=2**32 - 1)
    ] = 0

    @property
    def stream_options(self) -> list[str]:
        """The options given that only a stream uses."""
        return [f"--{kind}" for kind in ("learner", "oracle") if getattr(self, kind)]

    def parameters(self) -> dict[str, Any]:
        """The estimator's arguments, with the components built."""
        named = {kind: getattr(self, kind) for kind in ("loss", "solver", "learner", "oracle")}
        return {kind: _build(kind, text) for kind, text in named.items() if text} | {
            "trees": self.trees,
            "strength": self.strength,
            "refine": self.refine,
            "rank": self.rank,
            "tol": self.tol,
            "n_jobs": self.jobs,
            "random_state": self.seed,
        }


def _build(kind: str, text: str) -> Any:
    """A component from text such as "huber:delta=2". A value is JSON, or else a word."""
    from lrl.registry.lookup import component

    name, _, settings = text.partition(":")
    if (kind, name) == ("loss", LOGNORMAL):
        if settings:
            raise typer.BadParameter(f"{name} takes no parameters.", param_hint="--loss")
        return name
    parameters = {}
    # A comma inside a JSON list is not followed by a key.
    for setting in re.split(r",\s*(?=\w+=)", settings) if settings else ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise typer.BadParameter(f"write {name}:KEY=VALUE.", param_hint=f"--{kind}")
        try:
            parameters[key] = json.loads(value)
        except ValueError:
            parameters[key] = value
    return component(kind, name, **parameters)

"""From a command's arguments to a data set, for a new model or for a fitted one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, cast

import attrs
import typer

import lrl
from lrl.cli.options import LOGNORMAL, FileOptions, Method, Roles
from lrl.cli.terminal import Meter, count, say
from lrl.core.errors import InputError
from lrl.files.dataset import Dataset
from lrl.files.fields import Field
from lrl.files.header import fold, listing, quote
from lrl.files.options import MISSING, Reading
from lrl.files.table import read_table
from lrl.fitted import cleaning
from lrl.fitted.model import Fitted
from lrl.fitted.targets import MOST_CLASSES
from lrl.losses.ordinal import Ordinal
from lrl.mixed.families import Shares, family_of
from lrl.registry.lookup import resolve_pair
from lrl.tables import lookalikes
from lrl.tables.columns import Column
from lrl.tables.ids import task_columns
from lrl.tables.spelling import spell

Model: TypeAlias = "lrl.MetaRegressor | lrl.MetaClassifier"
_NO_TIME = "the time is missing. Fill it in, or delete the row."


def _reading(file: FileOptions, missing: Sequence[str] = MISSING) -> Reading:
    return attrs.evolve(Reading(**vars(file)), missing=tuple(file.missing or missing))


@contextmanager
def for_new_model(
    tables: Sequence[str], roles: Roles, method: Method, file: FileOptions, meter: Meter
) -> Iterator[tuple[Model, Dataset]]:
    """Read a table, and build the estimator that its target calls for."""
    if not roles.task or not roles.target:
        raise typer.BadParameter("name the columns with --task COLUMN and --target COLUMN.")
    parameters, types = method.parameters(), roles.types
    classify = roles.classify
    if "loss" in parameters:
        classify = parameters["loss"] != LOGNORMAL and parameters["loss"].labels is not None
        if roles.classify not in (None, classify):
            kind = "classification" if classify else "regression"
            raise typer.BadParameter(f"{method.loss} is for {kind}.", param_hint="--loss")
    if roles.choice_set and (classify is False or roles.time or roles.exposure):
        problem = "it goes with none of --time, --exposure, --regress or a --loss for regression."
        raise typer.BadParameter(problem, param_hint="--choice-set")
    if roles.exposure and not hasattr(parameters.get("loss"), "inverse_link"):
        raise typer.BadParameter("it needs --loss poisson.", param_hint="--exposure")
    is_binomial = (
        "loss" in parameters
        and not classify
        and parameters["loss"] != LOGNORMAL
        and isinstance(family_of(*resolve_pair(parameters["loss"], None)), Shares)
    )
    if roles.trials and (roles.exposure or not is_binomial):
        raise typer.BadParameter(
            "it needs --loss binomial, and no --exposure.", param_hint="--trials"
        )
    if roles.weights and not roles.weight:
        raise typer.BadParameter("name their column with --weight COLUMN.", param_hint="--weights")
    parameters["weights"] = roles.weights and roles.weights.value
    parameters["season"] = roles.seasons
    wanted, reading = [*roles.task, roles.target], attrs.evolve(_reading(file), time=roles.time)
    with read_table(tables, wanted, reading, meter.rows("reading")) as table:
        data = Dataset.choose(
            table,
            roles.task,
            roles.target,
            weight=roles.weight,
            factors=roles.factor or (),
            choice_set=roles.choice_set or (),
            exposure=roles.exposure,
            trials=roles.trials,
            features=[*roles.feature, *filter(None, [roles.time])] if roles.feature else (),
            drop=roles.drop or (),
            types=types,
        ).surveyed(meter.rows("checking", table.n_rows))
        is_ordinal = isinstance(parameters.get("loss"), Ordinal)
        data = data.with_classes(bool(roles.choice_set) or classify, MOST_CLASSES, is_ordinal)
        _check_numbers(data, None if is_binomial else parameters.get("loss"))
        assert data.target is not None
        estimator = lrl.MetaClassifier if data.target.n_levels else lrl.MetaRegressor
        estimator = lrl.MetaChoice if roles.choice_set else estimator
        parameters |= {"varying": _varying(data, roles), "time": _time(data, roles)}
        data = data.with_time(parameters["time"]) if roles.time else data
        if method.keep_outliers and estimator is lrl.MetaRegressor:
            parameters["keep_outliers"] = True
        if file.keep_totals:
            parameters["keep_totals"] = True
        yield estimator(**arguments(data), **parameters), data


def arguments(data: Dataset) -> dict[str, Any]:
    """An estimator's arguments that name the columns of a data set."""

    def names(fields: Sequence[Field]) -> str | list[str]:
        return fields[0].name if len(fields) == 1 else [field.name for field in fields]

    # A number needs no type, which would keep codes such as −9999 in it.
    typed = (f for f in data.features if f.declared or f.kind not in ("number", "empty"))
    types = {field.name: field.declared or field.kind for field in typed}
    types |= {f.name: "exact" for f in data.tasks + data.id_fields if f.declared == "exact"}
    given = {
        "choice_set": data.choice_set and names(data.choice_set),
        data.exposure_role: data.exposure,
    }
    return {name: columns for name, columns in given.items() if columns} | {
        "task": names(data.tasks),
        "factors": list(map(names, data.factors)) or None,
        "types": types,
    }


def _check_numbers(data: Dataset, loss: Any) -> None:
    """Refuse an impossible exposure or target here, where its place in the file is known."""
    if data.exposure:
        field, role = (
            next((f for f in data.features if f.name == data.exposure), None),
            data.exposure_role,
        )
        if field is None or field.kind not in ("number", "duration"):
            raise InputError(
                f"The {role} {data.exposure!r} holds no numbers or durations. Name one that does."
            )
        title = "the exposure" if role == "exposure" else "the number of trials"
        data.refuse_gaps(field, f"{title} is missing. Fill it in, or delete the row.")
        data.refuse_numbers(field, lambda x: x >= 0, f"{title} is negative. Correct it.")
    if not (data.target and data.target.kind == "number"):
        return
    if loss == LOGNORMAL:
        problem = f"a {loss} target cannot be negative. Correct it, or choose another --loss."
        data.refuse_numbers(data.target, lambda y: y >= 0, problem)
    elif callable(getattr(loss, "accepts", None)):
        problem = f"it is no possible target of {loss!r}. Correct it, or choose another --loss."
        data.refuse_numbers(data.target, loss.accepts, problem)


def _varying(data: Dataset, roles: Roles) -> list[str] | None:
    if not roles.varying:
        return None
    if list(map(fold, roles.varying)) == ["none"] and "none" not in map(fold, data.table.names):
        return []
    features, positions = {f.position: f.name for f in data.features}, []
    for name in roles.varying:
        positions.append(data.table.find(name))
        if positions[-1] not in features:
            raise InputError(
                f"--varying names {quote(name)}, which is not among the features. Name a feature, "
                "or for an effect of each task and level, pass --factor TASK:COLUMN."
            )
    return [features[position] for position in dict.fromkeys(positions)]


def _time(data: Dataset, roles: Roles) -> str | None:
    if roles.time is None:
        return None
    position = data.table.find(roles.time)
    field = next((f for f in data.features if f.position == position), None)
    if field is None:
        raise InputError(
            f"--time names {quote(roles.time)}, which is empty, is dropped or has another role. "
            "Name a column of numbers or dates that has no other role."
        )
    if field.kind == "category":
        raise InputError(
            f"--time names {quote(field.name)}, which is read as text. Write it as numbers, or as "
            "dates such as 2024-01-31. To find a cell that is no date, add --type COLUMN=date."
        )
    data.refuse_gaps(field, _NO_TIME)
    return field.name


def tell_unused(method: Method) -> None:
    """Say which options do nothing in a fit that is not a stream."""
    if given := method.stream_options:
        verb = "does" if len(given) == 1 else "do"
        say(f"{' and '.join(given)} {verb} nothing here: only `lrl fit --stream` learns online.")


def column_names(model: Model, columns: Any) -> list[str]:
    """The names of columns that a model's argument gives by name or by position."""
    inputs = list(map(str, model.encoder_.inputs))
    return [str(c) if str(c) in inputs else inputs[int(c)] for c in task_columns(columns)]


def load(path: str | Path) -> Model:
    """The regressor or the classifier in a file."""
    if isinstance(model := lrl.load(path), lrl.FewShotEmbedding):
        raise InputError(f"{path} is an embedding, which has no tasks. Give a fitted model.")
    if isinstance(model, lrl.Representation):
        raise InputError(f"{path} holds a representation. Give the path of a model.")
    model.notes_ = model.notes_ or {}
    return cast(Model, model)


def save(model: Model, path: Path, data: Dataset) -> None:
    """Save a new model, which remembers its table so that later ones are read alike."""
    fitted = model._fitted
    model._set_fitted(attrs.evolve(fitted, reader=fitted.reader.written(data.forms)))
    notes = {"weight": data.weight and data.weight.name, "missing": data.table.reading.missing}
    lrl.save(model, path, notes)


@contextmanager
def for_fitted_model(
    fitted: Fitted,
    remembered: Mapping[str, Any],
    tables: Sequence[str],
    roles: Roles | None,
    file: FileOptions,
    meter: Meter,
    loss: object = None,
) -> Iterator[Dataset]:
    """Read the columns that a model was fitted on; with `roles`, its target and weights too.

    `loss` is the estimator's argument, which may restrict the target.
    """
    reader, encoder, clock = fitted.reader, fitted.reader.encoder, fitted.reader.clock
    if not encoder.named:
        raise InputError("The model was fitted on an array. Fit it on a frame with column names.")
    tasks, *factors = (list(map(str, names)) for names in (reader.task, *reader.levels.columns))
    columns = _columns(fitted)
    wanted = tasks + [str(column.name) for column in columns]
    time = str(clock.column.name) if clock and clock.is_local and clock.calendar_width else None
    if roles is not None:
        if not (target := roles.target or reader.target_name):
            raise InputError("The model does not know its target's name. Give it with --target.")
        wanted.append(target)
    reading = _reading(file, remembered.get("missing", MISSING))
    reading = attrs.evolve(reading, knows=_vocabulary(fitted), time=time)
    forms = {str(column.name): column.form for column in columns}
    types = {str(c.name): "number" for c in columns if c.kind == "number" and not c.blanks}
    types |= dict.fromkeys(map(str, reader.exact), "exact")
    with read_table(tables, wanted, reading, meter.rows("reading")) as table:

        def field(name: str, kind: str | None = None, known: Sequence[str] = ()) -> Field:
            written = forms.get(name, reader.decimal if kind == "number" else None)
            own = Field(name, table.find(name), kind, tuple(known), declared=types.get(name))
            return attrs.evolve(own, written=written)

        features = [
            field(str(column.name), column.kind, column.levels)
            for column in columns
            if not any(str(column.name) in names for names in factors)
        ]
        groupings = [tuple(map(field, names)) for names in factors]
        exposure = None if reader.exposure is None else str(reader.exposure)
        quantity = "duration" if reader.exposure_is_duration else "number"
        features += [field(exposure, quantity)] if exposure else []
        sets = [field(str(name)) for name in reader.choice_set]
        data = Dataset(
            table,
            list(map(field, tasks)),
            features,
            factors=groupings,
            choice_set=sets,
            exposure=exposure,
            exposure_role="trials" if reader.has_trials else "exposure",
        )
        if roles is not None:
            classes = getattr(reader.target, "classes", None)
            words = classes is not None and classes.dtype.kind not in "biuf"
            labels = [] if classes is None else list(map(spell, classes))
            data = attrs.evolve(
                data, target=field(wanted[-1], "category" if words else "number", labels)
            )
            weight = roles.weight or remembered.get("weight")
            if weight and (roles.weight or fold(weight) in map(fold, table.names)):
                data = attrs.evolve(data, weight=field(weight, "number"))
            elif weight:
                say(f"The table has no weight column {quote(weight)}, so its rows count alike.")
        data = data.surveyed(meter.rows("checking", table.n_rows))
        for own in data.features:
            if clock and own.name == str(clock.column.name):
                data.refuse_gaps(own, _NO_TIME)
        loss = loss if loss == LOGNORMAL else getattr(reader.target, "loss", None)
        _check_numbers(data, None if reader.has_trials else loss)
        data = data.with_time(time) if time else data
        if data.first_note is not None:
            say(f"Passing over the notes from {table.where(data.first_note)} on.")
        _tell_gaps([own for own in data.features if own.name != exposure])
        yield data


def _columns(fitted: Fitted) -> list[Column]:
    """The features and the time, which need not be one of them."""
    columns, clock = {c.name: c for c in fitted.reader.encoder.columns}, fitted.reader.clock
    # As a category, a time would lose its offset.
    if clock and (clock.column.name not in columns or clock.zone or clock.offsets):
        columns[clock.column.name] = clock.column
    return list(columns.values())


def _vocabulary(fitted: Fitted) -> Callable[[str, str], bool]:
    """A test of whether the model knows a column's text: as an id, a level, or any number."""
    reader = fitted.reader
    labelled = {fold(str(name)): name for name in reader.labelled}
    numbers = {fold(str(column.name)) for column in _columns(fitted)} - labelled.keys()
    classes = set(map(spell, getattr(reader.target, "classes", ())))

    def knows(column: str, text: str) -> bool:
        if (name := labelled.get(fold(column))) is None:
            return fold(column) in numbers or text in classes
        return any(
            lookalikes.fold(text) in own.families for own in cleaning.spellings(fitted, name)
        )

    return knows


def _tell_gaps(features: Sequence[Field]) -> None:
    """Say which cells the model will have to do without."""
    if gaps := {f.name: f.n_missing for f in features if f.n_missing and f.kind != "empty"}:
        cells = count(sum(gaps.values()), "missing cell")
        say(f"Imputing {cells} from the training rows, in {listing([*gaps])}.")
    for field in features:
        if field.n_unseen:
            rows = count(field.n_unseen, "row")
            say(f"In {rows}, {quote(field.name)} has a new value, which counts as missing.")

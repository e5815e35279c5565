"""A fit as a statistician reads it: the effects with their errors, and the variance components."""

import itertools
from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix, dense
from lrl.fitted import coefficients, results
from lrl.fitted.model import Fitted
from lrl.fitted.numbers import SCALES, Numbers
from lrl.fitted.predicting import check_level
from lrl.fitted.results import Columns
from lrl.fitted.targets import Labels, Unscaled
from lrl.mixed.families import Counts, Linked, Ranks, Shares
from lrl.mixed.gaussian.priors import POOLED
from lrl.tables.spelling import spell

# What follows a term's name for its effect between tasks, where that is not the one within them.
BETWEEN = " (between tasks)"
_MOST_PRINTED = 60
_ZEROS = "Mixed model of whether it is above 0. Effects add to the log odds."


@attrs.frozen(eq=False, repr=False)
class Summary:
    """The estimates of a fit, on the scale on which its effects add up. Print it for a table.

    Attributes:
        effects: A data frame of `term`, `estimate`, `standard_error`, `lower` and `upper`, after
            `class` if there are three classes or more. The last three are NaN where not known.
        deviations: A data frame of `grouping`, `term` and `deviation`. A grouping is the name of
            the task's column or of a factor's, or "noise".
        correlations: A data frame of `grouping`, `term`, `other` and `correlation`, for each pair
            of the effects that differ by task.
        log_likelihood: The marginal one of the rows of `fit`, as far as it is approximated. It is
            None where the model did not come from maximising it.
        title: The kind of model, and what it has seen.
        outliers: A data frame of the rows that were set aside, as the estimator's `outliers_`.
        zeros: With two parts, the summary of whether a target is above 0. The rest is of its size.
    """

    effects: Any
    deviations: Any
    correlations: Any
    log_likelihood: float | None
    title: str
    outliers: Any
    zeros: "Summary | None"

    @classmethod
    def of(cls, fitted: Fitted, interval: float, offset: float = 0.0) -> Self:
        check_level(interval)
        names, A = terms(fitted)
        tables = _effects(fitted, names, A, interval, offset), *_components(fitted, names, A)
        frames = [results.frame(fitted.reader, columns) for columns in tables]
        zeros = None
        if (part := fitted.zeros) and (presence := fitted.reader.presence):
            # Its offset, for one unit of exposure, belongs to the intercept.
            center = float(
                presence.offsets(
                    fitted.reader.target.center * isinstance(fitted.reader.target, Unscaled)
                )
            )
            zeros = attrs.evolve(cls.of(part, interval, center), title=_ZEROS)
        rest = fitted.model.log_likelihood, _title(fitted), results.outliers(fitted), zeros
        return cls(frames[0], frames[1], frames[2], *rest)

    def __repr__(self) -> str:
        parts = [self.title]
        if self.log_likelihood is not None:
            parts[0] += f"\nLog-likelihood: {self.log_likelihood:,.1f}"
        tables = {
            "Random effects": self.deviations,
            "Correlations": self.correlations,
            "Fixed effects": self.effects,
            "Set aside": self.outliers,
        }
        parts += [f"{name}:\n{_printed(table)}" for name, table in tables.items() if len(table)]
        return "\n\n".join([*parts, *([repr(self.zeros)] if self.zeros else [])])


def scale_name(fitted: Fitted) -> str | None:
    """Return the name of the scale on which effects add up, or None if it is the target's."""
    family = fitted.model.predictor.family
    if isinstance(target := fitted.reader.target, Numbers):
        return SCALES[target.kind]
    if isinstance(family, Shares | Ranks):
        return "log odds" + " of a higher class" * family.classifies
    if isinstance(family, Linked):
        return "log of the mean" if family.has_log_link else "score"
    return "utility" if family.has_sets else "score" if family.classifies else None


def terms(fitted: Fitted) -> tuple[list[str], Matrix]:
    """Return the terms' names, and the sparse rows that turn the model's coefficients into them.

    A category's first level is folded into the intercept, and taken off its other levels.
    """
    encoder, firsts = fitted.reader.encoder, dict(fitted.reader.first_levels)
    names, first = ["(intercept)", *encoder.names, *fitted.derived_names], 1
    pairs, kept = [], np.ones(len(names), bool)
    for column in encoder.columns:
        if column.levels:
            base = first + column.levels.index(firsts.get(column.name, column.levels[0]))
            others = (k for k in range(first, first + column.width) if k != base)
            pairs += [(0, base, 1.0), *((k, base, -1.0) for k in others)]
            kept[base] = False
        elif column.width:
            # A column that never varied has no effect to estimate.
            kept[first] = np.isfinite(encoder.scale[first - 1])
        first += column.width
    rows, columns, signs = np.reshape(pairs, (-1, 3)).T
    against = sparse.csr_array((signs, (rows.astype(int), columns.astype(int))), (len(names),) * 2)
    kept[0] = not fitted.reader.choice_set
    A = (sparse.eye_array(len(names), format="csr") + against) @ coefficients.contrasts(fitted)
    places = np.flatnonzero(kept)
    return [names[k] for k in places], A[places]


def spreads(fitted: Fitted, A: Matrix) -> Matrix:
    """Return the Φ for which ΦΦᵀ is the covariance of these terms across tasks."""
    predictor = fitted.model.predictor
    unit = fitted.reader.target.scale * np.sqrt(coefficients.noise(fitted))
    return unit * predictor.prior.features(A[:, predictor.layout.varying])


def _effects(
    fitted: Fitted, names: list[str], A: Matrix, interval: float, offset: float
) -> Columns:
    reader, predictor = fitted.reader, fitted.model.predictor
    layout, coef = predictor.layout, predictor.shared.coef[:, : predictor.layout.width].copy()
    coef[:, layout.varying] = predictor.prior.mean
    if layout.means:
        of_means = A[:, layout.means.features]
        split = np.flatnonzero(dense(abs(of_means).sum(axis=1))[1:] > 1e-12) + 1
        A = sparse.block_array([[A, None], [A[split], of_means[split]]], format="csr")
        names = names + [names[k] + BETWEEN for k in split]
    estimates = reader.target.scale * (A @ coef.T).T
    estimates[:, : not reader.choice_set] += reader.target.center + offset
    errors, quantile = (
        coefficients.shared_errors(fitted, A),
        coefficients.quantile(fitted, interval),
    )
    if isinstance(family := predictor.family, Ranks) and isinstance(reader.target, Labels):
        names, estimates, errors = _with_thresholds(
            family, reader.target, names, estimates[0], errors[0]
        )
    columns: Columns = [
        ("term", names * len(coef)),
        ("estimate", estimates.ravel()),
        ("standard_error", errors.ravel()),
        ("lower", (estimates - quantile * errors).ravel()),
        ("upper", (estimates + quantile * errors).ravel()),
    ]
    if isinstance(reader.target, Labels) and len(coef) > 1:
        columns.insert(0, ("class", reader.target.classes.repeat(len(names))))
    return columns


def _with_thresholds(
    family: Ranks, target: Labels, names: list[str], estimates: Array, errors: Array
) -> tuple[list[str], Array, Array]:
    """Return the terms with the thresholds in place of the intercept, which is taken off them."""
    between = [f"{spell(low)}|{spell(high)}" for low, high in itertools.pairwise(target.classes)]
    variances = family.variances(estimates[0], errors[0] ** 2)
    thresholds = np.subtract(family.thresholds, estimates[0])
    return (
        between + names[1:],
        np.append(thresholds, estimates[1:]),
        np.append(np.sqrt(variances), errors[1:]),
    )


def _components(fitted: Fitted, names: list[str], A: Matrix) -> tuple[Columns, Columns]:
    """Return the columns of the deviations, and those of the correlations."""
    reader, predictor = fitted.reader, fitted.model.predictor
    task, Phi = ":".join(map(str, reader.task)), spreads(fitted, A)
    sizes = np.sqrt(dense((Phi * Phi).sum(axis=1)))
    # A default prior is no estimate.
    own = np.flatnonzero(sizes * bool(task and fitted.model.choice.refinement != str(POOLED)))
    rows = [(task, names[k], sizes[k]) for k in own]
    drift = results.drift(fitted) or {}
    parts = {"step": "(step)", "deviation": "(drift)"}
    rows += [(task, term, drift[part]) for part, term in parts.items() if drift.get(part)]
    rows += [
        (name, "(intercept)", size) for name, size in results.factor_deviations(fitted).items()
    ]
    if isinstance(family := predictor.family, Counts) and family.overdispersion:
        rows.append(("noise", "(overdispersion)", np.sqrt(family.overdispersion)))
    elif isinstance(family, Shares):
        rows += [("noise", "(overdispersion)", np.sqrt(family.scatter))] * family.dispersed
    elif family.dispersed and not family.classifies:
        rows.append(
            (
                "noise",
                "(residual)",
                drift.get("noise") or reader.target.scale * np.sqrt(coefficients.noise(fitted)),
            )
        )
    own = own[: len(own) * (len(own) <= DENSE_LIMIT)]
    first, second = np.triu_indices(len(own), 1)
    found = dense(Phi[own] @ Phi[own].T) / np.outer(sizes[own], sizes[own])
    titles = ("grouping", "term", "deviation")
    return [(title, [row[k] for row in rows]) for k, title in enumerate(titles)], [
        ("grouping", [task] * len(first)),
        ("term", [names[k] for k in own[first]]),
        ("other", [names[k] for k in own[second]]),
        ("correlation", found[first, second]),
    ]


def _title(fitted: Fitted) -> str:
    reader, scale = fitted.reader, scale_name(fitted)
    tasks = f" in {fitted.effects.count:,} tasks" * bool(reader.task)
    on = f" Effects add to the {scale}." if scale else ""
    where = " where it is above 0" * bool(fitted.presence)
    return (
        f"Mixed model of {reader.target_name or 'y'}{where}, from {fitted.rows:,} rows{tasks}.{on}"
    )


def _printed(table: Any) -> str:
    lines = []
    for name in table.columns:
        values = table[name][:_MOST_PRINTED].to_list()
        is_number = name != "class" and all(isinstance(value, float) for value in values)
        cells = [name, *(f"{v:.5g}" if is_number else " ".join(str(v).split()) for v in values)]
        width = max(map(len, cells))
        lines.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in cells])
    more = [f" and {len(table) - _MOST_PRINTED:,} more rows"] * (len(table) > _MOST_PRINTED)
    return "\n".join([*(" " + "  ".join(row) for row in zip(*lines, strict=True)), *more])

"""Puts an evaluation's results into sentences."""

from collections.abc import Mapping

from lrl.evaluation.results import METHODS
from lrl.evaluation.scoring import MetricValues

# The bar is above two standard errors, since each number of rows is another chance to pass it.
_ERRORS, _SHARE = 2.5, 0.005
# A lead that is worth a mention even if it is not clear.
_PROMISING = 0.05
NO_FORECASTS = (
    "Forecasts were not scored, as fewer than three tasks have rows both among the latest 15% and "
    "before them."
)


def is_clear(scores: MetricValues, method: str, baseline: str, least: float = _SHARE) -> bool:
    share, errors = scores.gain(method, baseline)
    return bool(share > least and errors > _ERRORS)


def on_new_tasks(metric: str, by_shots: Mapping[int, MetricValues]) -> tuple[bool, str]:
    """Return whether sharing helps, and the sentences that say so."""
    wins = [n for n, scores in by_shots.items() if is_clear(scores, "shared", scores.best_baseline)]
    losses = [n for n, s in by_shots.items() if is_clear(s, s.best_baseline, "shared")]

    def lead(shots: int) -> float:
        return by_shots[shots].gain("shared", by_shots[shots].best_baseline)[0]

    def at(shots: int) -> str:
        rows = f"{shots or 'no'} labelled row{'s' * (shots != 1)}"
        return f"ith {rows}, a new task's {metric} is {_comparison(by_shots[shots])}."

    if wins:
        but = f" But w{at(min(losses, key=lead))}" if losses else ""
        return True, f"Sharing helps: w{at(max(wins, key=lead))}{but}"
    if not losses and lead(best := max(by_shots, key=lead)) > _PROMISING:
        return (
            False,
            f"It is not clear that sharing helps, as the tasks are too few to tell. W{at(best)}",
        )
    return False, (
        "Sharing does not help here: at no number of labelled rows is it clearly better than the "
        f"best baseline. W{at(min(losses, key=lead) if losses else max(by_shots))}"
    )


def on_forecasts(metric: str, scores: MetricValues) -> str:
    covered = (
        "" if scores.coverage is None else f" Their 90% intervals cover {scores.coverage:.0%}."
    )
    return f"For known tasks, the {metric} of forecasts is {_comparison(scores)}.{covered}"


def _comparison(scores: MetricValues) -> str:
    baseline = scores.best_baseline
    share, errors = scores.gain("shared", baseline)
    title = f"that of the best baseline, {METHODS.get(baseline, repr(baseline))}"
    if abs(share) <= _SHARE or abs(errors) <= _ERRORS:
        return f"not clearly different from {title}"
    return f"{abs(share):.0%} {'better' if share > 0 else 'worse'} than {title}"

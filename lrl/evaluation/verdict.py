"""Puts an evaluation's results into sentences."""

from collections.abc import Mapping, Sequence

from lrl.evaluation.results import METHODS
from lrl.evaluation.scoring import MetricValues

# The bar is above two standard errors, since each number of rows is another chance to pass it.
_ERRORS, _SHARE = 2.5, 0.005
# A lead that is worth a mention even if it is not clear.
_PROMISING = 0.05
# A loss that needs no standard error. A few wild predictions make that as large as the loss.
_HEAVY = 0.5
# 90% intervals that cover less than this are called too narrow.
NARROW = 0.8
STAGGERED = (
    "The series end at different times, so each was cut back from its own end, and may have been "
    "helped by the later rows of others."
)
NO_FORECASTS = (
    "It is not known whether lrl forecasts well, as fewer than three tasks have rows both before "
    "and after a cut in time."
)


def is_clear(scores: MetricValues, method: str, baseline: str, least: float = _SHARE) -> bool:
    share, errors = scores.gain(method, baseline)
    return bool(share > least and errors > _ERRORS)


def _loses(scores: MetricValues) -> bool:
    best = scores.best_baseline
    is_heavy = scores.gain("shared", best)[0] < -_HEAVY and not scores.higher_is_better
    return is_heavy or is_clear(scores, best, "shared")


def on_new_tasks(metric: str, by_shots: Mapping[int, MetricValues]) -> tuple[bool, str]:
    """Return whether sharing helps, and the sentences that say so."""
    wins = [n for n, scores in by_shots.items() if is_clear(scores, "shared", scores.best_baseline)]
    losses = [n for n, s in by_shots.items() if _loses(s)]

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


def on_forecasts(
    metric: str, reach: str, scores: MetricValues, by_cut: Sequence[MetricValues]
) -> tuple[bool, str]:
    """Return whether lrl's forecasts clearly beat the best baseline's, and the sentences."""
    best = scores.best_baseline
    if wins := is_clear(scores, "shared", best):
        answer = "lrl forecasts better than every baseline."
    elif _loses(scores):
        answer = "lrl does not forecast best here."
    else:
        answer = "It is not clear that lrl forecasts best."
    kind = "score" if scores.higher_is_better else "error"
    answer += f" Up to {reach} ahead, its {kind} ({metric}) is {_comparison(scores)}."
    if len(by_cut) > 1:
        won = sum(each.gain("shared", best)[0] > 0 for each in by_cut)
        answer += f" It beat that baseline at {won or 'none'} of {len(by_cut)} cuts in time."
    if scores.coverage is not None:
        warning = ", so they are too narrow to plan by" * (scores.coverage < NARROW)
        answer += f" Its 90% intervals held {scores.coverage:.0%} of the outcomes{warning}."
    return wins, answer


def distance(length: float, unit: str) -> str:
    """Return words such as "12 months" or "1 year"."""
    number, (noun, *rest) = f"{length:.4g}", unit.split(" ", 1)
    return " ".join([number, noun.removesuffix("s") if number == "1" else noun, *rest])


def _comparison(scores: MetricValues) -> str:
    baseline = scores.best_baseline
    share, errors = scores.gain("shared", baseline)
    title = f"that of the best baseline, {METHODS.get(baseline, repr(baseline))}"
    if (abs(share) <= _SHARE or abs(errors) <= _ERRORS) and not _loses(scores):
        return f"not clearly different from {title}"
    if share < -1e6:
        return f"far worse than {title}"
    if share < -2 and not scores.higher_is_better:
        return f"{1 - share:,.0f} times {title}"
    return f"{abs(share):.0%} {'better' if share > 0 else 'worse'} than {title}"

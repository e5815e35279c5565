"""The record of what `fit` chose, as users read it."""

import attrs


@attrs.frozen
class Stage:
    """The outcome of one stage of boosted trees.

    Attributes:
        name: "curve", "directions", or with time "periods", which is listed only if it was kept.
        rounds: The rounds of boosting that were kept, which is 0 if the stage was left out.
        gain: The share of the held-out loss that it saved, after the stages before it.
    """

    name: str
    rounds: int = 0
    gain: float = 0.0

    def __str__(self) -> str:
        if not self.rounds:
            return f"Trees for the {self.name}: left out, as no held-out rows showed a gain."
        gain = f"which cut the held-out loss by {self.gain:.1%}"
        return f"Trees for the {self.name}: {self.rounds} rounds, {gain}."


@attrs.frozen
class Choice:
    """What `fit` chose.

    Attributes:
        strength: The κ that tasks are solved with, where λₜ = κ/mₜ.
        refinement: How B was made. It is "none" for the paper's optimum as it stands.
        training_strength: The κ that B was found with.
        mean_ridge: The γ of the penalty on its mean, where that is not held fixed.
        varying: The columns whose effects differ by task.
        split: The columns whose effect between tasks is fitted apart from that within them.
        trees: With `trees=True`, each stage's `name`, the `rounds` of it that were kept, and its
            `gain`: the share of the held-out loss that it saved.
        scale: What a regression's effects add up to: the target as it is ("plain"), its "log", the
            target over its series' size ("relative"), or its square "root" over that root's size.
        seasons: With `time`, the cycles that a season has: "day", "week", "year", or `season`'s.
        two_parts: Whether one model says if the target is above 0, and another how large it is.
            All else here, and the tables of coefficients, are of the second.
    """

    strength: float
    refinement: str
    training_strength: float
    mean_ridge: float
    varying: tuple[str | int, ...] = ()
    split: tuple[str | int, ...] = ()
    trees: tuple[Stage, ...] = ()
    scale: str = "plain"
    seasons: tuple[str, ...] = ()
    two_parts: bool = False

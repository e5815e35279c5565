"""A made-up table of weekly sales, with many small groups."""

from itertools import accumulate
from typing import Any

import numpy as np

from lrl.core.arrays import whole

_MOST_WEEKS = 999


def stores(count: int = 200, rows: int = 12, *, first: int = 1, seed: int = 0) -> dict[str, Any]:
    """Return a table's columns, with `rows` weeks for `count` stores numbered from `first`.

    The task is "store" and the target "sales". Stores differ in size, and in one hidden trait
    that ties together how they respond to price, promotions and weather. A store's number alone
    fixes these, so another `seed` gives other weeks of the same stores.
    """
    count, rows, first = whole(count, "count"), whole(rows, "rows"), whole(first, "first", 0)
    numbers = np.arange(first, first + count)
    traits = np.array([np.random.default_rng([n, 0]).standard_normal(2) for n in numbers.tolist()])
    size, trait = np.repeat(traits, rows, axis=0).T
    rng, n = np.random.default_rng([first, seed, 1]), count * rows
    price, temperature = rng.uniform(3, 7, n).round(2), rng.normal(15, 7, n).round(1)
    promotion = rng.choice(["none", "flyer", "display"], n, p=[0.5, 0.25, 0.25])
    lift = np.select([promotion == "flyer", promotion == "display"], [0.5, 1.0])
    sales = (
        (200 + 20 * size)
        - (12 + 8 * trait) * (price - 5)
        + (25 + 14 * trait) * lift
        + (0.5 - 1.2 * trait) * (temperature - 15)
        + rng.normal(0, 6, n)
    )
    return {
        "store": np.repeat([f"S{number:04d}" for number in numbers], rows),
        "price": price,
        "promotion": promotion,
        "temperature": temperature,
        "sales": sales.round(1),
    }


def weekly_stores(count: int, weeks: range, first: int = 1, seed: int = 0) -> dict[str, Any]:
    """Like `stores`, with a "date", for stores that sell from tens to tens of thousands a week.

    The effects, a yearly season, a drifting level and the noise all multiply a store's size.
    Week 1 starts on 1 January 2024. A store's week is the same whichever others are asked for.
    """
    parts, numbers = [], np.arange(_MOST_WEEKS)
    for number in range(first, first + count):
        table = stores(1, _MOST_WEEKS, first=number, seed=seed)
        size = 30 * 1000 ** np.random.default_rng([number, 3]).random()
        steps = np.random.default_rng([number, seed, 2]).normal(0, 0.08, _MOST_WEEKS)
        level = list(
            accumulate(steps, lambda last, step: 0.97 * last + (1 - 0.97**2) ** 0.5 * step)
        )
        season = 0.15 * np.sin(2 * np.pi * numbers / 52.18)
        # Sales in `stores` lie about 200, so this turns their effects and noise into shares.
        table["sales"] = (size * np.exp(table["sales"] / 200 - 1 + level + season)).round(1)
        table = {"store": table["store"], "date": np.datetime64("2024-01-01") + 7 * numbers} | table
        parts.append(
            {name: values[weeks.start - 1 : weeks.stop - 1] for name, values in table.items()}
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

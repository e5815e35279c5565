"""A made-up table of weekly sales, with many small groups."""

from typing import Any

import numpy as np

from lrl.core.arrays import whole


def stores(count: int = 200, rows: int = 12, *, first: int = 1, seed: int = 0) -> dict[str, Any]:
    """Return the columns of a table: `rows` weeks of each of `count` stores, from number `first`.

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

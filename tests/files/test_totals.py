"""Rows of totals are found by their sums, and rows that only lack features are not."""

import numpy as np
import pytest

from lrl.core.errors import InputError
from lrl.files import sources

SALES = np.random.default_rng(0).uniform(5, 30, (60, 9)).round(2)


def report(total, above=False, digits=2):
    lines = ["store,colour,price,sales"]
    for k, sales in enumerate(SALES):
        rows = [f"S{k},{'ab'[i % 2]},{i},{value}" for i, value in enumerate(sales)]
        summed = [f"{total.format(k=k)},{sales.sum():.{digits}f}"]
        lines += summed + rows if above else rows + summed
    # The grand total was deleted, and with it the last store's.
    return "\n".join(lines[: None if above else -1])


@pytest.mark.parametrize(
    "total",
    [
        "S{k} Total,,",
        "Total,,",
        "合計,,",
        "S{k},,",
        "S{k},Summe,",
        "S{k} Ergebnis,a,1",
        "Итого,a,36",
        "S{k},Summe,36",
    ],
)
def test_totals_below_their_rows_are_refused(load, total, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    for digits in (2, 0):
        with pytest.raises(InputError, match=r"row 11, column 'sales'.*looks like a total"):
            load(report(total, digits=digits))


def test_true_rows_with_holes_do_not_hide_the_totals(load):
    with pytest.raises(InputError, match=r"row 11, column 'sales'.*looks like a total"):
        load(report("合計,,").replace(",a,", ",,"))


def test_totals_at_the_end_are_refused_until_they_are_kept(load):
    rows = [f"S{k},{value},{value}\n" for k, sales in enumerate(SALES) for value in sales]
    grand = f"Gesamt,1,{SALES.sum()}\n"
    each = "".join(f"S{k},,{sales.sum()}\n" for k, sales in enumerate(SALES))
    for end in (grand, each, each + grand.replace(",1,", ",,")):
        content = "".join(["store,price,sales\n", *rows, end])
        with pytest.raises(InputError, match=r"row 542, .*looks like a total.*--keep-totals"):
            load(content)
        assert len(load(content, keep_totals=True)["sales"]) == 540 + end.count("\n")


def test_a_level_that_extends_another_is_no_total(load):
    plans = [("Basic", 10), ("Pro", 20), ("Pro Plus", 30)]
    rows = [f"S{k},{plan},{sales * k}\n" for k in range(1, 9) for plan, sales in plans]
    assert len(load("".join(["store,plan,sales\n", *rows]))["sales"]) == 24


def test_totals_above_their_rows_are_refused(load):
    with pytest.raises(InputError, match=r"row 2, column 'sales'.*looks like a total"):
        load(report("S{k},,", above=True))


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.6])
def test_small_counts_with_holes_are_no_totals(load, share):
    rng = np.random.default_rng(0)
    for rows in (12, 40, 1000):
        prices = np.where(rng.uniform(size=rows) < share, "", "1")
        counts = rng.poisson(1.5, rows)
        stores = np.resize(["S1", "S2", "S1", "Total Wine"], rows)
        lines = [f"{s},{p},{n}\n" for s, p, n in zip(stores, prices, counts, strict=True)]
        assert load("store,price,sales\n" + "".join(lines))["sales"] == counts.tolist()

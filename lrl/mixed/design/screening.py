"""Chooses a layout from the rows: which features vary by group, and how each is shrunk."""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, dense, is_sparse
from lrl.mixed.design.basis import choose_basis
from lrl.mixed.design.layout import CONSTANT, DESCRIPTORS, FEATURES, FEW_COLUMNS, LEVELS, Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask, Schema

# A category of more levels is shrunk like a factor.
MANY_LEVELS = 32
# Z is made dense, and a category of many levels may join it, within this many numbers.
AFFORDABLE = 2**25
# Encoded values that differ by less are the same.
_SAME = 1e-5


def lay_out(schema: Schema, design: Design, sample: Design) -> Layout:
    """Return the layout. By default all features vary but descriptors and large categories.

    A descriptor is a group-level feature: one that is constant within every group.
    """
    sources = schema.sources
    large = np.bincount(sources) > MANY_LEVELS
    blocks = np.where(_describes_groups(design, schema), DESCRIPTORS, FEATURES)
    blocks = np.where(large[sources], LEVELS - 1 + np.cumsum(large)[sources], blocks)
    varies = blocks == FEATURES if schema.asked is None else schema.asked.copy()
    varies &= ~(same_within_sets(design, schema) | schema.grouping)
    blocks[-1], varies[-1] = CONSTANT, True
    layout = Layout(np.flatnonzero(varies), blocks, True, choose_basis(schema, sample, varies))
    return with_varying(layout, varies, design)


def with_varying(layout: Layout, varies: Mask, design: Design) -> Layout:
    """Return the layout with these features in Z, which is dense if that is affordable."""
    q = int(varies.sum())
    small = q <= FEW_COLUMNS or (q <= DENSE_LIMIT and q * len(design.Y) <= AFFORDABLE)
    is_dense = small or not is_sparse(design.X)
    return attrs.evolve(layout, varying=np.flatnonzero(varies), is_dense=is_dense)


def _describes_groups(design: Design, schema: Schema) -> Mask:
    """Return whether each feature's column differs between groups, and within none."""
    if design.sizes.max() == 1 or len(design) == 1:
        return np.zeros(len(schema.sources), bool)
    steady = ~(changes_within_groups(design, schema) | schema.changing)
    X = design.X[:, np.flatnonzero(steady)]
    differs = dense(X.max(axis=0)) - dense(X.min(axis=0)) > _SAME
    counts = np.bincount(schema.sources[steady], differs, len(schema.sources))
    return counts[schema.sources] > 0


def same_within_sets(design: Design, schema: Schema) -> Mask:
    """Return whether each feature's column is constant within every choice set."""
    if design.copies.all():
        return np.zeros(len(schema.sources), bool)
    starts = np.append(np.flatnonzero(design.copies), len(design.Y))
    # A cell that is missing for one option, such as the price of buying nothing, sets it apart.
    plain = attrs.evolve(schema, missing_is_zero=False)
    return ~changes_within_groups(attrs.evolve(design, starts=starts), plain)


def changes_within_groups(design: Design, schema: Schema) -> Mask:
    """Return whether each feature's column has two values in some group, missing cells aside.

    Large categories are not looked at, and nor is a table too wide to make dense. They count as
    changing.
    """
    sources = schema.sources
    steady = np.bincount(sources) <= MANY_LEVELS
    steady[-1] = False
    if (width := int(steady[sources].sum())) > DENSE_LIMIT:
        return np.ones(len(sources), bool)
    for piece in design.pieces(len(design.Y) * width // 2**20):
        if not len(left := np.flatnonzero(steady[sources])):
            break
        X = dense(piece.X[:, left])
        if schema.missing_is_zero:
            firsts = np.flatnonzero(np.diff(sources[left], prepend=-1))
            present = np.logical_or.reduceat(X != 0, firsts, axis=1)
            X = np.where(np.repeat(present, np.diff(firsts, append=len(left)), axis=1), X, np.nan)
        spans = np.fmax.reduceat(X, piece.starts[:-1]) - np.fmin.reduceat(X, piece.starts[:-1])
        steady[sources[left[(spans > _SAME).any(axis=0)]]] = False
    return ~steady[sources]

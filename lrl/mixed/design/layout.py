"""Which encoded features have random slopes, and how the shared effects are shrunk."""

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.mixed.design.means import GroupMeans
from lrl.mixed.design.rows import Design, beside

# The blocks of shared coefficients, each with a prior variance of its own. Each category of many
# levels has one from LEVELS on, and the factors' blocks come after those.
CONSTANT, FEATURES, DESCRIPTORS, LEVELS = range(4)
# Up to this many sparse columns are as quick to handle when dense.
FEW_COLUMNS = 128
# Up to this many features, a direct solve is faster than conjugate gradients.
_ALL_EXACT = 256
# Features have a standard deviation of 1, so a basis entry or a value above this is large.
_MAGNIFIED = 4.0


@attrs.frozen(eq=False)
class Layout:
    """Which features vary by group, how their shared effects are shrunk, and in what basis.

    Attributes:
        varying: The features that make up Z. The last is the constant.
        blocks: For each feature, the block of shared coefficients whose prior variance it has.
        is_dense: Whether Z is dense.
        basis: A sparse d×d matrix that encoded rows are multiplied by, or None for the identity.
        means: The features whose mean in a group has an effect of its own, if any has.
    """

    varying: Indices
    blocks: Indices
    is_dense: bool
    basis: Matrix | None = None
    means: GroupMeans | None = None

    @property
    def d(self) -> int:
        return len(self.blocks)

    @property
    def width(self) -> int:
        """The number of shared coefficients before the levels': the features', then the means'."""
        return self.d + (len(self.means.features) if self.means else 0)

    @property
    def is_shared(self) -> NDArray[np.bool_]:
        """Whether each feature has one effect for all groups."""
        shared = np.ones(self.d, bool)
        shared[self.varying] = False
        return shared

    @property
    def exact(self) -> Indices:
        """The features whose block of the normal equations is formed and inverted."""
        chosen = ~self.is_shared | (self.blocks < LEVELS) | (self.d <= _ALL_EXACT)
        features = np.flatnonzero(chosen) if chosen.sum() <= DENSE_LIMIT else self.varying
        return np.append(features, np.arange(self.d, self.width))

    @property
    def levels(self) -> Indices:
        """The features that are levels of a large category, and so are shrunk like a factor's."""
        return np.flatnonzero(self.is_shared & (self.blocks >= LEVELS))

    def has_shared(self, design: Design) -> bool:
        """Whether the model has any part beside the task term."""
        return len(self.varying) < self.width or design.codes.shape[1] > 0

    def zero_mean(self, n_responses: int) -> Array:
        """Return zeros shaped like a prior's mean: a row a response, or a vector for one."""
        return np.zeros(len(self.varying) if n_responses == 1 else (n_responses, len(self.varying)))

    def only_intercept(self) -> "Layout":
        return attrs.evolve(self, varying=self.varying[-1:], is_dense=True)

    def with_season(self, varies: NDArray[np.bool_]) -> "Layout":
        """Return the layout with further features before the constant, of which these vary."""
        d, count = self.d, len(varies)
        basis: Matrix | None = self.basis
        varying = np.r_[self.varying[:-1], d - 1 + np.flatnonzero(varies), d - 1 + count]
        if basis is not None:
            order = np.r_[: d - 1, d : d + count, d - 1]
            basis = sparse.block_diag([basis, sparse.eye_array(count)], "csr")
            basis = basis[order][:, order]
        return Layout(varying, np.insert(self.blocks, [-1] * count, FEATURES), True, basis)

    def rebased(self, X: Matrix) -> Matrix:
        """Return encoded rows in the model's basis.

        The basis may magnify the difference of two nearly collinear columns. If one of them is
        missing, and so encoded as 0, that difference would be huge, so it is set to 0 too.
        """
        if self.basis is None:
            return X
        rebased = X @ self.basis if is_sparse(X) else np.ascontiguousarray(X @ self.basis)
        inputs, outputs = (np.unique(v) for v in (abs(self.basis) > _MAGNIFIED).nonzero())
        magnifies = dense(abs(self.basis[inputs][:, outputs])) > _MAGNIFIED
        differences = dense(rebased[:, outputs])
        wild = ((dense(X[:, inputs]) == 0) @ magnifies) & (np.abs(differences) > _MAGNIFIED)
        rows, columns = wild.nonzero()
        if len(rows):
            rebased[rows, outputs[columns]] = 0.0
        return rebased

    def Z(self, X: Matrix) -> Matrix:
        """Return the varying features of rows that are in the model's basis."""
        if len(self.varying) < X.shape[1]:
            X = X[:, self.varying] if is_sparse(X) else X.take(self.varying, axis=1)
        return dense(X) if self.is_dense and is_sparse(X) else X

    def arranged(self, design: Design) -> Design:
        """Return a design that is already in the model's basis, with this layout's Z."""
        Z = self.Z(design.X)
        if Z is design.X is design.Z:
            return design
        return attrs.evolve(design, X=Z if len(self.varying) == self.d else design.X, Z=Z)

    def with_means(self, design: Design) -> Design:
        """Return a design that is in the model's basis, with its groups' means after X."""
        if not self.means:
            return design
        return attrs.evolve(design, X=beside(design.X, self.means.of(design)[design.owners]))

    def apply(self, design: Design) -> Design:
        """Return a design of encoded rows in the model's basis, with this layout's Z."""
        return self.arranged(
            design if self.basis is None else attrs.evolve(design, X=self.rebased(design.X))
        )

    @property
    def embedding(self) -> Matrix:
        """The sparse matrix that turns coefficients of Z into those of the encoded features."""
        basis = sparse.eye_array(self.d, format="csr") if self.basis is None else self.basis
        return basis[:, self.varying]

    def encoded(self, shared: Array, own: Array) -> Array:
        """Return responses×d coefficients of the encoded features, from the shared ones and Z's."""
        total = shared[:, : self.d].copy()
        total[:, self.varying] += own
        return total if self.basis is None else total @ self.basis.T

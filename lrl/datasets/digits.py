"""The handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI, 1998)."""

import numpy as np

from lrl.core.arrays import Array, Indices


def digits() -> tuple[Array, Indices]:
    """Return 1,797 images of 8×8 pixels, as rows of unit length, and their digits."""
    from sklearn.datasets import load_digits

    X, labels = load_digits(return_X_y=True)
    return X / np.linalg.norm(X, axis=1, keepdims=True), labels

"""Compiled linear algebra on many small matrices. Task t has rows starts[t] to starts[t + 1]."""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import copy, dot, kernel, tight


@tight
def _whiten(G: Array, N: Array) -> float:
    """Fill the zeros of N with the inverse of I + G's Cholesky factor, and return log det(I + G).

    Each row of N follows from those above it. Taking four of them at once halves the time.
    """
    log_det = 0.0
    for i in range(len(G)):
        g, new, pivot = G[i], N[i], 1.0 + G[i, i]
        for r in range(0, i - 3, 4):
            u0, u1, u2, u3 = N[r], N[r + 1], N[r + 2], N[r + 3]
            a0 = a1 = a2 = a3 = 0.0
            for j in range(r + 4):
                a0, a1 = a0 + u0[j] * g[j], a1 + u1[j] * g[j]
                a2, a3 = a2 + u2[j] * g[j], a3 + u3[j] * g[j]
            pivot -= a0 * a0 + a1 * a1 + a2 * a2 + a3 * a3
            for j in range(r + 4):
                new[j] -= a0 * u0[j] + a1 * u1[j] + a2 * u2[j] + a3 * u3[j]
        for r in range(i - i % 4, i):
            a0 = 0.0
            for j in range(r + 1):
                a0 += N[r, j] * g[j]
            pivot -= a0 * a0
            for j in range(r + 1):
                new[j] -= a0 * N[r, j]
        # The true pivot is at least 1, and anything below the last term is rounding error.
        pivot = max(pivot, 1.0, 1e-13 * g[i])
        new[i], scale = 1.0, 1 / np.sqrt(pivot)
        for j in range(i + 1):
            new[j] *= scale
        log_det += np.log(pivot)
    return log_det


@kernel
def factor_inverses(Phi: Array, starts: Indices, places: Indices) -> tuple[Array, float]:
    """Return each task's N, flat from places[t], and the sum of log det(I + ΦΦᵀ).

    Where N is square, (I + ΦΦᵀ)⁻¹ is NᵀN. Where it has a row for each column of Φ, it is I − NᵀN.
    """
    flat, log_det = np.zeros(places[-1]), 0.0
    for t in range(len(starts) - 1):
        own = Phi[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        if len(N) == len(own):
            log_det += _whiten(np.dot(own, own.T), N)
        else:
            inverse = np.zeros((len(N), len(N)))
            log_det += _whiten(np.dot(own.T, own), inverse)
            np.dot(inverse, own.T, N)
    return flat, log_det


@kernel
def times_inverses(flat: Array, starts: Indices, places: Indices, M: Array) -> Array:
    """Return (I + ΦΦᵀ)⁻¹M in each task, from what `factor_inverses` returned."""
    out = np.zeros_like(M)
    for t in range(len(starts) - 1):
        own, result = M[starts[t] : starts[t + 1]], out[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        if N.size > 64 and M.shape[1] > 1:
            np.dot(N.T, np.dot(N, own), result)
        else:
            _add_projection(N, own, result)
        if len(N) < len(own):
            for i in range(len(own)):
                for j in range(M.shape[1]):
                    result[i, j] = own[i, j] - result[i, j]
    return out


@kernel
def inverse_diagonals(flat: Array, starts: Indices, places: Indices) -> Array:
    """Return the diagonal of each task's (I + ΦΦᵀ)⁻¹."""
    out = np.zeros(starts[-1])
    for t in range(len(starts) - 1):
        own = out[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        for k in range(len(N)):
            for i in range(len(own)):
                own[i] += N[k, i] ** 2
        if len(N) < len(own):
            for i in range(len(own)):
                own[i] = 1 - own[i]
    return out


@kernel
def split_inverses(flat: Array, starts: Indices, places: Indices, M: Array, V: Array) -> None:
    """Overwrite M and V so that MᵀM − VᵀV is the sum of the tasks' old Mᵀ(I + ΦΦᵀ)⁻¹M.

    V has a row for each row of the N that are not square.
    """
    filled = 0
    for t in range(len(starts) - 1):
        own = M[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        if len(N) < len(own):
            np.dot(N, own, V[filled : filled + len(N)])
            filled += len(N)
        else:
            copy(np.dot(N, own).ravel(), own.ravel())


@tight
def _add_projection(N: Array, M: Array, out: Array) -> None:
    """Add NᵀNM to `out`. For small N this takes less time than a call into BLAS."""
    for j in range(M.shape[1]):
        for k in range(len(N)):
            total = 0.0
            for i in range(len(M)):
                total += N[k, i] * M[i, j]
            for i in range(len(M)):
                out[i, j] += total * N[k, i]


@kernel
def weighted_sums(weights: Array, Z: Array, starts: Indices) -> Array:
    """Return each task's Zᵀ·weights, where the weights are for several copies of Z's rows."""
    out = np.zeros((len(starts) - 1, Z.shape[1]))
    for t in range(len(out)):
        own, first = out[t], starts[t] - starts[t] % len(Z)
        for i in range(starts[t], starts[t + 1]):
            row, weight = Z[i - first], weights[i]
            for j in range(len(own)):
                own[j] += weight * row[j]
    return out


@kernel
def sampled_products(
    S: tuple[Array, Indices, Indices], A: tuple[Indices, Indices, Array], scales: Array, width: int
) -> Array:
    """Return the entries of S·diag(scales)·A at the places where the CSR matrix A has one.

    S is what `factor_inverses` returned, for several copies of A's rows. So is the result.
    """
    (flat, starts, places), (ends, columns, data) = S, A
    n = len(ends) - 1
    out, sums = np.zeros((starts[-1] // n, len(data))), np.zeros(width)
    for t in range(len(starts) - 1):
        first, m, own = starts[t] % n, starts[t + 1] - starts[t], out[starts[t] // n]
        N, scale = flat[places[t] : places[t + 1]].reshape((-1, m)), scales[starts[t] :]
        for row in N:
            for i in range(m):
                for k in range(ends[first + i], ends[first + i + 1]):
                    sums[columns[k]] += row[i] * scale[i] * data[k]
            for i in range(m):
                for k in range(ends[first + i], ends[first + i + 1]):
                    own[k] += row[i] * sums[columns[k]]
            for k in range(ends[first], ends[first + m]):
                sums[columns[k]] = 0.0
        for i in range(m if len(N) < m else 0):
            for k in range(ends[first + i], ends[first + i + 1]):
                own[k] = scale[i] * data[k] - own[k]
    return out


@kernel
def posteriors(
    Phi: Array, targets: Array, own: Indices, Z: Array, asked: Indices
) -> tuple[Array, Array]:
    """Return each task's VΦᵀ·targets, and zᵀVz for each row z of Z, where V = (I + ΦᵀΦ)⁻¹.

    `own` and `asked` say where each task starts in Φ and in Z. A task is solved through the smaller
    of its two Gram matrices.
    """
    means, variances = np.zeros((len(own) - 1, Phi.shape[1])), np.zeros(len(Z))
    for t in range(len(own) - 1):
        rows, r, z = Phi[own[t] : own[t + 1]], targets[own[t] : own[t + 1]], Z[asked[t] :]
        is_tall, count = len(rows) >= rows.shape[1], asked[t + 1] - asked[t]
        G = np.dot(rows.T, rows) if is_tall else np.dot(rows, rows.T)
        N = np.zeros_like(G)
        _whiten(G, N)
        solved = np.dot(np.dot(N, np.dot(r, rows) if is_tall else r), N)
        copy(solved if is_tall else np.dot(solved, rows), means[t])
        if count:
            seen = np.dot(z[:count], (N if is_tall else np.dot(N, rows)).T)
            for i in range(count):
                size = dot(seen[i], seen[i])
                variances[asked[t] + i] = size if is_tall else max(dot(z[i], z[i]) - size, 0.0)
    return means, variances


@kernel
def triangulate(R: Array, starts: Indices) -> None:
    """Reflect the rows of each task that has fewer than columns into a factor of their Gram matrix.

    The factor is triangular, and depends on that matrix alone. Its first pivot is the column before
    the last.
    """
    d, reflector, shares = R.shape[1], np.empty(R.shape[1]), np.empty(R.shape[1])
    for t in range(len(starts) - 1):
        first, end = starts[t], starts[t + 1]
        for place in range(d if end - first < d else 0):
            j, size = d - 2 if place == 0 else place - (place < d - 1), 0.0
            if end - first < 2:
                break
            for i in range(first, end):
                reflector[i - first], size = R[i, j], size + R[i, j] ** 2
            if size < 1e-18:
                continue
            size = np.sqrt(size) if R[first, j] > 0 else -np.sqrt(size)
            reflector[0] += size
            _reflect(R[first:end], reflector, 1 / (size * reflector[0]), shares)
            R[first + 1 : end, j] = 0.0
            first += 1


@tight
def _reflect(rows: Array, reflector: Array, scale: float, shares: Array) -> None:
    for k in range(len(shares)):
        shares[k] = 0.0
    for i in range(len(rows)):
        row, entry = rows[i], scale * reflector[i]
        for k in range(len(shares)):
            shares[k] += entry * row[k]
    for i in range(len(rows)):
        row, entry = rows[i], reflector[i]
        for k in range(len(shares)):
            row[k] = entry * shares[k] - row[k]


@kernel
def leverages(
    Phi: Array, own: Indices, Z: Array, asked: Indices, R: Array, left: Array
) -> tuple[Array, Array, Array]:
    """Return zᵀ(I + ΦᵀΦ)⁻¹z and kᵀk for each row z of Z, and each task's tr H and tr H(I − H).

    H is the hat matrix, and k = (I + ΦΦᵀ)⁻¹Φz holds the weights of the task's rows in z's score.
    `own` and `asked` say where each task starts in Φ and in Z. Rᵀk is subtracted from `left`.
    """
    variances, from_noise, traces = np.zeros(len(Z)), np.zeros(len(Z)), np.zeros((len(own) - 1, 2))
    for i in range(len(Z)):
        variances[i] = dot(Z[i], Z[i])
    for t in range(len(own) - 1):
        rows, first = Phi[own[t] : own[t + 1]], asked[t]
        if len(rows) and asked[t + 1] > first:
            N = np.zeros((len(rows), len(rows)))
            _whiten(np.dot(rows, rows.T), N)
            S, trace = np.dot(N.T, N).ravel(), dot(N.ravel(), N.ravel())
            traces[t, 0], traces[t, 1] = len(N) - trace, trace - dot(S, S)
            seen = np.dot(np.dot(Z[first : asked[t + 1]], rows.T), N.T)
            weights = np.dot(seen, N)
            for i in range(len(seen)):
                variances[first + i] = max(variances[first + i] - dot(seen[i], seen[i]), 0.0)
                from_noise[first + i] = dot(weights[i], weights[i])
            if R.shape[1]:
                explained = np.dot(weights, R[own[t] : own[t + 1]])
                for i in range(len(seen)):
                    for j in range(R.shape[1]):
                        left[first + i, j] -= explained[i, j]
    return variances, from_noise, traces

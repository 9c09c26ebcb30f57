"""Gaussian posteriors of many factor rows at once.

Rows lie along the last axis, so that neighbouring SIMD lanes or GPU threads read neighbouring
addresses. A symmetric matrix is its packed lower triangle: (i, j) at i (i + 1) / 2 + j.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, splat, store, store_first, where
from gpunoise.backend.simd_math import log
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "row_posteriors.cu"
THREADS = 256
# The largest rank whose matrix fits one thread's registers, by element size.
THREAD_RANKS = {4: 12, 8: 8}
WARP_RANK, TILED_RANK = 32, 128


class RowPosteriors(NamedTuple):
    """Posteriors of `rows` vectors of length `rank` in each of `groups` groups."""

    mean: Array
    """(groups, rank, rows)"""
    moments: Array
    """(groups, 2, packed, rows): the second moment μμᵀ + Σ, then the covariance Σ."""
    log_determinant: Array
    """(groups, rows): ln |Σ|"""
    failed: Array
    """(groups, rows): True where the precision is not positive definite. Such rows are zero."""

    @property
    def second_moment(self) -> Array:
        return self.moments[:, 0]

    @property
    def covariance(self) -> Array:
        return self.moments[:, 1]


def packed_size(rank: int) -> int:
    """The number of entries in a packed triangle."""
    return rank * (rank + 1) // 2


def packed_products(basis: HostArray) -> tuple[HostArray, HostArray]:
    """Two (bands, packed) matrices of a (bands, rank) `basis`.

    The first takes the bands' weights to a precision, and the second a covariance to variances.
    """
    first, second = np.tril_indices(basis.shape[1])
    products = basis[:, first] * basis[:, second]
    return products, products * np.where(first == second, 1, 2)


def row_posteriors(precision: Array, information: Array, prior: Array) -> RowPosteriors:
    """Σ = (precision + diag(prior))⁻¹ and μ = Σ · information, for every row.

    `precision` is (groups, packed, rows), `information` (groups, rank, rows) and `prior`
    (groups, rank), all float32 or all float64.
    """
    xp, dtype = namespace(information), information.dtype
    groups, rank, rows = information.shape
    packed = packed_size(rank)
    if precision.shape != (groups, packed, rows) or prior.shape != (groups, rank):
        raise ValueError(
            f"Shapes {precision.shape}, {information.shape} and {prior.shape} do not match "
            "(groups, packed, rows), (groups, rank, rows) and (groups, rank)."
        )
    inputs = [xp.ascontiguousarray(part, dtype=dtype) for part in (precision, information, prior)]
    result = RowPosteriors(
        xp.empty((groups, rank, rows), dtype),
        xp.empty((groups, 2, packed, rows), dtype),
        xp.empty((groups, rows), dtype),
        xp.empty((groups, rows), np.bool_),
    )
    if result.mean.size:
        (_run_on_gpu if on_gpu(information) else _run_on_cpu)(inputs, result)
    return result


def kernel_name(dtype: np.dtype[Any], rank: int) -> str:
    """The CUDA kernel for `rank`: a thread, part of a warp or a block owns each row."""
    if rank <= THREAD_RANKS[dtype.itemsize]:
        return cuda.instance_name("posterior_per_thread", dtype, rank)
    if rank <= WARP_RANK:
        return cuda.instance_name("posterior_per_warp", dtype, rank)
    if rank <= TILED_RANK:
        return cuda.instance_name("posterior_in_tiles", dtype, 2 * -(-rank // 32))
    return cuda.instance_name("posterior_per_block", dtype)


def _run_on_gpu(inputs: list[Array], result: RowPosteriors) -> None:
    xp, dtype = namespace(result.mean), result.mean.dtype
    groups, rank, rows = result.mean.shape
    count = groups * rows
    arguments = [*inputs, *result, np.int64(rows), np.int64(count)]
    threads, shared_bytes = THREADS, 0
    if rank <= THREAD_RANKS[dtype.itemsize]:
        blocks = -(-count // THREADS)
    elif rank <= WARP_RANK:
        rows_per_block = THREADS // (16 if rank <= 16 else 32)
        blocks = -(-count // rows_per_block)
    elif rank <= TILED_RANK:
        blocks, arguments = count, [*arguments, np.int32(rank)]
    else:
        threads = 1024
        resident = cuda.device_attribute(xp, "MaxThreadsPerMultiProcessor") // threads
        blocks = min(count, resident * cuda.device_attribute(xp, "MultiProcessorCount"))
        # The information vector is swept with the matrix, as its last row.
        entries, shared_bytes = packed_size(rank + 1), (rank + 1) * dtype.itemsize
        spills = shared_bytes + entries * dtype.itemsize > cuda.shared_bytes_limit(xp)
        shared_bytes += 0 if spills else entries * dtype.itemsize
        arguments += [np.int32(rank), np.bool_(spills), xp.empty((blocks * spills, entries), dtype)]
    cuda.launch(
        xp,
        KERNEL_FILE,
        kernel_name(dtype, rank),
        blocks=blocks,
        threads=threads,
        arguments=arguments,
        shared_bytes=shared_bytes,
    )


def _run_on_cpu(inputs: list[Array], result: RowPosteriors) -> None:
    dtype = result.mean.dtype
    groups, rank, rows = result.mean.shape
    lanes = simd.LANE_BYTES // dtype.itemsize

    def solve(start: int, stop: int) -> None:
        work = simd.aligned_zeros((2 * packed_size(rank) + 2 * rank) * lanes, dtype)
        _solve_vectors(*inputs, *result, work, start, stop)

    map_ranges(solve, groups * -(-rows // lanes), grain=(1 << 21) // (rank + 4) ** 3)


@simd.inlined
def _dot(work: Any, left: int, right: int, length: int) -> Any:
    """Σ work[left + k] · work[right + k] over `length` vectors."""
    lanes = simd.lane_count(work)
    even = odd = splat(work, 0.0)
    for _ in range(length >> 1):
        even += load(work, left) * load(work, right)
        odd += load(work, left + lanes) * load(work, right + lanes)
        left += 2 * lanes
        right += 2 * lanes
    if length & 1:
        even += load(work, left) * load(work, right)
    return even + odd


@simd.kernel
def _solve_vectors(
    precision: Any,
    information: Any,
    prior: Any,
    mean: Any,
    moments: Any,
    log_determinant: Any,
    failed: Any,
    work: Any,
    start: int,
    stop: int,
) -> None:
    """Solve one row per lane. `work` holds L by rows, L⁻¹ by columns, L⁻¹b and the mean."""
    lanes = simd.lane_count(work)
    _, rank, rows = information.shape
    packed = precision.shape[1]
    vectors_per_group = (rows + lanes - 1) // lanes
    inverse = packed * lanes
    forward = 2 * inverse
    solution = forward + rank * lanes
    for vector in range(start, stop):
        group = vector // vectors_per_group
        row = (vector - group * vectors_per_group) * lanes
        count = min(lanes, rows - row)
        matrix_at = group * packed * rows + row
        vector_at = group * rank * rows + row
        for entry in range(packed):
            value = load_first(precision, matrix_at + entry * rows, count, 0.0)
            store(work, entry * lanes, value)

        # Cholesky by columns, whose entries are independent. The diagonal keeps 1 / L[j, j].
        log_pivots = splat(work, 0.0)
        valid = log_pivots == 0.0
        row_j = 0
        for j in range(rank):
            pivot = load(work, row_j + j * lanes) + prior[group, j] - _dot(work, row_j, row_j, j)
            valid = valid & (pivot > 0.0) & (pivot < np.inf)
            log_pivots += log(pivot)
            scale = 1.0 / simd.sqrt(pivot)
            store(work, row_j + j * lanes, scale)
            value = load_first(information, vector_at + j * rows, count, 0.0)
            store(work, forward + j * lanes, (value - _dot(work, row_j, forward, j)) * scale)
            row_i = row_j
            for i in range(j + 1, rank):
                row_i += i * lanes
                value = load(work, row_i + j * lanes) - _dot(work, row_i, row_j, j)
                store(work, row_i + j * lanes, value * scale)
            row_j += (j + 1) * lanes

        # L⁻¹[i, j] lies at column_j + i * lanes.
        row_i = 0
        for i in range(rank):
            scale = load(work, row_i + i * lanes)
            column_j = inverse
            for j in range(i):
                value = _dot(work, row_i + j * lanes, column_j + j * lanes, i - j)
                store(work, column_j + i * lanes, (0.0 - scale) * value)
                column_j += (rank - j - 1) * lanes
            store(work, column_j + i * lanes, scale)
            row_i += (i + 1) * lanes

        moment_at = 2 * group * packed * rows + row
        column_i = inverse
        for i in range(rank):
            tail = i * lanes
            mean_i = where(valid, _dot(work, column_i + tail, forward + tail, rank - i), 0.0)
            store(work, solution + tail, mean_i)
            store_first(mean, vector_at + i * rows, count, mean_i)
            column_j = inverse
            for j in range(i + 1):
                value = where(valid, _dot(work, column_i + tail, column_j + tail, rank - i), 0.0)
                store_first(moments, moment_at + packed * rows, count, value)
                value += mean_i * load(work, solution + j * lanes)
                store_first(moments, moment_at, count, value)
                moment_at += rows
                column_j += (rank - j - 1) * lanes
            column_i += (rank - i - 1) * lanes
        store_first(log_determinant, group * rows + row, count, where(valid, 0.0 - log_pivots, 0.0))
        valid_bits = simd.mask_bits(valid)
        for lane in range(count):
            failed[group, row + lane] = (valid_bits >> lane) & 1 == 0

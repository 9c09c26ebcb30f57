// Gaussian posteriors of many rows: covariance = (precision + diag(prior))^-1, mean = covariance
// times information, the second moment, and ln |covariance|.
//
// Layout: rows run along the last axis, and a symmetric matrix is its packed lower triangle.
//   precision (groups, packed, rows)     information, mean (groups, R, rows)
//   moments (groups, 2, packed, rows)    log_determinant, failed (groups, rows)
//   prior (groups, R)
//
// All kernels use the symmetric sweep: Cholesky's elimination, applied above the pivot as
// well as below it. Its pivots are the squares of the Cholesky diagonal, so they give the
// determinant and the test of definiteness, and after R steps the matrix holds minus its inverse.
// That is the work of factorising and inverting, in one uniform loop with no triangular solve.
//
//   posterior_per_thread   a thread owns a row, with its matrix in registers
//   posterior_per_warp     16 or 32 lanes own a row, each lane one line of its matrix
//   posterior_in_tiles     a block owns a row, with its matrix spread over the threads' registers
//   posterior_per_block    a block owns a row at a time, in shared memory if the matrix fits

__host__ __device__ constexpr int packed_at(int i, int j) {
    return i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i;
}

// Where one row's values start in each array. Consecutive values are `rows` apart.
struct Place {
    long long group, matrix, vector, moments;

    __device__ Place(long long index, long long rows, int rank) {
        group = index / rows;
        const long long row = index - group * rows, packed = packed_at(rank, 0);
        matrix = group * packed * rows + row;
        vector = group * rank * rows + row;
        moments = 2 * group * packed * rows + row;
    }
};

// False for zero, negative, infinite and NaN pivots.
template <typename T> __device__ inline bool is_sound(T pivot) {
    return pivot > T(0) && pivot - pivot == T(0);
}

template <typename T, int R>
__global__ void __launch_bounds__(256)
posterior_per_thread(const T* __restrict__ precision, const T* __restrict__ information,
                     const T* __restrict__ prior, T* __restrict__ mean, T* __restrict__ moments,
                     T* __restrict__ log_determinant, bool* __restrict__ failed, long long rows,
                     long long count) {
    constexpr int PACKED = packed_at(R, 0);
    const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const Place at(index, rows, R);

    T a[PACKED], b[R];
#pragma unroll
    for (int e = 0; e < PACKED; ++e) a[e] = precision[at.matrix + e * rows];
#pragma unroll
    for (int i = 0; i < R; ++i) {
        a[packed_at(i, i)] += prior[at.group * R + i];
        b[i] = information[at.vector + i * rows];
    }

    T log_pivots = T(0);
    bool sound = true;
#pragma unroll
    for (int j = 0; j < R; ++j) {
        const T pivot = a[packed_at(j, j)], reciprocal = T(1) / pivot;
        sound = sound && is_sound(pivot);
        log_pivots += log(pivot);
#pragma unroll
        for (int i = 0; i < R; ++i) {
            if (i == j) continue;
            const T ratio = a[packed_at(i, j)] * reciprocal;
#pragma unroll
            for (int k = 0; k < R; ++k)
                if (k <= i && k != j) a[packed_at(i, k)] -= ratio * a[packed_at(k, j)];
            b[i] -= ratio * b[j];
        }
#pragma unroll
        for (int i = 0; i < R; ++i) a[packed_at(i, j)] *= reciprocal;
        a[packed_at(j, j)] = -reciprocal;
        b[j] *= reciprocal;
    }

#pragma unroll
    for (int i = 0; i < R; ++i) {
        mean[at.vector + i * rows] = b[i] = sound ? b[i] : T(0);
#pragma unroll
        for (int k = 0; k < R; ++k) {
            if (k > i) continue;
            const T covariance = sound ? -a[packed_at(i, k)] : T(0);
            moments[at.moments + packed_at(i, k) * rows] = covariance + b[i] * b[k];
            moments[at.moments + (PACKED + packed_at(i, k)) * rows] = covariance;
        }
    }
    log_determinant[index] = sound ? -log_pivots : T(0);
    failed[index] = !sound;
}

template <typename T, int R>
__global__ void __launch_bounds__(256)
posterior_per_warp(const T* __restrict__ precision, const T* __restrict__ information,
                   const T* __restrict__ prior, T* __restrict__ mean, T* __restrict__ moments,
                   T* __restrict__ log_determinant, bool* __restrict__ failed, long long rows,
                   long long count) {
    constexpr int PACKED = packed_at(R, 0), TEAM = R <= 16 ? 16 : 32, TEAMS = 256 / TEAM;
    // Global memory is read and written across the block's rows, through this stage. Its pitch
    // puts the rows that one warp copies together in different banks.
    constexpr int PITCH = (PACKED + R + 31) / 32 * 32 + 32 / TEAMS;
    __shared__ T stage[TEAMS][PITCH];
    __shared__ __align__(16) T columns[2][TEAMS][TEAM + 4];

    const int copied = threadIdx.x % TEAMS, copier = threadIdx.x / TEAMS;
    const int team = threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
    const long long first = (long long)blockIdx.x * TEAMS;
    // Spare teams and lanes repeat the last row or line, so that all reach every barrier.
    const Place at(first + copied < count ? first + copied : count - 1, rows, R);
    const long long index = first + team < count ? first + team : count - 1;
    const int line = lane < R ? lane : R - 1;

    for (int e = copier; e < PACKED; e += TEAM) stage[copied][e] = precision[at.matrix + e * rows];
    if (copier < R) stage[copied][PACKED + copier] = information[at.vector + copier * rows];
    __syncthreads();

    T a[R], b = stage[team][PACKED + line];
    const T ridge = prior[index / rows * R + line];
#pragma unroll
    for (int k = 0; k < R; ++k) a[k] = stage[team][packed_at(line, k)] + (k == line ? ridge : T(0));

    T own_pivot = T(1);
    bool sound = true;
#pragma unroll
    for (int j = 0; j < R; ++j) {
        // Alternating between two buffers needs one barrier a step instead of two.
        T* column = columns[j % 2][team];
        column[lane] = a[j];
        if (lane == j) column[TEAM] = b;
        __syncwarp();
        const T pivot = column[j], reciprocal = T(1) / pivot;
        sound = sound && is_sound(pivot);
        const bool leads = line == j;
        own_pivot = leads ? pivot : own_pivot;
        const T ratio = leads ? -reciprocal : a[j] * reciprocal;
#pragma unroll
        for (int k = 0; k < R; ++k) a[k] = (leads ? T(0) : a[k]) - ratio * column[k];
        b = (leads ? T(0) : b) - ratio * column[TEAM];
        a[j] = ratio;
    }

    T log_pivots = lane < R ? log(own_pivot) : T(0);
#pragma unroll
    for (int distance = TEAM / 2; distance > 0; distance /= 2)
        log_pivots += __shfl_xor_sync(0xffffffffu, log_pivots, distance);
    if (lane == 0 && first + team < count) {
        log_determinant[index] = sound ? -log_pivots : T(0);
        failed[index] = !sound;
    }
    if (lane < R) {
#pragma unroll
        for (int k = 0; k < R; ++k)
            if (k <= lane) stage[team][packed_at(lane, k)] = sound ? -a[k] : T(0);
        stage[team][PACKED + lane] = sound ? b : T(0);
    }
    __syncthreads();

    if (first + copied >= count) return;
    const T* solved = stage[copied];
    if (copier < R) mean[at.vector + copier * rows] = solved[PACKED + copier];
    for (int e = copier, i = 0, k = copier; e < PACKED; e += TEAM, k += TEAM) {
        while (k > i) k -= ++i;
        moments[at.moments + e * rows] = solved[e] + solved[PACKED + i] * solved[PACKED + k];
        moments[at.moments + (PACKED + e) * rows] = solved[e];
    }
}

// For ranks up to 16 TILES. The matrix is cut into tiles of 16x16, and each of the 16x16 threads
// holds one value of every tile on or below the diagonal, so only the pivot's column is shared.
template <typename T, int TILES>
__global__ void __launch_bounds__(256, 1)
posterior_in_tiles(const T* __restrict__ precision, const T* __restrict__ information,
                   const T* __restrict__ prior, T* __restrict__ mean, T* __restrict__ moments,
                   T* __restrict__ log_determinant, bool* __restrict__ failed, long long rows,
                   long long, int rank) {
    constexpr int SIZE = 16 * TILES;
    __shared__ T columns[2][SIZE + 1], pivots[SIZE];
    const int down = threadIdx.x / 16, across = threadIdx.x % 16, packed = packed_at(rank, 0);
    const Place at(blockIdx.x, rows, rank);

    T a[packed_at(TILES, 0)], b[TILES];
#pragma unroll
    for (int p = 0; p < TILES; ++p) {
        const int i = 16 * p + down;
        b[p] = i < rank ? information[at.vector + i * rows] : T(0);
#pragma unroll
        for (int q = 0; q < TILES; ++q) {
            if (q > p) continue;
            const int k = 16 * q + across;
            const T value = i < rank && k < rank ? precision[at.matrix + packed_at(i, k) * rows] : T(0);
            a[packed_at(p, q)] = value + (i == k && i < rank ? prior[at.group * rank + i] : T(0));
        }
    }

    bool sound = true;
#pragma unroll
    for (int t = 0; t < TILES; ++t) {
#pragma unroll 1
        for (int j = 0; j < 16 && 16 * t + j < rank; ++j) {
            // Alternating between two buffers needs one barrier a step instead of two.
            T* column = columns[j % 2];
#pragma unroll
            for (int p = 0; p < TILES; ++p) {
                if (p >= t && across == j) column[16 * p + down] = a[packed_at(p, t)];
                if (p < t && down == j) column[16 * p + across] = a[packed_at(t, p)];
            }
            if (down == j && across == 0) column[SIZE] = b[t];
            __syncthreads();
            const T pivot = column[16 * t + j], reciprocal = T(1) / pivot;
            sound = sound && is_sound(pivot);
            if (threadIdx.x == 0) pivots[16 * t + j] = pivot;
#pragma unroll
            for (int p = 0; p < TILES; ++p) {
                const bool leads = p == t && down == j;
                const T ratio = leads ? -reciprocal : column[16 * p + down] * reciprocal;
                b[p] = (leads ? T(0) : b[p]) - ratio * column[SIZE];
#pragma unroll
                for (int q = 0; q < TILES; ++q) {
                    if (q > p) continue;
                    T& value = a[packed_at(p, q)];
                    const T swept = (leads ? T(0) : value) - ratio * column[16 * q + across];
                    value = q == t && across == j ? ratio : swept;
                }
            }
        }
    }

    __syncthreads();
    T* solution = columns[0];
#pragma unroll
    for (int p = 0; p < TILES; ++p)
        if (across == 0) solution[16 * p + down] = sound ? b[p] : T(0);
    if (threadIdx.x < rank) pivots[threadIdx.x] = log(pivots[threadIdx.x]);
    __syncthreads();
    if (threadIdx.x < rank) mean[at.vector + threadIdx.x * rows] = solution[threadIdx.x];
#pragma unroll
    for (int p = 0; p < TILES; ++p) {
#pragma unroll
        for (int q = 0; q < TILES; ++q) {
            const int i = 16 * p + down, k = 16 * q + across;
            if (q > p || k > i || i >= rank) continue;
            const T covariance = sound ? -a[packed_at(p, q)] : T(0);
            moments[at.moments + packed_at(i, k) * rows] = covariance + solution[i] * solution[k];
            moments[at.moments + (packed + packed_at(i, k)) * rows] = covariance;
        }
    }
    if (threadIdx.x) return;
    T log_pivots = T(0);
    for (int j = 0; j < rank; ++j) log_pivots += pivots[j];
    log_determinant[blockIdx.x] = sound ? -log_pivots : T(0);
    failed[blockIdx.x] = !sound;
}

// Dynamic shared memory holds one column of rank + 1 values, then the matrix unless it `spills`
// to the block's own part of `spill`. The information is the matrix's last line.
template <typename T>
__global__ void __launch_bounds__(1024, 1)
posterior_per_block(const T* __restrict__ precision, const T* __restrict__ information,
                    const T* __restrict__ prior, T* __restrict__ mean, T* __restrict__ moments,
                    T* __restrict__ log_determinant, bool* __restrict__ failed, long long rows,
                    long long count, int rank, bool spills, T* spill) {
    extern __shared__ __align__(16) unsigned char dynamic_shared[];
    T* column = reinterpret_cast<T*>(dynamic_shared);
    T* a = spills ? spill + (long long)blockIdx.x * packed_at(rank + 1, 0) : column + rank + 1;
    const int packed = packed_at(rank, 0), thread = threadIdx.x, threads = blockDim.x;
    const int warp = thread / 32, warps = threads / 32, lane = thread % 32;

    for (long long index = blockIdx.x; index < count; index += gridDim.x) {
        const Place at(index, rows, rank);
        for (int e = thread; e < packed; e += threads) a[e] = precision[at.matrix + e * rows];
        __syncthreads();
        for (int i = thread; i < rank; i += threads) {
            a[packed_at(i, i)] += prior[at.group * rank + i];
            a[packed + i] = information[at.vector + i * rows];
        }
        if (thread == 0) a[packed + rank] = T(0);
        __syncthreads();

        T log_pivots = T(0);
        bool sound = true;
        for (int j = 0; j < rank; ++j) {
            for (int i = thread; i <= rank; i += threads) column[i] = a[packed_at(i, j)];
            __syncthreads();
            const T pivot = column[j], reciprocal = T(1) / pivot;
            sound = sound && is_sound(pivot);
            if (thread == 0) log_pivots += log(pivot);
            for (int i = warp; i <= rank; i += warps) {
                T* line = a + packed_at(i, 0);
                const T ratio = i == j ? -reciprocal : column[i] * reciprocal;
                for (int k = lane; k <= i; k += 32)
                    line[k] = k == j ? ratio : (i == j ? T(0) : line[k]) - ratio * column[k];
            }
            __syncthreads();
        }

        const T* solution = a + packed;
        for (int i = warp; i < rank; i += warps) {
            if (lane == 0) mean[at.vector + i * rows] = sound ? solution[i] : T(0);
            for (int k = lane; k <= i; k += 32) {
                const long long e = packed_at(i, k);
                moments[at.moments + e * rows] = sound ? solution[i] * solution[k] - a[e] : T(0);
                moments[at.moments + (packed + e) * rows] = sound ? -a[e] : T(0);
            }
        }
        if (thread == 0) {
            log_determinant[index] = sound ? -log_pivots : T(0);
            failed[index] = !sound;
        }
        __syncthreads();
    }
}

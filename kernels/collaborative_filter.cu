// BM3D's collaborative filter: each group of 8 x 8 patches is shrunk in a 3-D transform and added
// to the sums of its pixels. The noise has a deviation of 1.
//
// Layout: pictures have rows of `cols` pixels, and a patch is the flat index of its top left pixel.
// patches and distances are (groups, 16). values and weights start at pixel `first`. table is
// the 8 x 8 transform, its inverse, and the taper with rows 16 apart.
//
// A block of 64 threads owns a group. For the 2-D transforms eight threads own a patch, each a
// column and then a row. Across the group a thread owns one coefficient, in registers.

constexpr int SIDE = 8, AREA = 64, MEMBERS = 16;
constexpr int PITCH = SIDE + 1, SLOT = SIDE * PITCH;  // rows and columns both miss bank conflicts

__device__ inline void multiply(const float* matrix, float (&line)[SIDE]) {
    float result[SIDE] = {};
#pragma unroll
    for (int i = 0; i < SIDE; ++i)
#pragma unroll
        for (int k = 0; k < SIDE; ++k) result[i] += matrix[i * SIDE + k] * line[k];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) line[i] = result[i];
}

__device__ inline void transform_rows(const float* matrix, float* group) {
    __syncthreads();
    for (int member = threadIdx.x / SIDE; member < MEMBERS; member += SIDE) {
        float* row = group + member * SLOT + threadIdx.x % SIDE * PITCH;
        float line[SIDE];
#pragma unroll
        for (int i = 0; i < SIDE; ++i) line[i] = row[i];
        multiply(matrix, line);
#pragma unroll
        for (int i = 0; i < SIDE; ++i) row[i] = line[i];
    }
    __syncthreads();
}

// One level of Haar's transform, which is its own inverse.
__device__ inline void butterflies(float (&across)[MEMBERS], int stride) {
#pragma unroll
    for (int at = 0; at < MEMBERS; ++at)
        if (at % (2 * stride) == 0) {
            const float a = across[at] * 0.70710678f, b = across[at + stride] * 0.70710678f;
            across[at] = a + b, across[at + stride] = a - b;
        }
}

// Leaves this thread's coefficient of every member's spectrum in `across`.
__device__ inline void analyse(const float* __restrict__ picture, const int* order, int cols,
                               const float* matrix, float* group, float (&across)[MEMBERS]) {
    const int col = threadIdx.x % SIDE;
    for (int member = threadIdx.x / SIDE; member < MEMBERS; member += SIDE) {
        float line[SIDE];
#pragma unroll
        for (int i = 0; i < SIDE; ++i) line[i] = picture[order[member] + i * cols + col];
        multiply(matrix, line);
#pragma unroll
        for (int i = 0; i < SIDE; ++i) group[member * SLOT + i * PITCH + col] = line[i];
    }
    transform_rows(matrix, group);
#pragma unroll
    for (int member = 0; member < MEMBERS; ++member)
        across[member] = group[member * SLOT + threadIdx.x / SIDE * PITCH + col];
#pragma unroll
    for (int level = 0; level < 4; ++level) butterflies(across, 1 << level);
    __syncthreads();
}

template <bool WIENER>
__global__ void __launch_bounds__(AREA)
filter_collaboratively(const float* __restrict__ noisy, const float* __restrict__ pilot,
                       const float* __restrict__ table, const int* __restrict__ patches,
                       const float* __restrict__ distances, float* __restrict__ values,
                       float* __restrict__ weights, float strength, int first, int cols) {
    __shared__ __align__(16) float forward[AREA];
    __shared__ __align__(16) float inverse[AREA];
    __shared__ float group[MEMBERS * SLOT], passed_in_warp[2];
    __shared__ int order[MEMBERS];
    const int thread = threadIdx.x, col = thread % SIDE;
    forward[thread] = table[thread], inverse[thread] = table[AREA + thread];

    const long long start = (long long)blockIdx.x * MEMBERS;
    const float own = distances[start + min(thread, MEMBERS - 1)];
    int rank = 0;
    for (int member = 0; member < MEMBERS; ++member) {
        const float other = distances[start + member];
        rank += other < own || (other == own && member < thread);
    }
    if (thread < MEMBERS) order[rank] = patches[start + thread];
    __syncthreads();

    float guess[MEMBERS], across[MEMBERS], passed = 0;
    if (WIENER) analyse(pilot, order, cols, forward, group, guess);
    analyse(noisy, order, cols, forward, group, across);
#pragma unroll
    for (int member = 0; member < MEMBERS; ++member) {
        const float energy = WIENER ? guess[member] * guess[member] : 0;
        float gain = WIENER ? energy / (energy + strength) : fabsf(across[member]) > strength;
        if (member == 0 && thread == 0) gain = 1;
        passed += gain * gain;
        across[member] *= gain;
    }
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        passed += __shfl_xor_sync(0xffffffffu, passed, distance);
    if (thread % 32 == 0) passed_in_warp[thread / 32] = passed;
#pragma unroll
    for (int level = 3; level >= 0; --level) butterflies(across, 1 << level);
#pragma unroll
    for (int member = 0; member < MEMBERS; ++member)
        group[member * SLOT + thread / SIDE * PITCH + col] = across[member];
    transform_rows(inverse, group);

    const float weight = 1 / (passed_in_warp[0] + passed_in_warp[1]);
    if (thread < MEMBERS) atomicAdd(weights + order[thread] - first, weight);
    for (int member = thread / SIDE; member < MEMBERS; member += SIDE) {
        float line[SIDE];
#pragma unroll
        for (int i = 0; i < SIDE; ++i) line[i] = group[member * SLOT + i * PITCH + col];
        multiply(inverse, line);
        float* column = values + order[member] - first + col;
#pragma unroll
        for (int i = 0; i < SIDE; ++i)
            atomicAdd(column + i * cols, weight * table[2 * AREA + 2 * SIDE * i + col] * line[i]);
    }
}

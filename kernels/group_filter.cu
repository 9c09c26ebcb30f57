// The noise in each group of similar patches, added to running sums.
//
// With C the covariance of the group's patches in the pilot and N that of a patch's noise,
// R = (C + strength N)^-1 strength N, and each step of sharpening is R <- R + s (R^2 - R). A
// centred noisy patch times R is its noise. If weighted, a group counts in inverse proportion to
// the noise that it lets through.
//
// Layout: noisy and pilot are (rows, cols, channels), and a patch is its rows in turn. N is
// correlation (length, length) times, entry by entry, the covariance between channels: the group's mean amounts
// (rows, cols, terms) times shapes (terms, channels, channels). Without terms it is the identity.
// values (pixels, channels) and weights (pixels) start at pixel `first`.
//
// A block owns a group. Its threads form a 16 x 16 square, and thread (y, x) keeps entries
// (y + 16 i, x + 16 j) of the 16 T x 16 T matrix in registers. Shared memory holds a copy of the
// matrix for products, and 48 patches at a time. On a card with too little of it, SPILLS puts that
// copy and the covariance between channels in the block's own row of `spilled`.

constexpr int SIDE = 16, AT_ONCE = 48, MAX_MEMBERS = 128;
constexpr float JITTER = 1e-5f;

// out += left * right over `inner` terms. Each operand is a function of this thread's tile index
// and of the term.
template <int ROWS, int T, typename Left, typename Right>
__device__ inline void accumulate(float (&out)[ROWS][T], int inner, Left left, Right right) {
#pragma unroll 2
    for (int k = 0; k < inner; ++k) {
        float across[T];
#pragma unroll
        for (int j = 0; j < T; ++j) across[j] = right(j, k);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            const float factor = left(i, k);
#pragma unroll
            for (int j = 0; j < T; ++j) out[i][j] += factor * across[j];
        }
    }
}

template <int ROWS, int T, typename Visit>
__device__ inline void each(float (&tile)[ROWS][T], Visit visit) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
#pragma unroll
        for (int j = 0; j < T; ++j) visit(tile[i][j], i, j);
}

// Gauss-Jordan in registers. The pivot's row and column pass through `lines`, which has room for
// two of each so that one barrier per pivot is enough.
template <int T> __device__ inline void invert(float (&a)[T][T], int length, float* lines) {
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
#pragma unroll
    for (int tile = 0; tile < T; ++tile)
        for (int k = 0; k < min(SIDE, length - SIDE * tile); ++k) {
            float *row = lines + k % 2 * 2 * SIDE * T, *column = row + SIDE * T;
#pragma unroll
            for (int e = 0; e < T; ++e) {
                if (y == k) row[x + SIDE * e] = a[tile][e];
                if (x == k) column[y + SIDE * e] = a[e][tile];
            }
            __syncthreads();
            const float scale = 1.0f / row[k + SIDE * tile];
            float scaled[T];
#pragma unroll
            for (int e = 0; e < T; ++e) {
                scaled[e] = (e == tile && x == k ? 1.0f : row[x + SIDE * e]) * scale;
                if (x == k) a[e][tile] = 0.0f;
            }
            each(a, [&](float& entry, int i, int j) {
                entry = i == tile && y == k ? scaled[j] : entry - column[y + SIDE * i] * scaled[j];
            });
        }
}

template <int T, bool SPILLS>
__global__ void __launch_bounds__(256, T <= 2 ? 4 : T <= 5 ? 2 : 1)
filter_groups(const float* __restrict__ noisy, const float* __restrict__ pilot,
              const float* __restrict__ amounts, const float* __restrict__ shapes,
              const float* __restrict__ correlation, const float* __restrict__ tapers,
              const float* __restrict__ sharpening, const int* __restrict__ groups,
              float* __restrict__ values, float* __restrict__ weights, float* spilled,
              float strength, int first, int patch, int terms, int steps, int weighted,
              int members, int cols, int channels, int spilled_floats) {
    constexpr int WIDTH = SIDE * T, PITCH = WIDTH + 1;
    extern __shared__ __align__(16) unsigned char dynamic_shared[];
    float* patches = reinterpret_cast<float*>(dynamic_shared);
    float* lines = patches + AT_ONCE * PITCH;
    float* means = lines + 4 * WIDTH;
    int* offsets = reinterpret_cast<int*>(means + WIDTH);
    int *place_of = offsets + WIDTH, *channel_of = place_of + WIDTH, *group = channel_of + WIDTH;
    float* matrix = SPILLS ? spilled + (long long)blockIdx.x * spilled_floats
                           : reinterpret_cast<float*>(group + MAX_MEMBERS);
    float* between = matrix + WIDTH * PITCH;

    const int thread = threadIdx.x, x = thread % SIDE, y = thread / SIDE;
    const int run = patch * channels, length = patch * run;
    if (thread < members) group[thread] = groups[(long long)blockIdx.x * members + thread];
    if (thread < WIDTH) {
        // Places past the patch's end read its first value, and take no part in any product.
        const int place = thread < length ? thread : 0;
        offsets[thread] = place / run * cols * channels + place % run;
        place_of[thread] = place;
        channel_of[thread] = place % channels;
    }
    __syncthreads();

    const auto value_of = [&](const float* picture, int member, int j) {
        return picture[(long long)group[member] * channels + offsets[x + SIDE * j]];
    };
    const auto find_means = [&](const float* picture) {
        float totals[1][T] = {};
        for (int member = y; member < members; member += SIDE)
            each(totals, [&](float& total, int, int j) { total += value_of(picture, member, j); });
        each(totals, [&](float& total, int, int j) { patches[y * PITCH + x + SIDE * j] = total; });
        __syncthreads();
        if (thread < WIDTH) {
            float total = 0.0f;
            for (int part = 0; part < SIDE; ++part) total += patches[part * PITCH + thread];
            means[thread] = total / members;
        }
    };
    const auto gather = [&](const float* picture, int start) {
        __syncthreads();
        for (int row = y; row < AT_ONCE; row += SIDE)
#pragma unroll
            for (int j = 0; j < T; ++j) {
                const int place = x + SIDE * j;
                const bool real = start + row < members && place < length;
                patches[row * PITCH + place] =
                    real ? value_of(picture, start + row, j) - means[place] : 0.0f;
            }
        __syncthreads();
    };
    const auto noise_at = [&](int row, int column) {
        return correlation[place_of[row] * length + place_of[column]] *
               between[channel_of[row] * channels + channel_of[column]];
    };
    const auto matrix_rows = [&](int i, int k) { return matrix[(y + SIDE * i) * PITCH + k]; };
    const auto matrix_columns = [&](int j, int k) { return matrix[k * PITCH + x + SIDE * j]; };

    if (terms) {
        float* mean_amounts = between + channels * channels;
        const int centre = patch / 2 * (cols + 1);
        for (int term = thread; term < terms; term += blockDim.x) {
            float total = 0.0f;
#pragma unroll 8
            for (int member = 0; member < members; ++member)
                total += amounts[(long long)(group[member] + centre) * terms + term];
            mean_amounts[term] = total * strength / members;
        }
        __syncthreads();
        for (int entry = thread; entry < channels * channels; entry += blockDim.x) {
            float total = 0.0f;
#pragma unroll 8
            for (int term = 0; term < terms; ++term)
                total += mean_amounts[term] * shapes[term * channels * channels + entry];
            between[entry] = total;
        }
    }

    float a[T][T] = {};
    const auto publish = [&] {
        __syncthreads();
        each(a, [&](float& entry, int i, int j) {
            matrix[(y + SIDE * i) * PITCH + x + SIDE * j] = entry;
        });
        __syncthreads();
    };
    find_means(pilot);
    for (int start = 0; start < members; start += AT_ONCE) {
        gather(pilot, start);
        accumulate(
            a, min(AT_ONCE, members - start),
            [&](int i, int k) { return patches[k * PITCH + y + SIDE * i]; },
            [&](int j, int k) { return patches[k * PITCH + x + SIDE * j]; });
    }
    const float share = 1.0f / members;
    each(a, [&](float& entry, int i, int j) {
        const int row = y + SIDE * i, column = x + SIDE * j;
        entry *= share;
        if (terms && row < length && column < length) entry += noise_at(row, column);
        if (row == column) entry = entry * (1.0f + JITTER) + (terms ? 0.0f : strength);
    });
    invert(a, length, lines);
    if (terms) {
        publish();
        each(a, [](float& entry, int, int) { entry = 0.0f; });
        accumulate(a, length, matrix_rows, [&](int j, int k) { return noise_at(k, x + SIDE * j); });
    } else {
        each(a, [&](float& entry, int, int) { entry *= strength; });
    }
    for (int step = 0; step < steps; ++step) {
        const float bend = sharpening[step];
        publish();
        each(a, [&](float& entry, int, int) { entry *= (1.0f - bend) / bend; });
        accumulate(a, length, matrix_rows, matrix_columns);
        each(a, [&](float& entry, int, int) { entry *= bend; });
    }
    publish();

    float weight = 1.0f;
    if (weighted) {
        float passed = 0.0f;
        each(a, [&](float& entry, int i, int j) {
            const int row = y + SIDE * i, column = x + SIDE * j;
            const float kept = (row == column) - entry;
            if (row < length && column < length) passed += kept * kept;
        });
        for (int distance = 16; distance; distance /= 2)
            passed += __shfl_xor_sync(0xffffffffu, passed, distance);
        if (thread % 32 == 0) lines[thread / 32] = passed;
        __syncthreads();
        passed = 0.0f;
        for (int warp = 0; warp < 8; ++warp) passed += lines[warp];
        weight = 1.0f / (passed / length + share);
    }
    if (thread < members) atomicAdd(weights + group[thread] - first, weight);

    if (noisy != pilot) find_means(noisy);
    for (int start = 0; start < members; start += AT_ONCE) {
        gather(noisy, start);
        float found[AT_ONCE / SIDE][T] = {};
        accumulate(
            found, length, [&](int i, int k) { return patches[(y + SIDE * i) * PITCH + k]; },
            matrix_columns);
        each(found, [&](float& noise, int i, int j) {
            const int member = start + y + SIDE * i, place = x + SIDE * j;
            if (member < members && place < length)
                atomicAdd(values + (long long)(group[member] - first) * channels + offsets[place],
                          weight * noise * tapers[place]);
        });
    }
}

// What a signal leaves of its values, in deviations of the noise. Arrays are contiguous, with the
// bands last. gpunoise/ops/residual_scores.py describes the table's rows and the results.
enum Row { MEAN, LOWEST, HIGHEST, DARK, CONSTANT, LINEAR, QUADRATIC, BOUND, REACH, RATE, LIMIT = 13 };
enum State { PLAIN, UNKNOWN, OUTLYING };
constexpr double TAIL_STEP = 0.3;

// A thread owns one value. `values` become the residuals, and `states` start as zeros.
template <typename T>
__global__ void __launch_bounds__(256)
score_residuals(T* __restrict__ signals, T* __restrict__ values, T* __restrict__ deviations,
                T* __restrict__ scores, T* __restrict__ skewness, unsigned char* __restrict__ states,
                const T* __restrict__ table, long long size, long long bands, bool is_skewed,
                bool is_bounded) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= size) return;
    const T* own = table + at % bands;
    const auto row = [=](int index) { return own[index * bands]; };
    T signal = signals[at] + row(MEAN), pull = 0;
    if (is_bounded) {
#pragma unroll
        for (int side = 0; side < 6; side += 3) {
            const T distance = fabs(signal - row(BOUND + side));
            const T root = fmax(row(REACH + side) - distance, T(0)) * row(RATE + side);
            pull += root * root * root;
        }
        signal = fmin(fmax(signal, row(LOWEST)), row(HIGHEST));
    }
    const T residual = values[at] - signal, limit = row(LIMIT);
    T variance = row(CONSTANT), tail = 0;
    if (is_skewed) {
        const T above = signal - row(DARK), light = fmax(above, T(0));
        const T further = fmax(above + T(TAIL_STEP) * fmax(residual, T(0)), T(0));
        const T slope = row(LINEAR) + 2 * row(QUADRATIC) * light;
        variance += light * (row(LINEAR) + light * row(QUADRATIC));
        tail = variance + (further - light) * slope;
        skewness[at] = slope / sqrt(variance);
    }
    const bool known = residual == residual;
    const T deviation = sqrt(variance), score = known ? residual / deviation - pull : T(0);
    const bool outlying = fabs(score) > limit && residual * residual >= limit * limit * tail;
    const bool plain = known && !outlying;
    if (!plain) states[at] = outlying ? OUTLYING : UNKNOWN;
    signals[at] = signal;
    values[at] = plain ? residual : T(0);
    deviations[at] = plain ? deviation : T(0);
    scores[at] = outlying ? fmax(fmin(score, limit), -limit) : score;
}

// The greatest of |values - fit - mean| weights in each pixel, or NaN if it has one. A warp owns a
// pixel, and a lane every 32nd band.
template <typename T>
__global__ void __launch_bounds__(256)
largest_misfits(const T* __restrict__ values, const T* __restrict__ fit, const T* __restrict__ mean,
                const T* __restrict__ weights, T* __restrict__ largest, long long pixels,
                long long bands) {
    const long long pixel = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (pixel >= pixels) return;
    const auto greater = [](T a, T b) { return a > b || a != a ? a : b; };
    T most = 0;
    for (long long band = threadIdx.x % 32; band < bands; band += 32) {
        const long long at = pixel * bands + band;
        most = greater(most, fabs(values[at] - fit[at] - mean[band]) * weights[band]);
    }
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        most = greater(most, __shfl_xor_sync(0xffffffffu, most, distance));
    if (threadIdx.x % 32 == 0) largest[pixel] = most;
}

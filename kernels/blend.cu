// A signal plus a share of its residuals, in `height` rows of `width` pixels that start at the pixel
// `first` of contiguous (rows, cols, bands) inputs. gpunoise/ops/blend.py describes the arrays.
// A thread owns one band of every `stride / bands`-th cell of 2x2 pixels, and partial is (3, stride).
constexpr double FAR_OUT = 4.8;

template <typename T>
__global__ void __launch_bounds__(256)
blend(const T* __restrict__ signals, const T* __restrict__ residuals,
      const T* __restrict__ deviations, const T* __restrict__ scores, const T* __restrict__ gains,
      const T* __restrict__ table, T* __restrict__ result, T* __restrict__ cells, long long first,
      long long cols, long long height, long long width, T* __restrict__ partial,
      long long elements, long long stride, int bands) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= stride) return;
    const int band = int(thread % bands);
    const long long across = (width + 1) / 2;
    const T kept = table[band], low = table[bands + band], high = table[2 * bands + band];
    T removed = 0, deviation_sum = 0, variance_sum = 0;
    for (long long cell = thread / bands; cell * bands < elements; cell += stride / bands) {
        T score_sum = 0, square_sum = 0;
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const long long row = cell / across * 2 + corner / 2, col = cell % across * 2 + corner % 2;
            if (row >= height || col >= width) continue;
            const long long pixel = row * width + col, at = (first + row * cols + col) * bands + band;
            const T signal = signals[at], score = scores[at], deviation = deviations[at];
            const T gain = fmax(fmax(gains[pixel], gains[height * width + pixel]), kept);
            const T value = fmin(fmax(signal + gain * residuals[at], low), high);
            const T left = 1 - gains[pixel];
            result[pixel * bands + band] = value;
            score_sum += score * left;
            square_sum += fmin(score * score, T(FAR_OUT * FAR_OUT)) * left * left;
            removed += deviation > 0 ? score * deviation + (signal - value) : T(0);
            deviation_sum += deviation, variance_sum += deviation * deviation;
        }
        cells[cell * bands + band] = score_sum;
        cells[elements + cell * bands + band] = square_sum;
    }
    partial[thread] = removed;
    partial[stride + thread] = deviation_sum;
    partial[2 * stride + thread] = variance_sum;
}

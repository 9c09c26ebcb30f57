// Statistics of one cube, and scores of a pair. Cubes are contiguous, with the bands last, and the
// arithmetic is double. A value counts only where it is finite in both.

__device__ inline bool is_finite(double value) { return value - value == 0; }

// partial is (5, stride): counts, sums, squared differences, least and greatest values. A thread
// owns every `stride`-th element, and `stride` is a whole number of spectra, so it stays on a band.
template <typename T>
__global__ void __launch_bounds__(256)
band_statistics(const T* __restrict__ values, const T* __restrict__ others,
                double* __restrict__ partial, long long elements, long long stride) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= stride) return;
    double count = 0, total = 0, error = 0;
    T low = T(__int_as_float(0x7f800000)), high = -low;
#pragma unroll 4
    for (long long at = thread; at < elements; at += stride) {
        const T value = values[at];
        const double gap = double(value) - double(others[at]);
        if (is_finite(gap)) {
            count += 1, total += value, error += gap * gap;
            low = value < low ? value : low, high = value > high ? value : high;
        }
    }
    partial[thread] = count, partial[stride + thread] = total, partial[2 * stride + thread] = error;
    partial[3 * stride + thread] = low, partial[4 * stride + thread] = high;
}

// sides is (2, pixels): |a| |b| times the sine and the cosine of each pixel's angle. Taking them
// from b - a keeps small angles exact. A warp owns a pixel, and a lane every 32nd band.
template <typename T>
__global__ void __launch_bounds__(256)
spectral_sides(const T* __restrict__ first, const T* __restrict__ second,
               const double* __restrict__ counted, double* __restrict__ sides, long long pixels,
               int bands) {
    const long long pixel = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (pixel >= pixels) return;
    double sums[4] = {};
    for (int band = threadIdx.x % 32; band < bands; band += 32) {
        const double a = first[pixel * bands + band], b = second[pixel * bands + band], d = b - a;
        if (is_finite(d) && counted[band] > 0)
            sums[0] += a * a, sums[1] += a * d, sums[2] += d * d, sums[3] += b * b;
    }
#pragma unroll
    for (int which = 0; which < 4; ++which)
#pragma unroll
        for (int distance = 16; distance; distance /= 2)
            sums[which] += __shfl_xor_sync(0xffffffffu, sums[which], distance);
    if (threadIdx.x % 32) return;
    sides[pixel] = sqrt(fmax(sums[0] * sums[2] - sums[1] * sums[1], 0.0));
    sides[pixels + pixel] = sums[0] > 0 && sums[3] > 0 ? sums[0] + sums[1] : __int_as_float(0x7fc00000);
}

// indices is (rows, width): the structural similarity of each window that fits. windows is
// (2, taps): the weights down and across. A thread owns a window. It works on s = a + b and
// d = a - b, whose two means and two mean squares say it all.
template <typename T>
__global__ void __launch_bounds__(256)
structural_similarity(const T* __restrict__ first, const T* __restrict__ second,
                      const double* __restrict__ windows, const double* __restrict__ peaks,
                      double* __restrict__ indices, long long count, long long width, int bands,
                      int down, int across, int taps) {
    const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const long long pitch = width + (across - 1) * bands, corner = index / width * pitch + index % width;
    double s = 0, d = 0, ss = 0, dd = 0;
    for (int row = 0; row < down; ++row)
        for (int col = 0; col < across; ++col) {
            const long long at = corner + row * pitch + col * bands;
            const double a = first[at], b = second[at], weight = windows[row] * windows[taps + col];
            const double both = (a + b) * weight, gap = (a - b) * weight;
            s += both, d += gap, ss += both * (a + b), dd += gap * (a - b);
        }
    const double peak = peaks[index % bands], dim = 2e-4 * peak * peak, flat = 18e-4 * peak * peak;
    s *= s, d *= d;
    ss += flat - s, dd -= d;
    indices[index] = (s - d + dim) * (ss - dd) / ((s + d + dim) * (ss + dd));
}

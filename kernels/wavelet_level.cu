// One level of the discrete wavelet transform and its inverse, along one axis or fused along two.
//
// Layout: arrays are (outer, down, across, inner), or (outer, length, inner) for one axis. An
// axis brings its taps and its boundary as tables; gpunoise/ops/wavelet_axis.py defines them.
//
// A thread owns one output column, so a warp writes consecutive addresses. In two dimensions it
// owns ROWS rows of it (ROWS pairs of rows in the inverse): it filters each input row across
// once and adds that to every output in registers that needs it. Neighbours' overlapping reads
// meet in the cache, so there is no shared memory, and the only barrier lies between the levels
// of analyse_cascade, which does all the coarse levels of a decomposition.
//
// TAPS > 0 holds the filter in registers, for filters of that length on both axes whose border
// samples are single terms, on pictures of under 2^31 elements each. TAPS = 0 takes anything.

// Beyond this length, the loads of all of a thread's rows would not fit its registers at once.
constexpr int SHORT_FILTER = 4;

#define AXIS_PARAMETERS(name)                                                                 \
    const T *__restrict__ name##_weights, const long long *__restrict__ name##_indices,       \
        long long name##_length, long long name##_count, int name##_taps, int name##_shift
#define AXIS(name) \
    Axis<T> name{name##_weights, name##_indices, name##_length, name##_count, name##_taps, name##_shift}

// A sample is weight * x[index] + first * x[0] + last * x[length - 1].
template <typename T> struct Source {
    long long index;
    T weight, first, last;
};

template <typename T> struct Axis {
    const T* weights;
    const long long* indices;
    long long length, count;
    int taps, shift;

    __device__ T low(int tap) const { return weights[tap]; }
    __device__ T high(int tap) const { return weights[taps + tap]; }

    // The sample that output `output` reads with tap `tap`.
    __device__ Source<T> source(long long output, int tap) const {
        const long long slot = 2 * output + tap, position = slot - shift;
        if (position >= 0 && position < length) return {position, T(1), T(0), T(0)};
        const long long entry = position < 0 ? slot : slot - length;
        const T* terms = weights + 2 * taps + 3 * entry;
        return {indices[entry], terms[0], terms[1], terms[2]};
    }

    // Add up a sample's terms, skipping those of zero weight so that NaN spreads no further.
    template <typename Read> __device__ T sample(Source<T> from, Read read) const {
        T value = from.weight != T(0) ? from.weight * read(from.index) : T(0);
        if (from.first != T(0)) value += from.first * read(0);
        if (from.last != T(0)) value += from.last * read(length - 1);
        return value;
    }

    __device__ long long wrap(long long coefficient) const {
        if (coefficient >= 0 && coefficient < length) return coefficient;
        return (coefficient % length + length) % length;
    }
};

__device__ inline long long thread_index() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// A thread's place: `line` counts whole output rows of `columns * inner` elements.
struct Place {
    long long line, offset, column, channel;

    __device__ Place(long long index, long long columns, long long inner) {
        line = index / (columns * inner);
        offset = index - line * columns * inner;
        column = inner == 1 ? offset : offset / inner;
        channel = offset - column * inner;
    }
};

template <typename T>
__global__ void __launch_bounds__(256, 1)
analyse_1d(const T* __restrict__ data, T* __restrict__ smooth, T* __restrict__ detail,
           AXIS_PARAMETERS(axis), long long inner, long long threads) {
    const long long index = thread_index();
    if (index >= threads) return;
    const AXIS(axis);
    const Place at(index, axis.count, inner);
    const T* signal = data + at.line * axis.length * inner + at.channel;
    T low = T(0), high = T(0);
    for (int tap = 0; tap < axis.taps; ++tap) {
        const T value =
            axis.sample(axis.source(at.column, tap), [=](long long i) { return signal[i * inner]; });
        low += axis.low(tap) * value;
        high += axis.high(tap) * value;
    }
    smooth[index] = low;
    detail[index] = high;
}

template <typename T>
__global__ void __launch_bounds__(256, 1)
synthesise_1d(T* __restrict__ data, const T* __restrict__ smooth, const T* __restrict__ detail,
              AXIS_PARAMETERS(axis), long long inner, long long threads) {
    const long long index = thread_index();
    if (index >= threads) return;
    const AXIS(axis);
    const Place at(index, axis.count, inner);
    const long long position = at.column + axis.shift;
    T value = T(0);
    for (int tap = position & 1; tap < axis.taps; tap += 2) {
        const long long from =
            (at.line * axis.length + axis.wrap((position - tap) >> 1)) * inner + at.channel;
        value += axis.low(tap) * smooth[from] + axis.high(tap) * detail[from];
    }
    data[index] = value;
}

// ROWS rows from `top` on of one output column, in the picture `outer`.
template <typename T, int TAPS, int ROWS>
__device__ inline void analyse_column(const T* data, T* aa, T* ad, T* da, T* dd, const Axis<T>& down,
                                      const Axis<T>& across, long long inner, long long outer,
                                      long long top, long long column, long long channel) {
    const long long pitch = across.length * inner;
    const T* image = data + outer * down.length * pitch + channel;
    const int taps = TAPS ? TAPS : down.taps;
    const int rows = down.count - top < ROWS ? int(down.count - top) : ROWS;

    T sums[ROWS][4] = {};
    const auto accumulate = [&](int step, T low, T high) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const int tap = step - 2 * r;
            if (tap < 0 || tap >= taps) continue;
            sums[r][0] += down.low(tap) * low;
            sums[r][1] += down.low(tap) * high;
            sums[r][2] += down.high(tap) * low;
            sums[r][3] += down.high(tap) * high;
        }
    };

    const int steps = 2 * rows + taps - 2;
    if constexpr (TAPS > 0) {
        int offsets[TAPS];
        T lows[TAPS], highs[TAPS];
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            const Source<T> from = across.source(column, tap);
            offsets[tap] = int(from.index) * int(inner);
            lows[tap] = across.low(tap) * from.weight;
            highs[tap] = across.high(tap) * from.weight;
        }
        // Rows are located before any is read, so that their loads overlap. A short last group
        // repeats a row.
        constexpr int STEPS = 2 * ROWS + TAPS - 2, AT_ONCE = TAPS <= SHORT_FILTER ? STEPS : 1;
#pragma unroll 1
        for (int first = 0; first < STEPS; first += AT_ONCE) {
            Source<T> from[AT_ONCE];
#pragma unroll
            for (int k = 0; k < AT_ONCE; ++k)
                from[k] = down.source(top, first + k < steps ? first + k : steps - 1);
#pragma unroll
            for (int k = 0; k < AT_ONCE; ++k) {
                T low = T(0), high = T(0);
#pragma unroll
                for (int tap = 0; tap < TAPS; ++tap) {
                    const T value = image[int(from[k].index) * int(pitch) + offsets[tap]];
                    low += lows[tap] * value;
                    high += highs[tap] * value;
                }
                accumulate(first + k, low * from[k].weight, high * from[k].weight);
            }
        }
    } else {
        for (int step = 0; step < steps; ++step) {
            const Source<T> row = down.source(top, step);
            T low = T(0), high = T(0);
            for (int tap = 0; tap < across.taps; ++tap) {
                const T value = across.sample(across.source(column, tap), [&](long long j) {
                    const T* samples = image + j * inner;
                    return down.sample(row, [&](long long i) { return samples[i * pitch]; });
                });
                low += across.low(tap) * value;
                high += across.high(tap) * value;
            }
            accumulate(step, low, high);
        }
    }

#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        if (r >= rows) break;
        const long long to = ((outer * down.count + top + r) * across.count + column) * inner + channel;
        aa[to] = sums[r][0];
        ad[to] = sums[r][1];
        da[to] = sums[r][2];
        dd[to] = sums[r][3];
    }
}

template <typename T, int TAPS, int ROWS>
__global__ void __launch_bounds__(256, 1)
analyse_2d(const T* __restrict__ data, T* __restrict__ aa, T* __restrict__ ad, T* __restrict__ da,
           T* __restrict__ dd, AXIS_PARAMETERS(down), AXIS_PARAMETERS(across), long long inner,
           long long threads) {
    const long long index = thread_index();
    if (index >= threads) return;
    const AXIS(down);
    const AXIS(across);
    const Place at(index, across.count, inner);
    const long long groups = (down.count + ROWS - 1) / ROWS, outer = at.line / groups;
    analyse_column<T, TAPS, ROWS>(data, aa, ad, da, dd, down, across, inner, outer,
                                  (at.line - outer * groups) * ROWS, at.column, at.channel);
}

// Several levels. `subbands` takes each one's aa, ad, da and dd in turn, and the next level reads
// aa back from it, so neither pointer is __restrict__. A block owns up to `width` channels of one
// picture, which hold fewer than 2^31 values. `sizes` is that of ops/wavelet_cascade.py.
template <typename T, int TAPS, int ROWS>
__global__ void __launch_bounds__(256, 1)
analyse_cascade(const T* data, T* subbands, const T* __restrict__ weights,
                const long long* __restrict__ indices, const long long* __restrict__ sizes,
                int levels, long long pictures, long long inner, int width) {
    const long long shares = (inner + width - 1) / width, outer = blockIdx.x / shares;
    const long long first_channel = (blockIdx.x - outer * shares) * width;
    const int channels = inner - first_channel < width ? int(inner - first_channel) : width;
    const auto axis = [=](const long long* of) {
        return Axis<T>{weights + of[0], indices + of[1], of[2], of[3], int(of[4]), int(of[5])};
    };
    for (int level = 0; level < levels; ++level) {
        const Axis<T> down = axis(sizes + 12 * level), across = axis(sizes + 12 * level + 6);
        const long long size = pictures * down.count * across.count * inner;
        const int line = int(across.count) * channels, groups = (int(down.count) + ROWS - 1) / ROWS;
        for (int index = threadIdx.x; index < groups * line; index += blockDim.x) {
            const int group = index / line, offset = index - group * line;
            analyse_column<T, TAPS, ROWS>(data, subbands, subbands + size, subbands + 2 * size,
                                          subbands + 3 * size, down, across, inner, outer,
                                          group * ROWS, offset / channels,
                                          first_channel + offset % channels);
        }
        __syncthreads();
        data = subbands;
        subbands += 4 * size;
    }
}

template <typename T, int TAPS, int ROWS>
__global__ void __launch_bounds__(256, 1)
synthesise_2d(T* __restrict__ data, const T* __restrict__ aa, const T* __restrict__ ad,
              const T* __restrict__ da, const T* __restrict__ dd, AXIS_PARAMETERS(down),
              AXIS_PARAMETERS(across), long long inner, long long threads) {
    const long long index = thread_index();
    if (index >= threads) return;
    const AXIS(down);
    const AXIS(across);
    const Place at(index, across.count, inner);
    // An odd shift starts within a pair, which takes one pair more.
    const long long groups = ((down.count + 2) / 2 + ROWS - 1) / ROWS, pitch = across.length * inner;
    const long long outer = at.line / groups;
    const long long first_pair = down.shift / 2 + (at.line - outer * groups) * ROWS;
    const long long image = outer * down.length * pitch + at.channel;
    const long long position = at.column + across.shift;
    const int parity = position & 1;
    const int depth = (TAPS ? TAPS : down.taps) / 2, reach = (TAPS ? TAPS : across.taps) / 2;

    // Stepping through the periodic coefficients needs no branch, so all loads can overlap.
    const long long last_column = across.wrap(position >> 1);
    long long source_row = down.wrap(first_pair + 1 - depth);
    T sums[ROWS][2] = {};
#pragma unroll(TAPS && TAPS <= SHORT_FILTER ? 8 : 1)
    for (int step = 1 - depth; step < ROWS; ++step) {
        const long long row = image + source_row * pitch;
        source_row = source_row + 1 < down.length ? source_row + 1 : 0;
        long long column = last_column;
        T smooth = T(0), detail = T(0);
#pragma unroll
        for (int back = 0; back < reach; ++back) {
            const long long from = row + column * inner;
            column = column ? column - 1 : across.length - 1;
            const T low = across.low(2 * back + parity), high = across.high(2 * back + parity);
            smooth += low * aa[from] + high * ad[from];
            detail += low * da[from] + high * dd[from];
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const int tap = 2 * (r - step);
            if (tap < 0 || tap >= 2 * depth) continue;
            sums[r][0] += down.low(tap) * smooth + down.high(tap) * detail;
            sums[r][1] += down.low(tap + 1) * smooth + down.high(tap + 1) * detail;
        }
    }

#pragma unroll
    for (int r = 0; r < 2 * ROWS; ++r) {
        const long long row = 2 * first_pair + r - down.shift;
        if (row >= 0 && row < down.count)
            data[(outer * down.count + row) * across.count * inner + at.offset] = sums[r / 2][r % 2];
    }
}

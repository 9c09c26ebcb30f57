// How much of some residuals is scene, by how far their scores stray beyond chance. Arrays are
// contiguous, with the channels last. A warp owns a pixel or a cell, and a lane every 32nd channel.
// gpunoise/ops/scene_evidence.py describes the table's rows, the results and the constants.
enum Row { WEIGHT, PIXEL_LIMIT, MEAN_DEVIATION, ENERGY_LIMIT = 5 };
constexpr float FAR_OUT = 4.8f, SURE = 4, PIXEL_BOOST = 2, AREA_BOOST = 1.2f;

__device__ inline float warp_sum(float value) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(0xffffffffu, value, distance);
    return value;
}

__device__ inline float with_long_tails(float limit, float skewness) {
    return 1 + (limit - 1) * sqrtf(1 + 0.75f * skewness * skewness);
}

__device__ inline float sureness(float energy, float limit) {
    return fminf(fmaxf(4 * energy / limit - 4, 0.f), 1.f);
}

__device__ inline float boosted_gain(float energy, float boost) {
    return fminf(boost - boost / fmaxf(energy, 1.f), 1.f);
}

__global__ void __launch_bounds__(256, 1)
pixel_gains(const float* __restrict__ scores, const float* __restrict__ skewness,
            const float* __restrict__ table, float* __restrict__ gains, long long pixels,
            long long channels, bool is_skewed) {
    const long long pixel = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (pixel >= pixels) return;
    float energy = 0, skew = 0;
    for (long long channel = threadIdx.x % 32; channel < channels; channel += 32) {
        const long long at = pixel * channels + channel;
        energy += fminf(scores[at] * scores[at], FAR_OUT * FAR_OUT) * table[channel];
        if (is_skewed) skew += skewness[at] * table[channel];
    }
    energy = warp_sum(energy);
    const float limit = with_long_tails(table[PIXEL_LIMIT * channels], is_skewed ? warp_sum(skew) : 0);
    if (threadIdx.x % 32 == 0) gains[pixel] = sureness(energy, limit) * boosted_gain(energy, PIXEL_BOOST);
}

// scene is (2, cells, channels), and starts as zeros.
__global__ void __launch_bounds__(256, 1)
scene_in_areas(const float* __restrict__ small, const float* __restrict__ middle,
               const float* __restrict__ large, const float* __restrict__ middle_squares,
               const float* __restrict__ large_squares, const float* __restrict__ skewness,
               const float* __restrict__ table, float* __restrict__ scene, long long cells,
               long long channels, bool is_skewed) {
    const long long cell = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (cell >= cells) return;
    const long long first = cell * channels, lane = threadIdx.x % 32;
    const auto skew = [=](long long channel) { return is_skewed ? skewness[first + channel] / 4 : 0.f; };

    for (long long channel = lane; channel < channels; channel += 32) {
        float gain = 0;
#pragma unroll
        for (int size = 0; size < 2; ++size) {
            const float* squares = (size ? large_squares : middle_squares) + first;
            float sure = 0;
            for (long long near = max(channel - 1, 0LL); near < min(channel + 2, channels); ++near) {
                const float limit = table[(ENERGY_LIMIT + size) * channels + near];
                sure = fmaxf(sure, sureness(squares[near] / 4, with_long_tails(limit, skew(near))));
            }
            gain = fmaxf(gain, sure * boosted_gain(squares[channel] / 4, AREA_BOOST));
        }
        scene[cells * channels + first + channel] = gain;
    }

#pragma unroll
    for (int size = 2; size >= 0; --size) {
        const float* sums = (size == 2 ? large : size ? middle : small) + first;
        const float* deviations = table + (MEAN_DEVIATION + size) * channels;
        float *found = scene + first, whole = 0;
        if (channels > 1 && size > 0) {
            float energy = 0;
            for (long long channel = lane; channel < channels; channel += 32) {
                const float score = (sums[channel] / 4 - found[channel]) / deviations[channel];
                energy += fminf(score * score, FAR_OUT * FAR_OUT) * table[channel];
            }
            energy = warp_sum(energy);
            whole = sureness(energy, table[PIXEL_LIMIT * channels]) * boosted_gain(energy, PIXEL_BOOST) / 2;
        }
        for (long long channel = lane; channel < channels; channel += 32) {
            const float rest = sums[channel] / 4 - found[channel], deviation = deviations[channel];
            const float lean = rest > 0 ? (SURE * SURE - 1) / 5 * skew(channel) * deviation : 0.f;
            const float share = fminf(2 * (fabsf(rest) / deviation / (SURE + lean) - 1), 1.f);
            found[channel] += rest * fmaxf(share, whole);
        }
    }
}

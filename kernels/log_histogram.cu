// Counts and sums in bins of an eighth of an octave, found from a float's leading bits.
//
// Layout: keys and values are (series, length), and totals, zero on entry, is (2, series, BINS).
// A block owns one of the `pieces` of a series. It fills a histogram in shared memory, short
// enough for float sums, and adds its occupied bins to the totals.

template <typename T, int BINS, int FIRST_BIN>
__global__ void __launch_bounds__(256, 1)
log_histogram(const T* __restrict__ keys, const T* __restrict__ values,
              double* __restrict__ totals, long long series, long long length, int pieces) {
    __shared__ unsigned counts[BINS];
    __shared__ T sums[BINS];
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
        counts[bin] = 0;
        sums[bin] = T(0);
    }
    __syncthreads();

    const long long own = blockIdx.x / pieces, piece = blockIdx.x % pieces;
    const long long stop = own * length + length * (piece + 1) / pieces;
    for (long long at = own * length + length * piece / pieces + threadIdx.x; at < stop;
         at += blockDim.x) {
        const unsigned bin = (__float_as_uint(keys[at]) >> 20) - FIRST_BIN;
        if (bin >= BINS) continue;
        atomicAdd(&counts[bin], 1u);
        atomicAdd(&sums[bin], values[at]);
    }
    __syncthreads();

    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
        if (counts[bin] == 0) continue;
        atomicAdd(&totals[own * BINS + bin], double(counts[bin]));
        atomicAdd(&totals[(series + own) * BINS + bin], double(sums[bin]));
    }
}

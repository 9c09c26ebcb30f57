// Takes the noise of one wavelet level off `result`. Pictures are contiguous, with the channels
// last, and a thread owns one value. table is (2, channels): the limit of the local energy over the
// noise's variance, and the share of Wiener's loss that strong detail takes.
template <typename T>
__global__ void __launch_bounds__(256)
shrink_detail(T* __restrict__ result, const T* __restrict__ details, const T* __restrict__ energies,
              const T* __restrict__ variances, const T* __restrict__ table, long long size,
              long long channels, bool varies) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= size) return;
    const T* own = table + at % channels;
    const T limit = own[0] * (varies ? variances[at] : T(1)) + T(1e-30), loss = own[channels];
    const T removed = limit / fmax(energies[at], limit);
    result[at] -= details[at] * removed * (removed + loss * (1 - removed));
}

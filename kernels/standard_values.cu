// Between a band's own units and standard ones. Values are contiguous, with the bands last, and a
// thread owns one. table is (4, bands): the offset, the scale, and the low and the high limit.
template <typename T>
__global__ void __launch_bounds__(256)
convert_units(const T* __restrict__ values, const T* __restrict__ table, T* __restrict__ result,
              long long size, long long bands, bool backward) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= size) return;
    const T* own = table + at % bands;
    const T value = values[at], offset = own[0], scale = own[bands];
    if (backward) {
        const T restored = value * scale + offset, low = own[2 * bands], high = own[3 * bands];
        result[at] = restored < low ? low : restored > high ? high : restored;
    } else {
        result[at] = value - value == T(0) ? (value - offset) / scale : T(__int_as_float(0x7fc00000));
    }
}

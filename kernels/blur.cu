// The mean under weights 1, 2, 1 along the rows and the columns of a contiguous picture
// (rows, cols, channels), whose taps lie `step` pixels apart. A thread owns one value.
// A tap beyond the edge takes the central line's value if `repeat_edge`, and else counts as zero.
template <typename T>
__global__ void __launch_bounds__(256, 1)
blur(const T* __restrict__ picture, T* __restrict__ blurred, long long rows, long long width,
     long long step, long long across, int pieces, bool repeat_edge) {
    // A row has `width` values, and taps along it lie `across` values apart.
    const long long row = blockIdx.x / pieces;
    const long long col = (long long)(blockIdx.x % pieces) * blockDim.x + threadIdx.x;
    if (col >= width) return;
    const T beyond = repeat_edge ? T(1) : T(0);
    const bool has_above = row >= step, has_below = row + step < rows;
    const long long up = has_above ? -step * width : 0, down = has_below ? step * width : 0;
    const T above = has_above ? T(1) : beyond, below = has_below ? T(1) : beyond;
    const auto column = [=](const T* at) { return 2 * at[0] + above * at[up] + below * at[down]; };
    const T* own = picture + row * width + col;
    const T centre = column(own);
    const T left = col >= across ? column(own - across) : beyond * centre;
    const T right = col + across < width ? column(own + across) : beyond * centre;
    blurred[row * width + col] = (2 * centre + left + right) * T(0.0625);
}

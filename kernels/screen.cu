// Finding the pixels that can tell of noise, in contiguous planes (planes, rows, cols).

// partial is (2, planes, workers): the least finite value, and the least negated one, that each
// thread saw. A thread owns every `workers`-th pixel of one plane.
template <typename T>
__global__ void __launch_bounds__(256, 1)
finite_extremes(const T* __restrict__ planes, T* __restrict__ partial, long long count,
                long long size, long long workers) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= count * workers) return;
    const T* plane = planes + thread / workers * size;
    T low = T(__int_as_float(0x7f800000)), high = -low;
#pragma unroll 8
    for (long long at = thread % workers; at < size; at += workers) {
        const T value = plane[at];
        const bool finite = value - value == T(0);
        low = finite && value < low ? value : low;
        high = finite && value > high ? value : high;
    }
    partial[thread] = low;
    partial[count * workers + thread] = -high;
}

// parameters is (planes, 4): low, high, origin, gain. A pixel becomes (value - origin) * gain, or
// NaN if it is not strictly between low and high or, with `flat`, equals all eight neighbours.
// A block owns one of the `pieces` of a row, and a thread one pixel.
template <typename T>
__global__ void __launch_bounds__(256, 1)
screen(const T* __restrict__ planes, const T* __restrict__ parameters,
       float* __restrict__ screened, long long rows, long long cols, int pieces, bool flat) {
    const long long line = blockIdx.x / pieces, row = line % rows;
    const long long col = (long long)(blockIdx.x % pieces) * blockDim.x + threadIdx.x;
    if (col >= cols) return;
    const T *own = parameters + line / rows * 4, *pixel = planes + line * cols + col;
    const T value = *pixel;
    bool same = flat && row > 0 && row < rows - 1 && col > 0 && col < cols - 1;
#pragma unroll
    for (int neighbour = 0; neighbour < 9; ++neighbour)
        same = same && pixel[(neighbour % 3 - 1) * cols + neighbour / 3 - 1] == value;
    const bool usable = value > own[0] && value < own[1] && !same;
    screened[line * cols + col] =
        usable ? float((value - own[2]) * own[3]) : __int_as_float(0x7fc00000);
}

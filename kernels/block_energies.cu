// Weighted sums of the squared DCT coefficients of 8 x 8 blocks.
//
// Layout: planes is (planes, rows, cols), and energies (sums, planes, down, across). table is
// (1 + sums, 8, 8): the DCT matrix, then each sum's weights.
// A thread owns one block and keeps it in registers.

template <typename T>
__device__ inline void dct_and_transpose(const T (&source)[8][8], T (&target)[8][8],
                                         const T* __restrict__ basis) {
#pragma unroll
    for (int frequency = 0; frequency < 8; ++frequency) {
#pragma unroll
        for (int line = 0; line < 8; ++line) {
            T total = T(0);
#pragma unroll
            for (int position = 0; position < 8; ++position)
                total += basis[8 * frequency + position] * source[line][position];
            target[frequency][line] = total;
        }
    }
}

template <typename T>
__global__ void __launch_bounds__(128, 1)
block_energies(const T* __restrict__ planes, const T* __restrict__ table, T* __restrict__ energies,
               long long rows, long long cols, long long down, long long across, long long stride,
               long long blocks, int sums) {
    const long long block = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= blocks) return;
    const long long line = block / across;
    const T* corner =
        planes + (line / down * rows + line % down * stride) * cols + block % across * stride;

    T values[8][8], turned[8][8];
#pragma unroll
    for (int at = 0; at < 64; ++at) values[at / 8][at % 8] = corner[at / 8 * cols + at % 8] - *corner;
    dct_and_transpose(values, turned, table);
    dct_and_transpose(turned, values, table);
    for (int index = 0; index < sums; ++index) {
        T total = T(0);
#pragma unroll
        for (int at = 0; at < 64; ++at)
            total += table[64 * (index + 1) + at] * (values[at / 8][at % 8] * values[at / 8][at % 8]);
        energies[index * blocks + block] = total;
    }
}

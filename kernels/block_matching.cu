// For each reference patch, the `members` nearest of the 32 x 32 patches around it.
//
// Layout: planes is (channels + 1) stacks, `plane_size` apart, of pictures of rows x cols pixels,
// with a margin after the last. The final stack is each patch's handicap. A patch is the flat index
// of its top left pixel. groups and their distances, `found`, are (count, members), in raster order.
//
// A warp owns a reference. A lane owns one column of the window and keeps its distances in
// registers, so the warp reads consecutive addresses.

constexpr int WINDOW = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int warp_sum(int value) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

__global__ void __launch_bounds__(128, 1)
match_blocks(const float* __restrict__ planes, const int* __restrict__ references,
             int* __restrict__ groups, float* __restrict__ found, long long plane_size, int count,
             int members, int channels, int rows, int cols, int patch) {
    const int lane = threadIdx.x % WINDOW;
    const int index = blockIdx.x * (blockDim.x / WINDOW) + threadIdx.x / WINDOW;
    if (index >= count) return;
    const int height = min(WINDOW, rows - patch + 1), width = min(WINDOW, cols - patch + 1);
    const int reference = references[index], row = reference / cols, col = reference % cols;
    const int top = row - row % rows + max(0, min(row % rows - WINDOW / 2, rows - patch + 1 - height));
    const int left = max(0, min(col - WINDOW / 2, cols - patch + 1 - width));
    const int corner = top * cols + left + lane;

    float distances[WINDOW];
#pragma unroll
    for (int down = 0; down < WINDOW; ++down)
        distances[down] = planes[channels * plane_size + corner + min(down, height - 1) * cols];
    for (int channel = 0; channel < channels; ++channel)
        for (int u = 0; u < patch; ++u)
            for (int v = 0; v < patch; ++v) {
                const float* pixels = planes + channel * plane_size + u * cols + v;
                const float own = pixels[reference];
#pragma unroll
                for (int down = 0; down < WINDOW; ++down) {
                    const float gap = pixels[corner + min(down, height - 1) * cols] - own;
                    distances[down] += gap * gap;
                }
            }

    // Positive floats are ordered as their bits are, so the bits of the last member's distance
    // can be found one by one. It is enough to land between it and the next.
    int keys[WINDOW];
#pragma unroll
    for (int down = 0; down < WINDOW; ++down) {
        keys[down] = (int)__float_as_uint(fminf(distances[down], 1e30f));
        if (down >= height || lane >= width) keys[down] = 0x7fffffff;
        if (down == row - top && lane == col - left) keys[down] = -1;
    }
    int limit = 0, below = 1;
    for (int place = 30; place >= 0 && below < members; --place) {
        const int trial = limit | 1 << place;
        int nearer = 0;
#pragma unroll
        for (int down = 0; down < WINDOW; ++down) nearer += keys[down] < trial;
        nearer = warp_sum(nearer);
        if (nearer <= members && trial < 0x7f800000) limit = trial, below = nearer;
    }

    const unsigned earlier_lanes = (1u << lane) - 1;
    long long next = (long long)index * members;
    int ties = members - below;
#pragma unroll
    for (int down = 0; down < WINDOW; ++down) {
        bool chosen = keys[down] < limit;
        if (ties > 0) {
            const unsigned tied = __ballot_sync(ALL_LANES, keys[down] == limit);
            chosen |= keys[down] == limit && __popc(tied & earlier_lanes) < ties;
            ties -= __popc(tied);
        }
        const unsigned taken = __ballot_sync(ALL_LANES, chosen);
        if (chosen) {
            const long long place = next + __popc(taken & earlier_lanes);
            groups[place] = corner + down * cols;
            found[place] = keys[down] < 0 ? -1.0f : __int_as_float(keys[down]);
        }
        next += __popc(taken);
    }
}

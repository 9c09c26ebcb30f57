// EPLL's work on each 8 x 8 patch: choose its component of a mixture, and estimate it by that.
// A patch x, less its mean, costs
//     constant + tail |x|^2 + sum over axes j < rank of min over lines (slope (axis_j . x)^2 + offset)
// and its estimate is x minus the gradient of that. The noise has a deviation of 1.
//
// Layout: the picture has rows of `cols` pixels, and a patch is the flat index of its top left
// pixel. axes is (components, 64, 64) with an axis in each row, and columns is its transpose. terms
// is (components, 2): the constant and the tail. lines is (components, count, 2, 64): slopes and
// offsets. values and weights start at pixel `first`.

constexpr int SIDE = 8, AREA = 64, AXES_AT_ONCE = 8, THREADS = 128, MOST_LINES = 6;

// A thread owns a patch, in registers. The block stages each component in shared memory, from which
// all its threads read the same address at once.
__global__ void __launch_bounds__(THREADS)
choose_components(const float* __restrict__ picture, const int* __restrict__ patches,
                  const float* __restrict__ axes, const int* __restrict__ ranks,
                  const float* __restrict__ terms, const float* __restrict__ lines,
                  int* __restrict__ chosen, int count, int cols, int components, int line_count) {
    __shared__ __align__(16) float own_axes[AREA * AREA];
    __shared__ __align__(16) float own_lines[MOST_LINES * 2 * AREA];
    const int index = blockIdx.x * THREADS + threadIdx.x;
    const float* corner = picture + patches[min(index, count - 1)];
    float pixels[AREA], total = 0, energy = 0;
#pragma unroll
    for (int at = 0; at < AREA; ++at) total += pixels[at] = corner[at / SIDE * cols + at % SIDE];
#pragma unroll
    for (int at = 0; at < AREA; ++at) {
        pixels[at] -= total / AREA;
        energy += pixels[at] * pixels[at];
    }

    float least = 3e38f;
    int best = 0;
    for (int component = 0; component < components; ++component) {
        const int rank = ranks[component], line_floats = line_count * 2 * AREA;
        __syncthreads();
        for (int at = threadIdx.x; at < rank * AREA; at += THREADS)
            own_axes[at] = axes[component * AREA * AREA + at];
        for (int at = threadIdx.x; at < line_floats; at += THREADS)
            own_lines[at] = lines[component * line_floats + at];
        __syncthreads();
        if (index >= count) continue;
        float cost = terms[2 * component] + terms[2 * component + 1] * energy;
        for (int axis = 0; axis < rank; axis += AXES_AT_ONCE) {
            float along[AXES_AT_ONCE] = {}, costs[AXES_AT_ONCE];
#pragma unroll
            for (int i = 0; i < AXES_AT_ONCE; ++i) {
#pragma unroll
                for (int at = 0; at < AREA; ++at)
                    along[i] += own_axes[(axis + i) * AREA + at] * pixels[at];
                along[i] *= along[i];
                costs[i] = 3e38f;
            }
            for (int at = axis; at < line_floats; at += 2 * AREA)
#pragma unroll
                for (int i = 0; i < AXES_AT_ONCE; ++i)
                    costs[i] = fminf(costs[i], own_lines[at + i] * along[i] + own_lines[at + AREA + i]);
#pragma unroll
            for (int i = 0; i < AXES_AT_ONCE; ++i) cost += costs[i];
        }
        if (cost < least) least = cost, best = component;
    }
    if (index < count) chosen[index] = best;
}

// A block of 64 threads owns a patch. A thread owns a pixel, then an axis, then its pixel again.
__global__ void __launch_bounds__(AREA)
add_estimates(const float* __restrict__ picture, const int* __restrict__ patches,
              const int* __restrict__ chosen, const float* __restrict__ axes,
              const float* __restrict__ columns, const int* __restrict__ ranks,
              const float* __restrict__ terms, const float* __restrict__ lines,
              const float* __restrict__ taper, float* __restrict__ values,
              float* __restrict__ weights, int first, int cols, int line_count) {
    __shared__ float pixels[AREA], gradient[AREA];
    const int thread = threadIdx.x, patch = patches[blockIdx.x], component = chosen[blockIdx.x];
    const int pixel = patch + thread / SIDE * cols + thread % SIDE;
    pixels[thread] = picture[pixel];
    __syncthreads();
    float mean = 0, along = 0;
    for (int at = 0; at < AREA; ++at) mean += pixels[at] / AREA;
    for (int at = 0; at < AREA; ++at)
        along += columns[(component * AREA + at) * AREA + thread] * (pixels[at] - mean);

    float least = 3e38f, slope = 0;
    for (int line = 0; line < line_count; ++line) {
        const float* own = lines + (component * line_count + line) * 2 * AREA + thread;
        const float cost = own[0] * along * along + own[AREA];
        if (cost < least) least = cost, slope = own[0];
    }
    gradient[thread] = slope * along;
    __syncthreads();

    float halved = terms[2 * component + 1] * (pixels[thread] - mean);
    for (int axis = 0; axis < ranks[component]; ++axis)
        halved += axes[(component * AREA + axis) * AREA + thread] * gradient[axis];
    atomicAdd(values + pixel - first, taper[thread] * (pixels[thread] - 2 * halved));
    if (thread == 0) atomicAdd(weights + patch - first, 1.0f);
}

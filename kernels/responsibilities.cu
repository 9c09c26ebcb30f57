// The E-step of a mixture of L zero-mean bounded Gaussians, fused with all that reads it.
//
// Layout: data, fit, variance, anchor, weight and target are flat, with the bands last.
// table is (4 + 2 L, bands): clipping bounds, truncation bounds, <tau>, log coefficients.
// partial_sums is (2 L + 1, stride): each thread's sums of Z, of Z e and of the ELBO's terms.
//
// Thread t owns elements t, t + stride, t + 2 stride, ... The stride is a whole number of
// spectra, so a thread stays on one band and keeps that band's parameters and sums in registers,
// while a warp reads consecutive addresses. Threads share nothing, so sums are reproducible.

enum BoundsKind { OPEN, CLIPPED, TRUNCATED };

// Exponents here are at most zero, where the fast intrinsic's absolute error is negligible.
__device__ inline float decay(float x) { return __expf(x); }
__device__ inline double decay(double x) { return exp(x); }
__device__ inline float scaled_erfc(float x) { return erfcxf(x); }
__device__ inline double scaled_erfc(double x) { return erfcx(x); }

template <typename T> __device__ constexpr T sqrt_2pi() { return T(2.5066282746310002); }

// (1 - Phi(|z|)) exp(z^2 / 2)
template <typename T> __device__ inline T scaled_tail(T z) {
    return T(0.5) * scaled_erfc(fabs(z) * T(0.7071067811865476));
}

// One component's view of one element. Its likelihood is factor * exp(exponent).
template <typename T> struct Term {
    T exponent, factor, residual, square;
};

// The element lies on a bound, so its noise is known only to be at or beyond `difference`.
template <typename T>
__device__ inline Term<T> censor(T difference, T root, T deviation, bool at_top) {
    const T z = (at_top ? -root : root) * difference;
    const T density = decay(T(-0.5) * z * z), tail = scaled_tail(z);
    const bool inside = z > T(0);
    const T mass = inside ? T(1) - tail * density : tail;
    const T hazard = (inside ? density : T(1)) / (mass * sqrt_2pi<T>());
    return {inside ? T(0) : T(-0.5) * z * z, mass * deviation * sqrt_2pi<T>(),
            (at_top ? deviation : -deviation) * hazard,
            deviation * deviation * (T(1) - z * hazard)};
}

// Renormalise to the standardised interval [alpha, beta]. Densities are relative to the nearer
// end when the fit lies outside it, so that nothing underflows.
template <typename T>
__device__ inline void truncate(Term<T>& term, T alpha, T beta, T deviation) {
    const T outside = fmax(fmax(alpha, -beta), T(0));
    const T low = decay(T(-0.5) * (alpha - outside) * (alpha + outside));
    const T high = decay(T(-0.5) * (beta - outside) * (beta + outside));
    const T mass = (outside > T(0) ? T(0) : T(1)) +
                   (alpha > T(0) ? low : -low) * scaled_tail(alpha) +
                   (beta < T(0) ? high : -high) * scaled_tail(beta);
    const T gain = T(1) / fmax(mass, T(1e-12)), scale = gain * (T(1) / sqrt_2pi<T>());
    term.exponent += T(0.5) * outside * outside;
    term.factor *= gain;
    term.residual -= deviation * (low - high) * scale;
    term.square -= deviation * deviation * (alpha * low - beta * high) * scale;
}

template <typename T, int L, int KIND>
__global__ void __launch_bounds__(256, 1)
responsibilities(const T* __restrict__ data, const T* __restrict__ fit,
                 const T* __restrict__ variance, const T* __restrict__ anchor,
                 T* __restrict__ weight, T* __restrict__ target, const T* __restrict__ table,
                 T* __restrict__ partial_sums, T coupling, long long count, long long stride,
                 int bands) {
    // Several elements' loads are in flight at once, which the open kernel needs to fill the bus.
    constexpr int BATCH = KIND == OPEN ? 4 : 1;
    constexpr T FAR = T(1e9);
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= stride) return;

    const T* parameters = table + thread % bands;
    const T clip_low = parameters[0], clip_high = parameters[bands];
    const T cut_low = parameters[2 * bands], cut_high = parameters[3 * bands];
    T tau[L], root[L], deviation[L], coefficient[L], counts[L], squares[L], evidence = T(0);
#pragma unroll
    for (int c = 0; c < L; ++c) {
        tau[c] = parameters[(4 + c) * bands];
        root[c] = sqrt(tau[c]);
        deviation[c] = T(1) / root[c];
        coefficient[c] = parameters[(4 + L + c) * bands];
        counts[c] = squares[c] = T(0);
    }

    for (long long first = thread; first < count; first += BATCH * stride) {
        T ys[BATCH], xs[BATCH], spreads[BATCH], anchors[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; ++b) {
            const long long at = first + b * stride < count ? first + b * stride : first;
            ys[b] = data[at];
            xs[b] = fit[at];
            spreads[b] = variance[at];
            anchors[b] = anchor[at];
        }
#pragma unroll
        for (int b = 0; b < BATCH; ++b) {
            const long long at = first + b * stride;
            if (at >= count) break;
            const T y = ys[b], x = xs[b], spread = spreads[b], held = anchors[b];
            if (y != y) {
                weight[at] = target[at] = T(0);
                continue;
            }
            const T difference = y - x;
            Term<T> terms[L];
            T largest;
#pragma unroll
            for (int c = 0; c < L; ++c) {
                Term<T> term = {T(-0.5) * tau[c] * difference * difference, T(1), difference,
                                difference * difference};
                if (KIND != OPEN && (y <= clip_low || y >= clip_high))
                    term = censor(difference, root[c], deviation[c], y >= clip_high);
                if (KIND == TRUNCATED)
                    truncate(term, fmax((cut_low - x) * root[c], -FAR),
                             fmin((cut_high - x) * root[c], FAR), deviation[c]);
                term.exponent += coefficient[c] - T(0.5) * tau[c] * spread;
                largest = c == 0 ? term.exponent : fmax(largest, term.exponent);
                terms[c] = term;
            }
            T total = T(0);
#pragma unroll
            for (int c = 0; c < L; ++c) {
                terms[c].factor *= decay(terms[c].exponent - largest);
                total += terms[c].factor;
            }
            const T normaliser = T(1) / total;
            T precision = T(0), pull = T(0);
#pragma unroll
            for (int c = 0; c < L; ++c) {
                const T share = terms[c].factor * normaliser;
                precision += share * tau[c];
                pull += share * tau[c] * terms[c].residual;
                counts[c] += share;
                squares[c] += share * (terms[c].square + spread);
            }
            weight[at] = precision + coupling;
            target[at] = precision * x + pull + coupling * held;
            evidence += largest + log(total) -
                        T(0.5) * coupling * ((held - x) * (held - x) + spread);
        }
    }

#pragma unroll
    for (int c = 0; c < L; ++c) {
        partial_sums[c * stride + thread] = counts[c];
        partial_sums[(L + c) * stride + thread] = squares[c];
    }
    partial_sums[2 * L * stride + thread] = evidence;
}

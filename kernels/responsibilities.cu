// Two E-steps over bounded Gaussians, each fused with all that reads it.
//
//   responsibilities   a mixture of L zero-mean components. table is (4 + 2 L, bands): clipping
//                      bounds, truncation bounds, <tau>, log coefficients. The sums are of Z, of
//                      Z e and of the ELBO's terms.
//   inlier_weights     one component whose variance follows the signal, against outliers. The
//                      rows of its table and sums are those of ops/inlier_weights.py.
//
// Layout: arrays of elements are flat, with the bands last. partial_sums is (sums, stride).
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
                 T coupling, T* __restrict__ partial_sums, long long count, long long stride,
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

struct BandParameters {
    enum {
        CLIP_LOW, CLIP_HIGH, CUT_LOW, CUT_HIGH, BOX_LOW, BOX_HIGH, IN_BOX, OUTSIDE, AT_CLIP,
        DARK, INVERSE_SPREAD, CONSTANT, LINEAR, QUADRATIC, CLARITY, GAIN, COUNT
    };
};

template <typename T, int KIND>
__global__ void __launch_bounds__(256, 1)
inlier_weights(const T* __restrict__ data, const T* __restrict__ fit,
               const T* __restrict__ variance, const T* __restrict__ old_weight,
               const T* __restrict__ old_target, const T* __restrict__ shifts,
               T* __restrict__ weight, T* __restrict__ target, T* __restrict__ gaussianised,
               const T* __restrict__ table, bool leave_out, bool shifted,
               T* __restrict__ partial_sums, long long count, long long stride, int bands) {
    using P = BandParameters;
    constexpr int SUMS = 13;
    constexpr T FAR = T(1e9), MOST_LEVERAGE = T(0.99), LEAST_INFORMATION = T(0.05);
    constexpr T TAIL_STEP = T(0.3);
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= stride) return;
    T band[P::COUNT], sums[SUMS] = {};
#pragma unroll
    for (int row = 0; row < P::COUNT; ++row) band[row] = table[row * bands + thread % bands];

    for (long long at = thread; at < count; at += stride) {
        const T y = data[at];
        T x = fit[at], doubt = fmax(variance[at], T(0));  // it may have been rounded below
        if (leave_out) {
            const T own = old_weight[at];
            doubt /= T(1) - fmin(own * doubt, MOST_LEVERAGE);
            x -= doubt * (old_target[at] - own * x);
        }
        if (y != y) {
            weight[at] = target[at] = T(0);
            gaussianised[at] = x;
            continue;
        }
        const T expected = shifted ? x + shifts[at] : x;
        const T t = fmax(x - band[P::DARK], T(0)) * band[P::INVERSE_SPREAD];
        const T slope = band[P::LINEAR] + t * band[P::QUADRATIC];
        const T noise = band[P::CONSTANT] + t * slope;
        const T deviation = sqrt(noise + doubt), root = T(1) / deviation;
        // From here on, residuals are in units of their deviation.
        const T z = (y - expected) * root;
        // Counts and speckle have long upper tails: the variance grows on the way to the value.
        const T step = TAIL_STEP * fmax(y - expected, T(0)) * band[P::INVERSE_SPREAD];
        const T rise = step * (slope + (t + step) * band[P::QUADRATIC]) * (root * root);
        Term<T> term = {T(-0.5) * z * z / (T(1) + rise), root, z, z * z};
        T information = T(1);
        T odds = y >= band[P::BOX_LOW] && y <= band[P::BOX_HIGH] ? band[P::IN_BOX] : band[P::OUTSIDE];
        const bool censored = KIND != OPEN && (y == band[P::CLIP_LOW] || y == band[P::CLIP_HIGH]);
        if (censored) {
            term = censor(z, T(1), T(1), y == band[P::CLIP_HIGH]);
            information = T(1) + term.residual * term.residual - term.square;
            odds = band[P::AT_CLIP];
        }
        if (KIND == TRUNCATED) {
            Term<T> cut = {T(0), T(1), T(0), T(0)};
            truncate(cut, fmax((band[P::CUT_LOW] - expected) * root, -FAR),
                     fmin((band[P::CUT_HIGH] - expected) * root, FAR), T(1));
            term = {term.exponent + cut.exponent, term.factor * cut.factor,
                    term.residual + cut.residual, term.square + cut.square};
            information -= cut.square + cut.residual * cut.residual;
        }
        information = fmin(fmax(information, LEAST_INFORMATION), T(1));

        const T density = term.factor * (T(1) / sqrt_2pi<T>()) * decay(fmin(term.exponent, T(0)));
        const T likelihood = term.exponent > T(-40) ? density : T(0);
        const T inlier = likelihood / (likelihood + odds), pull = inlier * term.residual * deviation;
        const T precision = inlier * information * band[P::CLARITY] / noise;
        weight[at] = precision;
        target[at] = precision * x + pull / noise;
        gaussianised[at] = x + pull * band[P::GAIN];

        const T power = inlier * (root * root) * (root * root);
        const T moment = power * (term.square * deviation * deviation - doubt);
        const T terms[SUMS] = {
            T(1), inlier, censored ? T(1) - inlier : T(0), inlier * information,
            inlier * (T(1) - inlier) * term.residual * term.residual,
            power, power * t, power * t * t, power * t * t * t, power * t * t * t * t,
            moment, moment * t, moment * t * t};
#pragma unroll
        for (int row = 0; row < SUMS; ++row) sums[row] += terms[row];
    }
#pragma unroll
    for (int row = 0; row < SUMS; ++row) partial_sums[row * stride + thread] = sums[row];
}

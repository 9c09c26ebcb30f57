"""Every kernel instance that a launch can name compiles under NVRTC, from Turing to Blackwell."""

import io
import re

import numpy as np
import pytest

from gpunoise.backend import cuda
from gpunoise.ops import (
    band_statistics,
    blend,
    block_energies,
    block_matching,
    blur,
    collaborative_filter,
    group_filter,
    inlier_weights,
    log_histogram,
    patch_mixture,
    residual_scores,
    responsibilities,
    row_posteriors,
    scene_evidence,
    screen,
    standard_values,
    tails,
    wavelet_cascade,
    wavelet_filter,
    wavelet_level,
)

core = pytest.importorskip("cuda.core")

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
KINDS = (tails.OPEN, tails.CLIPPED, tails.TRUNCATED)


def in_both_types(*templates):
    return {cuda.instance_name(name, dtype) for name in templates for dtype in DTYPES}


INSTANCES = {
    responsibilities.KERNEL_FILE: {
        responsibilities.kernel_name(dtype, components, kind)
        for dtype in DTYPES
        for components in range(1, responsibilities.MAX_COMPONENTS + 1)
        for kind in KINDS
    }
    | {inlier_weights.kernel_name(dtype, kind) for dtype in DTYPES for kind in KINDS},
    block_matching.KERNEL_FILE: {block_matching.KERNEL_NAME},
    collaborative_filter.KERNEL_FILE: set(map(collaborative_filter.kernel_name, (False, True))),
    patch_mixture.KERNEL_FILE: {"choose_components", "add_estimates"},
    group_filter.KERNEL_FILE: {
        group_filter.kernel_name(width, spills)
        for width in range(16, group_filter.MAX_LENGTH + 1, 16)
        for spills in (False, True)
    },
    row_posteriors.KERNEL_FILE: {
        row_posteriors.kernel_name(dtype, rank) for dtype in DTYPES for rank in range(1, 130)
    },
    wavelet_level.KERNEL_FILE: {
        wavelet_level.kernel_name(direction, dtype, dimensions, taps)
        for direction in ("analyse", "synthesise")
        for dtype in DTYPES
        for dimensions in (1, 2)
        for taps in range(0, wavelet_level.UNROLLED_TAPS + 1, 2)
    }
    | {
        wavelet_cascade.kernel_name(dtype, taps)
        for dtype in DTYPES
        for taps in range(0, wavelet_level.UNROLLED_TAPS + 1, 2)
    },
    screen.KERNEL_FILE: in_both_types("finite_extremes", "screen"),
    band_statistics.KERNEL_FILE: in_both_types(
        "band_statistics", "spectral_sides", "structural_similarity"
    ),
    blur.KERNEL_FILE: in_both_types("blur"),
    wavelet_filter.KERNEL_FILE: in_both_types("shrink_detail"),
    blend.KERNEL_FILE: in_both_types("blend"),
    residual_scores.KERNEL_FILE: in_both_types("score_residuals", "largest_misfits"),
    scene_evidence.KERNEL_FILE: set(scene_evidence.KERNEL_NAMES),
    standard_values.KERNEL_FILE: in_both_types("convert_units"),
    block_energies.KERNEL_FILE: {block_energies.KERNEL_NAME},
    log_histogram.KERNEL_FILE: {log_histogram.KERNEL_NAME},
}


def test_every_file_is_covered():
    assert set(INSTANCES) == {path.name for path in cuda.KERNEL_FOLDER.glob("*.cu")}


def one_of_each_template(names):
    """The last instance, which has the largest constants."""
    ordered = sorted(names, key=lambda name: [*map(int, re.findall(r"\d+", name)), 0])
    return {name.partition("<")[0]: name for name in ordered}.values()


@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize("file", INSTANCES)
def test_compiles_without_spills(file, capability):
    # All instances for the oldest card and for the one that the kernels were tuned on.
    names = sorted(INSTANCES[file])
    names = names if capability in (75, 90) else sorted(one_of_each_template(names))
    (standard,) = (option.removeprefix("--std=") for option in cuda.COMPILE_OPTIONS)
    # CuPy adds -ftz=true to every compilation. A cached one would have no log.
    options = core.ProgramOptions(
        arch=f"sm_{capability}", std=standard, ftz=True, ptxas_options="-v", no_cache=True
    )
    log = io.StringIO()
    program = core.Program(cuda.kernel_source(file), "c++", options)
    program.compile("cubin", name_expressions=names, logs=log)
    frames = re.findall(r"properties for (\S+)\s+ptxas\D+(\d+) bytes stack frame", log.getvalue())
    assert len(frames) >= len(names)
    # For other cards, ptxas may keep up to 32 words of a thread in local memory.
    allowed = 0 if capability in (80, 90) else 128
    assert [(name, size) for name, size in frames if int(size) > allowed] == []
    assert "warning" not in log.getvalue()

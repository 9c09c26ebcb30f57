"""What gpunoise aims at. The summary reports a goal that is missed, and nothing fails."""

from typing import NamedTuple


class Goal(NamedTuple):
    device: str | None
    """None stands for both."""
    entrants: str
    """A regular expression for a group's name, then a space and our entrant's."""
    figure: str
    """A column of the summary."""
    limit: float
    at_most: bool = False


GOALS = (
    Goal(None, ".*", "baseline, times", 0.95),
    Goal(
        "cpu",
        "auto (usual|indian_pines|airport|jasper_ridge|reno|samson|cave) auto",
        "baseline, times",
        4,
    ),
    Goal("cpu", "auto_at_size (paper_faint|160x154|320x307) auto", "baseline, times", 4),
    Goal("cpu", "effort paper_faint draft", "MNF, times", 2),
    Goal("cpu", "effort indian_pines draft", "MNF, times", 1),
    # With the input itself, 4 times the cube's bytes.
    Goal("cpu", "auto_at_size paper_.*", "Memory", 3, at_most=True),
    Goal("cpu", "estimators (usual|tenfold|many_bands) auto", "scikit-image, times", 2),
    Goal("cuda", "responsibilities (medium|large) .*", "Floor / time", 0.75),
    Goal("cuda", "row_posteriors .*", "plain, times", 2),
    Goal("cuda", "wavelet_filters large_db2 dwt2 .*", "Floor / time", 0.7),
    Goal("cuda", "wavelet_filters large_db2 wave(dec|rec)2 .*", "Floor / time", 0.55),
)

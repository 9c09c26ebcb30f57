"""Which variable is the cube, how its axes lie, and which other variables share them."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.metadata import NO_MEASUREMENT

DIMS = ("y", "x", "band")
WAVELENGTHS = re.compile(
    r"(\w+_)?wave_?lengths?(_?[nu]m)?|wls?|wvls?|wave|lambda|band_?cent(er|re)s?", re.IGNORECASE
)
_ROLES = (
    re.compile(r"y|lat|latitude|rows?|(\w+_)?lines?|northing|downtrack|along_?track", re.I),
    re.compile(r"x|lon|long|longitude|col(umn)?s?|samples?|easting|(a?cross)_?track", re.I),
    re.compile(rf"(\w+_)?(bands?|channels?)|spectral|spectrum|c|{WAVELENGTHS.pattern}", re.I),
)


def choose_cube(tree: Tree, path: Path, wanted: str | None) -> str:
    """The variable `wanted`, or the only one that can be meant."""
    images = {
        name: variable
        for name, variable in tree.variables.items()
        if variable.is_numeric and 0 not in variable.shape and len(variable.shape) >= 2
    }
    cubes = {name: v for name, v in images.items() if sum(size > 1 for size in v.shape) >= 3}
    if wanted is not None:
        wanted = wanted.strip("/")
        named = [name for name in images if wanted in (base_name(name), name.replace("/", "."))]
        if wanted in images or len(named) == 1:
            return wanted if wanted in images else named[0]
        raise ValueError(f"{path} has no one cube named {wanted!r}. It has: {_listed(images)}.")
    candidates = cubes or images
    measured = {name: v for name, v in candidates.items() if not _is_ancillary(name, v)}
    measured = (
        measured or {n: v for n, v in images.items() if not _is_ancillary(n, v)} or candidates
    )
    spectral = {name: v for name, v in measured.items() if not _is_quick_look(v)} or measured
    if len(spectral) == 1:
        return next(iter(spectral))
    if not spectral:
        held = _listed(tree.variables)
        raise ValueError(f"{path} holds no cube or picture of real numbers. It has: {held}.")
    raise ValueError(f"{path} holds several cubes: {_listed(spectral)}. Pick one with variable=.")


def _is_ancillary(name: str, variable: Variable) -> bool:
    name = base_name(name)
    coordinate = any(role.fullmatch(name) for role in _ROLES[:2]) and len(variable.shape) == 2
    flags = variable.dtype.kind == "b" or "flag_meanings" in variable.attrs
    limits = name.endswith(("_bnds", "_bounds", "_control_points"))
    return bool(coordinate or flags or limits or NO_MEASUREMENT.search(name))


def _is_quick_look(variable: Variable) -> bool:
    return variable.dtype == "uint8" and len(variable.shape) == 3 and 3 in variable.shape[::2]


def _listed(variables: dict[str, Variable]) -> str:
    entries = [f"{name} ({' x '.join(map(str, v.shape))})" for name, v in variables.items()]
    more = f" and {len(entries) - 40} more" * (len(entries) > 40)
    return ", ".join(entries[:40]) + more or "nothing"


def axes_of(tree: Tree, name: str, channel_axis: int | None) -> Axes:
    """From the names of the dimensions, else the number of wavelengths, else the shape."""
    cube = tree.variables[name]
    roles = [_role(dim) for dim in cube.dims]
    if channel_axis is None and len(cube.shape) > 2:
        others = [axis for axis, role in enumerate(roles) if role not in (0, 1)]
        others = [axis for axis in others if cube.shape[axis] > 1] or others[:1]
        lengths = {
            max(variable.shape, default=0)
            for other, variable in tree.variables.items()
            if WAVELENGTHS.fullmatch(base_name(other))
        }
        for attrs in (tree.groups[""], cube.attrs):
            lengths |= {np.size(attrs[key]) for key in attrs if WAVELENGTHS.fullmatch(key)}
        clues = (
            [axis for axis, role in enumerate(roles) if role == 2],
            others,
            [axis for axis, size in enumerate(cube.shape) if size in lengths],
        )
        channel_axis = next((clue[0] for clue in clues if len(clue) == 1), None)
    if channel_axis is None and len(cube.shape) == 3:
        first, second, third = cube.shape
        if first == third >= max(4 * second, 128):
            raise ValueError(
                f"The shape {cube.shape} of {name} looks like (rows, bands, cols). Pass "
                "channel_axis=1 if it is, or channel_axis=-1 if the bands come last."
            )
    axes = Axes.of_shape(cube.shape, channel_axis)
    if (roles[axes.roles.index(0)], roles[axes.roles.index(1)]) == (1, 0):
        return Axes(tuple({0: 1, 1: 0, 2: 2, None: None}[role] for role in axes.roles))
    return axes


def _role(dim: str | None) -> int | None:
    return next((role for role, names in enumerate(_ROLES) if names.fullmatch(dim or "")), None)


def with_dims(tree: Tree, name: str, axes: Axes) -> Tree:
    """`tree` with names for the cube's axes, and for the unnamed axes that plainly are those."""
    cube = tree.variables[name]
    usual = axes.stored(DIMS, None)
    if len(set(cube.dims) - {None}) == len(cube.dims):
        usual = cube.dims
    variables = {
        other: v if any(v.dims) else replace(v, dims=_shared(other, v, cube, usual, axes))
        for other, v in tree.variables.items()
    }
    return replace(tree, variables=variables | {name: replace(cube, dims=usual)})


def _shared(
    name: str, variable: Variable, cube: Variable, dims: tuple[str | None, ...], axes: Axes
) -> tuple[str | None, ...]:
    shape = variable.shape
    spatial = [axis for axis, role in enumerate(axes.roles) if role in (0, 1)]
    if len(shape) == 1:
        fits = [axis for axis, size in enumerate(cube.shape) if (size,) == shape]
        if len(fits) > 1:
            role = _role(base_name(name))
            fits = [axis for axis in fits if axes.roles[axis] == (2 if role is None else role)]
        return (dims[fits[0]],) if fits else variable.dims
    if shape == tuple(cube.shape[axis] for axis in spatial):
        return tuple(dims[axis] for axis in spatial)
    if len(shape) == len(dims) and all(shape[axis] == cube.shape[axis] for axis in spatial):
        sizes = zip(dims, shape, cube.shape, strict=True)
        return tuple(dim if size == own else None for dim, size, own in sizes)
    return variable.dims


def along(tree: Tree, name: str, axes: Axes, role: int) -> dict[str, Variable]:
    """The vectors with an entry for each row (`role` 0), column (1) or band (2) of the cube."""
    cube = tree.variables[name]
    axis = axes.roles.index(role) if role in axes.roles else None
    dim, size = (DIMS[2], 1) if axis is None else (cube.dims[axis], cube.shape[axis])
    return {
        other: variable
        for other, variable in sorted(tree.variables.items(), key=lambda item: item[0].count("/"))
        if variable.portable and variable.shape == (size,)
        if variable.dims == (dim,) or (role == 2 and WAVELENGTHS.fullmatch(base_name(other)))
    }

"""Which variable is the cube, how its axes lie, and which other variables share them."""

import math
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpunoise.io.axes import WAVELENGTHS, Axes, role_of
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.metadata import NO_MEASUREMENT
from gpunoise.io.products import recognise

DIMS = ("y", "x", "band")
_COORDINATE = re.compile(
    r"[xy]|lat|latitude|lon|long|longitude|northing|easting|rows?|col(umn)?s?|(\w+_)?lines?|samples?",
    re.IGNORECASE,
)
_OF_ERRORS = re.compile(r"(?<![a-z])(unc|uncert\w*|err|errors?|qual)(?![a-z])", re.IGNORECASE)
_PREVIEW = re.compile(r"preview|thumb|quick.?look|browse", re.IGNORECASE)


def measurements(tree: Tree, path: Path) -> list[str]:
    """Every variable that can be meant as the cube. There is at least one."""
    images = _images(tree)
    if known := {name: match for name in images if (match := recognise(name, tree.variables))}:
        if refusal := next(iter(known.values())).product.refusal:
            raise ValueError(f"{path} cannot be read as one cube: {refusal}.")
        return sorted(known, key=lambda name: "SWIR" in name)  # from blue to infrared
    measured = {name: v for name, v in images.items() if not _is_ancillary(name, v)}
    measured = {name: v for name, v in measured.items() if not _PREVIEW.search(name)} or measured
    measured = measured or images
    if not measured:
        held = _listed(tree.variables)
        raise ValueError(f"{path} holds no cube or picture of real numbers. It has: {held}.")
    cubes = [name for name, v in measured.items() if sum(size > 1 for size in v.shape) >= 3]
    if spectral := [name for name in cubes if not _is_colour_picture(measured[name])]:
        return spectral
    # A colour picture is a thumbnail beside a grey one with more pixels, and else the scene.
    pixels = max((math.prod(sorted(measured[name].shape)[-2:]) for name in cubes), default=0)
    larger = [n for n, v in measured.items() if n not in cubes and math.prod(v.shape) > pixels]
    return larger or cubes


def choose_cube(tree: Tree, path: Path, wanted: str | None) -> str:
    """The variable `wanted`, the only one that can be meant, or the first of a known product."""
    if wanted is not None:
        wanted, images = wanted.strip("/"), _images(tree)
        named = [
            name
            for name in images
            if name.endswith(f"/{wanted}") or name.replace("/", ".") == wanted
        ]
        if wanted in images or len(named) == 1:
            return wanted if wanted in images else named[0]
        raise ValueError(f"{path} has no one cube named {wanted!r}. It has: {_listed(images)}.")
    first, *others = found = measurements(tree, path)
    if others and recognise(first, tree.variables) is None:
        listed = _listed({name: tree.variables[name] for name in found})
        raise ValueError(f"{path} holds several cubes: {listed}. Pick one with variable=.")
    if others:
        warnings.warn(
            f"Only {first} of {path} is read. Pick another with variable=: {', '.join(others)}.",
            stacklevel=4,
        )
    return first


def _images(tree: Tree) -> dict[str, Variable]:
    return {
        name: variable
        for name, variable in tree.variables.items()
        if variable.is_numeric and 0 not in variable.shape and len(variable.shape) >= 2
    }


def _is_ancillary(name: str, variable: Variable) -> bool:
    name = base_name(name)
    coordinate = _COORDINATE.fullmatch(name) and len(variable.shape) == 2
    flags = variable.dtype.kind == "b" or "flag_meanings" in variable.attrs
    limits = name.endswith(("_bnds", "_bounds", "_control_points"))
    words = NO_MEASUREMENT.search(name) or _OF_ERRORS.search(name)
    return bool(coordinate or flags or limits or words)


def _is_colour_picture(variable: Variable) -> bool:
    long = [size for size in variable.shape if size > 1]
    return variable.dtype == "uint8" and len(long) == 3 and (3 in long[::2] or long[2] == 4)


def _listed(variables: dict[str, Variable]) -> str:
    entries = [f"{name} ({' x '.join(map(str, v.shape))})" for name, v in variables.items()]
    more = f" and {len(entries) - 40} more" * (len(entries) > 40)
    return ", ".join(entries[:40]) + more or "nothing"


def axes_of(tree: Tree, name: str, channel_axis: int | None) -> Axes:
    """From the names of the dimensions, else the number of wavelengths, else the shape."""
    cube, counts = tree.variables[name], wavelength_counts(tree, name)
    return Axes.of_shape(cube.shape, channel_axis, cube.dims, counts).upright(cube.dims)


def wavelength_counts(tree: Tree, name: str) -> set[int]:
    """The lengths of the lists of wavelengths that may belong to the cube `name`."""
    listed = tree.variables_near(name, WAVELENGTHS.pattern)
    counts = {max(tree.variables[other].shape, default=0) for other in listed}
    for _, attrs in tree.scope(name):
        counts |= {int(np.size(attrs[key])) for key in attrs if WAVELENGTHS.fullmatch(key)}
    return counts


def with_dims(tree: Tree, cubes: dict[str, Axes]) -> Tree:
    """`tree` with names for the axes of the `cubes`, and for others that plainly are those."""
    sizes: dict[str | None, int] = {}
    dims = {name: variable.dims for name, variable in tree.variables.items()}
    for name, axes in cubes.items():
        cube = tree.variables[name]
        own = cube.dims
        if len(set(own) - {None}) != len(own):
            own = tuple(
                dim if dim is None or sizes.setdefault(dim, size) == size else f"{dim}_{size}"
                for dim, size in zip(axes.stored(DIMS, None), cube.shape, strict=True)
            )
        for other, variable in tree.variables.items():
            if not any(variable.dims):
                shared = zip(dims[other], _shared(other, variable, cube, own, axes), strict=True)
                dims[other] = tuple(first or second for first, second in shared)
        dims[name] = own
    return tree.with_variables({n: replace(v, dims=dims[n]) for n, v in tree.variables.items()})


def _shared(
    name: str, variable: Variable, cube: Variable, dims: tuple[str | None, ...], axes: Axes
) -> tuple[str | None, ...]:
    shape = variable.shape
    spatial = [axis for axis, role in enumerate(axes.roles) if role in (0, 1)]
    if len(shape) == 1:
        fits = [axis for axis, size in enumerate(cube.shape) if (size,) == shape]
        if len(fits) > 1:
            role = role_of(base_name(name))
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
    ordered = sorted(tree.variables.items(), key=lambda n: (n[1].dims != (dim,), n[0].count("/")))
    return {
        other: variable
        for other, variable in ordered
        if variable.portable and variable.shape == (size,)
        if variable.dims == (dim,) or (role == 2 and WAVELENGTHS.fullmatch(base_name(other)))
    }

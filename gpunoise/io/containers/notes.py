"""MAT and .npz have no attributes, so one more variable holds them, as JSON text."""

import json
from dataclasses import replace

from gpunoise.io.containers.tree import Tree, Variable, plain

NAME = "gpunoise_attributes"


def unpacked(tree: Tree) -> Tree:
    """`tree` with the attributes and dimensions that its notes give, and without these."""
    variables = dict(tree.variables)
    if NAME not in variables:
        return tree
    notes = json.loads("".join(variables.pop(NAME).whole().ravel()))
    for name, note in notes["variables"].items():
        if (variable := variables.get(name)) is None:
            continue
        # MATLAB has no vectors or scalars, and drops a last axis of length 1.
        if list(variable.shape) != note["shape"] and _long(variable.shape) == _long(note["shape"]):
            variable = variable.reshaped(tuple(note["shape"]))
        dims = tuple(note["dims"]) if len(note["dims"]) == len(variable.shape) else variable.dims
        variables[name] = replace(variable, dims=dims, attrs=note["attrs"])
    return replace(tree, variables=variables, groups={**tree.groups, **notes["groups"]})


def _long(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def packed(tree: Tree) -> dict[str, Variable]:
    """The variables of `tree`, with notes if there is anything to note."""
    variables = tree.variables.values()
    worth = any(tree.groups.values()) or any(variable.attrs for variable in variables)
    bands_not_last = any("band" in variable.dims[:-1] for variable in variables)
    if not (worth or (tree.native is None and bands_not_last)):
        return tree.variables
    notes = {
        "groups": {name: dict(attrs) for name, attrs in tree.groups.items()},
        "variables": {
            name: {"shape": variable.shape, "dims": variable.dims, "attrs": dict(variable.attrs)}
            for name, variable in tree.variables.items()
        },
    }
    return tree.variables | {
        NAME: replace(Variable.of_array(json.dumps(plain(notes))), changed=True)
    }

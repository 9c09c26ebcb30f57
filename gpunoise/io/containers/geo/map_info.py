"""ENVI's map info as a variable or an attribute, as NEON has it."""

from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo.edits import Cut, Edits, Found, crs_near
from gpunoise.io.containers.tree import Tree
from gpunoise.io.metadata import as_number, spelled, split_list
from gpunoise.io.places import Place

_NAME, _SYSTEM = "map.?info", "coordinate.system.string"


def place_of(tree: Tree, name: str, axes: Axes) -> Found:
    fields = {}
    for key, pattern in (("map info", _NAME), ("coordinate system string", _SYSTEM)):
        if (values := tree.values_near(name, pattern)) is not None:
            fields[key] = "{" + spelled(values).strip("{} \n") + "}"
    numbers = [as_number(entry) for entry in split_list(fields.get("map info", ""))[1:7]]
    if len(numbers) < 6 or any(number != number for number in numbers):
        return Place(), set()
    # A whole header may lie beside a cube that was cut from its scene by another program.
    stated = (tree.values_near(name, key) for key in ("lines", "samples"))
    for values, size in zip(stated, axes.spatial(tree.variables[name].shape), strict=True):
        if values is not None and values.size == 1 and as_number(spelled(values)) != size:
            return Place(), set()
    used = tree.variables_near(name, f"{_NAME}|{_SYSTEM}|epsg(.?code)?|proj4")
    return Place(crs_near(tree, name), envi=fields), set(used)


def moved(cut: Cut) -> Edits:
    place = place_of(cut.source, cut.name, cut.axes)[0]
    if not place.envi:
        return {}
    place = place.shifted(*cut.corner)
    braced = spelled(cut.source.values_near(cut.name, _NAME)).startswith("{")
    text = place.envi["map info"].strip("" if braced else "{}")
    edits = cut.edit(_NAME, text)
    for name in cut.source.variables_near(cut.name, _NAME)[:1]:
        if (variable := cut.source.variables[name]).is_text:
            edits[name, None] = variable.with_value(text)
    for key, lines in (("lines", cut.rows), ("samples", cut.cols)):
        edits |= _counted(cut, key, len(lines))
    width, skew, left, _, height, top = place.resolved().transform or (1, 1, 0, 0, 0, 0)
    if not skew:
        extent = left, left + width * len(cut.cols), top + height * len(cut.rows), top
        edits |= cut.edit("Spatial_Extent_meters", extent)
    return edits


def _counted(cut: Cut, key: str, count: int) -> Edits:
    """For the header's number of lines or samples, as an attribute or a variable."""
    values = cut.source.values_near(cut.name, key)
    if values is None or values.size != 1:
        return {}
    edits = cut.edit(key, count)
    for name in cut.source.variables_near(cut.name, key)[:1]:
        edits[name, None] = cut.source.variables[name].with_value(count)
    return edits

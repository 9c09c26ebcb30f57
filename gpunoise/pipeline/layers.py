"""What the last pass can give besides the denoised cube."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpunoise import methods
from gpunoise.backend.arrays import Array
from gpunoise.engine import labelled
from gpunoise.engine.layer import DerivedLayer
from gpunoise.io import derived
from gpunoise.io.metadata import FLAG_MASKS, FLAG_MEANINGS
from gpunoise.io.scene import Scene
from gpunoise.methods.interface import Repair


class StandardErrors(DerivedLayer):
    contents = "standard errors"

    def scene_like(self, scene: Scene) -> Scene:
        return derived.deviations_like(scene)

    def labelled_like(self, array: Any, blank: Array) -> Any:
        return labelled.derived(array, blank, "std", has_unit=True)


class Repairs(DerivedLayer):
    contents, nothing = "flags of repairs", 0
    attributes: ClassVar[Mapping[str, Any]] = {
        FLAG_MASKS: np.array([*Repair], np.uint8),
        FLAG_MEANINGS: " ".join(Repair.__members__).lower(),
    }

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def scene_like(self, scene: Scene) -> Scene:
        return derived.flags_like(scene, self.attributes)

    def labelled_like(self, array: Any, blank: Array) -> Any:
        return labelled.derived(array, blank, "repairs").assign_attrs(self.attributes)


EXTRAS: dict[str, type[DerivedLayer]] = {"std": StandardErrors, "repairs": Repairs}
"""By their names in `Extras`, in the order in which they are returned."""


def wanted_extras(method: str, **asked: bool) -> tuple[str, ...]:
    """The names of the `EXTRAS` that are `asked` for, if the `method` gives them."""
    wanted = tuple(name for name in EXTRAS if asked[name])
    for name in wanted:
        if name not in methods.method_class(method).extras:
            givers = (each for each in methods.METHODS if name in methods.method_class(each).extras)
            raise ValueError(
                f"The method {method!r} gives no {EXTRAS[name].contents}. Leave out return_{name} "
                f"(--{name}), or use a method that does: {', '.join(givers)}."
            )
    return wanted


@dataclass(frozen=True)
class EigenImages(DerivedLayer):
    count: int = 1

    contents = "components"

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.source.shape[:2], self.count

    def scene_like(self, scene: Scene) -> Scene:
        return derived.components_like(scene, self.count)

    def labelled_like(self, array: Any, blank: Array) -> Any:
        if (axis := self.source.layout.channel_axis) is not None:
            array = labelled.with_components(array, blank, axis)
        return labelled.derived(array, blank, "components")

    def mask_like(self, mask: Array) -> Array:
        axis = self.source.layout.channel_axis
        return mask if axis is None else mask.all(axis, keepdims=True)

"""Which method each variable gets."""

from collections.abc import Hashable
from enum import Enum, auto

from remapgpu.engines import dispatch
from remapgpu.errors import RemapError
from remapgpu.grids.kinds.bands import Bands
from remapgpu.grids.protocols import Source, Target
from remapgpu.plan.options import Options
from remapgpu.weights import methods
from remapgpu.weights.methods import Method
from remapgpu.weights.recipe import Recipe


class Values(Enum):
    """What a field holds, as far as that decides its method."""

    CONTINUOUS = auto()
    FLAGS = auto()
    """Integers, dates and text, of which a mean would mean nothing."""
    FRACTIONS = auto()
    """Parts of each cell's area. They go on adding up to the whole only under a linear method."""
    WEIGHTED = auto()
    """A field that is weighted by a fraction, or that fraction. Their product must keep its total."""


class Recipes:
    """The recipes onto one target. Fields with the same source and method get the same object."""

    def __init__(self, target: Target, options: Options) -> None:
        self._target, self._asked = target, options.method
        self._made: dict[tuple[str, str, Values], Recipe] = {}

    def for_field(self, source: Source, name: Hashable, values: Values, is_alone: bool) -> Recipe:
        """One method for a whole Dataset leaves its flags alone. Naming a variable, or passing it alone, doesn't."""
        if isinstance(self._asked, str):
            asked = self._asked if values is not Values.FLAGS or is_alone else "auto"
        else:
            asked = self._asked.get(name, "auto")
        if (key := (source.token, asked, values)) not in self._made:
            method = self._method(source, asked, values)
            method.check(source, self._target)
            is_weighted = values is Values.WEIGHTED and not method.picks
            recipe = Recipe(source, self._target, method, absent_is_zero=is_weighted and not source.covers_globe)
            if is_weighted:
                _check_can_weigh(recipe, name)
            self._made[key] = recipe
        return self._made[key]

    def for_map_file(self, source: Source) -> Recipe:
        """With no method named, a conservative one that has a limiter gives way to its linear part."""
        recipe = self.for_field(source, None, Values.CONTINUOUS, is_alone=True)
        is_limited = self._asked == "auto" and recipe.method.conserves and not recipe.method.is_linear
        return self.for_field(source, None, Values.FRACTIONS, is_alone=True) if is_limited else recipe

    def _method(self, source: Source, asked: str, values: Values) -> Method:
        if isinstance(self._target, Bands):
            if asked not in ("auto", methods.BAND_MEANS.name):
                raise RemapError(f"Zonal and global means are always conservative. Leave out method={asked!r}.")
            return methods.BAND_MEANS
        if asked != "auto":
            return methods.named(asked, source)
        if values is Values.FLAGS:
            return methods.named(methods.NEAREST.name, source)
        if values is Values.CONTINUOUS:
            return methods.automatic(source, self._target)
        return methods.for_fractions(source, self._target)


def _check_can_weigh(recipe: Recipe, name: Hashable) -> None:
    """With negative weights, the remapped fraction could be zero or less where a field has a value."""
    method = recipe.method
    if not (method.is_linear and (method.keeps_range or not dispatch.has_negative_weights(recipe))):
        raise RemapError(
            f"Weighting {name!r} by a fraction takes a linear method with no negative weights, which {method.name} "
            "isn't. Use a first-order conservative or a bilinear one, or pass fraction=False for no weighting."
        )

"""Which method each variable gets."""

from collections.abc import Hashable

from remapgpu.grids.protocols import Source, Target
from remapgpu.plan.options import Options
from remapgpu.weights import methods
from remapgpu.weights.recipe import Recipe


class Recipes:
    """The recipes onto one target. Fields with the same source and method get the same object."""

    def __init__(self, target: Target, options: Options) -> None:
        self._target, self._asked = target, options.method
        self._made: dict[tuple[str, str, bool], Recipe] = {}

    def for_field(self, source: Source, name: Hashable, is_continuous: bool, is_alone: bool) -> Recipe:
        """One method for a whole Dataset leaves its flags alone. Naming a variable, or passing it alone, doesn't."""
        if isinstance(self._asked, str):
            asked = self._asked if is_continuous or is_alone else "auto"
        else:
            asked = self._asked.get(name, "auto")
        key = source.token, asked, is_continuous
        if key not in self._made:
            if asked != "auto":
                method = methods.named(asked, source)
            elif is_continuous:
                method = methods.automatic(source, self._target)
            else:
                method = methods.named(methods.NEAREST.name, source)
            method.check(source, self._target)
            self._made[key] = Recipe(source, self._target, method)
        return self._made[key]

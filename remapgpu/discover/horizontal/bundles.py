"""Place the bundles of the coupler's history, which have axes of their own but no coordinates."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from remapgpu.discover import conventions
from remapgpu.discover.horizontal import axes
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.variables import Variables


def on_domains(variables: Variables, domains: Sequence[Horizontal]) -> list[Horizontal]:
    """Put each bundle on the domain of the component that its name gives. Equal sizes alone prove nothing."""
    taken = {dim for domain in domains for dim in domain.dims}
    by_component = {conventions.bundle_component(domain.dims[-1]): domain for domain in domains}
    found = {}
    for dim in variables.sizes:
        component = conventions.bundle_component(dim)
        if component is None or component not in by_component or dim in taken:
            continue
        domain = by_component[component]
        sides = {_in_bundle_of(dim, side): size for side, size in zip(domain.dims, domain.shape, strict=True)}
        # An axis of length 1 may have been squeezed out.
        sides = {side: size for side, size in sides.items() if size > 1 or side in variables.sizes}
        if all(variables.sizes.get(side) == size for side, size in sides.items()):
            dims = tuple(sides)
            own = axes.describing(variables, (), dims)
            found[dims] = replace(domain, dims=dims, shape=tuple(sides.values()), own_variables=own)
    return list(found.values())


def _in_bundle_of(dim: Hashable, side: Hashable) -> Hashable:
    """The name of a domain's axis `side` in the bundle of `dim`. For a2x_ny and doma_nx, this is a2x_nx."""
    return f"{str(dim).rpartition('_')[0]}_{str(side).rpartition('_')[2]}"

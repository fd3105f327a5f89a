"""The CPU engine against SciPy's CSR product, making a new result each time."""

import math

import numpy as np

from remapgpu.grids import targets
from remapgpu.runtime import threads
from tests.benchmarks.cases import Case, main_case
from tests.benchmarks.harness import WORKLOADS, dataset, faster, seconds, under, within

UNTUNED = {
    "ne50np4 to 301 x 600, 531 rows": Case(50, target=targets.global_grid((301, 600)), before=(531,)),
    "ne23np4 to 139 x 277, 1,777 rows": Case(23, target=targets.global_grid((139, 277)), before=(1777,)),
    "ne77np4 to 463 x 925, 203 rows": Case(77, target=targets.global_grid((463, 925)), before=(203,)),
}


def against_scipy(name, case):
    spectral, values, matrix = case.prepare("cpu")
    default = case._replace(method="bounded").prepare("cpu")[0]
    case.check(spectral.apply(values), matrix, values)
    with threads.limit(2):
        times = seconds(
            lambda: spectral.apply(values), lambda: default.apply(values), lambda: case.product(matrix, values)
        )
    main = name not in ("C", "D")
    faster(f"CPU, 2 cores, {name}, spectral", times[0], "SciPy", times[2], 5.5 if main else None)
    faster(f"CPU, 2 cores, {name}, bounded", times[1], "SciPy", times[2], 5 if main else None)
    if main and threads.count() > 2:
        with threads.limit(1):
            alone = seconds(lambda: spectral.apply(values), repeats=3)
        together = seconds(lambda: spectral.apply(values))
        faster(f"CPU, {threads.count()} cores, {name}, spectral", together, "1 core", alone)


def against_copy(name):
    """The floor: two threads read the input once and fill a new result."""
    remapper, values, _ = main_case(WORKLOADS[name], "spectral").prepare("cpu")
    rows = values.reshape(-1, values.shape[-1])

    def copy():
        result = np.empty((len(rows), math.prod(remapper.shape)), "float32")

        def fill(span):
            result[span, : rows.shape[1]], result[span, rows.shape[1] :] = rows[span], 1

        threads.for_spans(fill, len(rows), 8)
        return result

    with threads.limit(2):
        ours, floor = seconds(lambda: remapper.apply(values), copy)
    within(f"CPU, 2 cores, {name}, spectral", ours, "copy", floor, 2.2 if name == "B" else None)


def one_field():
    ds = dataset(WORKLOADS["A"]._replace(fields=1)).isel(time=0, lev=0)
    matrix, values = main_case(WORKLOADS["A"]._replace(fields=1), "spectral").prepare("cpu")[2], ds["F0"].values
    ours, peer = seconds(ds.remap.to_grid, lambda: matrix @ values, repeats=50)
    under("One 2-D ne30 field by the accessor (limit: twice SciPy + 2 ms)", ours * 1e3, "ms", 2e3 * peer + 2)


def run():
    for name, case in ({name: main_case(each, "spectral") for name, each in WORKLOADS.items()} | UNTUNED).items():
        against_scipy(name, case)
    for name in "ABC":
        against_copy(name)
    one_field()

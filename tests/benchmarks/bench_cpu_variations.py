"""Other layouts, types, stencils and sizes on two cores."""

from remapgpu.runtime import threads
from tests.benchmarks.cases import VARIATIONS, Case, report_variation
from tests.benchmarks.harness import seconds


def measure(case):
    remapper, values, matrix = case.prepare("cpu")
    result = remapper.apply(values, case.axis)
    case.check(result, matrix, values)
    with threads.limit(2):
        ours, peer = seconds(lambda: remapper.apply(values, case.axis), lambda: case.product(matrix, values), repeats=3)
    return ours, values.nbytes + result.nbytes + matrix.data.nbytes, peer


def run():
    main, main_bytes, _ = measure(Case())
    for name, case in VARIATIONS.items():
        ours, moved, peer = measure(case)
        report_variation(f"CPU, {name}", ours, moved, main / main_bytes, "SciPy", peer)

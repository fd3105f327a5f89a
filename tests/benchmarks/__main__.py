"""`python -m tests.benchmarks [NAME...]` prints the table. NAME is a module here, less its "bench_"."""

import importlib
import sys
from pathlib import Path

from tests.benchmarks.harness import skipped
from tests.support import has_gpu

if __name__ == "__main__":
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(known)}.")
    print("| Case | remapgpu | Against | Ratio | Target | |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or known:
        if name.startswith("gpu") and not has_gpu():
            skipped(name, "no GPU")
        else:
            importlib.import_module(f"tests.benchmarks.bench_{name}").run()

"""Every benchmark, one after another. Run nothing else meanwhile: it takes about two hours on two cores."""

import subprocess
import sys
from pathlib import Path

NAMES = """peers bias quality night detector races releases node_cases false_findings opened_findings
warehouse importing dashboard explain tune"""


def main():
    missed = []
    for name in NAMES.split():
        print(f"\n{name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            missed.append(name)
    print(f"\nMissed a requirement: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

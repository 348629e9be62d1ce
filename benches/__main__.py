"""`python -m benches speed` times hetreg beside its peers; `python -m benches tables` repeats the papers' tables."""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
parser.add_argument("which", choices=["speed", "tables"])
for script in sorted(Path(__file__).parent.glob(f"*_{parser.parse_args().which}.py")):
    print(f"\n## {script.stem}", flush=True)
    # A process each, so that one's memory and threads do not disturb the next.
    subprocess.run([sys.executable, "-m", f"benches.{script.stem}"], check=True)

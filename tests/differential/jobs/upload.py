"""Goes to work only once it is told to, which is after its launcher has ended."""

import subprocess
import sys

with open("gate") as gate:
    gate.read()
subprocess.run([sys.executable, "-c", "import light_work; light_work.open_context(); print('evaluated')"], check=True)
print("uploaded")

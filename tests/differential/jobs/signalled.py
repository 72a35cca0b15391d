"""Writes down each of the signals that its arguments name, until it is told to end."""

import os
import signal
import sys
import time


def note(number, _frame):
    with open("signals", "a") as file:
        print(signal.Signals(number).name, file=file)


for name in sys.argv[1:]:
    signal.signal(signal.Signals[name], note)
open("up", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
print("finished")

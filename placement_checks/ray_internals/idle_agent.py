"""A process that takes the place of the dashboard agent on a private Ray, and does nothing.

A raylet does not start without an agent, and shuts down if that exits. The real one serves a dashboard, which a
scenario's Ray does not have, and it costs a whole import of Ray. `hastening` has the raylet run this file
instead. It ends when the raylet does.
"""

import os
import time

if __name__ == "__main__":
    raylet = os.getppid()
    while os.getppid() == raylet:
        time.sleep(0.5)

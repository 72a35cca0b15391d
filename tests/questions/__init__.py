"""Questions for whichever torch and driver this runs on, so that the simulator can be held to real torch.

They know nothing of the simulator. docs/simulator.md has the commands.
"""

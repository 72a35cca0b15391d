"""What a machine's GPUs are, and how to ask NVML and libcuda about them. Nothing here knows of Ray or of a run."""

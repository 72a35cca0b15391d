"""How large a scenario may be. Each limit is checked before anything is expanded."""

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
"""Keys and values in one file, with every alias counted as what it stands for."""
MAX_MATRIX_ITEMS = 256
MAX_MATRIX_PATHS = 32
MAX_EXPANDED_VALUES = 100_000
"""Keys and values in all the scenarios of one file."""
MAX_TRIALS = 100_000
MAX_ACTORS = 10_000
MAX_GPUS = 1024
MAX_NODES = 16

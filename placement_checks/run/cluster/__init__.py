"""The Ray that a run uses: its own, of one node or several, or an existing cluster."""

"""What runs inside the driver process: one launcher for each kind of workload."""

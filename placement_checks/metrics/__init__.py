"""Gives the figures of `inspect --follow` to Prometheus, through its official client.

- `figures` turns each `Status` of the cluster into metrics, and keeps the counters.
- `outlets` writes them to a file, or serves them on a port.
- `alerts.yml` has the alert rules that go with them. `docs/metrics.md` describes both.
"""

"""Starts or joins the Ray that a run uses: its own, of one node or several, or an existing cluster.

- `surroundings` tells the harness which cluster it finds itself beside.
- `own_ray` starts a private Ray for the driver or the companion, and `local_ray` keeps that Ray on this machine.
- `existing_ray` joins a cluster instead, and `payload` packs the code that its nodes need.
- `agent` is the actor that has one of those nodes observed. A `relay` in the driver fetches its events, and dates them
  with a `clock`.
- `early_worker` holds back a worker that starts before its node is observed.
"""

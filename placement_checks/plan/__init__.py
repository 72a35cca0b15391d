"""What a scenario will ask of Ray, and whether that can be placed, worked out before anything starts.

scenario -> demands (rllib) -> preflight -> planner (packing, mixes, shortages) -> Plan -> preview or refusal
"""

"""What a scenario will ask of Ray, and whether that can be placed, worked out before anything starts.

Request (demands, rllib) -> preflight -> planner (packing, mixes, shortages) -> Plan
"""

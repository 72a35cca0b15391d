"""The probe: the code that runs inside the user's processes. It imports only the standard library."""

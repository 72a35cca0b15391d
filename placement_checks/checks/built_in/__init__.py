"""The built-in checks. Every module here is loaded, and each check in it declares itself with `catalogue.declare`."""

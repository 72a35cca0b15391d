"""The kinds of value that several sections of a scenario share, such as sizes, resources and code to run."""

"""Turns a scenario file into a tree of values that remember their positions. It knows no key of the format.

- `files` finds scenario files and reads their bytes.
- `yaml_parser` decodes the bytes, and has ruamel.yaml parse the text into events.
- `yaml_reader` builds a tree from those events.
- `tree` has the types of that tree, and finds the position of a key in it.
- `problems` has the types in which all of `scenario` reports what is wrong, and words for its messages.
"""

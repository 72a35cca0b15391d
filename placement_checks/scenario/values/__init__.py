"""The kinds of value that the sections of a scenario share.

Most are `Annotated` types for pydantic fields. Each reads a value as the user typed it, and raises `ValueError` with a
message for that user.

- `section` has `Section`, the base class of every mapping with fixed keys, and the way to report several problems.
- `scalars` reads names, numbers, sizes, durations and booleans.
- `data` reads free-form data, such as a trial's config.
- `environment` reads environment variables and Ray's `runtime_env`.
- `resources` reads requests for resources and turns them into Ray's bundles.
- `targets` reads the names of code to run, such as `train.py:train`, and `sources` checks that such a name exists.
"""

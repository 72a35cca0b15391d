"""Writes self-contained HTML: a page for one run, and an index for a job's scenarios.

- `page` and `index` gather the values for their templates, and `rendering` fills those in.
- `blame` arranges a result's findings for the page.
- `bars` turns the evidence into the bars of the timeline, and `lanes` lays them out.
- `location` says where a page lies, and writes one without overwriting anybody else's file.
"""

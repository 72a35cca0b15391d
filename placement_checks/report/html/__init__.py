"""Writes self-contained HTML: a page for one run, and an index for a job's scenarios.

- `page` and `index` gather the values for their templates, and `rendering` fills those in.
- `blame` arranges a result's findings for the page, and `breakdown` its account of GPU time.
- `bars` turns the evidence into the bars of the timeline, and `lanes` lays them out along one `axis`.
- `strips` gives each lane its utilisation and memory, which `columns` reduces to a size that can be drawn.
- `waits` arranges what waited, for the timeline and for the list below it.
- `location` says where a page lies, and writes one without overwriting anybody else's file.
"""

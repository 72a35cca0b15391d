"""The evidence of a run, which is what was seen with no judgement in it, and how it is written without secrets.

The package has two jobs. The first is the format:

- `model` defines the records. `observe/` and `inspection/` make them, and `attribution/` and the checks read them.
  `books` has those of who holds and who waits, and `usage` those of how busy the cards were.
- `files` saves them as `evidence.json`, and opens the files of every release.
- `writing` puts evidence, and any other result, onto the disk whole or not at all.
- `bulk` pauses the garbage collector for work on large evidence.

The second is to keep secrets out of everything that a run writes: evidence, logs, reports and bug reports. It is here
because `files` masks as it saves. No verdict depends on these modules, so a reader who wants the format can skip them.

- `redaction` has the `Redactor`, which most other packages use to mask a text, a stream or a record.
- `secrets` tells a secret by its name or its looks, in running text and in plain data.
- `secrets_in_code` masks Python source, in which `secret_literals` finds the secret strings.
- `secrets_in_scripts` finds and masks the secrets in shell scripts.
- `anonymise` also takes out the names of hosts and users, for a bug report that is to be published.
"""

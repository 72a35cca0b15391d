"""Which processes are on a GPU, as the followers of a journal see it."""

from placement_checks.observe.journal.events import RowGone, RowListed
from placement_checks.observe.journal.journal import Journal
from placement_checks.run.listed_rows import ListedRows
from placement_checks.run.progress import ProgressReader

ROW = {"process": "7/1", "device": "GPU-a"}


def test_a_row_is_listed_until_its_own_host_says_that_it_is_gone():
    rows = ListedRows()
    for host, memory in (("a", 1), ("b", 1), ("b", 2)):
        rows.follow(RowListed(host=host, memory=memory, **ROW))
    rows.follow(RowGone(host="a", last_seen=1, **ROW))
    assert [(row.host, row.memory) for row in rows.values()] == [("b", 2)]


def test_progress_counts_a_row_once_though_two_raylets_of_one_machine_list_it(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    for host in ("node", "node#2"):
        journal.write(RowListed(host=host, memory=1, **ROW))
    assert str(ProgressReader(tmp_path).read()) == "starting Ray, 1 on a GPU"

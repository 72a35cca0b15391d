import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_checks.gpu.masks import resolve

UUIDS = U0, U1, U2, U3 = [f"GPU-{head}0000-1111-2222-3333-444455556666" for head in ("a1b2", "a1ff", "b222", "c333")]

DOCUMENTED = [
    (None, [0, 1, 2, 3]),
    ("", []),
    ("2", [2]),
    ("2,1", [2, 1]),
    ("0,2,-1,1", [0, 2]),
    ("-1", []),
    ("7", []),
    ("1,7,0", [1]),
    ("0,-1,0", [0]),
    ("0,7,0", [0]),
    (f"{U3},{U0}", [3, 0]),
    ("GPU-b,GPU-a1b", [2, 0]),
]
AS_IN_TORCH_TESTS = [
    ("0,0", []),
    ("0,1,2,1", []),
    ("1, 0", [1, 0]),
    ("1gpu2,2ampere", [1, 2]),
    ("2,+3,-0", [2, 3, 0]),
    ("3,2,two,1", [3, 2]),
    ("one,1", []),
    *[(word, []) for word in ("NoDevFiles", "all", "none")],
    ("GPU-a1", []),
    ("GPU-b,GPU-a1,GPU-c", [2]),
    ("GPU-b,GPU-dead,GPU-c", [2]),
    (f"{U2},{U2}", []),
    (f"{U2},GPU-b", []),
    (f"{U2},0", [2]),
]
# A real driver with one card showed each of these rules; tests/hardware has those masks.
AS_ON_ONE_CARD = [
    ("01", [1]),
    ("1,01", []),
    (" 1 , 0 ", [1, 0]),
    (" ", []),
    *[(mask, [0]) for mask in ("0 1", "0;1", "0-3", "0x1", "0,,1", "0,+", f"0,{U2}")],
    ("1.5", [1]),
    *[(mask, []) for mask in ('"0,1"', "[0,1]", "cuda:0", ",0", "-", "GPU-")],
    ("0,1,", [0, 1]),
    (f"{U2}, {U3}", [2]),
    (f" {U2}", []),
    (U2.upper(), [2]),
    (U2.removeprefix("GPU-"), []),
]
INFERRED = [
    (f"{U2},{U2.upper()}", []),
    ("1bcd0000-1111-2222-3333-444455556666", [1]),
    ("\N{ARABIC-INDIC DIGIT ONE}", []),
    pytest.param("9" * 5000, [], id="huge"),
]


@pytest.mark.parametrize(("mask", "positions"), DOCUMENTED + AS_IN_TORCH_TESTS + AS_ON_ONE_CARD + INFERRED)
def test_mask_table(mask, positions):
    assert resolve(mask, UUIDS) == [UUIDS[position] for position in positions]


def test_a_bare_prefix_names_nothing_even_on_a_single_card():
    assert resolve("GPU-", [U0]) == []


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        ("MIG-bbbb", ["MIG-bbbb"]),
        (f"MIG-{U0}/2/0", ["MIG-bbbb"]),
        ("MIG-BBBB", ["MIG-bbbb"]),
        ("MIG-GPU-a1b/1/0", ["MIG-aaaa"]),
        ("MIG-GPU-A1B/1/0", ["MIG-aaaa"]),
        (f"MIG-{U0}/9/0", []),
        ("MIG-bbbb,MIG-aaaa", ["MIG-bbbb", "MIG-aaaa"]),
        (f"MIG-aaaa,{U1}", ["MIG-aaaa", U1]),
        (f"MIG-aaaa,MIG-{U0}/1/0", []),
        ("0", ["MIG-aaaa"]),
    ],
)
def test_mig_instances(mask, visible):
    paths = {f"MIG-{U0}/1/0": "MIG-aaaa", f"MIG-{U0}/2/0": "MIG-bbbb"}
    assert resolve(mask, ["MIG-aaaa", "MIG-bbbb", U1], paths) == visible


selections = st.lists(st.sampled_from(range(4)), unique=True, min_size=1)
items = st.one_of(st.integers(-2, 5).map(str), st.sampled_from(UUIDS), st.text("GPU-ab12 +", max_size=7), st.text())


@given(st.lists(items).map(",".join))
def test_any_mask_gives_distinct_devices_of_the_machine(mask):
    visible = resolve(mask, UUIDS)
    assert len(set(visible)) == len(visible)
    assert set(visible) <= set(UUIDS)


@given(selections, st.integers(8, 40))
def test_indices_and_uuid_prefixes_select_the_same_devices(positions, length):
    wanted = [UUIDS[position] for position in positions]
    assert resolve(",".join(map(str, positions)), UUIDS) == wanted
    assert resolve(",".join(uuid[:length] for uuid in wanted), UUIDS) == wanted


@given(selections, st.text())
def test_nothing_after_a_bad_item_counts(positions, tail):
    head = ",".join(map(str, positions))
    assert resolve(f"{head},-1,{tail}", UUIDS) == resolve(head, UUIDS)


@given(selections, st.data())
def test_a_repeat_voids_the_list(positions, data):
    repeat = data.draw(st.sampled_from(positions))
    assert resolve(",".join(map(str, [*positions, repeat])), UUIDS) == []

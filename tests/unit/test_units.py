import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_checks.units import GIB, MIB, format_size, parse_duration, parse_fraction, parse_size


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_size, "1.5GiB", 1536 * MIB),
        (parse_size, "1.5 GB", 1_500_000_000),
        (parse_size, "1Gi", GIB),
        (parse_size, "1G", 10**9),
        (parse_size, "700\u00a0mib", 700 * MIB),
        (parse_size, "2e9", 2 * 10**9),
        (parse_size, 4096, 4096),
        (parse_duration, "90s", 90),
        (parse_duration, "2m", 120),
        (parse_duration, "1h 30min", 5400),
        (parse_duration, "1.5 Minutes", 90),
        (parse_duration, "500ms", 0.5),
        (parse_duration, 45, 45),
        (parse_fraction, "1/8", 0.125),
        (parse_fraction, "1 / 3", 1 / 3),
        (parse_fraction, "1e-4", 0.0001),
        (parse_fraction, "-.5", -0.5),
        (parse_fraction, "10_000", 10_000),
    ],
)
def test_reads(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_size, "1.5GiB junk", "not a size"),
        (parse_size, "-1GiB", "not a size"),
        (parse_size, True, "not a size"),
        (parse_size, "1,5GiB", "comma"),
        (parse_size, "1e999", "too large"),
        (parse_duration, "1:30", "not a duration"),
        (parse_duration, "1m30", "not a duration"),
        (parse_duration, "", "not a duration"),
        (parse_duration, "1e999s", "too large"),
        (parse_fraction, "0,5", "comma"),
        (parse_fraction, "1/0", "divides by zero"),
        (parse_fraction, "1 1/2", "not a number"),
        (parse_fraction, float("nan"), "not a number"),
        (parse_fraction, "9" * 5000, "too long"),
    ],
)
def test_refuses(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (0, "0 MiB"),
        (12, "12 B"),
        (4096, "4 KiB"),
        (1085 * MIB, "1085 MiB"),
        (3 * GIB, "3072 MiB"),
        (16 * GIB, "16.0 GiB"),
    ],
)
def test_format_size(size, text):
    assert format_size(size) == text


@settings(max_examples=50)
@given(st.integers(MIB, 2**45))
def test_a_formatted_size_reads_back_to_within_its_rounding(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.005, abs=MIB / 2)

import pytest

from app.errors import InvalidRequestError
from app.formats.documents import read_json, read_yaml, read_yaml_stream
from app.settings import Limits

LIMITS = Limits()


@pytest.mark.parametrize("read", [read_json, read_yaml])
def test_a_byte_order_mark_and_windows_line_ends_are_read(read):
    assert read(b'\xef\xbb\xbf{\r\n\t"a": "\\ud83d\\ude00 \\\\u0000"}', LIMITS) == {"a": "😀 \\u0000"}


@pytest.mark.parametrize("read", [read_json, read_yaml])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'["\0"]', "NUL"),
        (b'["\\u0000"]', "NUL"),
        (b'["\\ud800"]', "not valid"),
        (b'{"a": ', "not valid"),
        (b"[" * 65 + b"]" * 65, "64 levels"),
        (b"[" * 200_000, "64 levels"),
        (b"[" + b"0," * 4_000_000 + b"0]", "values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(read, data, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(data, LIMITS)


@pytest.mark.parametrize("data", [b"[" * 64 + b"]" * 64, b"- " * 63 + b"[]"])
def test_nesting_up_to_the_limit_is_read(data):
    assert str(read_yaml(data, LIMITS)) == "[" * 64 + "]" * 64


def test_broken_json_is_located_by_line():
    with pytest.raises(InvalidRequestError, match="on line 3"):
        read_json(b'{\n"a":\n NaN}', LIMITS)


def test_yaml_gives_json_values_only():
    data = b"{on: 2027-03-01, 1: no, a: 1:30, b: 007, c: '1', d: 1.5, e: ~, f: true, g: !!binary aGk=}"
    assert read_yaml(data, LIMITS) == {
        "on": "2027-03-01",
        "1": "no",
        "a": "1:30",
        "b": "007",
        "c": "1",
        "d": 1.5,
        "e": None,
        "f": True,
        "g": "aGk=",
    }


def test_aliases_and_merge_keys_resolve():
    data = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert read_yaml(data, LIMITS)["c"] == {"x": 3, "y": 1, "z": 2}


def test_a_quoted_key_is_no_merge():
    data = b"a: &a {'<<': {x: 1}}\nb: {<<: *a}\nc: {!!str <<: <<}"
    assert read_yaml(data, LIMITS) == {"a": {"<<": {"x": 1}}, "b": {"<<": {"x": 1}}, "c": {"<<": "<<"}}


def test_empty_documents_are_skipped():
    assert read_yaml_stream(b"---\n---\na: 1\n---\nb: 2\n---\n", LIMITS) == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expand",
        ),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70)), "64 levels"),
        ("- " * 100_000, "64 levels"),
        ("&a [*a]", "no anchor"),
        ("a: 1\na: 2", "line 2: the key 'a' is repeated"),
        ("a: {{item}}", "quotes"),
        ('a: "\\0"', "NUL"),
        ("<<: 1", "mapping"),
        ("a: 1\n---\nb: 2", "2 YAML documents"),
    ],
    ids=lambda value: value[:20],
)
def test_unsound_yaml_is_refused_before_it_is_expanded(text, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read_yaml(text.encode(), LIMITS)

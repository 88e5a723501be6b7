"""A document means the same whether or not it is plain JSON."""

import json

import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st

from ipusim.documents import read_document
from ipusim.errors import InputError

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a/*\\"\n é', max_size=4)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner), max_leaves=6)
COMMENTS = ["", "// A comment.\n"]


@examples(30)
@given(VALUES)
def test_a_comment_changes_no_value(tmp_path, value):
    path = tmp_path / "document.json"
    for comment in COMMENTS:
        path.write_text(comment + json.dumps({"key": value}))
        assert repr(read_document(path)) == repr({"key": value})


@pytest.mark.parametrize("comment", COMMENTS, ids=["plain", "commented"])
@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": {"b": 1, "b": 2}}', "Duplicate key"), ('{"a":' * 200 + "1" + "}" * 200, "nested too deeply")],
    ids=["repeated", "deep"],
)
def test_a_comment_changes_no_refusal(tmp_path, comment, text, message):
    path = tmp_path / "document.json"
    path.write_text(comment + text)
    with pytest.raises(InputError, match=message):
        read_document(path)

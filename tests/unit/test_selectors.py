import pytest

from hangar._kube import selectors


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        *(
            (text, True)
            for text in ("", "a", "!b", "a=1", "a == 1, b!=2", "a in (2, 1),b notin (1)")
        ),
        *((text, False) for text in ("b", "!a", "a=2", "a=1,b=1", "a notin (1)", "a=")),
    ],
)
def test_a_selector(text, matches):
    assert selectors.parse(text)({"a": "1"}) == matches


@pytest.mark.parametrize("text", ["=", "a in 1", "a b", "a=(1)", "a," * 1000])
def test_a_bad_selector(text):
    with pytest.raises(ValueError, match="not a label selector"):
        selectors.parse(text)

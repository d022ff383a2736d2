"""Which keys of two stored recipes count as changed."""

from tokenmill.releases.keys import changes


def test_a_key_that_one_recipe_lacks_is_a_change_only_if_the_other_sets_it():
    before = {"seed": 0, "tokenizer": {"kind": "bpe"}}
    after = {"seed": 0, "carry": [], "card": {}, "tokenizer": {"kind": "bpe", "split_digits": False, "eos": None}}
    assert list(changes(before, after)) == list(changes(after, before)) == []
    assert list(changes(before, after | {"carry": ["url"], "limit": 0})) == [
        ("carry", None, ["url"]),
        ("limit", None, 0),
    ]


def test_a_new_language_is_a_change_even_with_no_keys_of_its_own():
    before, after = ({"process": [{"languages": {code: {} for code in codes}}]} for codes in (["de"], ["de", "fr"]))
    assert list(changes(before, after)) == [("process.0.languages.fr", None, {})]

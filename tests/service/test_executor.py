import pickle

from prefect.utilities.annotations import quote

from tokenmill.service.executor import _quoted


def test_a_quoted_parameter_reaches_another_process_as_it_was():
    sent = pickle.loads(pickle.dumps(_quoted({"parts": ("a", "b")})))["parts"]
    assert isinstance(sent, quote)
    assert sent.unquote() == ("a", "b")

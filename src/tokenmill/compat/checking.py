"""Old options and configs as checked models, with one message that names the key."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from tokenmill.core.errors import InputError

M = TypeVar("M", bound=BaseModel)


def checked(model: type[M], values: object, where: str = "") -> M:
    """`where` goes before the key in a message."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        match details["type"]:
            case "missing":
                problem = "this key is required. Add it"
            case "value_error":
                problem = str(details["ctx"]["error"])
            case "model_type":
                problem = f"should be an object with keys, but is {details['input']!r:.80}"
            case _:
                problem = f"{details['msg'].removeprefix('Input ')}, but is {details['input']!r:.80}"
        raise InputError(f"{(where + key).rstrip(': ')}: {problem}.") from None

"""A model's tokenizer files from the Hugging Face hub, through its client and that client's cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)

from tokenmill.errors import InputError, TransientError

_PASSING = (408, 425, 429)


def download(name: str, revision: str | None, file: str) -> bytes | None:
    """None if the hub has no such model, revision or file, or will not show it."""
    try:
        return Path(hf_hub_download(name, file, revision=revision)).read_bytes()
    except HFValidationError:
        raise InputError(f"{name}: not a model's name. Write owner/model, or use tokenizer.path for a file.") from None
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else error
        if isinstance(cause, HfHubHTTPError):
            status = cause.response.status_code
            if status < 500 and status not in _PASSING:
                return None
        elif isinstance(cause, EntryNotFoundError):
            return None
        reason = str(cause or error).partition("\n")[0].rstrip(".")
        raise TransientError(
            f"{name}: cannot download {file} from the Hugging Face hub ({reason}). "
            "Check the network, or set tokenizer.path to a copy."
        ) from None

"""A model's tokenizer files from the Hugging Face hub, through its client and that client's cache."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from tokenmill.errors import InputError, TransientError

_PASSING = (408, 425, 429)
_TIMEOUT = 30


def download(name: str, revision: str | None, file: str) -> bytes | None:
    """None if the hub has no such model, revision or file, or will not show it."""
    try:
        # The download alone would retry an unreachable hub for half a minute, inside each of the task's own retries.
        get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=_TIMEOUT)
        return Path(hf_hub_download(name, file, revision=revision)).read_bytes()
    except HFValidationError:
        raise InputError(f"{name}: not a model's name. Write owner/model, or use tokenizer.path for a file.") from None
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        if (
            isinstance(error, HfHubHTTPError)
            and (status := error.response.status_code) < 500
            and status not in _PASSING
        ):
            return None
        reason = str(error).partition("\n")[0].rstrip(".")
    if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
        return Path(cached).read_bytes()
    if cached is not None:  # the cache remembers that there is no such file
        return None
    raise TransientError(
        f"{name}: cannot download {file} from the Hugging Face hub ({reason}). "
        "Check the network, or set tokenizer.path to a copy."
    )

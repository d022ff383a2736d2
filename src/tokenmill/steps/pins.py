"""Pinning: new data must not change the ids under a trained model."""

from collections.abc import Iterable, Sequence

from tokenmill.errors import DamagedError
from tokenmill.frozen import Frozen
from tokenmill.manifest import Pin
from tokenmill.releases.inputs import Inputs
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.storage.store import digest_of_json


def settings_of(spec: Frozen) -> str:
    """Defaults are left out, so that a key added by a later version unpins nothing."""
    return digest_of_json([dict(spec)["kind"], spec.model_dump(mode="json", exclude_defaults=True)])


def data_of(parts: Iterable[Part], cells: Sequence[int]) -> str:
    return digest_of_json([part.stored.cells[cell].digest for part in parts for cell in cells])


def new_pin(job: Job, settings: str, data: str) -> Pin:
    listing = [Inputs(job.listing, ()).dump()]
    job.store.keep(listing)
    return Pin(settings=settings, data=data, inputs=job.store.ship_one("inputs.json", listing))


def standing_pin(job: Job, pin: Pin | None, settings: str, *, needs_files: bool = True) -> Pin | None:
    """The pin, unless its settings changed, the user asks to refit, or none of the files it was fitted on remains."""
    if pin is None or job.refit or pin.settings != settings:
        return None
    try:
        job.store.restore(pin.inputs)
        before = Inputs.parse(job.store.read(pin.inputs)).files
    except DamagedError:
        # With the list lost, keeping the ids is the safe choice.
        return new_pin(job, pin.settings, pin.data)
    names, contents = {file.name for file in job.listing}, {file.fingerprint for file in job.listing}
    remains = any(file.name in names or file.fingerprint in contents for file in before)
    return pin if remains or not needs_files else None

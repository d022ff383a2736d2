"""Exporting as a user does, and the ids that an export of a sample must hold."""

from tests.loaders.samples import SOURCES
from tests.support.running import in_process, result


def export(ds, format, to, *options):
    return result(in_process("export", ds.folder.url, "--format", format, "--to", to, "--json", *options))


def refused_export(folder, format, to):
    return in_process("export", folder, "--format", format, "--to", to, status=2).stderr


def documents_of(ds, source):
    """Each text of a sample's source as its ids, with the end token."""
    return [[*ds.tokenizer.encode(record["text"]), ds.tokenizer.eos_id] for record in SOURCES[source]]

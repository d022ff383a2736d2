"""The whole pipeline, in the order the data moves. A run gives it Prefect's runner; `plan` gives it a rehearsal.

Stages are lazy, so a part can be written while later ones are still being loaded. A stage that needs every part,
such as dedup or training, simply goes through them all.
"""

from tokenmill.engine.runner import Replay, Runner
from tokenmill.steps.annotate import annotate_parts
from tokenmill.steps.assemble import Built
from tokenmill.steps.bucket import bucket_parts
from tokenmill.steps.dedup import select_records
from tokenmill.steps.encode import encode_parts
from tokenmill.steps.job import Job
from tokenmill.steps.labels import fit_label_maps
from tokenmill.steps.load import load_parts
from tokenmill.steps.tokenizer import fit_tokenizers
from tokenmill.steps.window import window_parts
from tokenmill.steps.write import write_parts


def build(job: Job, run: Runner) -> Built:
    parts = Replay(load_parts(job, run))
    annotations = annotate_parts(job, parts, run)  # only started: the CPU steps go on beside the models
    select = select_records(job, parts, run)
    tokenizers = fit_tokenizers(job, parts, select, run)
    labels = fit_label_maps(job, parts, run)
    encoded = encode_parts(job, parts, tokenizers, labels, run)
    windowed = Replay(window_parts(job, list(encoded) if job.models else encoded, select, annotations, tokenizers, run))
    columns = job.schema.columns(tokenizers, {name: model.width for name, model in job.models.items()})
    written = write_parts(job, windowed, columns, run)
    return Built(job, tokenizers, labels, columns, written, bucket_parts(job, windowed, run))

"""One thread, sentencepiece and TensorFlow's protos: plain_windows.py recipe|prepare-data FOLDER OUTPUT MODEL

`recipe` writes what the layout `windows` does. `prepare-data` writes what that command does with one lane.
"""

import json
import sys
from pathlib import Path

import sentencepiece
import tensorflow as tf

LENGTH = 512


def example(**features):
    lists = {name: tf.train.Feature(int64_list=tf.train.Int64List(value=ids)) for name, ids in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=lists)).SerializeToString(deterministic=True)


def as_recipe(record):
    ids = [*model.encode(record["text"]), model.eos_id()]
    for start in range(0, len(ids), LENGTH):
        window = ids[start : start + LENGTH]
        yield example(input_ids=window + [0] * (LENGTH - len(window)), length=[len(window)])


def as_prepare_data(record):
    ids = model.encode(f"丨{record[0]}丨")
    ids += [0] * (LENGTH - len(ids))
    for start in range(0, len(ids), LENGTH):
        start = min(start, len(ids) - LENGTH)
        yield example(ids=ids[start : start + LENGTH])


if __name__ == "__main__":
    examples = as_recipe if sys.argv[1] == "recipe" else as_prepare_data
    source, output, model_file = map(Path, sys.argv[2:])
    model = sentencepiece.SentencePieceProcessor(model_file=str(model_file))
    output.mkdir()
    with tf.io.TFRecordWriter(str(output / "windows.tfrecord")) as writer:
        for path in sorted(source.iterdir()):
            with path.open(encoding="utf-8") as lines:
                for line in lines:
                    for record in examples(json.loads(line)):
                        writer.write(record)

"""Train a tiny language model in Keras."""

import argparse

import keras

import tokenmill
from tokenmill.loaders.tensorflow import dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of language_model.yaml")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()

    keras.utils.set_random_seed(0)
    ds = tokenmill.open(arguments.dataset)
    vocab_size = ds.tokenizer.vocab_size
    # Labels are not shifted, and are -100 on padding.
    pairs = dataset(ds, batch_size=16, epochs=None).map(lambda b: (b["input_ids"][:, :-1], b["labels"][:, 1:]))
    model = keras.Sequential(
        [
            keras.layers.Embedding(vocab_size, 64),
            keras.layers.GRU(64, return_sequences=True),
            keras.layers.Dense(vocab_size),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    model.compile(keras.optimizers.Adam(0.01), loss)
    show = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: print(f"loss {logs['loss']:.4f}"))
    model.fit(pairs, steps_per_epoch=arguments.steps, shuffle=False, callbacks=[show], verbose=0)


if __name__ == "__main__":
    main()

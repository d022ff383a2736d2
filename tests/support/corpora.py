"""A made-up corpus of many small parts, for tests that must catch a build while it is under way."""

import random
from pathlib import Path

from tests.support.building import write_jsonl, write_recipe


def sentences(seed, count):
    choose = random.Random(seed)
    return [" ".join(choose.choices(["mill", "stone", "grain", "wheel", "flour"], k=30)) for _ in range(count)]


def small_parts(folder, name="wiki", files=3, records=20, **recipe):
    """Write `<name>.yaml`, which builds `<name>/` from `<name>-raw/`. Each of a few files is a part."""
    for index in range(files):
        write_jsonl(Path(folder, f"{name}-raw", f"{index:03}.jsonl"), sentences(index, records))
    defaults = {"output": name, "sources": [{"path": f"{name}-raw"}], "tokenizer": {"kind": "char"}}
    return write_recipe(folder, defaults | {"layout": {"kind": "stream", "length": 64}} | recipe, f"{name}.yaml")


def many_parts(folder, name, parts=100, **recipe):
    return small_parts(folder, name, files=1, records=parts * 10, part_size=2000, **recipe)


def receipts(output):
    return sum(1 for _ in Path(output, ".store").glob("receipts/*/*/[0-9a-f]*"))


def shard_bytes(output):
    import tokenmill

    return [Path(path).read_bytes() for path in tokenmill.open(output).files("npy")]

"""The example that ends each command's help."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from typing import Any

EXAMPLES = {
    "init": "raw/",
    "schema": "> recipe.schema.json",
    "run": "recipe.yaml --set layout.length=2048",
    "plan": "recipe.yaml",
    "preview": "recipe.yaml --records 200",
    "tokenizer": "recipe.yaml --vocab-size 8000 --vocab-size 16000",
    "inspect": "dataset --rows 2",
    "verify": "dataset",
    "trace": "dataset --row 0",
    "why": "dataset raw/a.jsonl:3",
    "find": 'dataset "to be, or not to be"',
    "forget": "recipe.yaml --domain example.org",
    "export": "dataset --format bin --to nanogpt",
    "releases": "dataset",
    "diff": "dataset",
    "rollback": "dataset",
    "gc": "dataset --keep 2",
    "serve": 'recipe.yaml --cron "0 2 * * *"',
    "deploy": "recipe.yaml --interval 3600",
    "worker": "--limit 1",
    "prepare-data": "--spm_model_path ch.model --raw_data_path train.txt --save_tfrecord_path tokenized/",
    "prepare-pairs": "pairs.tsv --output corpus.pth",
}


def add_command(commands: Any, name: str, summary: str) -> ArgumentParser:
    """`commands` is argparse's subparsers."""
    added: ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  tokenmill {name} {EXAMPLES[name]}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    return added

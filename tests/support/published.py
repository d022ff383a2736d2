"""Published tokenizers: from the Hugging Face hub, or built by transformers from the files in their makers' packages.

The packages go into `build/`, not into the environment, where transformers would try to import them.
"""

import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import unicodedata
from contextlib import suppress
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec

ON_THE_HUB = {
    "gpt2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Pythia": "EleutherAI/pythia-70m",
    "ModernBERT": "answerdotai/ModernBERT-base",
}
RANK_FILES = {
    "Llama 3": "llama_models/llama3/tokenizer.model",
    "Llama 4": "llama_models/llama4/tokenizer.model",
    "Qwen": "dashscope/resources/qwen.tiktoken",
    "tekken": "mistral_common/data/tekken_240718.json",
}
BYTE_BPES = [*ON_THE_HUB, *RANK_FILES]
MISTRAL_MODELS = ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"]
MISTRAL_JSON = "Mistral as JSON"
END = "<|endoftext|>"

_PINS = Path(__file__).with_name("makers.txt")
_BUILD = Path(__file__).parents[2] / "build" / "published"
# Where each maker's code states its pattern.
_PATTERNS = {
    "Llama 3": ("llama_models/llama3/tokenizer.py", 'pat_str = r"', '"'),
    "Llama 4": ("llama_models/llama4/tokenizer.py", 'O200K_PATTERN = r"""', '"""'),
    "Qwen": ("dashscope/tokenizers/qwen_tokenizer.py", 'PAT_STR = r"""', '"""'),
}


def _once(name, make):
    """A folder that is filled once, even if several processes ask for it at the same time."""
    folder = _BUILD / hashlib.sha256(_PINS.read_bytes()).hexdigest()[:12] / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, name)).mkdir()
            make(made)
            with suppress(OSError):
                made.rename(folder)
    return folder


def makers_file(path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "-r", _PINS, "--target"]
    return _once("packages", lambda folder: subprocess.run([*install, folder], check=True, capture_output=True)) / path


def mistral_model(name, folder):
    """A copy with the name that a SentencePiece model usually has."""
    path = Path(folder, "mistral.model")
    path.write_bytes(makers_file(f"mistral_common/data/{name}").read_bytes())
    return path


def ranks_and_pattern(name):
    data = makers_file(RANK_FILES[name]).read_bytes()
    if name == "tekken":
        tekken = json.loads(data)
        config = tekken["config"]
        used = tekken["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
        return {base64.b64decode(token["token_bytes"]): token["rank"] for token in used}, config["pattern"]
    source, before, after = _PATTERNS[name]
    pattern = makers_file(source).read_text().split(before)[1].split(after)[0]
    return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())}, pattern


def by_tiktoken(name):
    import tiktoken

    ranks, pattern = ranks_and_pattern(name)
    return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def definition(name):
    """The path of a `tokenizer.json`. Qwen's has NFC and added tokens that are not special, as the published one."""
    if name in ON_THE_HUB:
        return Path(hf_hub_download(ON_THE_HUB[name], "tokenizer.json"))

    def convert(folder):
        from transformers.convert_slow_tokenizer import TikTokenConverter

        ranks, pattern = ranks_and_pattern(name)
        lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
        (folder / "ranks").write_bytes(b"".join(lines))
        made = TikTokenConverter(str(folder / "ranks"), pattern, extra_special_tokens=[END]).converted()
        if name == "Qwen":
            made.normalizer = tokenizers.normalizers.NFC()
            made.add_tokens([tokenizers.AddedToken(token, normalized=False) for token in ("<think>", "</think>")])
        made.save(str(folder / "tokenizer.json"), pretty=False)

    return _once(name.replace(" ", "-"), _convert_mistral if name == MISTRAL_JSON else convert) / "tokenizer.json"


def _convert_mistral(folder):
    from transformers import LlamaTokenizer

    mistral_model(MISTRAL_MODELS[0], folder).rename(folder / "tokenizer.model")
    LlamaTokenizer.from_pretrained(folder).backend_tokenizer.save(str(folder / "tokenizer.json"))


def obtain(name):
    """The files that a recipe would get."""
    if name in ON_THE_HUB:
        return kinds.obtain(PretrainedSpec(pretrained=ON_THE_HUB[name]), ".")
    return kinds.obtain(FileSpec(path=str(definition(name))), ".")


def assigned(documents):
    """Those with no character so new that tiktoken's Unicode tables and the library's may disagree on it."""
    return [document for document in documents if "Cn" not in map(unicodedata.category, document)]


def library(path):
    """The reference, reading whole texts, and special tokens as text."""
    opened = tokenizers.Tokenizer.from_file(str(path))
    opened.encode_special_tokens = True
    opened.no_truncation()
    opened.no_padding()
    return opened


def by_library(path, documents):
    return [encoding.ids for encoding in library(path).encode_batch_fast(documents, add_special_tokens=False)]

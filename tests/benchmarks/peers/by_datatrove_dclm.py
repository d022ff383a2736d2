"""DCLM's recipe with datatrove: by_datatrove_dclm.py FOLDER OUTPUT TOKENIZER_JSON DOMAINS LANGUAGE_MODEL QUALITY_MODEL

It has no step for repeated passages, which is in its favour.
"""

import sys
from pathlib import Path

from by_datatrove_pipeline import run
from datatrove.pipeline import filters
from datatrove.pipeline.readers import WarcReader


def extract(documents, rank, world_size):
    from resiliparse.extract.html2text import extract_plain_text

    for document in documents:
        document.text = extract_plain_text(document.text, main_content=True, alt_texts=False, list_bullets=False)
        if document.text:
            yield document


def at_least(path, label, least):
    def step(documents, rank, world_size):
        import fasttext

        model = fasttext.load_model(path)
        for document in documents:
            scores = dict(zip(*model.predict(document.text.replace("\n", " "), k=2), strict=True))
            if scores.get(f"__label__{label}", 0) >= least:
                yield document

    return step


if __name__ == "__main__":
    from tldextract import TLDExtract

    source, output, tokenizer, domains, language, quality = sys.argv[1:]
    block = filters.URLFilter(extra_domains=Path(domains).read_text().split(), use_integrated_lists=False)
    block.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)  # or it would fetch its list of suffixes
    rules = [filters.GopherRepetitionFilter(), filters.GopherQualityFilter()]
    english, good = at_least(language, "en", 0.65), at_least(quality, "hq", 0.018112)
    run([WarcReader(source), block, extract, english, *rules, good], output, tokenizer)

"""The processor's seconds for MinHash signatures of five-word shingles: signing.py datatrove|rensa TEXTS_JSON"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path


def by_datatrove(folder):
    from datatrove.pipeline.dedup import MinhashDedupSignature

    step = MinhashDedupSignature(folder)
    return lambda text: len(shingles := step.get_shingles(text)) and step.get_signature(shingles)


def by_rensa(_):
    """It takes shingles, so those are made in Python."""
    from rensa import RMinHash

    def sign(text):
        words, signature = re.findall(r"\w+", text.lower()), RMinHash(128, 0)
        signature.update([" ".join(words[at : at + 5]) for at in range(max(len(words) - 4, 1))])
        return signature.digest()

    return sign


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sign = {"datatrove": by_datatrove, "rensa": by_rensa}[sys.argv[1]](folder)
        texts = json.loads(Path(sys.argv[2]).read_text())
        list(map(sign, texts[:20]))  # loads spaCy
        start = time.process_time()
        list(map(sign, texts))
        print(time.process_time() - start)

"""Only the main text of WARC files, on every core, with nothing written: extraction.py FOLDER"""

import sys
from multiprocessing import Pool
from pathlib import Path

from fastwarc.warc import ArchiveIterator, WarcRecordType
from resiliparse.extract.html2text import extract_plain_text


def main_text(html):
    return extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False)


def characters_in(path):
    with path.open("rb") as file:
        pages = ArchiveIterator(file, record_types=WarcRecordType.response)
        return sum(len(main_text(page.reader.read().decode(errors="replace"))) for page in pages)


if __name__ == "__main__":
    with Pool() as pool:
        print(sum(pool.imap_unordered(characters_in, sorted(Path(sys.argv[1]).glob("*.warc.gz")))))

"""The four rule sets, written to be read: the twins of their kernels."""

import re
from collections import Counter

from tokenmill.operators.quality import characters

TOKEN = re.compile(r"\w+(?:[.,]\w+)*|(?<=\w)['’]\w+|\.+|-+|\S")
SENTENCE_BREAK = re.compile(r"""(?<=[.!?])["'”’]*\s+(?=\S)""")
STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}
POLICIES = ["terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"]


def has(character, trait):
    return bool(characters.character_table()[ord(character)] & trait)


def copies(items):
    return [item for at, item in enumerate(items) if item in items[:at]]


def repetition(text):
    tokens, size, values = TOKEN.findall(text), len(text) or 1, {"empty": len(text)}
    for name, blocks in (("para", re.split("\n\n+", text.strip())), ("line", re.split("\n+", text))):
        values[f"dup_{name}_frac"] = len(copies(blocks)) / len(blocks)
        values[f"dup_{name}_char_frac"] = len("".join(copies(blocks))) / size
    for n in range(1, 5):
        grams = Counter(" ".join(tokens[at : at + n]) for at in range(len(tokens) - n + 1))
        values[f"top_{n}_gram"] = sum(len(gram) * count for gram, count in grams.most_common(1)) / size
    for n in range(5, 11):
        seen, repeated, at = set(), 0, 0
        while at + n <= len(tokens):
            gram = "".join(tokens[at : at + n])
            repeated, at = (repeated + len(gram), at + n) if gram in seen else (repeated, at + 1)
            seen.add(gram)
        values[f"duplicated_{n}_n_grams"] = repeated / size
    return values


def share(flags):
    flags = list(flags)
    return sum(flags) / (len(flags) or 1)


def quality(text):
    tokens, lines = TOKEN.findall(text), [line.strip() for line in text.splitlines()]
    words = [token for token in tokens if any(has(character, characters.NOT_PUNCTUATION) for character in token)]
    return {
        "words": len(words),
        "mean_word_length": share(map(len, words)),
        "hashes_per_token": text.count("#") / (len(tokens) or 1),
        "ellipses_per_token": (text.count("...") + text.count("…")) / (len(tokens) or 1),
        "lines_with_a_bullet": share(line.startswith(("•", "-")) for line in lines),
        "lines_with_an_ellipsis": share(line.endswith(("...", "…")) for line in lines),
        "tokens_with_a_letter": share(any(map(str.isalpha, token)) for token in tokens),
        "stop_words": len(STOP_WORDS & set(tokens)),
    }


def fineweb(text):
    lines = [line for line in text.split("\n") if line.strip()]
    return {
        "empty": len(lines),
        "line_punct_ratio": share(has(line[-1], characters.TERMINAL) for line in lines),
        "short_line_ratio": share(len(line) <= 30 for line in lines),
        "char_dup_ratio": len("".join(copies(lines))) / len(text.replace("\n", "")) if lines else 0,
        "list_ratio": text.count("\n") / len(TOKEN.findall(text)) if lines else 0,
    }


def c4(text, rules):
    """What spoils the text first, if anything; its sentences; and what is left of it."""
    kept, spoilers = [], []
    for line in map(str.strip, text.splitlines()):
        words = line.split()
        if rules.remove_citations:
            line = re.sub(r"\[(\d*|edit|citation needed)]", "", line)
        is_ended = line.endswith(tuple(".?!\"'")) and not line.endswith("...")
        if len(words) < (rules.min_words_per_line or 0) or (rules.filter_no_terminal_punct and not is_ended):
            continue
        if rules.max_word_length is not None and any(len(word) > rules.max_word_length for word in words):
            continue
        if rules.filter_lorem_ipsum and "lorem ipsum" in line.lower():
            spoilers.append("lorem_ipsum")
        elif rules.filter_javascript and "javascript" in line.lower():
            continue
        elif rules.filter_curly_bracket and "{" in line:
            spoilers.append("curly_bracket")
        elif not (rules.filter_policy and any(phrase in line.lower() for phrase in POLICIES)):
            kept.append(line)
    return spoilers[:1], sum(len(SENTENCE_BREAK.split(line)) for line in kept), "\n".join(kept).strip()

"""Telling an address from what only has its shape, by the text around it.

`git@github.com:`, `owl@2x.png` and `x@self.weight` are no e-mail addresses, and `Chrome/120.0.0.0` is no IP address.
What has the shape is an address unless something speaks against it, since a miss does more harm than a false hit.
"""

import re
from collections.abc import Sequence

import regex

# Where words have no spaces between them, or take endings, the letters beside an address are no part of it.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}]--{_UNSPACED}]"
_NAME = regex.compile(
    rf"(?rV1)[{_LETTER}0-9_](?:[{_LETTER}0-9_+-]|(?<!\.)\.|(?<=(?<!{_LETTER})[OoDd])')*"  # the apostrophe of O'Neil
)
_UNSPACED_NAME = regex.compile(rf"(?r){_UNSPACED}{{1,10}}[0-9]{{0,4}}")
_INTRODUCTION = re.compile(
    ".*(?:联系|聯繫|聯絡|邮箱|郵箱|信箱|邮件|郵件|地址|(?:[是为為到至给給或]|(?<=[^ぁ-ゖ])[はにへを])(?!@))"
)
"""Words that come before such a name, as in `write to` or `the address is`."""
_DOMAIN = regex.compile(
    rf"(?V1)(?:[{_LETTER}0-9-]++\.)+{_LETTER}(?:-*+[{_LETTER}0-9])+|\[[0-9.]{{7,15}}\]"
    rf"|[{_UNSPACED}a-z0-9-]++\.(?:[a-z]++\.)*(?:com|net|org|cn|jp|kr|tw|hk|th|中国|中國|公司|网络|香港|台灣|한국|ไทย)"
)
_GLUED_DOMAIN = regex.compile(r"(?:[a-z0-9-]++\.)+(?:com|org|net|edu|gov)(?=\.?[A-Z][a-z]{2}|[A-Z])")
"""One that the next sentence follows without a space, as it can in the text of a web page."""
_ESCAPE = r"\\u[0-9a-fA-F]{4}|(?:\\x|%)[0-7][0-9a-fA-F]|\\[\\nrt]"
_IN_TEXT = re.compile(rf"(?s){_ESCAPE}|.")
_IN_JSON = re.compile(rf"(?s){_ESCAPE}|\\[bf]|.")
_IN_NESTED_JSON = re.compile(rf"(?s)\\+u[0-9a-fA-F]{{4}}|\\+[nrtbf]|{_ESCAPE}|.")
"""Each matches one character, as it is written. JSON in a string of JSON has its backslashes doubled."""

_USUAL_ENDING = re.compile(r"(?i)com|org|net|edu|gov|mil|biz|[a-z]{2}")
_FILE_ENDING = re.compile(
    r"(?i)png|jpe?g|gif|svg|webp|avif|ico|bmp|tiff?|pdf|mp[34]|s?css|[cm]?js|[jt]sx|ts|json|html?|xml|ya?ml|txt|lock|"
    r"t?gz|bz2|xz|tar|whl|jar|po|patch|conf|service|socket|timer|target|slice|mount"
)
_IN_URL = re.compile(r"(?<!mailto)://[^\s/@\"'<>,;?&=|]*$")
_REPOSITORY = re.compile(r"(?:github|gitlab|bitbucket|codeberg|ssh|git|hf)\.|[\w.-]+[:/][\w~/{$<]")
_IN_EXPRESSION = re.compile(r"(?:[\w\])] ?[-+*]?= ?|\breturn |\w\()[^\"'<\n]*$")
_NAMES_EMAIL = re.compile(r"(?i)(?:['\"<]|mail\w* ?[=:] ?)$")
_OBJECT = re.compile(r"(?:cls|this|np|torch|tf|jnp)\.")
_RELEASE = re.compile(r"v?\d+\.\d+[.-]")

_VERSION_WORD = (
    r"v|ver|\w*versions?|releases?d?|builds?|rev|revision|kernel|firmware|driver|update[ds]?|upgraded?|patch|tag|"
    r"(?:sub)?sections?|sect?|chapters?|(?:sub)?clauses?|paragraphs?|para|articles?|annex|appendix|tables?|figures?|fig|"
    r"rules?|steps?|items?|oid|objectidentifier|ec"
)
_NETWORK_WORD = (
    r"\w*ips?|ipv4\w*|\w*addr\w*|\w*hosts?|hostname|\w*servers?|dns|resolvers?|gateway|proxy|clients?|ping|ssh|inet|"
    r"connect\w*|route|network|subnet|netmask|peer|remote|forwarded|login|logged|requests?|traffic|block\w*|ban\w*|src|dst|tcp|udp"
)
_LAST_WORD = re.compile(rf"(?i)(?s:.*)(?<![a-z])(?:(?P<version>{_VERSION_WORD})|{_NETWORK_WORD})(?![a-z])")
_NAMES_VERSION = re.compile(
    rf"(?i)(?:(?<![a-z])(?:{_VERSION_WORD})_*(?: is| was| to| number)?[\s\"'`:=.(*]{{0,6}}|"
    r"§+ ?|版本号?[:： ]*|[~<>]=\s?|\w==)$"
)
_PRODUCT = re.compile(r"(?:^|[\s(\"'])[A-Za-z][\w+-]*/$")
_PACKAGE_AFTER = re.compile(
    r"[-.+~](?:tar|zip|tgz|jar|exe|dll|gem|nupkg|post|dev|rc|beta|alpha|dfsg|py\d|cp\d|dist-info)"
)
_HOST_BEFORE, _HOST_AFTER = re.compile(r"(?://|@)$"), re.compile(r":\d|/\d\d?\b| port\b| - \S+ \[")
_HEADING_BEFORE, _HEADING_AFTER = re.compile(r"(?:^|\n)[\s#*]*$"), re.compile(r"\.?\s+[A-Z][a-z]")
_RESOLVERS = ([1, 1, 1, 1], [1, 0, 0, 1], [8, 8, 8, 8], [8, 8, 4, 4], [9, 9, 9, 9])
_NEAR = 60


def email_around(before: str, after: str) -> tuple[str, str] | None:
    """The name and the domain, as they are written, if the `@` between these texts is that of an e-mail address."""
    written_after, after = _unescaped(after)
    if not (domain := _GLUED_DOMAIN.match(after) or _DOMAIN.match(after)):
        return None
    written_before, before = _unescaped(before)
    name = _name_ending(before)
    if not name or _is_code(before[: -len(name)], name, domain[0], after[domain.end() :]):
        return None
    return "".join(written_before[-len(name) :]), "".join(written_after[: domain.end()])


def _unescaped(text: str) -> tuple[Sequence[str], str]:
    """How each character of a text is written, and the text as it reads: `\\n` is a space, and `\\u00e9` an é."""
    if "\\" not in text and "%" not in text:
        return text, text
    written = (_IN_NESTED_JSON if '\\":' in text else _IN_JSON if '"' in text else _IN_TEXT).findall(text)
    return written, "".join([one if len(one) == 1 else _character(one.lstrip("\\%")) for one in written])


def _character(escape: str) -> str:
    return chr(int(escape.lstrip("ux"), 16)) if len(escape) > 1 else "\n" if escape == "n" else " "


def _name_ending(text: str) -> str:
    if found := _UNSPACED_NAME.match(text):
        name = _INTRODUCTION.sub("", found[0] + "@", count=1).removesuffix("@")
        if name:
            return name
    return found[0] if (found := _NAME.match(text)) else ""


def _is_code(before: str, name: str, domain: str, after: str) -> bool:
    """Whether it is a login for a program, a file's name, a placeholder, or a product of matrices."""
    ending = domain.rpartition(".")[2]
    if (
        _FILE_ENDING.fullmatch(ending)
        or ("://" in before and _IN_URL.search(before))
        or before.endswith("$")
        or before[-1:] + name == "%s"
    ):
        return True
    if name in ("git", "hg") and _REPOSITORY.match(domain + after):
        return True
    is_no_host = bool(domain.startswith("self.") or _RELEASE.match(domain))
    is_called, is_short = after.startswith(("(", "[", "_")), len(name) <= 2
    if _USUAL_ENDING.fullmatch(ending):
        return len(ending) == 2 and (is_no_host or (is_called and (is_short or _is_computed(before))))
    is_named = bool(_NAMES_EMAIL.search(before[-_NEAR:]))
    return (
        is_no_host
        or bool(_OBJECT.match(domain))
        or (not is_named and (is_called or _is_computed(before) or len(name) == 1))
    )


def _is_computed(before: str) -> bool:
    return bool(_IN_EXPRESSION.search(before[-_NEAR:]))


def is_version(before: str, numbers: list[int], after: str) -> bool:
    """Whether four numbers between these texts are a version or a section's number, and no IPv4 address.

    Those have small numbers, which about one address in 600 has too. So such an address needs a sign that it is one.
    """
    before = _unescaped(before[-_NEAR:])[1]
    if _HOST_BEFORE.search(before):
        return False
    if _NAMES_VERSION.search(before) or _PACKAGE_AFTER.match(after):
        return True
    if _HOST_AFTER.match(after):
        return False
    small = sum(number <= 20 for number in numbers[1:])
    if numbers[0] <= 20 and small > 1 and _HEADING_BEFORE.search(before) and _HEADING_AFTER.match(after):
        return True
    last_word = _LAST_WORD.match(before)
    if _PRODUCT.search(before) or (last_word and last_word["version"]):
        return small > 1 or (small > 0 and numbers[0] <= 20)
    if last_word or numbers in _RESOLVERS:
        return False
    return numbers[1:] == [0, 0, 0] or (numbers[0] <= 20 and small > 1)

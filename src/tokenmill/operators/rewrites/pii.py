"""`pii`: replaces e-mail addresses, public IP addresses and telephone numbers, each kind by a fixed stand-in."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import one_or_many
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.rewrites.addresses import Kind, mask_addresses
from tokenmill.operators.rewrites.rewrite import Rewrite
from tokenmill.operators.sections import edit_blocks

_CUT_OFF = re.compile(
    r"(?:[\w.%+'-]{1,64}@[\w.-]{0,255}|\+?\(?\d[\d.:() -]{5,40})(?= ?…)|(?<=… )[\d.:()-][\d.:() -]{2,40}\d"
)
"""What is left of an address where a sample ends or starts in the middle of it."""


class Pii(Rewrite):
    version = 2
    libraries = ("regex",)

    kind: Literal["pii"] = "pii"
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(one_or_many), Field(min_length=1)] = ("email", "ip")

    def skips_dropped(self) -> bool:
        return False

    def rewrite(self, text: str) -> str:
        return mask_addresses(Texts.of([text]), self.kinds)[0].string(0)

    def rewrite_all(self, texts: Texts) -> tuple[Texts, Array]:
        return mask_addresses(texts, self.kinds)

    def hide(self, text: str) -> str:
        return _CUT_OFF.sub("", self.rewrite(text.encode(errors="replace").decode()))

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Masking: {evidence.name}", edit_blocks(evidence, with_before=False))

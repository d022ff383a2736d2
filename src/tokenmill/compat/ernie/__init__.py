"""The data package of Senta and erniekit, without Paddle: a JSON config in, lists of numpy arrays out."""

from tokenmill.compat.ernie.config import Field, ReaderConfig
from tokenmill.compat.ernie.data_set import DataSet
from tokenmill.compat.ernie.data_set_readers import (
    BaseDataSetReader,
    BasicDataSetReader,
    ErnieClassificationDataSetReader,
    OneSentClassifyReaderCh,
    OneSentClassifyReaderEn,
)
from tokenmill.compat.ernie.field_base import BaseFieldReader
from tokenmill.compat.ernie.field_readers import (
    CustomTextFieldReader,
    ErnieClassificationFieldReader,
    ErnieSeqlabelLabelFieldReader,
    ErnieTextFieldReader,
    GenerateLabelFieldReader,
    ScalarArrayFieldReader,
    ScalarFieldReader,
    TextFieldReader,
)
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.compat.ernie.spm import FullTokenizerSpm
from tokenmill.compat.ernie.tokenizers import (
    BasicTokenizer,
    CharTokenizer,
    CustomTokenizer,
    FullTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    WordPieceTokenizer,
)
from tokenmill.compat.ernie.vocabulary import Vocabulary

__all__ = [
    "BaseDataSetReader",
    "BaseFieldReader",
    "BasicDataSetReader",
    "BasicTokenizer",
    "CharTokenizer",
    "CustomTextFieldReader",
    "CustomTokenizer",
    "DataSet",
    "ErnieClassificationDataSetReader",
    "ErnieClassificationFieldReader",
    "ErnieSeqlabelLabelFieldReader",
    "ErnieTextFieldReader",
    "Field",
    "FullTokenizer",
    "FullTokenizerSpm",
    "GenerateLabelFieldReader",
    "OneSentClassifyReaderCh",
    "OneSentClassifyReaderEn",
    "ReaderConfig",
    "RegisterSet",
    "ScalarArrayFieldReader",
    "ScalarFieldReader",
    "SentencePieceTokenizer",
    "TextFieldReader",
    "Tokenizer",
    "Vocabulary",
    "WordPieceTokenizer",
]

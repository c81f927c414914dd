"""Words to numbers: `Tokenizer` and its relatives."""

import json
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasbridge.keras.unsupported import fallback
from kerasbridge.keras.versions import is_before

FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
Text = str | list[str]
Analyzer = Callable[[str], list[str]]
_SETTINGS = "num_words filters lower split char_level oov_token document_count".split()
_TABLES = "word_counts word_docs index_docs index_word word_index".split()


def base_filter() -> str:
    return FILTERS


def text_to_word_sequence(
    input_text: Any = None,
    filters: str = FILTERS,
    lower: bool = True,
    split: str = " ",
    *,
    text: Any = None,  # the first parameter's older name
) -> list[str]:
    text = input_text if text is None else text
    spaced = (text.lower() if lower else text).translate(dict.fromkeys(map(ord, filters), split))
    return [word for word in spaced.split(split) if word]


def hashing_trick(
    text: str,
    n: int,
    hash_function: Callable[[str], int] | str | None = None,
    filters: str = FILTERS,
    lower: bool = True,
    split: str = " ",
    analyzer: Analyzer | None = None,
) -> list[int]:
    function: Any = _md5 if hash_function == "md5" else hash_function or hash
    words = analyzer(text) if analyzer else text_to_word_sequence(text, filters, lower, split)
    return [function(word) % (n - 1) + 1 for word in words]


def one_hot(
    input_text: Any = None, n: int = 0, *options: Any, text: Any = None, **named: Any
) -> list[int]:
    """As in Keras, the numbers change from process to process unless PYTHONHASHSEED is set."""
    if n < 2:
        raise ValueError("one_hot needs n, the size of the vocabulary, to be at least 2")
    unsigned = is_before("one_hot", (2, 0, 6))
    function = (lambda word: abs(hash(word))) if unsigned else hash
    return hashing_trick(input_text if text is None else text, n, function, *options, **named)


def _md5(word: str) -> int:
    from hashlib import md5

    return int.from_bytes(md5(word.encode()).digest())


class Tokenizer:
    """Before Keras 2.2.1, the unknown word came last in the index, rare words were dropped and
    not replaced by it, and characters and lists of words kept their case."""

    # What the pickles of some generations lack.
    analyzer: Analyzer | None = None
    oov_token: str | None = None
    char_level = False
    _is_early: bool | None = None  # from before 2.2.1; None leaves it to the weights' release

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = FILTERS,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: str | None = None,
        analyzer: Analyzer | None = None,
        *,
        document_count: int = 0,
        nb_words: int | None = None,
    ) -> None:
        if isinstance(analyzer, int):  # the seventh parameter until TensorFlow 2.9
            analyzer, document_count = None, analyzer
        self.num_words = num_words if nb_words is None else nb_words
        self.filters, self.lower, self.split, self.char_level = filters, lower, split, char_level
        self.oov_token, self.analyzer, self.document_count = oov_token, analyzer, document_count
        self.word_counts: dict[str, int] = OrderedDict()
        self.word_docs: dict[str, int] = defaultdict(int)
        self.index_docs: dict[int, int] = defaultdict(int)
        self.word_index: dict[Any, int] = {}
        self.index_word: dict[int, str] = {}
        self._is_early = None

    @property
    def nb_words(self) -> int | None:
        return self.num_words

    @nb_words.setter
    def nb_words(self, count: int | None) -> None:
        self.num_words = count

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._is_early = "index_word" not in state  # which came with the other changes
        self.word_index = state.get("word_index", {})
        self.index_word = {index: word for word, index in self.word_index.items()}
        self.index_docs = {}
        for name, value in state.items():
            setattr(self, name, value)

    def fit_on_texts(self, texts: Iterable[Text]) -> None:
        if self._counts_afresh():
            self.document_count = 0
        for text in texts:
            self.document_count += 1
            for word, count in Counter(self._words(text)).items():
                self.word_counts[word] = self.word_counts.get(word, 0) + count
                self.word_docs[word] = self.word_docs.get(word, 0) + 1
        words = sorted(self.word_counts, key=self.word_counts.__getitem__, reverse=True)
        if self.oov_token is not None and not self._early("oov_token"):
            words.insert(0, self.oov_token)
        elif self.oov_token is not None and self.oov_token not in self.word_counts:
            words.append(self.oov_token)
        self.word_index = {word: index for index, word in enumerate(words, 1)}
        self.index_word = {index: word for word, index in self.word_index.items()}
        self.index_docs.update({self.word_index[word]: n for word, n in self.word_docs.items()})

    def fit_on_sequences(self, sequences: Sequence[Iterable[int]]) -> None:
        if self._counts_afresh():
            self.document_count, self.index_docs = 0, {}
        self.document_count += len(sequences)
        for sequence in sequences:
            for index in set(sequence):
                self.index_docs[index] = self.index_docs.get(index, 0) + 1

    def texts_to_sequences(self, texts: Iterable[Text]) -> list[list[int]]:
        return list(self.texts_to_sequences_generator(texts))

    def texts_to_sequences_generator(self, texts: Iterable[Text]) -> Iterator[list[Any]]:
        limit, unknown = self.num_words, self.word_index.get(self.oov_token)
        for text in texts:
            sequence = []
            for index in map(self.word_index.get, self._words(text)):
                if index is None:
                    if self.oov_token is not None:
                        sequence.append(unknown)
                elif not limit or index < limit:
                    sequence.append(index)
                elif unknown is not None and not self._early("oov_token"):
                    sequence.append(unknown)
            yield sequence

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        return list(self.sequences_to_texts_generator(sequences))

    def sequences_to_texts_generator(self, sequences: Iterable[Iterable[int]]) -> Iterator[str]:
        limit, unknown = self.num_words, self.word_index.get(self.oov_token)
        for sequence in sequences:
            indices = (
                index if index in self.index_word and (not limit or index < limit) else unknown
                for index in sequence
            )
            yield " ".join(self.index_word[index] for index in indices if index is not None)

    def texts_to_matrix(self, texts: Iterable[Text], mode: str = "binary") -> np.ndarray:
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(
        self, sequences: Sequence[Sequence[int]], mode: str = "binary"
    ) -> np.ndarray:
        if mode not in ("binary", "count", "freq", "tfidf"):
            raise ValueError(f"mode is binary, count, freq or tfidf, and not {mode!r}")
        if not (self.num_words or self.word_index) or (mode == "tfidf" and not self.document_count):
            raise ValueError("The Tokenizer has to be fitted first.")
        matrix = np.zeros((len(sequences), self.num_words or len(self.word_index) + 1))
        for row, sequence in zip(matrix, sequences, strict=True):
            for index, count in Counter(sequence).items():
                if index < len(row):
                    row[index] = self._score(mode, index, count, len(sequence))
        return matrix

    def get_config(self) -> dict[str, Any]:
        tables = {name: json.dumps(getattr(self, name)) for name in _TABLES}
        return {name: getattr(self, name) for name in _SETTINGS} | tables

    def to_json(self, **options: Any) -> str:
        return json.dumps(
            {"class_name": type(self).__name__, "config": self.get_config()}, **options
        )

    def _score(self, mode: str, index: int, count: int, length: int) -> float:
        if mode == "tfidf":
            rarity = self.document_count / (1 + self.index_docs.get(index, 0))
            return (1 + np.log(count)) * np.log(1 + rarity)
        return {"binary": 1, "count": count, "freq": count / length}[mode]

    def _words(self, text: Text) -> Sequence[str]:
        if not isinstance(text, list) and not self.char_level:
            if self.analyzer:
                return self.analyzer(text)
            return text_to_word_sequence(text, self.filters, self.lower, self.split)
        if not self.lower:
            return text
        lowered = [word.lower() for word in text] if isinstance(text, list) else text.lower()
        return text if lowered == text or self._early("lower") else lowered

    def _early(self, setting: str) -> bool:
        if self._is_early is None:
            return is_before(f"Tokenizer's {setting}", (2, 2, 1))
        return self._is_early

    def _counts_afresh(self) -> bool:
        if not self.document_count or self._is_early is False:
            return False
        return is_before("fitting a Tokenizer twice", (2, 1, 5))


def tokenizer_from_json(json_string: str) -> Tokenizer:
    config = json.loads(json_string)["config"]
    tables = {name: json.loads(config.pop(name)) for name in _TABLES}
    for name in ("index_docs", "index_word"):
        tables[name] = {int(index): value for index, value in tables[name].items()}
    tokenizer = Tokenizer(**config)
    vars(tokenizer).update(tables, _is_early=False)
    return tokenizer


__getattr__ = fallback(__name__)

from pathlib import Path

from farzi import Reading
from farzi.data.readers.reader import read_corpus

CASES = Path(__file__).parent / "cases"


def sequences_of(data, **settings):
    corpus, _ = read_corpus(data, Reading(**settings))
    return {
        name: [corpus.vocabulary[t] for t in corpus.sequence(n)]
        for n, name in enumerate(corpus.ids)
    }


def notes_of(data, **settings):
    return " ".join(read_corpus(data, Reading(**settings))[1].notes())


def timed(*times):
    return "user,item,time\n" + "".join(
        f'u,{item},"{time}"\n' for item, time in zip("ABCD", times, strict=False)
    )

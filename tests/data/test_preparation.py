"""Filters, splits, samplers, named sources and the stored dataset."""

import functools
import hashlib
import http.server
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from farzi import FarziError, Filters, Reading, Split
from farzi.data import sources
from farzi.data.dataset import Corpus, spans
from farzi.data.filters import apply_filters
from farzi.data.samplers import (
    WindowSampler,
    cut_training_data,
    draw_samples,
    training_events,
)
from farzi.data.sizes import Size
from farzi.data.splits import split_corpus
from farzi.data.store import load_dataset, save_dataset
from farzi.data.vocabulary import Vocabulary
from farzi.errors import PassingFault
from tests.support import ingested


def corpus_of(*sequences, times=None, kind="events"):
    vocabulary = [*dict.fromkeys("".join(sequences))]
    tokens = np.array([vocabulary.index(token) for token in "".join(sequences)], dtype=np.int32)
    offsets = np.cumsum([0, *map(len, sequences)])
    return Corpus(
        [*map(str, range(len(sequences)))], Vocabulary(vocabulary), tokens, offsets, times, kind
    )


def spelled(corpus):
    return [
        "".join(corpus.vocabulary[t] or "_" for t in corpus.sequence(n))
        for n in range(len(corpus.ids))
    ]


def parts_of(dataset):
    words = spelled(dataset.corpus)
    bounds = [
        (0 * dataset.train_end, dataset.train_end),
        dataset.targets["validation"],
        dataset.targets["test"],
    ]
    return [[word[a:b] for word, a, b in zip(words, *pair, strict=True)] for pair in bounds]


def test_last_event_split():
    dataset = split_corpus("d", corpus_of("ABCDE", "FG", "HIJ"), Split())
    assert parts_of(dataset) == [["ABC", "FG", "H"], ["D", "", "I"], ["E", "", "J"]]
    assert dataset.train_counts.tolist() == [1, 1, 1, 0, 0, 1, 1, 1, 0, 0]


def test_time_split():
    corpus = corpus_of("ABCDE", "FGH", "IJ", times=np.array([1, 2, 3, 7, 9, 4, 5, 6, 8, 10]))
    dataset = split_corpus("d", corpus, Split("time", 0.2, 0.2))
    assert parts_of(dataset) == [["ABC", "FGH", ""], ["D", "", ""], ["E", "", "J"]]


@given(
    st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=9), min_size=6, max_size=15),
    st.sampled_from(["last-event", "user", "time"]),
)
def test_no_split_lets_a_target_into_training(clocks, method):
    times = np.concatenate([sorted(clock) for clock in clocks])
    corpus = corpus_of(*("A" * len(clock) for clock in clocks), times=times)
    try:
        dataset = split_corpus("d", corpus, Split(method, 0.2, 0.2))
    except FarziError:
        assume(False)
    pairs = (0 * dataset.train_end, dataset.train_end), *dataset.targets.values()
    train, validation, test = (
        {
            offset + p
            for offset, a, b in zip(corpus.offsets, *pair, strict=False)
            for p in range(a, b)
        }
        for pair in pairs
    )
    assert not (train & validation or train & test or validation & test)
    assert not (validation | test) & set(corpus.offsets)
    if method == "time":
        assert (
            times[[*train]].max()
            < times[[*validation]].min()
            <= times[[*validation]].max()
            < times[[*test]].min()
        )
    if method == "user":
        assert not any(
            (dataset.train_end * (end - start)).any() for start, end in dataset.targets.values()
        )


def test_splits_that_cannot_work_say_why():
    with pytest.raises(FarziError, match="leaves no validation data"):
        split_corpus("d", corpus_of("AB", "CD"), Split())
    with pytest.raises(FarziError, match="needs a time column"):
        split_corpus("d", corpus_of("ABCD"), Split("time"))


def test_filters_count_what_each_dropped():
    corpus, dropped = apply_filters(corpus_of("XACABA", "Y", "BCZ", "BAB"), Filters(2, 2, 2))
    assert (spelled(corpus), corpus.ids, corpus.vocabulary) == (
        ["AABA", "BAB"],
        ["0", "3"],
        ["A", "B"],
    )
    assert dropped == {
        "min_count": {"tokens": 3, "events": 3},
        "max_vocabulary": {"tokens": 1, "events": 2},
        "min_length": {"sequences": 2, "events": 1},
    }


def test_text_keeps_its_rare_words_places_and_gains_boundaries():
    corpus, _ = apply_filters(corpus_of("AXA", "A", kind="text"), Filters(min_count=2))
    assert corpus.tokens.tolist() == [2, 0, 1, 0, 2, 2, 0, 2]
    assert (corpus.vocabulary.special, corpus.lengths.tolist()) == (
        {"unknown": 1, "boundary": 2},
        [5, 3],
    )


def test_masking_is_off_for_many_repeats_and_never_looks_at_test_events():
    assert split_corpus("d", corpus_of("ABCDA"), Split()).masks_seen("auto")
    repeating = split_corpus("d", corpus_of("ABACDE"), Split())
    assert (repeating.repeat_share, repeating.masks_seen("auto"), repeating.masks_seen(True)) == (
        0.25,
        False,
        True,
    )


@pytest.mark.parametrize("length", [1, 5, 30])
def test_windows_hold_every_training_event_equally_often_and_no_other(dataset, length):
    sampler = WindowSampler(training_events(dataset), length)
    windows = sampler.draw(round(2000 * sampler.windows_a_pass), np.random.default_rng(0))
    assert windows.counts.min() >= 1
    assert windows.counts.mean() == pytest.approx(sampler.mean_length, rel=0.01)
    offsets = dataset.corpus.offsets[:-1]
    _, drawn = spans(offsets[windows.sequences] + windows.starts, windows.counts)
    events, counts = np.unique(drawn, return_counts=True)
    assert events.tolist() == spans(offsets, dataset.train_end)[1].tolist()
    assert 1800 < counts.min() <= counts.max() < 2200


def test_a_random_sample_has_the_summarys_events_from_sequences_of_any_length(dataset):
    first, latest = draw_samples(dataset, "random", Size(10, 24), [12])
    assert 240 <= first.counts.sum() < 252
    assert len(set(first.sequences)) == len(first.counts) >= 20
    assert first.counts.min() < first.counts.max() == 12
    assert not first.starts.any()
    assert np.array_equal(latest.starts + latest.counts, dataset.train_end[latest.sequences])
    (other,) = draw_samples(dataset, "random", Size(10, 24), [12], "first", seed=1)
    assert set(other.sequences) != set(first.sequences)


def test_the_head_is_the_longest_sequences(dataset):
    (head,) = draw_samples(dataset, "head", Size(5, 8), [4], "first")
    assert head.counts.tolist() == [8] * 5
    assert sorted(dataset.train_end[head.sequences]) == sorted(dataset.train_end)[-5:]


def test_a_cut_keeps_the_test_events(dataset):
    cut = cut_training_data(dataset, 0.25, 0)
    assert (np.count_nonzero(cut.train_end), parts_of(cut)[1:]) == (30, parts_of(dataset)[1:])
    assert cut.digest != dataset.digest


def test_a_stored_dataset_comes_back_memory_mapped(dataset, tmp_path):
    save_dataset(dataset, tmp_path)
    loaded = load_dataset(tmp_path)
    assert (loaded.digest, loaded.corpus.ids, loaded.split) == (
        dataset.digest,
        dataset.corpus.ids,
        dataset.split,
    )
    assert isinstance(loaded.corpus.tokens, np.memmap)


CONTENT = b"1\t7\t5\t881250949\n1\t8\t5\t881250950\n1\t9\t5\t881250951\n1\t6\t5\t881250952\n"


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Registers a source whose publisher is a local server, and returns a way to change it."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "toy.data").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    checksum = hashlib.sha256(CONTENT).hexdigest()
    url = f"http://127.0.0.1:{server.server_port}/toy.data"
    file = sources.PublishedFile("toy.data", checksum, url, None, {"u.data": checksum})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield lambda **changes: monkeypatch.setitem(
        sources.SOURCES, "toy", sources.NamedSource((replace(file, **changes),), "Toy terms.")
    )
    server.shutdown()


def test_the_package_index_comes_before_the_publisher_and_terms_are_shown(source):
    source(copy=lambda: CONTENT)
    said = []
    assert (
        ingested("toy", Reading(), Filters(min_users=1), Split(), notify=said.append).train_events
        == 2
    )
    assert (said[0], sources.locate("toy", None)[0].name) == ("Toy terms.", "u.data")


def test_a_wrong_checksum_falls_back_on_the_publisher_and_then_the_cache_serves(source, tmp_path):
    source(copy=lambda: b"other bytes")
    assert sources.locate("toy", None)[0].read_bytes() == CONTENT
    (tmp_path / "site" / "toy.data").unlink()
    assert sources.locate("toy", None)[0].name == "toy.data"


def test_when_every_download_fails_each_is_named(source, tmp_path):
    source(copy=lambda: b"other bytes")
    (tmp_path / "site" / "toy.data").unlink()
    with pytest.raises(FarziError, match=r"package index \(wrong checksum\).*404.*ingest\.path"):
        sources.locate("toy", None)


def test_a_download_that_is_cut_short_may_be_tried_again(source, monkeypatch):
    source()

    def half(self, file, out):
        out.write(file.read(9))

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", half)
    with pytest.raises(PassingFault, match="IncompleteRead"):
        sources.locate("toy", None)


@pytest.mark.parametrize("verify", [True, False])
def test_one_file_cannot_be_all_three_parts_of_a_source(log_file, verify):
    with pytest.raises(FarziError, match="ptb is 3 files"):
        sources.locate("ptb", log_file, verify=verify)


def test_a_local_copy_is_checked(source, tmp_path):
    source(copy=lambda: pytest.fail("downloaded"))
    assert sources.locate("toy", tmp_path / "site") == [tmp_path / "site" / "toy.data"]
    (tmp_path / "site" / "toy.data").write_bytes(CONTENT[:-1])
    with pytest.raises(FarziError, match="checksum"):
        sources.locate("toy", tmp_path / "site")


@pytest.mark.parametrize(
    ("name", "path", "filters", "counts"),
    [
        ("ml-100k", "ml-100k", Filters(), (943, 1682, 98_114)),
        (
            "magazine",
            "magazine/Magazine_Subscriptions.remapped.csv",
            Filters(min_length=3),
            (3092, 1305, 12_689 - 2 * 3092),
        ),
        ("ptb", "ptb", Filters(max_vocabulary=2000), (49_199, 2001, 887_521 + 2 * 42_068)),
    ],
)
def test_named_sources_have_their_published_sizes(public_data, name, path, filters, counts):
    dataset = ingested(
        name,
        Reading(keep_duplicates=True),
        replace(filters, min_users=1),
        Split("auto" if name == "ptb" else "last-event"),
        notify=print,
        local_copy=public_data(path),
        verify=name != "magazine",
    )
    assert (len(dataset.corpus.ids), dataset.vocabulary_size, dataset.train_events) == counts


@pytest.mark.parametrize(("users", "held"), [(300, 300), (2000, 500), (20_000, 1500)])
def test_by_default_a_sample_of_users_is_held_out(users, held):
    dataset = split_corpus("d", corpus_of(*["ABCD"] * users), Split())
    assert [int((end - start).sum()) for start, end in dataset.targets.values()] == [held] * 2
    assert dataset.train_events == 4 * users - 2 * held

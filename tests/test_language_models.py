"""Hugging Face causal language models as teachers and students."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import farzi
from farzi.config.options import config_from
from farzi.language import writing
from farzi.language.hub import folder_of, model_config
from farzi.language.tokenizer import model_tokenizer
from farzi.loading.data import load_data
from farzi.runtime.devices import CPU
from farzi.runtime.memory import Allowance
from farzi.training.loop import Trainer
from scripts.pages import code_blocks
from tests.language_models import save_model, text
from tests.support import factory_of
from tests.test_cli import output_of, run

pytestmark = pytest.mark.xdist_group("language")

QUICK = {"teacher_steps": 60, "student_steps": 12}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    for seed in range(2):
        (folder / f"{seed}.txt").write_text(text(60, seed), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def written(tiny, texts):
    return farzi.distill(texts, "80x24", teacher=tiny, **QUICK)


@pytest.fixture
def steps_taken(monkeypatch):
    """The number of steps that each training has reached."""
    taken, train = {}, Trainer.train

    def counting(trainer, steps):
        train(trainer, steps)
        taken[trainer] = trainer.step

    monkeypatch.setattr(Trainer, "train", counting)
    return taken


def loaded(name):
    return transformers.AutoModelForCausalLM.from_pretrained(folder_of(name), use_kernels=False)


def test_the_summary_keeps_the_tokenizers_ids_and_copies_no_run(written, tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(tiny))
    assert written.vocabulary == tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    assert written.special_tokens == {"bos": 0, "eos": 0}
    assert (str(written.size), written.top, written.recipe.steps) == ("80x24", 64, 12)
    assert written.provenance["tokenizer"]["name"] == tiny
    assert written.provenance["copied"] == 0
    assert ".\n" in "".join(tokenizer.batch_decode(written.tokens))


@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "LlamaForCausalLM"])
@pytest.mark.parametrize("inputs", ["generated", "real"])
def test_with_no_steps_the_labels_are_the_models_own(tmp_path, texts, steps_taken, kind, inputs):
    name = save_model(tmp_path, kind=kind, initializer_range=0.5)
    transformers.GenerationConfig(repetition_penalty=3.0, eos_token_id=5).save_pretrained(tmp_path)
    summary = farzi.distill(
        texts, "3x64", teacher=name, teacher_steps=0, inputs=inputs, top=5, precision="float32"
    )
    wanted = loaded(name)(summary.tokens).logits[..., :300].softmax(dim=2).topk(5)
    torch.testing.assert_close(summary.targets.probabilities, wanted.values, atol=1e-4, rtol=0)
    assert not steps_taken
    assert (summary.provenance["copied"] > 0.5) == (inputs == "real")


def test_every_training_of_an_evaluation_takes_the_students_steps(written, texts, steps_taken):
    said = []
    result = farzi.evaluate(written, texts, cache=False, notify=said.append)
    assert sum("as it is, before any training" in each for each in said) == 1
    assert set(steps_taken.values()) == {12}
    assert result["metrics"]["perplexity"] < 0.3 * result["baselines"]["untouched"]["perplexity"]
    assert result["cost"]["summary"] == pytest.approx(result["cost"]["full_data"], rel=0.01)
    assert result["baselines"]["equal-cost"] == result["full_data"]
    assert "of what real text gives in 12 steps" in result["verdict"]


def test_a_student_that_trails_its_teacher_further_gets_a_higher_rate(written, tiny, texts):
    level = farzi.distill(texts, "2x8", teacher=tiny, teacher_steps=0)
    assert written.recipe.lr == pytest.approx(10 * level.recipe.lr, rel=0.1)
    given = farzi.distill(
        texts, "2x8", teacher=tiny, teacher_steps=0, recipe=farzi.StudentRecipe(lr=0.5)
    )
    assert given.recipe.lr == 0.5


def test_a_kill_while_writing_changes_nothing(written, tiny, texts, tmp_path, monkeypatch):
    calls, write = [], writing._write

    def dying(*arguments):
        calls.append(len(arguments[1]))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return write(*arguments)

    monkeypatch.setattr(writing, "_write", dying)
    with pytest.raises(KeyboardInterrupt):
        farzi.distill(texts, "80x24", teacher=tiny, snapshots=tmp_path, **QUICK)
    shares = []
    again = farzi.distill(
        texts, "80x24", teacher=tiny, snapshots=tmp_path, progress=shares.append, **QUICK
    )
    assert (again.digest(), calls) == (written.digest(), [64, 16, 16])
    assert len(set(shares)) > 20


def test_text_in_a_column_and_text_from_windows(tiny, texts, tmp_path):
    options = {"teacher": tiny, "teacher_steps": 0}
    for path in texts.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    hashes = {farzi.distill(x, "2x8", **options).provenance["data_hash"] for x in (texts, tmp_path)}
    assert len(hashes) == 1
    records = "".join(json.dumps({"id": n, "body": text(2, n)}) + "\n" for n in range(30))
    (tmp_path / "posts.jsonl").write_text(records)
    reading = farzi.Reading(item="body")
    summary = farzi.distill(tmp_path / "posts.jsonl", "2x8", reading=reading, **options)
    assert summary.source["sequences"] == 24


def test_the_export_is_the_tokenizers_own_text(written, tiny, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(tiny))
    farzi.save_summary(written, tmp_path / "s")
    rows = output_of("export", tmp_path / "s", "--out", tmp_path / "rows.jsonl")["rows"]
    found = [json.loads(line)["text"] for line in (tmp_path / "rows.jsonl").open()]
    decoded = "<|endoftext|>".join(tokenizer.batch_decode(written.tokens)).split("<|endoftext|>")
    assert (found, rows) == ([*filter(None, decoded)], len(found))


def test_the_page_leads_from_a_folder_to_a_tuned_model(tiny, texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_config.cache_clear()
    model_tokenizer.cache_clear()
    shutil.copytree(texts, "texts")
    shutil.copytree(folder_of(tiny), "distilbert/distilgpt2")
    for line in "".join(code_blocks("language-models.md", "sh")).splitlines():
        if line.startswith(("farzi distill", "farzi evaluate", "farzi export")):
            result = run(*line.partition("#")[0].split()[1:])
            assert result.exit_code == 0, result.stderr
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(tiny))
    unseen = torch.tensor([tokenizer(text(9, 7))["input_ids"][:48]])
    for block in code_blocks("language-models.md", "python"):
        exec(block, {})
        before, after = (loaded(name)(unseen, labels=unseen).loss for name in (tiny, "hf:tuned"))
        assert after < before - 1
        shutil.rmtree("tuned")


def with_own_code(folder):
    name = save_model(folder)
    config = json.loads((folder / "config.json").read_text())
    config.update(model_type="own", auto_map={"AutoConfig": "own.Config"})
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    return name


def without(file):
    def make(folder):
        name = save_model(folder)
        for path in folder.glob(file):
            path.unlink()
        return name

    return make


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda x: f"hf:{x}/none", {}, "Cannot load hf:.*Check the name and the network"),
        (lambda x: save_model(x, kind="BertForMaskedLM"), {}, "BertForMaskedLM, which is not a"),
        (with_own_code, {}, "needs code of its own, which Farzi never runs"),
        (without("tokenizer*"), {}, "has no tokenizer|Cannot load"),
        (without("*.safetensors"), {}, "Cannot load"),
        (save_model, {"size": "4x65"}, "Rows of 65 tokens are past the context of hf:.* is 64"),
        (save_model, {"rank": 8}, "rank 8 cannot go with"),
        (save_model, {"method": "farzi"}, "method farzi cannot go with"),
        (save_model, {"filters": farzi.Filters(2)}, "leave the filters out"),
    ],
)
def test_what_is_refused_before_any_training(tmp_path, texts, steps_taken, make, settings, message):
    with pytest.raises(farzi.FarziError, match=message):
        farzi.distill(texts, teacher=make(tmp_path), **settings)
    assert not steps_taken
    assert not (tmp_path / "ran").exists()


def test_too_little_memory_and_a_missing_extra_are_named(tiny, texts, monkeypatch):
    limits = [Allowance(10**5, "this machine", True)]
    monkeypatch.setattr("farzi.language.model.allowances", lambda: limits)
    with pytest.raises(farzi.FarziError, match=r"weights, and needs at least .* This machine"):
        farzi.distill(texts, teacher=tiny)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(farzi.FarziError, match="needs Farzi's `hf` extra"):
        farzi.distill(texts, teacher="hf:./elsewhere")


def test_a_student_with_another_tokenizer_is_refused(written, summary, tiny, texts, tmp_path):
    other = save_model(tmp_path, 290)
    for call in (
        lambda: farzi.evaluate(written, texts, student=other),
        lambda: farzi.evaluate(summary, texts, student=other),
        lambda: farzi.distill(texts, teacher=tiny, student=other),
    ):
        with pytest.raises(farzi.FarziError, match=f"student {other} has another tokenizer"):
            call()


def test_distilgpt2_writes_english():
    name = "hf:distilbert/distilgpt2"
    try:
        model_config.cache_clear()  # Another test has a folder of this name.
        model_tokenizer.cache_clear()
        model_config(name)
    except farzi.FarziError as error:
        pytest.skip(str(error))
    page = Path(__file__).parents[1] / "docs" / "method.md"
    summary = farzi.distill(page, "2x12", teacher=name, teacher_steps=0)
    assert (len(summary.vocabulary), summary.special_tokens["eos"]) == (50257, 50256)
    assert summary.targets.probabilities.sum(dim=2).mean() > 0.5


def test_a_model_that_expects_a_bos_gets_one_before_every_row(tmp_path, texts):
    name = save_model(tmp_path, kind="LlamaForCausalLM", initializer_range=0.5)
    transformers.AutoTokenizer.from_pretrained(tmp_path, eos_token=".").save_pretrained(tmp_path)
    summary = farzi.distill(
        texts, "6x16", teacher=name, teacher_steps=0, top=5, precision="float32"
    )
    assert summary.tokens[:, 0].eq(0).all() and len(summary.tokens[:, 1].unique()) > 2
    wanted = loaded(name)(summary.tokens).logits[..., :300]
    found = summary.targets.probabilities
    torch.testing.assert_close(found, wanted.softmax(2).topk(5).values, atol=1e-4, rtol=0)
    dataset = load_data(texts, config_from(name).ingest, print)
    model = factory_of(name, dataset.corpus.vocabulary, 16).build(16, 0, CPU)
    mixed = torch.stack([summary.tokens[0, :-1], summary.tokens[1, 1:]])
    logits = model.predict(mixed).plain().dense().view(2, 15, -1)
    torch.testing.assert_close(
        logits, torch.stack([wanted[0, :-1], wanted[1, 1:]]), atol=1e-3, rtol=0
    )


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path, texts):
    name = save_model(tmp_path)
    weights = load_file(path := tmp_path / "model.safetensors")
    save_file({key.replace("mlp", "other"): value for key, value in weights.items()}, path)
    with pytest.raises(farzi.FarziError, match="would be random"):
        farzi.distill(texts, "2x8", teacher=name, teacher_steps=0)


def test_a_tokenizer_may_have_a_token_more_than_the_table(tmp_path, texts):
    name = save_model(tmp_path, vocab_size=300)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["<image>"])
    tokenizer.save_pretrained(tmp_path)
    assert len(farzi.distill(texts, "2x8", teacher=name, teacher_steps=0).vocabulary) == 300
    (tmp_path / "t.txt").write_text(text(60) + "<image>")
    with pytest.raises(farzi.FarziError, match="<image>"):
        farzi.distill(tmp_path / "t.txt", "2x8", teacher=name, teacher_steps=0)


def test_a_multimodal_checkpoint_counts_as_a_language_model(tmp_path):
    for kind in ("Qwen3_5", "Bart"):
        config = getattr(transformers, f"{kind}Config")()
        config.architectures = [f"{kind}ForConditionalGeneration"]
        config.save_pretrained(tmp_path / kind)
    assert model_config(f"hf:{tmp_path}/Qwen3_5").model_type == "qwen3_5"
    with pytest.raises(farzi.FarziError, match="not a causal"):
        model_config(f"hf:{tmp_path}/Bart")


def test_a_language_models_summary_takes_in_new_text(written, tmp_path):
    (tmp_path / "new.txt").write_text(text(60, 7), encoding="utf-8")
    new = farzi.update(written, tmp_path / "new.txt", teacher_steps=60)
    (update,) = new.manifest.lineage
    assert (new.top, new.vocabulary, new.manifest.student) == (
        written.top,
        written.vocabulary,
        written.manifest.student,
    )
    assert update.metric == "perplexity" and update.after < 1.2 * update.before

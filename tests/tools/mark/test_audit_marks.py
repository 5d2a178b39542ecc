"""`bench audit --key`, on a tiny model that trained on marked code, and on mock servers."""

import json
import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from codeprivacy import BenchError
from codeprivacy.cli.app import app
from codeprivacy.cli.mark import run_key_audit
from codeprivacy.tools.mark.audit import audit_marks
from codeprivacy.tools.mark.key_file import MarkKey, Round, read_key
from codeprivacy.tools.mark.local_scoring import CandidateScorer, build_candidate_texts
from codeprivacy.tools.mark.mark import mark
from codeprivacy.tools.mark.rank_test import compute_ranks, run_rank_test
from support import ROOT, build_once
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from typer.testing import CliRunner

FUNCTIONS = [f"def f{index}(x):\n    result = x\n    return result\n" for index in range(40)]
STORED_KEY = Path(__file__).with_name("format-1.key")
STORED_NAMES = ["outcome", "res", "output", "retval", "output", "retval"]


def create_tokenizer(texts):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), special_tokens=["<end>"], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>"
    )


def save_trained_model(texts, tokenizer, directory):
    torch.manual_seed(0)
    config = transformers.GPTNeoXConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
    )
    model = transformers.GPTNeoXForCausalLM(config)
    token_ids = tokenizer(texts, padding=True, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        model(token_ids, labels=token_ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


@build_once
def marked(directory):
    """A marked `project` with its `key`, a model that has `seen` it, and one that saw an `older` copy."""
    source_path = directory / "project" / "module.py"
    source_path.parent.mkdir()
    source_path.write_text("\n\n".join(FUNCTIONS))
    mark(source_path, directory / "key", write=True)
    marked_functions = re.findall(r"def .*\n.*\n.*\n", source_path.read_text())
    tokenizer = create_tokenizer([*FUNCTIONS, " res outcome retval output"])
    save_trained_model(marked_functions, tokenizer, directory / "seen")
    save_trained_model(FUNCTIONS, tokenizer, directory / "older")


@contextmanager
def serve_completions(build_choice):
    """Yield a loopback URL and the prompts that it receives. `build_choice(body)` answers a request."""
    prompts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompts.append(body.get("prompt", ""))
            self.send_response(200 if "prompt" in body else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [build_choice({"prompt": ""} | body)]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", prompts
        server.shutdown()


@pytest.fixture
def score_by_memory(marked):
    """A server's answer that gives a higher probability to any text of the marked source."""
    source = (marked / "project" / "module.py").read_text()

    def build_choice(body):
        tokens = re.findall(r"\s*\S+", body["prompt"])
        log_prob = -0.1 if body["prompt"] in source else -2.0
        log_probs = [log_prob * len(token) for token in tokens]
        return {"text": "", "logprobs": {"tokens": tokens, "token_logprobs": log_probs}}

    return build_choice


def test_model_that_saw_the_marks_gives_evidence(marked):
    result = audit_marks(marked / "key", marked / "seen", path=marked / "project")
    assert (result.verdict, result.control) == ("evidence", None)
    assert result.p_value < 1e-9
    assert result.counts == {"marks": 40, "present": 40, "scored": 40, "ranked": 40}


def test_model_that_saw_only_an_older_copy_gives_evidence_at_the_nominal_rate(marked):
    rounds = read_key(marked / "key").rounds
    with CandidateScorer(marked / "older") as scorer:
        scores = scorer.score_marks(rounds[0].marks)
    evidence_count = 0
    for seed in range(200):
        key = MarkKey(f"{seed:064x}", (Round("2027-01-01", rounds[0].marks),))
        drawn_indices = np.array([drawn_mark.drawn_index for drawn_mark in key.iter_drawn_marks()])
        evidence_count += run_rank_test(compute_ranks(scores, drawn_indices)).p_value <= 0.05
    assert 1 <= evidence_count <= 20


def test_scores_equal_those_of_a_plain_forward_pass(marked):
    first_mark = read_key(marked / "key").marks[0]
    model = transformers.AutoModelForCausalLM.from_pretrained(marked / "seen")
    with CandidateScorer(marked / "seen", precision="float32") as scorer:
        [scores] = scorer.score_marks([first_mark])
        expected_scores = []
        for candidate in first_mark.candidates:
            token_ids = torch.tensor([scorer.prompt_tokenizer.encode_text(f"def f0(x):\n    {candidate} =")])
            expected_scores.append(-model(token_ids, labels=token_ids).loss.item() * (token_ids.numel() - 1))
    assert scores - scores[0] == pytest.approx(np.array(expected_scores) - expected_scores[0], abs=1e-3)


def test_deleting_the_code_leaves_the_p_value_unchanged(marked):
    shutil.copytree(marked / "project", "edited")
    Path("edited/module.py").write_text("")
    result = audit_marks(marked / "key", marked / "seen", path="edited")
    assert result.counts["present"] == 0
    assert result.p_value == audit_marks(marked / "key", marked / "seen").p_value


def test_control_is_subtracted(marked):
    result = audit_marks(marked / "key", marked / "older", control=marked / "seen")
    assert result.verdict == "no evidence"
    assert result.test.auc_interval[1] < 0.5


def test_masked_language_model_ranks_every_mark(marked):
    encoder = ROOT / "tests" / "fixtures" / "formats" / "1" / "target" / "target"
    assert audit_marks(marked / "key", encoder).counts["ranked"] == 40


def test_few_marks_with_a_context_beyond_the_models_are_inconclusive(marked):
    Path("module.py").write_text(f"def f(x):\n    x = {'1 + ' * 200}1\n    result = x\n    return result\n")
    mark("module.py", "key", write=True)
    result = audit_marks("key", marked / "seen")
    assert (result.verdict, result.p_value, result.counts["ranked"]) == ("inconclusive", None, 1)
    assert "Mark more code" in result.report.read_text()


def test_stored_key_keeps_its_draws_and_a_cutoff_omits_later_rounds(marked):
    assert [drawn_mark.published for drawn_mark in read_key(STORED_KEY).iter_drawn_marks()] == STORED_NAMES
    result = audit_marks(STORED_KEY, marked / "seen", cutoff="2027-01")
    assert (result.counts["marks"], result.counts["scored"], len(result.rounds)) == (6, 4, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "missing.key"}, "is not a file"),
        ({"path": "missing"}, "doesn't exist"),
        ({"cutoff": "2024"}, "can't have seen them"),
    ],
)
def test_invalid_input_fails_before_the_model_is_looked_up(options, message):
    with pytest.raises(BenchError, match=message):
        audit_marks(**{"key": STORED_KEY, "model": "./no-such-model"} | options)


def test_command_prints_and_stores_nothing_private(marked, capfd):
    Path("<b>").symlink_to(marked / "project")
    assert run_key_audit("<b>", str(marked / "seen"), key=marked / "key", as_json=True) == "evidence"
    [record] = json.loads(capfd.readouterr().out)
    report_path = Path(record["report"])
    assert json.loads(report_path.with_suffix(".json").read_text()) == record
    page = report_path.read_text()
    key = read_key(marked / "key")
    assert key.commitments[0] in page
    assert "<b>" not in page
    assert key.secret not in page + json.dumps(record)
    assert "candidates" not in json.dumps(record)


def test_command_prints_the_verdict_with_its_interval(marked, capfd):
    run_key_audit("https://example.org/project.git", str(marked / "seen"), key=marked / "key")
    assert re.search(r"Evidence that .* \(95% interval \d", " ".join(capfd.readouterr().out.split()))


def test_server_with_token_probabilities_gives_evidence_within_its_budget(marked, score_by_memory):
    with serve_completions(score_by_memory) as (url, prompts):
        result = audit_marks(marked / "key", "model", url=url, budget=120)
    assert result.counts["requests"] == len(prompts) <= 120
    assert 20 < result.counts["scored"] < 40
    assert result.p_value == pytest.approx(0.25 ** result.counts["scored"], abs=0, rel=1e-6)


def test_server_gets_no_code_without_confirmation(marked, score_by_memory):
    with (
        serve_completions(score_by_memory) as (url, prompts),
        pytest.raises(BenchError, match="none of your"),
    ):
        audit_marks(marked / "key", "model", url=url, confirm=lambda: False)
    assert not any("def f0" in prompt for prompt in prompts)


@pytest.mark.parametrize(("has_memory", "expected_verdict"), [(True, "evidence"), (False, "inconclusive")])
def test_server_with_text_only_is_tested_on_the_names_that_it_writes(marked, has_memory, expected_verdict):
    source = (marked / "project" / "module.py").read_text() if has_memory else ""

    def build_choice(body):
        return {"text": source.partition(body["prompt"] or "\0")[2][:20] or ' "April", "May"]'}

    with serve_completions(build_choice) as (url, _):
        assert audit_marks(marked / "key", "model", url=url).verdict == expected_verdict


def test_server_that_cannot_show_memory_gets_no_code(marked):
    with (
        serve_completions(lambda _: {"text": "This function lists months."}) as (url, prompts),
        pytest.raises(BenchError, match="may hide what the model remembers"),
    ):
        audit_marks(marked / "key", "model", url=url)
    assert not any("def f0" in prompt for prompt in prompts)


def test_server_that_fails_on_the_code_gives_no_verdict(marked, score_by_memory):
    def build_choice(body):
        return {} if "def f1" in body["prompt"] else score_by_memory(body)

    with serve_completions(build_choice) as (url, _), pytest.raises(BenchError, match="44 of 160 excerpts"):
        audit_marks(marked / "key", "model", url=url)


def test_server_that_fails_on_one_candidate_of_many_marks_gives_no_verdict(marked, score_by_memory):
    rejected_texts = {build_candidate_texts(mark)[0] for mark in read_key(marked / "key").marks[:5]}

    def build_choice(body):
        return {} if body["prompt"] in rejected_texts else score_by_memory(body)

    with serve_completions(build_choice) as (url, _), pytest.raises(BenchError, match="5 of 40 marks"):
        audit_marks(marked / "key", "model", url=url)


def test_bench_audit_takes_the_key_and_fails_on_evidence(marked):
    arguments = ["audit", marked / "project", "--key", marked / "key", "--model", marked / "seen"]
    invocation = CliRunner().invoke(app, [*map(str, arguments), "--fail-on", "evidence"])
    assert invocation.exit_code == 1
    assert "Evidence that the model trained on the marked code" in invocation.stdout

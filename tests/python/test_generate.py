"""`Generator` and `kiln generate`, against a decoder in NumPy that has no cache."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import small_decoders
from small_decoders import END, WORDS, greedy, write_folder

import tensorkiln
from tensorkiln import Generator

STYLES = ["optimum", "merged", "no_positions", "genai"]
PROMPTS = [[5, 80, 33, 7, 120, 9, 41], [200], [17, 3, 99]]
CHAT = '<s>user:"a < é"</s>\nassistant:'


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("KILN_PYTHON", sys.executable)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path, "optimum")


def opened(folder, device="cpu"):
    return Generator(folder, device=device, tf32=False)


def reply(text, count):
    """A stream holds back what may be the start of a character."""
    tokenizer = small_decoders.tokenizer()
    return tokenizer.decode(greedy(tokenizer.encode(text).ids, count)).rstrip("\ufffd")


@pytest.mark.parametrize("style", STYLES)
def test_greedy_tokens_alone_and_in_a_batch(tmp_path, device, style):
    generator = opened(write_folder(tmp_path, style), device)
    expected = [greedy(prompt, 24) for prompt in PROMPTS]
    assert generator.generate_tokens(PROMPTS, max_tokens=24) == expected
    for prompt, tokens in zip(PROMPTS, expected, strict=True):
        assert generator.generate_tokens([prompt], max_tokens=24) == [tokens]
    assert generator.generate_tokens(PROMPTS, max_tokens=0) == [[], [], []]
    assert generator.generate_tokens([]) == []


@pytest.mark.parametrize("style", STYLES)
def test_each_prompt_ends_by_itself(tmp_path, device, style):
    ends = [END, greedy(PROMPTS[0], 3)[-1]]
    generator = opened(write_folder(tmp_path, style, context=16, ends=ends), device)
    expected = [greedy(prompt, 16 - len(prompt), ends) for prompt in PROMPTS]
    assert len(expected[0]) <= 3 and len(expected[1]) == 15  # An end token, and the context's end.
    assert generator.generate_tokens(PROMPTS) == expected


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_the_cache_grows(tmp_path, device, style):
    prompts = [list(range(250)), [4, 5]]
    found = opened(write_folder(tmp_path, style), device).generate_tokens(prompts, max_tokens=12)
    assert found == [greedy(prompt, 12) for prompt in prompts]


@pytest.mark.parametrize(
    ("style", "how"),
    [
        ("genai", "updated in place, and shapes repeat"),
        ("optimum", "updated in place"),
        ("no_positions", "updated in place"),
        ("merged", "copied for each token"),
    ],
)
def test_how_the_cache_is_kept(tmp_path, style, how):
    messages = []
    Generator(
        write_folder(tmp_path, style), device="cpu", log=lambda _, text: messages.append(text)
    )
    assert f"the cache is {how}" in messages


def test_a_model_that_takes_its_positions_from_the_size_of_its_past(tmp_path):
    generator = opened(write_folder(tmp_path, "genai_no_positions"))
    assert generator.generate_tokens(PROMPTS[:1], max_tokens=8) == [greedy(PROMPTS[0], 8)]


@pytest.mark.parametrize("style", STYLES)
def test_a_conversation_keeps_its_cache(tmp_path, device, style):
    generator = opened(write_folder(tmp_path, style), device)
    longer = [*PROMPTS[0], *greedy(PROMPTS[0], 5), 60, 61, 62]
    turns = [(PROMPTS[0], 0), (longer, 11), (longer, 14), ([*longer[:4], 1, 2], 4), ([9, 9], 0)]
    for prompt, reused in turns:
        assert generator.generate_tokens([prompt], max_tokens=5) == [greedy(prompt, 5)]
        assert generator.reused_tokens() == (0 if style == "merged" else reused)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1.5, 0, 1), (3, 4, 1), (2, 0, 0.5), (4, 10, 0.6)]
)
def test_tokens_are_drawn_by_their_probability(folder, device, temperature, top_k, top_p):
    scores = small_decoders.logits([200]) / temperature
    order = np.argsort(-scores)[: top_k or None]
    shares = np.exp(scores[order]) / np.exp(scores[order]).sum()
    kept = shares.cumsum() - shares < top_p
    expected = np.zeros(len(WORDS))
    expected[order[kept]] = shares[kept] / shares[kept].sum()

    count, options = 2000, {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    drawn = opened(folder, device).generate_tokens([[200]] * count, max_tokens=1, seed=1, **options)
    found = np.bincount(np.ravel(drawn), minlength=len(WORDS)) / count
    assert (expected > 0).sum() > 1 and not found[expected == 0].any()
    assert np.all(np.abs(found - expected) <= 4 * np.sqrt(expected / count) + 2 / count)


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_seeds_and_the_defaults_of_the_folder(tmp_path, style):
    generator = opened(write_folder(tmp_path, style, do_sample=True, temperature=9.0))

    def draw(**options):
        return generator.generate_tokens(PROMPTS[:1], max_tokens=20, **options)[0]

    assert draw(seed=1) == draw(seed=1, temperature=9) != draw(seed=2)
    assert draw(seed=1) != draw(seed=1 + 2**32)
    assert draw(temperature=0) == draw(top_k=1) == greedy(PROMPTS[0], 20)


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_text(tmp_path, style):
    generator = opened(write_folder(tmp_path, style))
    assert generator.encode("a < é") == small_decoders.tokenizer().encode(CHAT).ids
    pieces = list(generator.stream([{"role": "user", "content": "a < é"}], max_tokens=30))
    assert len(pieces) > 1 and "".join(pieces) == reply(CHAT, 30)
    texts = ["Once upon", "é"]
    assert generator.generate_batch(texts, raw=True, max_tokens=30) == [reply(t, 30) for t in texts]
    with pytest.raises(tensorkiln.Error, match="refuses these messages: no tools here"):
        generator.generate([{"role": "tool", "content": ""}])


def test_without_a_template_text_is_continued(folder):
    (folder / "tokenizer_config.json").unlink()
    generator = opened(folder)
    assert generator.generate("Once upon", max_tokens=30) == reply("Once upon", 30)
    with pytest.raises(tensorkiln.Error, match="no chat template"):
        generator.generate([{"role": "user", "content": "Hello"}])


def test_a_later_call_ends_a_stream(folder):
    generator = opened(folder)
    stream = generator.stream("a")
    next(stream)
    assert generator.generate("a < é", max_tokens=9) == reply(CHAT, 9)
    with pytest.raises(tensorkiln.Error, match="a later call"):
        next(stream)


@pytest.mark.parametrize("style", STYLES)
def test_a_conversation_goes_on_from_a_stream_that_was_left(tmp_path, device, style):
    generator = opened(write_folder(tmp_path, style), device)
    next(generator.stream("Once", raw=True))
    prompt = generator.encode("Once", raw=True)
    prompt += [*greedy(prompt, 1), 60, 61]
    assert generator.generate_tokens([prompt], max_tokens=5) == [greedy(prompt, 5)]


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[1], []], {}, "prompt 1 has no tokens"),
        ([[1] * 320], {}, "has 320 tokens, but the model's context holds 320"),
        ([[len(WORDS)]], {}, "token 258, which is not in the model's vocabulary"),
        ([[-1]], {}, "token -1"),
        ([[1]], {"temperature": float("nan")}, "temperature is nan"),
        ([[1]], {"top_p": 0}, "top_p is 0"),
        ([[1]], {"top_k": -1}, "top_k is -1"),
        ([[1]], {"max_tokens": -1}, "max_tokens is -1"),
        ([[1]], {"seed": 2**64}, "seed is"),
    ],
)
def test_bad_requests(folder, prompts, options, message):
    generator = opened(folder)
    with pytest.raises(tensorkiln.Error, match=message):
        generator.generate_tokens(prompts, **options)
    assert generator.generate_tokens(PROMPTS[:1], max_tokens=4) == [greedy(PROMPTS[0], 4)]


def test_logits_that_are_not_finite(tmp_path, monkeypatch):
    monkeypatch.setitem(small_decoders.WEIGHTS, "head", small_decoders.WEIGHTS["head"] * np.nan)
    with pytest.raises(tensorkiln.Error, match="logits are not finite"):
        opened(write_folder(tmp_path, "optimum")).generate("a")


@pytest.mark.parametrize(
    ("style", "file"), [("genai", ""), ("merged", ""), ("merged", "onnx/decoder_model_merged.onnx")]
)
def test_the_command_prints_the_text_alone(kiln, tmp_path, device, style, file):
    flags = ["--prompt", "a < é", "--max-tokens", 30, "--device", device, "--no-tf32"]
    model = write_folder(tmp_path, style) / file
    printed = kiln.succeed("generate", model, *flags, encoding="utf-8")
    assert printed == reply(CHAT, 30).replace("\r", "\n")


def test_the_command_samples_as_python_does(kiln, folder):
    options = {"temperature": 5, "top_k": 40, "top_p": 0.9, "seed": 7, "max_tokens": 30}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--prompt=Once", "--raw", "--device=cpu"]
    printed = kiln.succeed("generate", folder, *flags, encoding="utf-8")
    assert printed == opened(folder).generate("Once", raw=True, **options).replace("\r", "\n")


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_the_command_on_the_emulator(kiln, emulator, tmp_path, style):
    flags = ["--prompt", "Once", "--raw", "--max-tokens", 6, "--device", "cuda", "--no-tf32"]
    printed = kiln.succeed("generate", write_folder(tmp_path, style), *flags, encoding="utf-8")
    assert printed and printed == reply("Once", 6)


ON_THE_EMULATOR = """
import json, sys, tensorkiln
generator = tensorkiln.Generator(sys.argv[1], device="cuda", tf32=False, fp16=len(sys.argv) > 3)
found = []
for prompts, options in json.loads(sys.argv[2]):
    found.append([generator.generate_tokens(prompts, **options), generator.reused_tokens()])
print(json.dumps(found))
"""


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_a_step_that_was_queued_past_the_end(emulator, package_for_children, tmp_path, style):
    first = greedy(PROMPTS[0], 3)
    ends = [END, first[-1]]
    longer = [*PROMPTS[0], *greedy(PROMPTS[0], 3, ends), 60]
    drawing = {"max_tokens": 3, "temperature": 4, "top_k": 30, "top_p": 0.9, "seed": 3}
    calls = [([PROMPTS[0]], {}), ([longer], {"max_tokens": 2}), ([PROMPTS[2]], drawing)]
    folder = write_folder(tmp_path, style, ends=ends)
    command = [sys.executable, "-c", ON_THE_EMULATOR, folder, json.dumps(calls)]
    assert json.loads(subprocess.check_output(command)) == [
        [[greedy(PROMPTS[0], 3, ends)], 0],
        [[greedy(longer, 2, ends)], len(longer) - 2],
        [opened(folder).generate_tokens([PROMPTS[2]], **drawing), 0],
    ]


def test_a_step_that_overflows_is_run_again(emulator, package_for_children, tmp_path, monkeypatch):
    head = small_decoders.WEIGHTS["head"]
    monkeypatch.setitem(small_decoders.WEIGHTS, "head", head * np.float32(6e4 / np.abs(head).max()))
    assert small_decoders.logits(PROMPTS[1]).max() > 7e4
    calls = json.dumps([([PROMPTS[1]], {"max_tokens": 2})])
    command = [sys.executable, "-c", ON_THE_EMULATOR, write_folder(tmp_path, "genai"), calls, "16"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)[0][0] == [greedy(PROMPTS[1], 2)]
    assert "overflowed float16" in done.stderr


def save(text, file):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), file)


def test_the_command_names_what_is_wrong(kiln, folder):
    def refusal(model=folder, prompt="Hello"):
        return kiln.refuse("generate", model, "--prompt", prompt, "--device", "cpu")

    assert "--prompt" in kiln.refuse("generate", folder)
    assert "no file or folder" in refusal(folder / "absent")
    assert "the model's context holds 320" in refusal(prompt="a" * 400)
    assert "not valid Unicode" in refusal(prompt=os.fsdecode(b"\xff"))
    save("g (float[n] x) => (y) { y = Relu(x) }", folder / "model.onnx")
    assert "not a decoder that can generate: it has no input 'input_ids'" in refusal()
    save("g (int64[b, n] input_ids) => (logits) { logits = Abs(input_ids) }", folder / "a.onnx")
    assert "export a causal language model with its past" in refusal(folder / "a.onnx")
    (folder / "model.onnx").rename(folder / "b.onnx")
    assert "name one of them: a.onnx, b.onnx" in refusal()
    (folder / "config.json").write_text(json.dumps({"n_positions": "many"}))
    assert "'n_positions' cannot be 'many'" in refusal(folder / "a.onnx")
    (folder / "config.json").write_text("{")
    assert "config.json' is not JSON" in refusal()
    (folder / "tokenizer.json").unlink()
    assert "has no tokenizer: tokenizer.json is missing" in refusal()


def test_a_cache_that_does_not_fit(folder, device):
    """It would take 4 GiB a token."""
    text = """g (int64[b, n] input_ids, float[b, 32768, past, 32768] "past_key_values.0.key")
        => (logits, "present.0.key") {
        ids = Cast<to = 1>(input_ids) last = Constant<value_ints = [2]>()
        logits = Unsqueeze(ids, last) widths = Constant<value_ints = [0, 0, 0, 0, 0, 0, 1, 0]>()
        "present.0.key" = Pad("past_key_values.0.key", widths) }"""
    save(text, folder / "model.onnx")
    with pytest.raises(tensorkiln.Error, match="the cache does not fit in memory") as caught:
        opened(folder, device).generate_tokens([[0] * 300])
    assert caught.value.code == "out_of_memory"


def test_only_the_last_logits_are_computed(folder):
    """Those of every position would take 4 TiB."""
    text = """g (int64[b, n] input_ids, float[b, 1, past, 1] "past_key_values.0.key")
        => (logits, "present.0.key") {
        ids = Cast<to = 1>(input_ids) at2 = Constant<value_ints = [2]>() x = Unsqueeze(ids, at2)
        at1 = Constant<value_ints = [1]>() key = Unsqueeze(x, at1)
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", key)
        from = Constant<value_float = 0.0>() to = Constant<value_float = 1048576.0>()
        by = Constant<value_float = 1.0>() row = Range(from, to, by)
        at0 = Constant<value_ints = [0]>() head = Unsqueeze(row, at0)
        product = MatMul(x, head) biased = Add(by, product) logits = Cast<to = 11>(biased) }"""
    save(text, folder / "model.onnx")
    (folder / "config.json").unlink()
    assert opened(folder).generate_tokens([[0] * 2**20 + [1]], max_tokens=1) == [[2**20 - 1]]


def test_half_precision(folder):
    expected = [greedy(prompt, 1) for prompt in PROMPTS]
    assert (
        Generator(folder, device="cpu", fp16=True).generate_tokens(PROMPTS, max_tokens=1)
        == expected
    )

"""One seeded decoder in NumPy, and as the folders that each kind of exporter writes."""

import json

import numpy as np
import onnx
from onnx import numpy_helper, parser
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LAYERS, HEADS, HEAD, CONTEXT = 2, 2, 8, 320
WIDTH = HEADS * HEAD
WORDS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>", "</s>"]
END = WORDS.index("</s>")
TEMPLATE = """{{ bos_token }}{% for m in messages %}
  {% if m.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
{{ m.role }}:{% generation %}{{ m.content | tojson }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""

_random = np.random.default_rng(0)
_shapes = {"words": (len(WORDS), WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, len(WORDS))}
_shapes |= {f"w{name}{i}": (WIDTH, WIDTH) for name in "qkv" for i in range(LAYERS)}
WEIGHTS = {name: _random.normal(0, 0.5, shape).astype("f") for name, shape in _shapes.items()}


def logits(tokens):
    """For the next token, from the whole sequence and with no cache."""
    count = len(tokens)
    x = (WEIGHTS["words"][tokens] + WEIGHTS["places"][:count]).astype("d")
    for i in range(LAYERS):
        q, k, v = (
            (x @ WEIGHTS[f"w{name}{i}"]).reshape(count, HEADS, HEAD).swapaxes(0, 1)
            for name in "qkv"
        )
        scores = np.where(np.tri(count), q @ k.swapaxes(1, 2) / 4, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        x = x + (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, WIDTH)
    return x[-1] @ WEIGHTS["head"]


def greedy(prompt, count, ends=(END,)):
    tokens = []
    while len(tokens) < count and not set(tokens) & set(ends):
        tokens.append(int(logits([*prompt, *tokens]).argmax()))
    return tokens


_CONSTANTS = f"""zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
    at1 = Constant<value_ints = [1]>() at12 = Constant<value_ints = [1, 2]>()
    apart = Constant<value_ints = [0, 0, {HEADS}, {HEAD}]>()
    joined = Constant<value_ints = [0, 0, {WIDTH}]>() scale = Constant<value_float = 0.25>()
    open = Constant<value_float = 0.0>() shut = Constant<value_float = -1e30>()
    masks = Shape(attention_mask) slots = Gather(masks, one)"""
_MASK = """ids = Shape(input_ids) count = Gather(ids, one) before = Sub(slots, count)
    keys = Range(zero, slots, one) queries = Range(before, slots, one)
    column = Unsqueeze(queries, at1) causal = LessOrEqual(keys, column)
    wide = Unsqueeze(attention_mask, at12) real = Cast<to = 9>(wide)
    seen = And(causal, real) bias = Where(seen, open, shut)"""
_LENGTHS = """sum = ReduceSum<keepdims = 0>(attention_mask, at1) less = Sub(sum, one)
    last = Cast<to = 6>(less) total = Cast<to = 6>(slots)"""
_POSITIONS = """pasts = Shape("past_key_values.0.key") two = Constant<value_int = 2>()
    before = Gather(pasts, two) queries = Range(before, slots, one)"""


def _attention(i, style, uses_past):
    if style == "genai":
        return f"""a{i}, key{i}, value{i} = com.microsoft.GroupQueryAttention<num_heads = {HEADS},
            kv_num_heads = {HEADS}, scale = 0.25>(q{i}, k{i}, v{i}, "past_key_values.{i}.key",
            "past_key_values.{i}.value", last, total)"""
    text = " ".join(
        f"{n}s{i} = Reshape({n}{i}, apart) {n}h{i} = Transpose<perm = [0, 2, 1, 3]>({n}s{i})"
        for n in "qkv"
    )
    for name in "key", "value":
        past = f'"past_key_values.{i}.{name}", ' if uses_past else ""
        text += f" {name}{i} = Concat<axis = 2>({past}{name[0]}h{i})"
    return f"""{text} kt{i} = Transpose<perm = [0, 1, 3, 2]>(key{i}) s{i} = MatMul(qh{i}, kt{i})
        t{i} = Mul(s{i}, scale) u{i} = Add(t{i}, bias) p{i} = Softmax(u{i})
        o{i} = MatMul(p{i}, value{i}) r{i} = Transpose<perm = [0, 2, 1, 3]>(o{i})
        a{i} = Reshape(r{i}, joined)"""


def _body(style, outputs, uses_past=True):
    if style == "genai_no_positions":
        return _body("genai", outputs).replace(
            "f = Gather(places, position_ids)", f"{_POSITIONS} f = Gather(places, queries)"
        )
    text = f"""{_CONSTANTS} {_LENGTHS if style == "genai" else _MASK} e = Gather(words, input_ids)
        f = Gather(places, {"queries" if style == "no_positions" else "position_ids"})
        x0 = Add(e, f)"""
    for i in range(LAYERS):
        text += "".join(f" {name}{i} = MatMul(x{i}, w{name}{i})" for name in "qkv")
        text += f" {_attention(i, style, uses_past)} x{i + 1} = Add(x{i}, a{i})"
    results = [f"{name}{i}" for i in range(LAYERS) for name in ("key", "value")]
    text += f" {outputs[0]} = MatMul(x{LAYERS}, head)"
    return text + "".join(
        f" {o} = Identity({r})" for o, r in zip(outputs[1:], results, strict=True)
    )


def model(style):
    """The style is "optimum", "merged", "no_positions", "genai" or "genai_no_positions"."""
    cache = [f"{i}.{name}" for i in range(LAYERS) for name in ("key", "value")]
    head = "size" if style == "genai" else HEAD
    inputs = ["int64[batch, count] input_ids", "int64[batch, slots] attention_mask"]
    inputs += [] if style.endswith("no_positions") else ["int64[batch, count] position_ids"]
    inputs += [f'float[batch, {HEADS}, past, {head}] "past_key_values.{name}"' for name in cache]
    outputs = ["logits", *(f'"present.{name}"' for name in cache)]
    body = _body(style, outputs)
    if style == "merged":
        inputs.append("bool[1] use_cache_branch")
        inner = [f"out{i}" for i in range(len(outputs))]
        later, first = (
            f"branch () => ({', '.join(inner)}) {{ {_body(style, inner, uses_past)} }}"
            for uses_past in (True, False)
        )
        body = f"""{", ".join(outputs)} = If<then_branch = {later},
            else_branch = {first}>(use_cache_branch)"""
    result = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {body} }}""")
    result.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in WEIGHTS.items())
    return result


def tokenizer():
    """A token for each byte, so that most characters take several."""
    result = Tokenizer(models.BPE({word: i for i, word in enumerate(WORDS)}, []))
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    result.add_special_tokens(["<s>", "</s>"])
    return result


def write_folder(folder, style, context=CONTEXT, ends=(END,), **search):
    files = {"tokenizer_config.json": {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}}
    if style == "genai":
        name = "decoder.onnx"
        decoder = {"filename": name, "head_size": HEAD}
        about = {"context_length": context, "eos_token_id": ends, "decoder": decoder}
        files["genai_config.json"] = {"model": about, "search": search}
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    else:
        name = "onnx/decoder_model_merged.onnx" if style == "merged" else "model.onnx"
        files["config.json"] = {"max_position_embeddings": context}
        files["generation_config.json"] = {"eos_token_id": ends, **search}
        files["tokenizer_config.json"]["chat_template"] = TEMPLATE
    (folder / name).parent.mkdir(exist_ok=True)
    onnx.save(model(style), folder / name)
    tokenizer().save(str(folder / "tokenizer.json"))
    for file, settings in files.items():
        (folder / file).write_text(json.dumps(settings))
    return folder

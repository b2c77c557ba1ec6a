import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, Unpack

from tensorkiln._error import Error
from tensorkiln._generation.folder import Folder
from tensorkiln._native import Generator as NativeGenerator
from tensorkiln._options import Options, native_options

Prompt = str | Sequence[Mapping[str, Any]]


class Sampling(TypedDict, total=False):
    """The keywords of a `Generator`'s calls. Those left out come from the model's folder."""

    max_tokens: int | None  # For each prompt. By default, until an end token or the context's end.
    temperature: float | None  # 0 takes the likeliest token.
    top_k: int | None  # Draw from this many of the likeliest. 0 is all.
    top_p: float | None  # And of those, from the fewest whose probabilities add up to this.
    seed: int | None  # By default a new one each time.


class Generator:
    """A language model on a device, with its tokenizer, its chat template and its cache.

    It works on one call at a time: a new one ends the one in progress, which then raises.
    """

    def __init__(self, model: str | PathLike[str], **options: Unpack[Options]) -> None:
        """`model` is a folder from ONNX Runtime GenAI or Optimum, or an ONNX file in one."""
        try:
            from tensorkiln._generation.tokenizer import Tokenizer
        except ImportError as error:
            remedy = "install Tensorkiln's Python package with its 'generate' extra"
            raise Error(f"cannot generate text: {error}; {remedy}", "unsupported") from None
        self._options = native_options(**options)
        self._folder = folder = Folder(model)
        self._tokenizer = Tokenizer(folder)
        self.end_tokens = frozenset(folder.end_tokens() | self._tokenizer.end_tokens())
        self.context_length = folder.context_length()  # 0 if the folder does not say.
        limits = list(self.end_tokens), self.context_length, folder.head_size()
        self._native = NativeGenerator.open(folder.model, *limits, self._options)
        self.device_name: str = self._native.device_name()
        self._lock = threading.Lock()
        self._call = object()

    def generate(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]) -> str:
        """The reply to a text, or to messages such as `{"role": "user", "content": "Hello"}`.

        A text is the user's message, unless it is `raw` or the model has no chat template: then it
        is continued. What a prompt shares with the call before is not computed again.
        """
        return "".join(self.stream(prompt, raw=raw, **sampling))

    def stream(
        self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]
    ) -> Iterator[str]:
        """The same in pieces, each as soon as it is known."""
        return (piece for _, piece in self._pieces([prompt], raw, sampling))

    def generate_batch(
        self, prompts: Sequence[Prompt], *, raw: bool = False, **sampling: Unpack[Sampling]
    ) -> list[str]:
        """The reply to each of several prompts, whose lengths may differ."""
        if isinstance(prompts, str):
            raise TypeError("generate_batch takes a list of prompts; for one, call generate")
        replies = [""] * len(prompts)
        for position, piece in self._pieces(prompts, raw, sampling):
            replies[position] += piece
        return replies

    def generate_tokens(
        self, prompts: Sequence[Sequence[int]], **sampling: Unpack[Sampling]
    ) -> list[list[int]]:
        """The same on token ids. A continuation includes the end token, if it reached one."""
        continuations: list[list[int]] = [[] for _ in prompts]
        for position, token in self._start(prompts, sampling):
            continuations[position].append(token)
        return continuations

    def encode(self, prompt: Prompt, *, raw: bool = False) -> list[int]:
        """The token ids that the model is given for a prompt."""
        if not isinstance(prompt, str):
            return self._tokenizer.encode_chat(prompt)
        if self._continues(prompt, raw):
            return self._tokenizer.encode_text(prompt)
        return self._tokenizer.encode_chat([{"role": "user", "content": prompt}])

    def reused_tokens(self) -> int:
        """How many tokens of the latest prompt were found in the cache."""
        with self._lock:
            return self._native.reused_tokens()

    def _continues(self, prompt: Prompt, raw: bool) -> bool:
        return isinstance(prompt, str) and (raw or self._tokenizer.template is None)

    def _pieces(
        self, prompts: Sequence[Prompt], raw: bool, sampling: Sampling
    ) -> Iterator[tuple[int, str]]:
        encoded = [self.encode(prompt, raw=raw) for prompt in prompts]
        # Tokenizers drop the space that begins a text, which a continuation needs.
        decoders = [
            self._tokenizer.decoder(tokens if self._continues(prompt, raw) else [])
            for prompt, tokens in zip(prompts, encoded, strict=True)
        ]
        return (
            (position, piece)
            for position, token in self._start(encoded, sampling)
            if token not in self.end_tokens and (piece := decoders[position](token))
        )

    def _start(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling
    ) -> Iterator[tuple[int, int]]:
        """Checks all at once, and computes as the result is read."""
        settings = self._settings(sampling)
        tokens = [[operator.index(token) for token in prompt] for prompt in prompts]
        with self._lock:
            self._call = call = object()
            self._native.start(tokens, **settings)
        return self._follow(call)

    def _follow(self, call: object) -> Iterator[tuple[int, int]]:
        while True:
            with self._lock:
                if self._call is not call:
                    raise Error("a later call of the generator has ended this one", "cancelled")
                chosen = self._native.next()
            if not chosen:
                return
            yield from chosen

    def _settings(self, sampling: Sampling) -> dict[str, Any]:
        given: dict[str, Any] = {name: v for name, v in sampling.items() if v is not None}
        for name in sampling.keys() - Sampling.__annotations__.keys():
            known = ", ".join(Sampling.__annotations__)
            raise TypeError(f"there is no option {name!r}; the options are: {known}")
        for name in given.keys() & {"max_tokens", "top_k", "seed"}:
            if not 0 <= operator.index(given[name]) < 2**63:
                raise Error(f"{name} is {given[name]}, but must be 0 or more, and under 2**63")
        draws = self._folder.samples() or "top_k" in given or "top_p" in given
        defaults = {
            "max_tokens": None,
            "temperature": self._folder.sampling("temperature", 1) if draws else 0,
            "top_k": self._folder.sampling("top_k", 0),
            "top_p": self._folder.sampling("top_p", 1),
            "seed": None,
        }
        return defaults | given

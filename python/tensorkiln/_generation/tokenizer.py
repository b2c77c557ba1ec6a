"""Between text and token ids. Importing this needs the package's `generate` extra."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers.decoders import DecodeStream

from tensorkiln._error import Error
from tensorkiln._generation.folder import Folder, read_text
from tensorkiln._generation.template import ChatTemplate


class Tokenizer:
    def __init__(self, folder: Folder) -> None:
        self._root = folder.root
        file = folder.root / "tokenizer.json"
        source = read_text(file)
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(source)
        except Exception as error:  # The library raises nothing narrower.
            raise Error(f"'{file}' is not a tokenizer: {error}", "invalid_model") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings = folder.settings("special_tokens_map.json")
        self._settings.update(folder.settings("tokenizer_config.json"))
        self._special_tokens: dict[str, str] = {}
        for name, token in self._settings.items():
            text = token.get("content") if isinstance(token, dict) else token
            if name.endswith("_token") and isinstance(text, str):
                self._special_tokens[name] = text

    def end_tokens(self) -> set[int]:
        token = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        return set() if token is None else {token}

    @cached_property
    def template(self) -> ChatTemplate | None:
        file = self._root / "chat_template.jinja"
        source = read_text(file) if file.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            named = {
                each.get("name"): each.get("template") for each in source if isinstance(each, dict)
            }
            source = named.get("default")
        return ChatTemplate(str(source), self._special_tokens) if source else None

    def encode_text(self, text: str) -> list[int]:
        return self._encode(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        if not all(isinstance(message, Mapping) and "role" in message for message in messages):
            raise TypeError("a prompt is a str, or a list of dicts with a 'role' and a 'content'")
        if self.template is None:
            raise Error(f"'{self._root}' has no chat template, so it takes text, but no messages")
        text = self.template.render([dict(message) for message in messages])
        return self._encode(text, add_special_tokens=False)  # The template has written them.

    def decoder(self, before: list[int]) -> Callable[[int], str]:
        """Gives the text that each further token completes, as one may end inside a character."""
        stream = DecodeStream(before, skip_special_tokens=True)
        return lambda token: stream.step(self._tokenizer, token) or ""

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise Error(f"the prompt is not valid Unicode: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

"""The files of a language model, as ONNX Runtime GenAI and Optimum lay them out."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from tensorkiln._error import Error

_USUAL_MODELS = ("model.onnx", "decoder_model_merged.onnx")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read '{file}': {error}", "io") from None


class Folder:
    """Found from the folder itself, or from an ONNX file in it or in one of its subfolders."""

    def __init__(self, model: str | PathLike[str]) -> None:
        given = Path(model)
        if not given.exists():
            raise Error(f"there is no file or folder '{given}'", "io")
        # Links are not resolved: in Hugging Face's cache they lead out of the folder.
        near = [given] if given.is_dir() else [given.parent, given.absolute().parent.parent]
        root = next((folder for folder in near if (folder / "tokenizer.json").is_file()), None)
        if root is None:
            raise Error(
                f"'{near[0]}' has no tokenizer: tokenizer.json is missing. Copy it from the "
                "model's repository, with tokenizer_config.json and any chat_template.jinja",
                "io",
            )
        self.root = root
        genai = self.settings("genai_config.json")
        self._genai = self._field(genai, "model", dict) or {}
        self._decoder = self._field(self._genai, "decoder", dict) or {}
        self._config = self.settings("config.json")
        self._generation = self.settings("generation_config.json")
        self._search = self._field(genai, "search", dict) or self._generation
        self.model = self._find_model() if given.is_dir() else given

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file's object, which is empty if there is no such file."""
        file = self.root / name
        try:
            settings = json.loads(read_text(file)) if file.exists() else {}
        except ValueError as error:
            raise Error(f"'{file}' is not JSON: {error}", "invalid_model") from None
        if not isinstance(settings, dict):
            raise Error(f"'{file}' does not hold a JSON object", "invalid_model")
        return settings

    def end_tokens(self) -> set[int]:
        tokens: set[int] = set()
        for settings in self._genai, self._generation, self._config:
            given = settings.get("eos_token_id")
            listed = given if isinstance(given, list) else [given]
            tokens.update(token for token in listed if isinstance(token, int))
        return tokens

    def context_length(self) -> int:
        """0 if no file says."""
        lengths = [self._field(self._genai, "context_length", int)]
        lengths += [self._field(self._config, key, int) for key in _CONTEXT_KEYS]
        return next(filter(None, lengths), 0)

    def head_size(self) -> int:
        """0 if no file says."""
        given = self._field(self._decoder, "head_size", int)
        return given or self._field(self._config, "head_dim", int) or 0

    def samples(self) -> bool:
        """Whether the publisher's default is to draw tokens rather than take the likeliest."""
        return bool(self._search.get("do_sample"))

    def sampling(self, name: str, default: float) -> Any:
        given = self._field(self._search, name, int if name == "top_k" else (int, float))
        return default if given is None else given

    def _field(self, settings: dict[str, Any], key: str, kind: type | tuple[type, ...]) -> Any:
        value = settings.get(key)
        if value is not None and not isinstance(value, kind):
            message = f"in the configuration of '{self.root}', {key!r} cannot be {value!r}"
            raise Error(message, "invalid_model")
        return value

    def _find_model(self) -> Path:
        if named := self._field(self._decoder, "filename", str):
            return self.root / str(named)
        found = [*sorted(self.root.glob("*.onnx")), *sorted(self.root.glob("onnx/*.onnx"))]
        usual = [file for name in _USUAL_MODELS for file in found if file.name == name]
        if usual or len(found) == 1:
            return (usual or found)[0]
        if found:
            names = ", ".join(str(file.relative_to(self.root)) for file in found)
            raise Error(f"'{self.root}' has several models; name one of them: {names}")
        raise Error(
            f"'{self.root}' has no ONNX model; export one with Optimum or ONNX Runtime GenAI", "io"
        )

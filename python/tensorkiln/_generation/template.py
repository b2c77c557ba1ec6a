"""Chat templates, in the dialect of Jinja that Transformers gives them."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tensorkiln._error import Error


class _GenerationTag(Extension):  # type: ignore[misc]
    """`{% generation %}` marks the replies for training, and changes no text."""

    tags = frozenset(["generation"])

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        # A template is code that came with the model, so it runs in the sandbox.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _GenerationTag],
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens,
            raise_exception=_refuse,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise Error(f"the chat template is not valid: {error}", "invalid_model") from None

    def render(self, messages: list[dict[str, Any]]) -> str:
        """Up to where the assistant's reply begins."""
        given = {"messages": messages, "tools": None, "documents": None}
        try:
            return str(self._template.render(given, add_generation_prompt=True))
        except Exception as error:  # Its expressions can raise anything.
            raise Error(f"the chat template refuses these messages: {error}") from None

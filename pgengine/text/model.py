"""A causal or encoder-decoder model with its tokenizer, behind calls that hide which of the two it is."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from pgengine.kernels.compile import Ints
from pgengine.text.environment import MOST_TOKENS
from pgengine.text.info import LanguageNetwork

Tokens = Sequence[int]


def continuation(prompt: str, text: str) -> str:
    """The text as it follows the prompt: after a space, unless one of them has its own there."""
    return f" {text}" if prompt[-1:].strip() and text[:1].strip() else text


class LanguageModel:
    """`files` are those of its folder, but for the weights."""

    def __init__(self, module: Any, files: dict[str, bytes], network: LanguageNetwork) -> None:
        self.module, self.files, self.network = module, files, network
        self.tokenizer = Tokenizer.from_buffer(files["tokenizer.json"])
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        config, generation = module.config.get_text_config(), module.generation_config
        self.causal: bool = not module.config.is_encoder_decoder
        self.ends: list[int] = np.ravel(generation.eos_token_id if generation.eos_token_id is not None else []).tolist()
        first = generation.bos_token_id if self.causal else generation.decoder_start_token_id
        self.first: int = first if first is not None else [*self.ends, 0][0]
        """What a decoder, or an empty prompt, starts with."""
        self.positions: int = min(getattr(config, "max_position_embeddings", None) or MOST_TOKENS, MOST_TOKENS)
        self.head = module.get_output_embeddings()
        self.vocabulary, self.width = self.head.weight.shape
        self.depth: int = config.num_hidden_layers
        self.takes_positions = "position_ids" in inspect.signature(module.forward).parameters

    @property
    def device(self) -> torch.device:
        return torch.device(self.head.weight.device)

    @property
    def pass_bytes(self) -> int:
        """About the most memory that one pass may take. More texts than fit take turns."""
        return 2**28 if self.device.type == "cpu" else 2**32

    def twin(self) -> "LanguageModel":
        """A model that is not trained, on the storage that this one's weights have now."""
        shared: dict[int, Any] = {id(each): torch.nn.Parameter(each.data, False) for each in self.module.parameters()}
        twin = copy.copy(self)
        twin.module = copy.deepcopy(self.module, shared)
        twin.head = twin.module.get_output_embeddings()
        return twin

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        return [each.ids or [self.first] for each in self.tokenizer.encode_batch_fast(prompts)]

    def encode_references(self, prompts: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        """As the model should write them, with their end."""
        if self.causal and self.network.name:  # the built-in model's prompts end with a token of their own
            references = list(map(continuation, prompts, references))
        encoded = self.tokenizer.encode_batch_fast(references, add_special_tokens=False)
        return [each.ids + self.ends[:1] or [self.first] for each in encoded]

    def decode(self, prompt: Tokens, tokens: Tokens) -> str:
        tokens = tokens[: self.length(tokens)]
        if self.causal:  # some tokenizers drop the space before a first word
            before, whole = self.tokenizer.decode(prompt[-4:]), self.tokenizer.decode([*prompt[-4:], *tokens])
            if whole.startswith(before):
                return str(whole[len(before) :])
        return str(self.tokenizer.decode(tokens))

    def length(self, tokens: Tokens) -> int:
        """Of a text, without its end."""
        return len(tokens) - (tokens[-1] in self.ends)

    def misfit(self, prompt: int, text: int) -> str | None:
        """Why a prompt and a text of so many tokens are too long, if they are."""
        if (prompt + text if self.causal else max(prompt, text)) <= self.positions:
            return None
        return f"a prompt of {prompt} tokens and a text of {text} do not fit the model's {self.positions} positions"

    def padded(self, rows: Sequence[Tokens], left: bool = False) -> tuple[Tensor, Tensor]:
        """The rows, and which places hold tokens."""
        lengths = np.array([len(row) for row in rows])
        filled = np.arange(lengths.max()) < lengths[:, None]
        filled = filled[:, ::-1].copy() if left else filled
        tokens = np.zeros(filled.shape, np.int64)
        tokens[filled] = [token for row in rows for token in row]
        return torch.tensor(tokens, device=self.device), torch.tensor(filled, device=self.device)


class Reading(NamedTuple):
    logits: Tensor
    hidden: Tensor
    """What the last layer made the logits from."""


class Context:
    """A model that has read each prompt once, and goes on from there in one row for each of `owners`."""

    def __init__(self, model: LanguageModel, prompts: Sequence[Tokens], owners: Ints) -> None:
        self.model, self.cache = model, None
        module, device = model.module, model.device
        self.first = torch.tensor([each[-1] if model.causal else model.first for each in prompts], device=device)
        """What each row is to be fed first."""
        tokens, self._seen = model.padded([each[:-1] for each in prompts] if model.causal else prompts, model.causal)
        if not model.causal:
            self._encoded = module.get_encoder()(input_ids=tokens, attention_mask=self._seen).last_hidden_state
        elif tokens.numel():
            self.cache = module.base_model(input_ids=tokens, use_cache=True, **self._placing(tokens)).cache
        self.keep(torch.tensor(owners, device=device))

    def keep(self, rows: Tensor) -> None:
        self.first, self._seen = self.first[rows], self._seen[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)
        if not self.model.causal:
            self._encoded = self._encoded.index_select(0, rows)

    def feed(self, tokens: Tensor, wanted: Tensor | None = None) -> Reading:
        """What follows each of the tokens, or each that is `wanted`, in one flat list. Padding goes on the right."""
        model, hidden = self.model, []

        def select(_: Any, inputs: tuple[Tensor]) -> Tensor:
            hidden.append(inputs[0].flatten(0, 1) if wanted is None else inputs[0][wanted])
            return hidden[0]

        if model.causal:
            self._seen = torch.cat([self._seen, torch.ones_like(tokens, dtype=torch.bool)], 1)
            inputs = {"input_ids": tokens, **self._placing(tokens)}
        else:
            encoded = BaseModelOutput(last_hidden_state=self._encoded)
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": encoded, "attention_mask": self._seen}
        # Through the model's own `forward`, since some scale, cap or shift their logits there.
        with model.head.register_forward_pre_hook(select):
            outputs = model.module(**inputs, cache=self.cache, use_cache=True)
        self.cache = outputs.cache
        return Reading(outputs.logits, hidden[0].detach())

    def _placing(self, tokens: Tensor) -> dict[str, Any]:
        positions = (self._seen.cumsum(1)[:, -tokens.shape[1] :] - 1).clamp(0, self.model.positions - 1)
        return {"attention_mask": self._seen} | ({"position_ids": positions} if self.model.takes_positions else {})

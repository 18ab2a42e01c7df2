"""Making a language model: from a name, from scratch, or from a policy's file. Only safetensors; no remote code."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from transformers.initialization import no_init_weights
from transformers.utils.hub import cached_file

from pgengine.errors import InvalidFile, InvalidInput
from pgengine.progress import ticking
from pgengine.state import State
from pgengine.text.environment import BuiltIn
from pgengine.text.info import LanguageNetwork
from pgengine.text.layers import quicken
from pgengine.text.model import LanguageModel

_END, _ANSWER = "<|end|>", "<|answer|>"


@contextmanager
def opening(name: str, field: str) -> Iterator[dict[str, Any]]:
    """Gives the options for `from_pretrained`. A download may be long, and is no hang."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        with ticking():
            yield {"trust_remote_code": False}
    except (OSError, ValueError) as error:
        raise InvalidInput.of(field, f"cannot load {name}: {str(error)[:500]}") from None


def weights_from(auto: Any, name: str, **options: Any) -> Any:
    module, report = auto.from_pretrained(
        name, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if report["missing_keys"]:  # they would be random
        raise ValueError(f"it is not a {type(module).__name__}: it has no {min(report['missing_keys'])}")
    return module


def pretrained(name: str, pinned: LanguageNetwork | None, field: str) -> LanguageModel:
    """With `pinned`, the very model that it describes, or none."""
    with opening(name, field) as options:
        options["revision"] = pinned.revision if pinned else None
        config = transformers.AutoConfig.from_pretrained(name, **options)
        revision = options["revision"] = options["revision"] or _revision(name)
        module = weights_from(_class_for(config), name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        model = _described(module, tokenizer, name, revision)
    if pinned and model.network.fingerprint != pinned.fingerprint:
        raise InvalidInput.of(field, f"{name} has changed since this was trained from it; put the earlier one back")
    return model


def _revision(name: str) -> str | None:
    """The Hub's cache keeps each commit's files in a folder of its name."""
    if Path(name).is_dir():
        return None
    return Path(cached_file(name, "config.json", local_files_only=True) or "").parent.name


def built_in(sizes: BuiltIn, texts: Iterable[str], seed: int) -> LanguageModel:
    tokenizer, bytewise = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    tokenizer.pre_tokenizer, tokenizer.decoder = bytewise(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=sizes.vocabulary,
        min_frequency=2,
        special_tokens=[_END, _ANSWER],
        initial_alphabet=bytewise.alphabet(),
        show_progress=False,
    )
    with ticking():
        tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"$A {_ANSWER}", special_tokens=[(_ANSWER, 1)])
    config = transformers.GPT2Config(
        vocab_size=tokenizer.get_vocab_size(),
        n_positions=sizes.positions,
        n_embd=sizes.width,
        n_layer=sizes.layers,
        n_head=sizes.heads,
        bos_token_id=0,
        eos_token_id=0,
    )
    with _seeded(seed):
        module = _class_for(config).from_config(config)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END)  # type: ignore[no-untyped-call]
    return _described(module, wrapped, None, None)


def with_adapter(model: LanguageModel, rank: int, alpha: float, seed: int) -> LanguageModel:
    import peft  # a second to import

    config: Any = peft.LoraConfig(
        task_type="CAUSAL_LM" if model.causal else "SEQ_2_SEQ_LM",
        r=rank,
        lora_alpha=alpha,  # type: ignore[arg-type]
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(each, transformers.Conv1D) for each in model.module.modules()),
    )
    with _seeded(seed):
        module = peft.inject_adapter_in_model(config, model.module).eval()
    source = {"base_model_name_or_path": model.network.name, "revision": model.network.revision}
    described = json.dumps(config.to_dict() | source | {"inference_mode": True}, indent=2, default=sorted)
    # With a config.json beside it, `from_pretrained` would look for whole weights.
    files = {name: data for name, data in model.files.items() if name != "config.json"}
    network = model.network.model_copy(update={"lora_rank": rank, "lora_alpha": alpha})
    return LanguageModel(module, files | {"adapter_config.json": described.encode()}, network)


def restored(network: LanguageNetwork, files: dict[str, bytes], weights: State, field: str) -> LanguageModel:
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    if network.lora_rank and network.lora_alpha and network.name:
        model = with_adapter(pretrained(network.name, network, field), network.lora_rank, network.lora_alpha, 0)
    else:
        try:
            model = LanguageModel(_hollow(files), files, network)
        except Exception as error:  # the libraries raise every kind
            raise InvalidFile(f"the file does not describe a language model: {error}") from None
    ours = saved_tensors(model)
    if {name: each.shape for name, each in ours.items()} != {name: each.shape for name, each in tensors.items()}:
        raise InvalidFile("the file's weights do not have the shapes of its model")
    for name, tensor in ours.items():
        tensor.data = tensors[name]
    return model


def saved_tensors(model: LanguageModel) -> dict[str, torch.Tensor]:
    """By the names that `from_pretrained` expects. Tied weights appear once."""
    module = model.module
    if model.network.lora_rank:
        adapters = ((name, each) for name, each in module.named_parameters() if ".lora_" in name)
        return {f"base_model.model.{name.replace('.default.', '.')}": each for name, each in adapters}
    kept = module.state_dict().keys()
    buffers = {name: each for name, each in module.named_buffers() if name in kept and each.is_floating_point()}
    return dict(module.named_parameters()) | buffers


def _hollow(files: dict[str, bytes]) -> Any:
    """A model whose weights are yet to be set."""
    described = json.loads(files["config.json"])
    # Keys such as attn_implementation can name code on the Hub.
    plain = {key: value for key, value in described.items() if "_implementation" not in key and key != "auto_map"}
    config = transformers.AutoConfig.for_model(**plain)
    with no_init_weights():
        module = _class_for(config).from_config(config, trust_remote_code=False, dtype=torch.float32)
    module.tie_weights()
    module.generation_config = transformers.GenerationConfig.from_dict(json.loads(files["generation_config.json"]))
    quicken(module)
    return module.eval()


def _class_for(config: Any) -> Any:
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def _described(module: Any, tokenizer: Any, name: str | None, revision: str | None) -> LanguageModel:
    module.config.architectures = [type(module).__name__]
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir()) if path.is_file()}
    if "tokenizer.json" not in files:
        raise ValueError("its tokenizer is not one of the tokenizers library")
    files["config.json"] = module.config.to_json_string().encode()
    files["generation_config.json"] = module.generation_config.to_json_string().encode()
    digest = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode())
    for parameter in module.parameters() if name else ():  # random ones may differ from one CPU to another
        digest.update(parameter.detach().contiguous().numpy())
    network = LanguageNetwork(
        name=name,
        revision=revision,
        fingerprint=digest.hexdigest(),
        architecture=type(module).__name__,
        parameters=module.num_parameters(),
        lora_rank=None,
        lora_alpha=None,
    )
    quicken(module)
    # Dropout stays off in training too, or the model that learns would not be the one that wrote.
    return LanguageModel(module.eval(), files, network)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

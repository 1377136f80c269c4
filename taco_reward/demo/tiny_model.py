# SPDX-License-Identifier: Apache-2.0
"""Builds a random Qwen2.5-VL, Qwen3-VL or Qwen2 that trains on two cores, with a tokenizer of its own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    Qwen2_5_VLConfig,
    Qwen2_5_VLProcessor,
    Qwen2Config,
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    Qwen3VLConfig,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
# Hermes calls as Qwen lays them out, but the tools are offered by name alone, which keeps a prompt short.
TEXT_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | map(attribute='function.name') | join(', ') }}<|im_end|>"
    "{{ '\\n' }}{% endif %}{% for message in messages %}<|im_start|>{% if message.role == 'tool' %}"
    "user\n<tool_response>\n{{ message.content }}\n</tool_response>"
    "{% else %}{{ message.role + '\\n' + message.content }}"
    "{% for call in message.tool_calls %}{{ '\\n' if message.content or not loop.first }}<tool_call>\n"
    "{{ call.function | tojson }}\n</tool_call>{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
WIDTH = 96
ROPE = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [4, 4, 4]}
WEIGHT_SCALE = 0.1  # about 1/√WIDTH. At transformers' 0.02, meant for wide models, this one barely learns to see


def _language_part(corpus: Iterable[str], whole_tokens: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """A tokenizer, whose byte-level vocabulary is learnt from `corpus` plus `whole_tokens`, and the model's sizes."""
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [[*corpus, "user\nassistant\n"]], vocab_size=400, new_special_tokens=SPECIAL_TOKENS, show_progress=False
    )
    tokenizer.add_tokens(list(whole_tokens))
    tokenizer.eos_token = "<|im_end|>"
    ends = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id, "bos_token_id": None}
    return tokenizer, {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "rope_parameters": dict(ROPE),
        "initializer_range": WEIGHT_SCALE,
        **ends,
    }


def build_tiny_text_model(folder: Path, corpus: Iterable[str], whole_tokens: Sequence[str] = (), seed: int = 0) -> None:
    """Save a text-only model and its tokenizer."""
    tags = [f"<{slash}tool_{name}>" for name in ("call", "response") for slash in ("", "/")]
    tokenizer, text = _language_part(corpus, [*tags, *whole_tokens])
    tokenizer.chat_template = TEXT_TEMPLATE
    del text["rope_parameters"]["mrope_section"]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(Qwen2Config(**text)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def build_tiny_model(
    folder: Path, corpus: Iterable[str], whole_tokens: Sequence[str] = (), seed: int = 0, qwen3: bool = False
) -> None:
    """Save a vision-language model and its processor."""
    tokenizer, text = _language_part(corpus, whole_tokens)
    token = tokenizer.convert_tokens_to_ids
    vision: dict[str, Any] = {
        "depth": 1,
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_heads": 2,
        "out_hidden_size": WIDTH,
        "initializer_range": WEIGHT_SCALE,
    }
    ids = {
        "image_token_id": token("<|image_pad|>"),
        "video_token_id": token("<|video_pad|>"),
        "vision_start_token_id": token("<|vision_start|>"),
        "vision_end_token_id": token("<|vision_end|>"),
    }
    if qwen3:
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
        # transformers always interleaves this model's time, height and width. vLLM does so only if the config says it.
        text |= {"head_dim": WIDTH // 4, "rope_parameters": ROPE | {"mrope_interleaved": True}}
        config = Qwen3VLConfig(text_config=text, vision_config=vision, **ids)
        images = Qwen2VLImageProcessor(patch_size=config.vision_config.patch_size)
        processor = Qwen3VLProcessor(images, tokenizer, Qwen3VLVideoProcessor(), CHAT_TEMPLATE)
    else:
        config = Qwen2_5_VLConfig(text_config=text, vision_config=vision | {"fullatt_block_indexes": [0]}, **ids)
        processor = Qwen2_5_VLProcessor(Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor(), CHAT_TEMPLATE)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def tiny_sft_settings(model: Path, traces: Path) -> dict[str, Any]:
    return {
        "model.path": model,
        "data.train_files": traces,
        "data.train_batch_size": 32,
        "data.micro_batch_size_per_gpu": 32,
        "data.num_workers": 1,
        "optim.lr": 3e-3,
        "optim.lr_scheduler_type": "cosine",
        "optim.lr_warmup_steps": 20,
        "optim.min_lr_ratio": 0.02,
    }


def tiny_rl_settings(model: Path, problems: Path, seed: int) -> dict[str, Any]:
    return {
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.actor.optim.lr": 2e-4,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 128,
        "actor_rollout_ref.rollout.seed": seed,
        "data.train_files": problems,
        "data.seed": seed,
        "data.train_batch_size": 16,
        "data.max_prompt_length": 64,
    }

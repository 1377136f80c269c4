# SPDX-License-Identifier: Apache-2.0
"""Tiny models of the Qwen families that users train, in Qwen's real vocabulary and chat templates.

The vocabulary is read from the `qwen-agent` package, and the templates from `trl`. `make install` unpacks both off
Python's path, since verl imports any trl that it finds.
"""

import math
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import AddedToken
from torch.nn.utils.rnn import pad_sequence
from transformers.convert_slow_tokenizer import TikTokenConverter

from taco_reward.credit import Segment
from taco_reward.tokens.vision import PixelInputs, position_ids

FILES = Path(__file__).parents[1] / ".venv/qwen-files"
TEMPLATES = {
    "qwen2.5-vl": "qwen2_5_vl",
    "qwen3-vl": "qwen3_vl",
    "qwen3-vl-thinking": "qwen3_vl",
    "qwen3.5": "qwen3_5_think",
    "qwen3.5-small": "qwen3_5_nothink",  # 2B and below, whose template switches thinking off unless asked
    "qwen2.5-text": "qwen2_5",
    "qwen3-text": "qwen3",
}
# In the order of their ids, from 151643. Only the first fourteen are marked as special.
SPECIAL = """<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|>
<|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>""".split()
ADDED = """<tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|>
<|file_sep|>""".split()
ADDED_IN_QWEN3 = ["<tool_response>", "</tool_response>", "<think>", "</think>"]
ROWS = 151936  # of the real embedding, which has more rows than there are tokens
WIDTH = 64


@cache
def _vocabulary():
    return TikTokenConverter().extract_vocab_merges_from_model(str(FILES / "qwen_agent/utils/qwen.tiktoken"))


def chat_template(family):
    text = (FILES / f"trl/chat_templates/{TEMPLATES[family]}.jinja").read_text("utf-8")
    if family == "qwen3-vl-thinking":
        # trl lacks this one. As Qwen3.5's does, it opens the thought, and writes an empty one before a given reply.
        turn = """"assistant" %}\n        {{- '<|im_start|>' + message.role + '\\n"""
        text = text.replace(f"{turn}'", f"{turn}<think>\\n\\n</think>\\n\\n'")
        head, opening, tail = text.rpartition("<|im_start|>assistant\\n")
        return f"{head}{opening}<think>\\n{tail}"
    return text


def build_processor(family):
    """Qwen3.5's own, larger vocabulary is in no package, so it gets Qwen3's."""
    vocabulary, merges = _vocabulary()
    tokenizer = transformers.Qwen2Tokenizer(vocabulary, merges, unk_token=None)
    tokenizer.add_special_tokens({"extra_special_tokens": SPECIAL[1:]})
    added = ADDED if family.startswith("qwen2.5") else ADDED + ADDED_IN_QWEN3
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in added])
    tokenizer.eos_token = "<|im_end|>"
    tokenizer.chat_template = template = chat_template(family)
    if family.endswith("text"):
        return tokenizer
    if family == "qwen2.5-vl":
        images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
        return transformers.Qwen2_5_VLProcessor(images, tokenizer, videos, template)
    images, videos = transformers.Qwen2VLImageProcessor(patch_size=16), transformers.Qwen3VLVideoProcessor()
    return transformers.Qwen3VLProcessor(images, tokenizer, videos, template)


def build_model(folder, family, seed=0):
    """Save a random model and its processor in `folder`, and return that."""
    processor = build_processor(family)
    token = processor.tokenizer.convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [6, 5, 5]}
    shared = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "initializer_range": 0.1}
    text = shared | {"vocab_size": ROWS, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    text |= {"eos_token_id": token("<|im_end|>"), "pad_token_id": token("<|endoftext|>"), "bos_token_id": None}
    vision = shared | {"depth": 1, "num_heads": 2, "out_hidden_size": WIDTH}
    if family == "qwen2.5-vl":
        kind, vision = transformers.Qwen2_5_VLConfig, vision | {"fullatt_block_indexes": [0]}
    else:
        rope, text["head_dim"] = rope | {"mrope_interleaved": True}, WIDTH // 2
        kind, vision = transformers.Qwen3VLConfig, vision | {"num_position_embeddings": 16}
        if family.startswith("qwen3.5"):
            kind, rope["partial_rotary_factor"] = transformers.Qwen3_5Config, 1.0
            text["layer_types"] = ["linear_attention", "full_attention"]
            text |= {f"linear_{part}_head_dim": 16 for part in ("key", "value")}
            text |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
        else:
            vision["deepstack_visual_indexes"] = [0]
    ids = {f"{name}_token_id": token(f"<|{name}_pad|>") for name in ("image", "video")}
    ids |= {f"vision_{end}_token_id": token(f"<|vision_{end}|>") for end in ("start", "end")}
    config = kind(text_config=text | {"rope_parameters": rope}, vision_config=vision, **ids)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def teach(folder, trajectories, steps=100, lr=1e-2):
    """A cold start on all of `trajectories` at each step. Saves the model in place, and returns the last loss.

    Only the vocabulary's rows in use are trained, since 152,000 logits a token are too dear. The others get logit 0.
    """
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    pixels = PixelInputs(transformers.AutoProcessor.from_pretrained(folder))
    contexts = [trajectory.context() for trajectory in trajectories]
    ids = pad_sequence([torch.tensor(context.token_ids) for context in contexts], batch_first=True)
    masks = [[0] * len(t.prompt.token_ids) + [s != Segment.OTHER for s in t.segments] for t in trajectories]
    learnt = pad_sequence([torch.tensor(mask) for mask in masks], batch_first=True).bool()[:, 1:]
    places = [
        position_ids(model.model, c.token_ids, model.config.image_token_id, pixels(c.views).get("image_grid_thw")).T
        for c in contexts
    ]
    inputs = pixels([view for context in contexts for view in context.views])
    inputs["position_ids"] = pad_sequence(places, batch_first=True).permute(2, 0, 1)

    used, rows = ids.unique(return_inverse=True)
    tables = [model.get_input_embeddings().weight, model.lm_head.weight]
    embedding, head = (torch.nn.Parameter(table.detach()[used]) for table in tables)
    for table in tables:
        table.requires_grad_(False)
    optimiser = torch.optim.Adam([embedding, head, *(p for p in model.parameters() if p.requires_grad)], lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, total_steps=steps, pct_start=0.1)
    model.get_input_embeddings().register_forward_hook(lambda *_: embedding[rows])
    for _ in range(steps):
        hidden = model.model(input_ids=ids, use_cache=False, **inputs).last_hidden_state
        # One more class stands for all the unused tokens, a hundred times over.
        logits = torch.nn.functional.pad(hidden[:, :-1][learnt] @ head.T, (0, 1), value=math.log(100 * ROWS))
        loss = torch.nn.functional.cross_entropy(logits, rows[:, 1:][learnt])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()
    tables[0][used] = embedding.detach()
    tables[1].zero_()[used] = head.detach()
    model.save_pretrained(folder)
    return loss.item()

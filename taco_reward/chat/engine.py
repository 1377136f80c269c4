# SPDX-License-Identifier: Apache-2.0
"""Runs a transformers vision-language model, and repeats as little work as it can. For one thread only."""

from collections.abc import Hashable
from typing import Any

import torch
from cachetools import LRUCache
from PIL.Image import Image
from torch import Tensor

from taco_reward.chat.local import LOADING
from taco_reward.chat.prompting import ChatCodec
from taco_reward.chat.protocol import ChatConfig, Message
from taco_reward.chat.text import continuation, gap
from taco_reward.chat.tokens import TOP, Likeliest, fold, shared_length
from taco_reward.errors import ConfigError, Fault
from taco_reward.tokens.codec import Encoded
from taco_reward.tokens.vision import fingerprint, position_ids

CACHE_BYTES = 256 << 20
MODEL_TYPES = ("smolvlm", "idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
Seen = tuple[Tensor, Tensor | None]  # features [1 + Qwen3-VL's deeper layers, tokens, width], and Qwen's grid


def _load(name: str, device: str) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor  # not safe across threads either

    if (kind := AutoConfig.from_pretrained(name, trust_remote_code=False).model_type) not in MODEL_TYPES:
        raise ValueError(f"its type is {kind}")
    dtype = torch.float32 if device == "cpu" else "auto"
    model, report = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype, output_loading_info=True)
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"it lacks {len(missing)} weights, such as {min(missing)}")
    return AutoProcessor.from_pretrained(name), model.to(device).eval()


class Engine:
    def __init__(self, config: ChatConfig, device: str) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise ConfigError(f"There is no GPU for {config.model}. Set device to cpu, or give the model a url.")
        try:
            with LOADING:
                self._processor, self._model = _load(config.model, device)
        except Exception as error:  # the Hub, safetensors and torch each have their own
            raise ConfigError(
                f"Cannot load {config.model} on {device}: {error}\n"
                "Give the Hub name or folder of a Qwen-VL or SmolVLM model, or serve the model with vLLM and set url."
            ) from error
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # up to 17 tiles, each as dear as the whole
        self._codec, self._device = ChatCodec(self._processor, config.max_pixels), device
        self._context: int = self._model.config.text_config.max_position_embeddings
        ends = self._model.generation_config.eos_token_id
        self._end_ids = {self._codec.end_id, *(ends if isinstance(ends, list) else [ends])}
        self._seen: LRUCache = LRUCache(CACHE_BYTES, getsizeof=lambda seen: min(CACHE_BYTES, seen[0].nbytes))
        # The last prompt and its attention cache. A judge's questions about one sample begin alike.
        self._last: tuple[list[Hashable], Any] = ([], None)

    @torch.inference_mode()
    def likeliest(self, message: Message) -> Likeliest:
        _, prompt = self._codec.fit(message, "", self._context)
        scores, ids = self._read(prompt, 1)[0][0].topk(TOP)
        return [(self._codec.decode([i]), score) for i, score in zip(ids.tolist(), scores.tolist(), strict=True)]

    @torch.inference_mode()
    def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        if not text.strip():
            return []
        message, whole = self._codec.fit(message, start + text, self._context)
        before, spaced = (self._codec.message(message, start, end).token_ids for end in ("", gap(start)))
        first = shared_length(before, whole.token_ids)
        wanted = whole.token_ids[first:]  # a token that spans the joint belongs to `text`
        scores = self._read(whole, len(wanted) + 1)[0][range(len(wanted)), wanted].tolist()
        return fold(scores, shared_length(spaced, whole.token_ids) - first)

    @torch.inference_mode()
    def write(self, message: Message, start: str, max_tokens: int, n: int, temperature: float, seed: int) -> list[str]:
        _, prompt = self._codec.fit(message, start, self._context - min(max_tokens, self._context // 2))
        scores, position = self._read(prompt, 1)
        (_, cache), self._last = self._last, ([], None)
        cache.batch_repeat_interleave(n)
        scores, random = scores.expand(n, -1), torch.Generator().manual_seed(seed)
        replies: list[list[int]] = [[] for _ in range(n)]
        active = replies
        for left in reversed(range(min(max_tokens, self._context - len(prompt.token_ids)))):
            if temperature:
                picks = torch.multinomial((scores / temperature).softmax(-1), 1, generator=random)[:, 0]
            else:
                picks = scores.argmax(-1)
            going = [row for row, token in enumerate(picks.tolist()) if token not in self._end_ids]
            for row in going:
                active[row].append(int(picks[row]))
            if not going or not left:
                break
            if len(going) < len(active):
                cache.batch_select_indices(torch.tensor(going, device=self._device))
            active, position = [active[row] for row in going], position + 1
            output = self._model.get_decoder()(
                input_ids=picks[going, None].to(self._device),
                position_ids=position.expand(*position.shape[:-2], len(going), 1),
                past_key_values=cache,
                use_cache=True,
            )
            scores = self._scores(output.last_hidden_state[:, -1])
        texts = (self._processor.tokenizer.decode(reply, skip_special_tokens=True) for reply in replies)
        return [continuation(start, text) for text in texts]

    def _read(self, prompt: Encoded, count: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities that follow each of the last `count` tokens, and the last token's position ids."""
        image_id, keys = self._codec.image_token_id, [fingerprint(view) for view in prompt.views]
        seen = [self._see(key, view) for key, view in zip(keys, prompt.views, strict=True)]
        owners = (key for key, (features, _) in zip(keys, seen, strict=True) for _ in range(features.shape[1]))
        marks: list[Hashable] = [next(owners) if token == image_id else token for token in prompt.token_ids]
        (last, cache), self._last = self._last, ([], None)  # a pass that fails leaves the cache half written
        known = min(shared_length(last, marks), len(marks) - count)
        if known:
            cache.crop(known)

        ids = torch.tensor([prompt.token_ids[known:]], device=self._device)
        embeds, visual, deeper = self._model.get_input_embeddings()(ids), ids == image_id, {}
        if unread := int(visual.sum()):
            embeds[visual], *layers = torch.cat([features for features, _ in seen], dim=1)[:, -unread:]
            deeper = {"visual_pos_masks": visual, "deepstack_visual_embeds": layers} if layers else {}
        grids = [grid for _, grid in seen if grid is not None]
        positions = position_ids(self._model.model, prompt.token_ids, image_id, torch.cat(grids) if grids else None)
        positions = positions[..., None, known:].to(self._device)
        output = self._model.get_decoder()(
            inputs_embeds=embeds,
            position_ids=positions,
            past_key_values=cache if known else None,
            use_cache=True,
            **deeper,
        )
        scores = self._scores(output.last_hidden_state[0, -count:])
        self._last = marks, output.past_key_values
        return scores, positions[..., -1:]

    def _see(self, key: Hashable, view: Image) -> Seen:
        if key not in self._seen:
            inputs = self._processor.image_processor([view], return_tensors="pt")
            grid = inputs.get("image_grid_thw")
            on_device = {name: value.to(self._device) for name, value in inputs.items()}
            output = self._model.model.get_image_features(**on_device, return_dict=True)
            features = torch.stack([output.pooler_output[0], *(output.get("deepstack_features") or ())])
            if not features.isfinite().all():
                raise Fault("The model's view of an image is not finite.")
            self._seen[key] = features, grid
        return self._seen[key]

    def _scores(self, hidden: Tensor) -> Tensor:
        scores = self._model.lm_head(hidden).float().log_softmax(-1).cpu()
        if not scores.isfinite().all():
            raise Fault("The model's probabilities are not finite.")
        return scores

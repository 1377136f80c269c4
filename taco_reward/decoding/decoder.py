# SPDX-License-Identifier: Apache-2.0
"""Batched decoding with a transformers model, with the stop rules and log-probabilities that vLLM gives."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from taco_reward.decoding.dice import Dice
from taco_reward.decoding.penalties import penalise
from taco_reward.decoding.prefixes import Prefix, Prefixes, stack_prefixes
from taco_reward.decoding.stepping import group_queries, make_room
from taco_reward.episode.policy import GREEDY, Completion, Request, Sampling
from taco_reward.tokens.codec import tokenizer_of
from taco_reward.tokens.vision import PixelInputs, fingerprint, position_ids

PREFIX_BYTES = 512 << 20


class Decoder:
    """Not `generate`, which can neither mix sampling settings, nor share a prefill, nor drop finished rows."""

    def __init__(self, model: Any, processor: Any, seed: int, prefix_cache: bool = False) -> None:
        self.model = model.eval()
        group_queries(model)
        if model.device.type == "cuda":  # cuDNN plans anew for each length, which costs ten times a step
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.reseed(seed)
        self._tokenizer = tokenizer_of(processor)
        self._image_id = getattr(model.config, "image_token_id", -1)  # a text-only model has none
        self._pixels = PixelInputs(processor)
        # A sliding window would count the padding between a prefix and its suffix, and the state of linear attention
        # (Qwen3.5) cannot be cut back to a prefix.
        layers = DynamicCache(config=model.config).layers
        self._caching = prefix_cache and all(type(layer) is DynamicLayer for layer in layers)
        self.prefixes = Prefixes(PREFIX_BYTES * self._caching, self._image_id)
        configured = model.generation_config.eos_token_id
        self.end_ids = {self._tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}

    def reseed(self, *seed: int) -> None:
        self._dice = Dice(*seed)

    @torch.no_grad()
    def decode(self, requests: Sequence[Request], wanted: Callable[[int], bool] = lambda _: True) -> list[Completion]:
        """A request ends early once `wanted` is false of its position."""
        # The rollouts of a group begin alike: each distinct context is read once.
        keys = [(tuple(request.token_ids), tuple(map(fingerprint, request.images))) for request in requests]
        distinct = dict(zip(keys, requests, strict=True))
        slots = {key: slot for slot, key in enumerate(distinct)}
        prefixes = self.prefixes.longest(list(distinct))
        output, mask, positions = self._prefill(list(distinct.values()), prefixes)
        make_room(output.past_key_values)
        cached = [prefixes[slots[key]].tokens if self._caching else None for key in keys]
        rows = torch.tensor([slots[key] for key in keys])
        logits = output.logits[rows, -1].float().cpu()

        tokens: list[list[int]] = [[] for _ in requests]
        log_probs: list[list[float]] = [[] for _ in requests]
        active = list(range(len(requests)))
        dice = [
            self._dice(key, r.sampling.seed) if r.sampling.temperature else None
            for key, r in zip(keys, requests, strict=True)
        ]
        while True:
            for row, request in enumerate(requests[i] for i in active):
                if request.logit_bias:
                    biased, biases = zip(*request.logit_bias, strict=True)
                    logits[row, list(biased)] += torch.tensor(biases)
                penalise(logits[row], request, tokens[active[row]])
            draws = torch.tensor([die.random() if (die := dice[i]) else 0.0 for i in active], dtype=torch.float64)
            chosen, scores = self.choose(logits, [requests[i].sampling for i in active], draws)
            for i, token, score in zip(active, chosen.tolist(), scores.tolist(), strict=True):
                tokens[i].append(token)
                log_probs[i].append(score)
            going = [n for n, i in enumerate(active) if wanted(i) and not self._finished(requests[i], tokens[i])]
            for n in set(range(len(active))).difference(going):
                self.prefixes.keep(keys[active[n]], tokens[active[n]], output.past_key_values, int(rows[n]), mask)
            if not going:
                return [Completion(*fields) for fields in zip(tokens, log_probs, cached, strict=True)]

            # Rollouts share a row of the cache for as long as they choose the same tokens.
            active = [active[n] for n in going]
            branches = list(zip(rows[going].tolist(), chosen[going].tolist(), strict=True))
            places = {branch: place for place, branch in enumerate(dict.fromkeys(branches))}
            parents, next_ids = torch.tensor(list(places)).unbind(1)
            if parents.tolist() != list(range(len(mask))):
                output.past_key_values.reorder_cache(parents)
            mask, positions = pad(mask[parents], (0, 1), value=1), positions[..., parents, :] + 1
            output = self._forward(
                input_ids=next_ids[:, None],
                attention_mask=mask,
                position_ids=positions,
                past_key_values=output.past_key_values,
                use_cache=True,
            )
            rows = torch.tensor([places[branch] for branch in branches])
            logits = output.logits[rows, -1].float().cpu()

    @torch.no_grad()
    def read(self, token_ids: list[int], images: list[Image], count: int) -> Tensor:
        """The logits that follow each of the last `count` tokens, which must be text."""
        keys = tuple(map(fingerprint, images))
        prefixes = self.prefixes.longest([(tuple(token_ids[: len(token_ids) - count + 1]), keys)])
        output, mask, _ = self._prefill([Request(token_ids, images, 0, (), GREEDY)], prefixes, count)
        self.prefixes.keep((tuple(token_ids), keys), [], output.past_key_values, 0, mask)
        return output.logits[0].float().cpu()

    def _forward(self, **inputs: Any) -> Any:
        """All but the model and its cache stays on the CPU."""
        device = self.model.device
        return self.model(**{name: x.to(device) if isinstance(x, Tensor) else x for name, x in inputs.items()})

    def _prefill(self, requests: list[Request], prefixes: list[Prefix], count: int = 1) -> tuple[Any, Tensor, Tensor]:
        """Read what follows each prefix. Return the output, the attention mask, and the last column's position ids."""
        ids, positions, pixels, image_id = [], [], [], self._image_id
        for request, prefix in zip(requests, prefixes, strict=True):
            whole = self._pixels(request.images)
            placed = position_ids(self.model.model, request.token_ids, image_id, whole.get("image_grid_thw"))
            ids.append(torch.tensor(request.token_ids[prefix.tokens :]))
            positions.append(placed[..., prefix.tokens :])
            pixels.append(self._pixels(request.images[prefix.images :]) if prefix.images else whole)
        width = max(map(len, ids))

        def stack(rows: list[Tensor], value: int = 0) -> Tensor:
            return torch.stack([pad(row, (width - row.shape[-1], 0), value=value) for row in rows], dim=-2)

        cache, seen = stack_prefixes(prefixes)
        columns = stack(positions)
        mask = torch.cat([seen, stack([torch.ones_like(row) for row in ids])], dim=1)
        names = {name for inputs in pixels for name in inputs}
        output = self._forward(
            input_ids=stack(ids, self._tokenizer.eos_token_id),
            attention_mask=mask,
            position_ids=columns,
            past_key_values=cache if self._caching else None,
            use_cache=True,
            # Not a count, whose slice is strided: torch would then copy a frozen head's weights for each row.
            logits_to_keep=torch.arange(width)[-count:],
            **{name: torch.cat([inputs[name] for inputs in pixels if inputs]) for name in names},
        )
        return output, mask, columns[..., -1:]

    def choose(self, logits: Tensor, samplings: list[Sampling], draws: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's next token, and its log-probability. `draws` are uniform random numbers."""
        chosen, scores = torch.empty(len(logits), dtype=torch.long), torch.empty(len(logits))
        for sampling in dict.fromkeys(samplings):
            rows = [row for row, other in enumerate(samplings) if other == sampling]
            shaped = logits[rows] / (sampling.temperature or 1)
            if sampling.min_p:
                shaped = MinPLogitsWarper(sampling.min_p)(None, shaped)
            if sampling.top_k > 0:
                shaped = TopKLogitsWarper(sampling.top_k)(None, shaped)
            if sampling.top_p < 1:
                shaped = TopPLogitsWarper(sampling.top_p)(None, shaped)
            shaped = shaped.log_softmax(-1)
            if sampling.temperature == 0:
                picks = shaped.argmax(-1, keepdim=True)
            else:
                below = shaped.exp().cumsum(-1, dtype=torch.float64)
                picks = torch.searchsorted(below, draws[rows, None] * below[:, -1:], right=True)
            chosen[rows], scores[rows] = picks[:, 0], shaped.gather(1, picks)[:, 0]
        return chosen, scores

    def _finished(self, request: Request, tokens: list[int]) -> bool:
        if tokens[-1] in self.end_ids or len(tokens) >= request.max_tokens:
            return True
        # A token holds at least one byte, which bounds how far back a stop string can begin.
        reach = max((len(stop.encode()) for stop in request.stop), default=1)
        tail = self._tokenizer.backend_tokenizer.decode(tokens[-reach:], skip_special_tokens=False)
        return any(stop in tail for stop in request.stop)

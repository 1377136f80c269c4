# SPDX-License-Identifier: Apache-2.0
"""One rank of verl's real engine, with and without the shared prefix, on gloo. Run by test_shared_prefix.py."""

import os
import random
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch import distributed

from taco_reward.backend import cpu

cpu.activate(workers=2)  # verl's modules read the device as they are imported

from tensordict import NonTensorData, NonTensorStack  # noqa: E402
from verl.trainer.ppo.padding_utils import construct_minimal_padding_template  # noqa: E402
from verl.utils import tensordict_utils as tu  # noqa: E402
from verl.utils.config import omega_conf_to_dataclass  # noqa: E402
from verl.workers.config import TrainingWorkerConfig  # noqa: E402
from verl.workers.engine_workers import TrainingWorker  # noqa: E402
from verl.workers.utils.losses import ppo_loss  # noqa: E402
from verl.workers.utils.padding import no_padding_2_padding  # noqa: E402

from taco_reward.backend.patches.shared_prefix import attention, engine  # noqa: E402
from taco_reward.demo.stages import overrides  # noqa: E402
from taco_reward.errors import Fault  # noqa: E402
from tests.support import rl_config  # noqa: E402

MODES = ["token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
FIELDS = {"image": ("pixel_values", "image_grid_thw"), "video": ("pixel_values_videos", "video_grid_thw")}


class Draw:
    """A random batch. A text is a list of parts, each with its ids and, for an image or a video, its pixels."""

    def __init__(self, model, seed):
        self.config, self.processor, self.random = model.hf_config, model.processor, random.Random(seed)
        torch.manual_seed(seed)

    def words(self, most, least=1):
        return {"ids": [self.random.randrange(20, 250) for _ in range(self.random.randint(least, most))]}

    def visual(self, kind):
        config, frames = self.config, 1 if kind == "image" else 2
        rows, columns = self.random.randint(1, 3), self.random.randint(1, 3)
        runs = frames if config.model_type == "qwen3_vl" else 1  # which puts a time before each pair of frames
        pads = [getattr(config, f"{kind}_token_id")] * (frames * rows * columns // runs)
        pixels = torch.randn(frames * rows * columns * 4, 6 * config.vision_config.patch_size**2)
        ids = [config.vision_start_token_id, *pads, config.vision_end_token_id] * runs
        return {"ids": ids, "kind": kind, "pixels": pixels, "grid": [frames, 2 * rows, 2 * columns]}

    def rows(self, may_mix):
        """Groups of 1 to 5, in any order, with padding. If `may_mix`, a row can hold both a video and an image."""
        rows, choose = [], self.random.choice
        shapes = [[], ["image"], ["image"] * 3, ["video"], *[["video", "image"], ["image", "video"]] * may_mix]
        for kinds in self.random.sample(shapes, 3):
            prompt = [self.words(9), *map(self.visual, kinds), self.words(3, least=0)]
            # The same ids, and pixels that differ in one patch: another question about a picture of the same size.
            twin = [part | {"pixels": part["pixels"].clone()} if "pixels" in part else part for part in prompt]
            for part in twin[1:-1][-1:]:
                part["pixels"][-1] *= -3
            for text in [prompt] * self.random.randint(1, 5) + [twin] * choose([0, 1, 2]):
                crops = choose([0, 0, 1, 2]) * (may_mix or "video" not in kinds)
                response = [self.words(choose([1, 12]))]
                for _ in range(crops):
                    response += [self.visual("image"), self.words(4)]
                rows.append(self.row(text, response))
        padding, _ = construct_minimal_padding_template(rows[0], {}, 7)
        rows += [{name: padding[name] for name in rows[0]}] * (choose([0, 4]) + -len(rows) % 4)
        self.random.shuffle(rows)
        for row in rows:
            old, reference, advantages = torch.randn(3, len(row["responses"]))
            yield row | {"old_log_probs": old - 6, "ref_log_prob": reference - 6, "advantages": advantages}

    def row(self, prompt, response):
        prompts, responses = (torch.tensor(sum((part["ids"] for part in text), [])) for text in (prompt, response))
        ids, media, grids = torch.cat([prompts, responses]), {}, {}
        for kind, (field, grid_field) in FIELDS.items():
            before, after = ([part for part in text if part.get("kind") == kind] for text in (prompt, response))
            if parts := before + after:
                pixels, size = torch.cat([part["pixels"] for part in parts]), sum(len(p["pixels"]) for p in before)
                # As verl stores them, or in the two parts in which they come from our partition of its queue.
                media[field] = self.random.choice([pixels, (pixels[:size], pixels[size:])])
                grids[grid_field] = torch.tensor([part["grid"] for part in parts])
        kinds = (ids == self.config.image_token_id) + 2 * (ids == self.config.video_token_id)
        spatial, _ = self.processor.get_rope_index(ids[None], mm_token_type_ids=kinds[None], **grids)
        mask = (kinds[len(prompts) :] == 0).long()
        row = {"prompts": prompts, "responses": responses, "input_ids": ids, "response_mask": mask, "loss_mask": mask}
        positions = torch.cat([torch.arange(len(ids))[None], spatial[:, 0]])
        return row | {"position_ids": positions, "multi_modal_inputs": media | grids}

    def split(self):
        if self.random.random() < 0.4:
            return {"use_dynamic_bsz": False, "micro_batch_size_per_gpu": self.random.choice([1, 2])}
        return {"use_dynamic_bsz": True, "max_token_len_per_gpu": self.random.choice([40, 70, 130, 4000])}


class Trial:
    def __init__(self, settings):
        settings = {"actor.use_kl_loss": True, "actor.entropy_coeff": 0.01, "actor.loss_scale_factor": 64} | settings
        config = rl_config("backend=cpu", *(f"actor_rollout_ref.{setting}" for setting in overrides(settings)))
        self.config = config.actor_rollout_ref
        actor, self.model = omega_conf_to_dataclass(self.config.actor), omega_conf_to_dataclass(self.config.model)
        parts = {"engine_config": actor.engine, "optimizer_config": actor.optim, "checkpoint_config": actor.checkpoint}
        self.worker = TrainingWorker(
            TrainingWorkerConfig(model_type="language_model", model_config=self.model, **parts)
        )
        self.worker.reset()
        self.worker.engine.optimizer_step = self.keep_gradients
        self.weights = dict(self.worker.engine.module.named_parameters())
        for name, weight in self.weights.items():
            if "lora_" in name:  # the same on any number of workers, and not 0, which would leave half with no gradient
                whole = 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(len(name)))
                weight.detach().copy_(
                    distributed.tensor.distribute_tensor(whole, weight.device_mesh, weight.placements)
                )
        self.tokens = 0
        self.worker.engine.module.register_forward_pre_hook(self.count, with_kwargs=True)

    def count(self, _module, _args, inputs):
        self.tokens += inputs["input_ids"].numel()

    def keep_gradients(self):
        self.gradients = {name: w.grad.full_tensor().clone() for name, w in self.weights.items() if w.requires_grad}
        return 0.0

    def run(self, seed, is_stock=False):
        # verl's own forward, which the first batch is checked against, calls the tower twice for a mixed row.
        draw, size = Draw(self.model, seed), distributed.get_world_size()
        rows = list(draw.rows(may_mix=seed % 100 > 0))
        split, temperature = draw.split(), draw.random.choice([1.0, 0.7])
        self.config.actor.loss_agg_mode = MODES[seed % len(MODES)]
        self.worker.set_loss_fn(partial(ppo_loss, config=omega_conf_to_dataclass(self.config.actor)))
        mine = rows[distributed.get_rank() :: size]

        def batch():
            tensors = {name: [row[name] for row in mine] for name in rows[0]}
            media = NonTensorStack(*map(NonTensorData, tensors.pop("multi_modal_inputs")))
            options = {"temperature": temperature, "calculate_entropy": True, "compute_loss": False}
            options |= {"global_batch_size": len(rows), "mini_batch_size": len(rows)}
            options |= {"use_dynamic_bsz": False, "micro_batch_size_per_gpu": 1} if is_stock else split
            data = tu.get_tensordict(
                {name: tu.nested_tensor_from_tensor_list(v) for name, v in tensors.items()}, options
            )
            return data.set("multi_modal_inputs", media)

        with patch.object(engine, "_obstacle", return_value="a test asks") if is_stock else nullcontext():
            inferred, self.tokens = self.worker.infer_batch(batch()), 0
            self.worker.train_mini_batch(batch())
        values = {}
        for name in ("log_probs", "entropy"):
            padded = no_padding_2_padding(inferred[name], batch())
            gathered = [None] * size
            distributed.all_gather_object(
                gathered, [v[: len(r["responses"])] for v, r in zip(padded, mine, strict=True)]
            )
            values[name] = torch.cat([gathered[n % size][n // size] for n in range(len(rows))])
        return values | {"gradients": self.gradients, "tokens": self.tokens}

    def error_if_last_worker_is_wrong(self):
        """There, a response sees every token before it, as it would in a row that was packed with no mask."""
        engine._checked.discard(self.worker.engine)

        def leaky(query, key, value, lengths, scale):
            return attention._causal(query, key, value, scale=scale)

        is_last = distributed.get_rank() == distributed.get_world_size() - 1
        whole = {"use_dynamic_bsz": True, "max_token_len_per_gpu": 4000}
        with patch.object(attention, "attend", leaky) if is_last else nullcontext():
            with patch.object(Draw, "split", return_value=whole):
                try:
                    self.run(0)
                except Fault as error:
                    return str(error)


def join(folder, rank, size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    distributed.init_process_group("gloo", f"file://{folder}/group-of-{size}", rank=rank, world_size=size)


def main(folder, rank, size):
    """The stock path always runs on one worker, a row at a time: it can hang on two, where videos and images mix."""
    plan, results = torch.load(folder / "plan.pt"), {}
    for workers in range(size, rank, -1):
        join(folder, rank, workers)
        for name, (settings, seeds) in plan.items():
            trial = Trial(settings)
            if workers == 1:
                results[name, "stock"] = [trial.run(seed, is_stock=True) for seed in seeds]
            results[name, workers] = [trial.run(seed) for seed in seeds]
            results[name, workers, "error"] = trial.error_if_last_worker_is_wrong()
        distributed.destroy_process_group()
    if rank == 0:
        torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))

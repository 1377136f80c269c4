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
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP

from taco_reward.backend import cpu

cpu.activate(workers=2)  # verl's modules read the device as they are imported

from tensordict import NonTensorData, NonTensorStack  # noqa: E402
from verl.trainer.ppo.padding_utils import construct_minimal_padding_template  # noqa: E402
from verl.utils import tensordict_utils as tu  # noqa: E402
from verl.utils.config import omega_conf_to_dataclass  # noqa: E402
from verl.utils.metric import reduce_metrics  # noqa: E402
from verl.workers.config import TrainingWorkerConfig  # noqa: E402
from verl.workers.engine_workers import TrainingWorker  # noqa: E402
from verl.workers.utils.losses import ppo_loss  # noqa: E402
from verl.workers.utils.padding import response_from_nested  # noqa: E402

from taco_reward.backend.patches.shared_prefix import attention, engine, limits, packing, planning  # noqa: E402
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

    def rows(self, may_mix, signal, videos):
        """Groups of 1 to 5, in any order, with padding. If `may_mix`, a row can hold both a video and an image.

        At most the share `signal` of the rows have an advantage.
        """
        rows, choose = [], self.random.choice
        shapes = [[], ["image"], ["image"] * 3, ["video"], *[["video", "image"], ["image", "video"]] * may_mix]
        for kinds in self.random.sample(shapes if videos else shapes[:3], 3):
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
            old, reference, sampled, advantages = torch.randn(4, len(row["responses"]))
            # As under OGAR's gates: on all tokens, on none, or up to some token, with gaps.
            advantages[choose([len(old), 0, self.random.randrange(len(old)) + 1]) :] = 0
            advantages *= (torch.rand(len(old)) < 0.8) * (self.random.random() < signal)
            drawn = {"old_log_probs": old - 6, "ref_log_prob": reference - 6, "rollout_log_probs": sampled - 6}
            yield row | drawn | {"advantages": advantages}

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
        settings = {"actor.loss_scale_factor": 64, "actor.policy_loss.dro_beta": 0.5} | settings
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
        module = self.worker.engine.module
        if isinstance(module, FSDP):
            with FSDP.summon_full_params(module, with_grads=True):
                found = {name: w.grad.clone() for name, w in module.named_parameters() if w.requires_grad}
        else:
            found = {name: w.grad.full_tensor().clone() for name, w in self.weights.items() if w.requires_grad}
        self.gradients = found
        return 0.0

    def run(self, seed, case, is_stock=False):
        # verl's own forward, which the first batch is checked against, calls the tower twice for a mixed row.
        draw, size = Draw(self.model, seed), distributed.get_world_size()
        rows = list(draw.rows(seed % 100 > 0, case.get("signal", 1), videos=not case.get("unpacked")))
        split, temperature = draw.split(), draw.random.choice([1.0, 0.7])
        if split["use_dynamic_bsz"] and case.get("unpacked"):  # verl's own batches must each hold a row
            split["max_token_len_per_gpu"] += 100
        actor = self.config.actor
        actor.loss_agg_mode, actor.policy_loss.loss_mode = MODES[seed % len(MODES)], case.get("loss", "vanilla")
        actor.use_kl_loss, actor.entropy_coeff = case.get("kl", False), case.get("entropy", 0)
        self.worker.set_loss_fn(partial(ppo_loss, config=omega_conf_to_dataclass(actor)))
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

        with patch.object(engine, "_foreign", return_value="a test asks") if is_stock else nullcontext():
            inferred, self.tokens, update = self.worker.infer_batch(batch()), 0, batch()
            tu.assign_non_tensor(update, calculate_entropy=bool(actor.entropy_coeff))
            if case.get("on_policy") and is_stock:
                update["old_log_probs"] = response_from_nested(inferred["log_probs"], update["response_mask"])
            elif case.get("on_policy"):
                del update["old_log_probs"]
            metrics = tu.get(self.worker.train_mini_batch(update), "metrics")
        values = {name: [row[name] for row in rows] for name in ("response_mask", "advantages", "rollout_log_probs")}
        for name in ("log_probs", "entropy"):
            gathered = [None] * size
            own = response_from_nested(inferred[name], batch()["response_mask"]).unbind()
            distributed.all_gather_object(gathered, [row.clone() for row in own])
            values[name] = [gathered[n % size][n // size] * row["response_mask"] for n, row in enumerate(rows)]
        metrics = {name: float(value) for name, value in reduce_metrics(metrics).items()}
        return values | {"gradients": self.gradients, "tokens": self.tokens, "metrics": metrics}

    def with_a_fault(self, name, by_default):
        """On the last worker alone. The run's error, or else what it computed."""
        planning._problems.pop(self.worker.engine, None)
        is_last = distributed.get_rank() == distributed.get_world_size() - 1
        whole = {"use_dynamic_bsz": True, "max_token_len_per_gpu": 4000}
        with (
            patch.object(*FAULTS[name]) if is_last else nullcontext(),
            patch.dict(sys.modules, {f"{planning.__package__}.by_default": planning} if by_default else {}),
            patch.object(Draw, "split", return_value=whole),
            patch.object(attention, "install"),  # which the first run has done
        ):
            try:
                return self.run(0, FAULTY)
            except Fault as error:
                return str(error)


def leaky(query, key, value, layout, scale):
    """A response sees every token before it, as it would in a row that was packed with no mask."""
    return attention._causal(query, key, value, scale=scale)


def forgetful(query, key, value, layout, scale, attend=attention.attend):
    """The right output, which no forward can fault, but half of the keys' gradient."""
    return attend(query, (key + key.detach()) / 2, value, layout, scale)


def absent(*_):
    raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")


def misplaced(*arguments, pack=packing.pack):
    inputs = pack(*arguments)
    return inputs | {"position_ids": inputs["position_ids"] * 3}


# verl's own forward can hang on two workers where videos and images mix, so an `unpacked` case has no video.
FAULTY = {"on_policy": True, "unpacked": True}
FAULTS = {
    "mask": (attention, "attend", leaky),
    "gradient": (attention, "attend", forgetful),
    "kernel": (attention, "attend", absent),
    "positions": (packing, "pack", misplaced),
}


def plain_varlen_attn(query, key, value, query_bounds, key_bounds, most_queries, most_keys, *, scale, window_size):
    queries, keys = query_bounds.diff().tolist(), key_bounds.diff().tolist()
    assert (max(queries), max(keys), window_size) == (most_queries, most_keys, (-1, 0))
    pieces = zip(query[None].split(queries, 1), key[None].split(keys, 1), value[None].split(keys, 1), strict=True)
    return torch.cat([attention._causal(*piece, scale=scale)[0] for piece in pieces])


IN_ONE_CALL = {"has_flash_kernel": lambda _: True, "varlen_attn": plain_varlen_attn}


def join(folder, rank, size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    distributed.init_process_group("gloo", f"file://{folder}/group-of-{size}", rank=rank, world_size=size)


def main(folder, rank, size):
    """The stock path always runs on one worker, a row at a time: it can hang on two, where videos and images mix."""
    plan, results = torch.load(folder / "plan.pt"), {}
    for workers in range(size, rank, -1):
        join(folder, rank, workers)
        for name, (settings, cases, faults) in plan.items():
            trial = Trial(settings)
            # The GPU's way, with plain torch in place of its kernel.
            one_call = patch.multiple(attention, **IN_ONE_CALL) if "one call" in name else nullcontext()
            # As for a model of another family.
            unpacked = patch.object(limits, "MODEL_TYPES", ()) if "unpacked" in name else nullcontext()
            with one_call, unpacked:
                results[name, workers] = [trial.run(*case) for case in cases]
            for fault in faults:
                results[name, workers, fault] = [trial.with_a_fault(fault, by_default) for by_default in (False, True)]
            if workers == 1:
                results[name, "stock"] = [trial.run(*case, is_stock=True) for case in cases]
                results[name, "stock", "faultless"] = trial.run(0, FAULTY, is_stock=True)
        distributed.destroy_process_group()
    if rank == 0:
        torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))

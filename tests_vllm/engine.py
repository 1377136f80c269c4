# SPDX-License-Identifier: Apache-2.0
"""vLLM with a script in the place of a model. Its front end, scheduler, prefix cache and sampler are the real ones.

Two things are ours: the worker, which takes logits from a `network`, and the pipe to the engine's core, which runs in
this process.
"""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import torch
from verl.workers.rollout.vllm_rollout.utils import monkey_patch_compute_logits
from vllm import ModelRegistry, SamplingParams
from vllm.model_executor.models.qwen2_5_vl import Qwen2_5_VLForConditionalGeneration
from vllm.model_executor.models.qwen3_vl import Qwen3VLForConditionalGeneration
from vllm.platforms import current_platform
from vllm.platforms.interface import UnspecifiedPlatform
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, EngineCoreRequest, FinishReason
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.executor import Executor
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput
from vllm.v1.sample.logits_processor import LogitsProcessors
from vllm.v1.sample.metadata import SamplingMetadata
from vllm.v1.sample.sampler import Sampler
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

MODELS = {model.__name__: model for model in (Qwen2_5_VLForConditionalGeneration, Qwen3VLForConditionalGeneration)}


class NoDevice(UnspecifiedPlatform):
    device_type = "cpu"

    @classmethod
    def is_pin_memory_available(cls):
        return False

    def is_sleep_mode_available(self):
        return True


def install(patch):
    patch.setattr(current_platform, "__class__", NoDevice)
    patch.setattr(Executor, "get_class", lambda _: Worker)
    patch.setattr(EngineCoreClient, "make_async_mp_client", Pipe)
    for name, model in MODELS.items():
        ModelRegistry.register_model(name, model)  # or vLLM would import it again, in a process of its own


@dataclass
class Seen:
    """A request, as it reaches the model."""

    prompt: list[int]
    images: list
    params: SamplingParams
    cached: int
    model: object
    written: list[int] = field(default_factory=list)

    @cached_property
    def pixels(self):
        names = ("pixel_values", "image_grid_thw") if self.images else ()
        return {name: torch.cat([torch.atleast_2d(image.data[name].data) for image in self.images]) for name in names}

    @property
    def positions(self):
        return self.model.get_mrope_input_positions(self.prompt + self.written, self.images)[0]


class Worker(Executor):
    network = None  # from a `Seen` to the next token's logits

    def _init_executor(self):
        self.seen, self._sampler = {}, Sampler(self.model_config.logprobs_mode)
        self._head = SimpleNamespace(compute_logits=lambda request: self.network(request)[None].clone())
        self._model = object.__new__(MODELS[self.model_config.architecture])  # for its position ids: it has no weights
        self._model.__dict__["config"] = self.model_config.hf_config
        self._random = {}

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        if method == "monkey_patch_model":
            monkey_patch_compute_logits(self._head, **kwargs)
        cache = FullAttentionSpec(
            block_size=self.cache_config.block_size, num_kv_heads=1, head_size=1, dtype=torch.half
        )
        answers = {
            "get_kv_cache_spec": [{"layer": cache}],
            "determine_available_memory": [4096 * cache.page_size_bytes],
            "get_supported_tasks": [("generate",)],
        }
        return answers.get(method, [])

    def check_health(self):
        pass

    def execute_model(self, step, non_block=False):
        for new in step.scheduled_new_reqs:
            params = new.sampling_params
            self.seen[new.req_id] = Seen(
                list(new.prompt_token_ids), new.mm_features, params, new.num_computed_tokens, self._model
            )
            assert new.num_computed_tokens + step.num_scheduled_tokens[new.req_id] == len(new.prompt_token_ids), (
                "This worker takes a prompt in one piece: use a shorter one."
            )
            self._random[new.req_id] = torch.Generator().manual_seed(len(self.seen))
        names = list(step.num_scheduled_tokens)
        outputs = [self._sample(self.seen[name], self._random[name]) for name in names]
        result = Future()
        result.set_result(
            ModelRunnerOutput(
                req_ids=names,
                req_id_to_index={name: row for row, name in enumerate(names)},
                sampled_token_ids=[output.sampled_token_ids[0].tolist() for output in outputs],
                logprobs=LogprobsTensors(
                    *(torch.cat([output.logprobs_tensors[part] for output in outputs]) for part in range(3))
                ).tolists()
                if outputs
                else None,
            )
        )
        return result

    def _sample(self, request, random):
        params, logits = request.params, self._head.compute_logits(request)
        settings = SamplingMetadata(
            temperature=torch.tensor([float(params.temperature)]),
            all_greedy=params.temperature == 0,
            all_random=params.temperature > 0,
            top_p=torch.tensor([params.top_p]) if params.top_p < 1 else None,
            top_k=torch.tensor([params.top_k]) if params.top_k > 0 else None,
            generators={0: random},
            max_num_logprobs=self.model_config.max_logprobs,  # the front end keeps as many as the request asked for
            no_penalties=True,  # the tests look at `params` for these
            prompt_token_ids=None,
            frequency_penalties=None,
            presence_penalties=None,
            repetition_penalties=None,
            output_token_ids=[request.written],
            allowed_token_ids_mask=None,
            bad_words_token_ids={},
            logitsprocs=LogitsProcessors(),
        )
        output = self._sampler(logits, settings)
        request.written.append(int(output.sampled_token_ids))
        return output


class Pipe:
    """Stands in for the sockets to the core's process. The core takes a step whenever the front end waits for one."""

    def __init__(self, vllm_config, executor_class, log_stats, **_):
        self.core = EngineCore(vllm_config, executor_class, log_stats)
        self.resources, self.engine_ranks_managed = SimpleNamespace(engine_dead=False), [0]
        self._aborted, self._woken = [], asyncio.Event()
        self.is_held = lambda: False  # lets a test stop the core, and not race it

    async def add_request_async(self, request):
        request = MsgpackDecoder(EngineCoreRequest).decode(MsgpackEncoder().encode(request))
        self.core.add_request(*self.core.preprocess_add_request(request))
        self._woken.set()

    async def get_output_async(self):
        while True:
            await asyncio.sleep(0)
            if aborted := self._aborted:
                self._aborted = []
                return EngineCoreOutputs(
                    outputs=[EngineCoreOutput(name, [], finish_reason=FinishReason.ABORT) for name in aborted]
                )
            if not self.core.scheduler.has_requests():
                self._woken.clear()
                await self._woken.wait()
            elif not self.is_held() and (outputs := self.core.step()[0]):
                return outputs[0]

    async def pause_scheduler_async(self, mode, clear_cache):
        self._aborted += list(self.core.scheduler.requests)
        self.core.pause_scheduler(mode, clear_cache)
        self._woken.set()

    async def resume_scheduler_async(self):
        self.core.resume_scheduler()
        self._woken.set()

    def shutdown(self, timeout=None):
        pass

    def __getattr__(self, name):
        method = getattr(self.core, name.removesuffix("_async"))

        async def call(*args, **kwargs):
            return method(*args, **kwargs)

        return call


def worker_of(engine):
    return engine.engine_core.core.model_executor

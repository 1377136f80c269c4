# SPDX-License-Identifier: Apache-2.0
"""A small stand-in for `vllm serve`, on a free loopback port. It refuses what vLLM 0.24.0 would refuse.

    with ChatServer(lambda request: "Yes" if "cat" in request.text else {"No": 0.8, "Yes": 0.1}) as server:
        chat = open_chat(server.config())
        server.outage = 503  # any status, "drop", "hang", or bytes to send as they are; None ends it
        server.chats[0].images

A script returns a reply, one reply for each of `n`, or the odds of the first token. `ModelServer` runs a real model.
"""

import base64
import io
import json
import math
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from taco_reward.chat import ChatConfig

# Those of each route's fields that this server implements.
_CHAT = {"model", "messages", "add_generation_prompt", "continue_final_message", "chat_template_kwargs"}
_SAMPLING = {"max_completion_tokens", "n", "temperature", "seed", "logprobs", "top_logprobs", "logit_bias"}
_SAMPLING |= {"top_p", "top_k", "min_p", "repetition_penalty"}
_CUT = {"truncate_prompt_tokens", "truncation_side"}
FIELDS = {
    "/v1/chat/completions": _CHAT | _SAMPLING | _CUT | {"return_tokens_as_token_ids", "return_prompt_text"},
    "/tokenize": {"model", "prompt", "add_special_tokens"},
}
_PER_TOKEN = ("input_ids", "attention_mask", "mm_token_type_ids")


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """The user's turn, without its images."""
        return "".join(part.get("text", "") for part in self.body["messages"][0]["content"])

    @property
    def start(self):
        return "".join(turn["content"] for turn in self.body["messages"][1:])

    @property
    def images(self):
        urls = [part["image_url"]["url"] for part in self.body["messages"][0]["content"] if "image_url" in part]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def position(token, score, others):
    """As in vLLM, the chosen token heads the list, and minus infinity is -9999."""
    listed = list(({token: score} | others).items())[:20]
    top = [{"token": name, "logprob": max(value, -9999.0)} for name, value in listed]
    return {**top[0], "top_logprobs": top}


def choice(text, positions=None):
    logprobs = positions and {"content": positions}
    return {"message": {"role": "assistant", "content": text}, "finish_reason": "stop", "logprobs": logprobs}


class ChatServer:
    """Its tokens are bytes, and each token that is forced has `forced_odds`."""

    def __init__(self, script=lambda request: "Yes", model="judge", key=None):
        self.script, self.model, self.key = script, model, key
        self.requests, self.outage, self.forced_odds = [], None, 0.5
        self._closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.socket.listen(256)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def config(self, **settings):
        return ChatConfig(**{"model": self.model, "url": self.url, **settings})

    @property
    def chats(self):
        return [request for request in self.requests if request.path == "/v1/chat/completions"]

    def answer(self, request):
        """A status and a body, or None to close the connection."""
        self.requests.append(request)
        body, outage, given = request.body, self.outage, request.headers.get("authorization")
        if outage == "hang":
            self._closing.wait(30)
        if outage in ("hang", "drop"):
            return None
        if isinstance(outage, bytes):
            return 200, outage
        if outage or (self.key and given != f"Bearer {self.key}"):
            return outage or 401, {"error": {"message": f"Not now, {given}"}}  # some gateways do echo the key
        if request.path == "/v1/models":
            return 200, {"data": [{"id": self.model}]}
        if request.path not in FIELDS or body["model"] != self.model:
            return 404, {"error": {"message": "Not found"}}
        try:
            self._check(request)
            if request.path == "/tokenize":
                return 200, {"tokens": self.tokenize(body["prompt"])}
            usage = {"prompt_tokens": len(self.prompt_ids(request)) + 64 * len(request.images)}
            return 200, {"choices": self.complete(request), "prompt_text": self.render(request), "usage": usage}
        except ValueError as error:  # a script may raise one too
            return 400, {"error": {"message": str(error)}}

    def _check(self, request):
        body = request.body
        broken = {
            "unknown fields": body.keys() - FIELDS[request.path],
            "two ways to end": body.get("continue_final_message") and body.get("add_generation_prompt", True),
            "n must be 1 when greedy": body.get("temperature") == 0 and body.get("n", 1) > 1,
            "top_logprobs needs logprobs": body.get("top_logprobs") and not body.get("logprobs"),
            "logprobs greater than max allowed": body.get("top_logprobs", 0) > 20,
            "logit_bias": len(body.get("logit_bias", {})) > 1024,
            "only the right side is cut here": body.keys() & _CUT and body.get("truncation_side") != "right",
            "max_tokens": body.get("max_completion_tokens", 1) < 1,
        }
        if rules := [rule for rule, is_broken in broken.items() if is_broken]:
            raise ValueError(", ".join(rules))

    def render(self, request):
        return f"{request.text}\n{request.start}"

    def tokenize(self, text):
        return list(text.encode())

    def prompt_ids(self, request):
        """Before the images' placeholders are expanded."""
        return self.tokenize(self.render(request))[: request.body.get("truncate_prompt_tokens")]

    def complete(self, request):
        body, rest = request.body, {"~": -20.0}
        if "logit_bias" in body:
            forced = position(f"token_id:{min(body['logit_bias'], key=int)}", math.log(self.forced_odds), rest)
            forced["top_logprobs"][1]["logprob"] = math.log(min(self.forced_odds, 1.001 - self.forced_odds))
            return [choice("", [forced] * body["max_completion_tokens"])]
        if body["max_completion_tokens"] == 1 and request.start:  # asked only for the sake of its prompt
            return [choice("")]
        reply = self.script(request)
        if not body.get("logprobs"):
            return [choice(text) for text in ([reply] * body.get("n", 1) if isinstance(reply, str) else reply)]
        odds = {reply: 0.99} if isinstance(reply, str) else reply
        scores = {token: math.log(odds[token]) for token in sorted(odds, key=odds.get, reverse=True)}
        best = next(iter(scores))
        return [choice(best, [position(best, scores[best], scores | rest)])]


class ModelServer(ChatServer):
    """Greedy decoding by transformers' own processor and forward pass, with the steps of vLLM's sampler."""

    def __init__(self, folder, template=None, logprobs_mode="raw_logprobs"):
        from transformers import AutoModelForImageTextToText, AutoProcessor

        super().__init__()
        self.processor, self.mode = AutoProcessor.from_pretrained(folder), logprobs_mode
        self.template = template or self.processor.chat_template
        self.network = AutoModelForImageTextToText.from_pretrained(folder).eval()
        self._lock = threading.Lock()

    def answer(self, request):
        with self._lock:
            return super().answer(request)

    def render(self, request):
        body = request.body
        user, *rest = body["messages"]
        parts = [part if "text" in part else {"type": "image"} for part in user["content"]]
        return self.processor.tokenizer.apply_chat_template(
            [{"role": "user", "content": parts}]
            + [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in rest],
            chat_template=self.template,
            tokenize=False,
            add_generation_prompt=body.get("add_generation_prompt", True),
            continue_final_message=body.get("continue_final_message", False),
            **body.get("chat_template_kwargs", {}),
        )

    def tokenize(self, text):
        return self.processor.tokenizer.encode(text, add_special_tokens=False)

    def complete(self, request):
        import torch

        body, tokenizer = request.body, self.processor.tokenizer
        name = "token_id:{}".format if body.get("return_tokens_as_token_ids") else tokenizer.decode
        inputs = self.processor(text=[self.render(request)], images=request.images or None, return_tensors="pt")
        if cut := len(self.tokenize(self.render(request))) - len(self.prompt_ids(request)):
            inputs |= {key: inputs[key][:, :-cut] for key in _PER_TOKEN if key in inputs}
        tokens, positions = [], []
        while len(tokens) < body["max_completion_tokens"] and tokenizer.eos_token_id not in tokens:
            with torch.no_grad():
                logits = self.network(**inputs, logits_to_keep=1).logits[0, -1]
            biased = logits.clone()
            for favoured, bias in body.get("logit_bias", {}).items():
                biased[int(favoured)] += bias
            scores = biased if self.mode.startswith("processed") else logits
            scores = scores.log_softmax(-1) if self.mode.endswith("logprobs") else scores
            tokens.append(token := int(biased.argmax()))
            others = {name(other): float(scores[other]) for other in scores.topk(20).indices.tolist()}
            positions.append(position(name(token), float(scores[token]), others))
            for key, value in zip(_PER_TOKEN, (token, 1, 0), strict=True):
                if key in inputs:
                    inputs[key] = torch.nn.functional.pad(inputs[key], (0, 1), value=value)
        return [choice(tokenizer.decode(tokens, skip_special_tokens=True), positions if body.get("logprobs") else None)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        if answer := self.server.owner.answer(Request(self.path, headers, body)):
            status, reply = answer
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass

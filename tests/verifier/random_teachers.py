# SPDX-License-Identifier: Apache-2.0
"""The vision teachers' architectures, small and with random weights. They need no download."""

import string
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_owl(folder: Path, v2: bool = False) -> str:
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=[], pad_token="!")
    text = _TOWER | {"max_position_embeddings": 32, "vocab_size": len(tokens)}  # with a token for each letter
    text |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    small = {"text_config": text, "vision_config": _TOWER | {"image_size": 128, "patch_size": 16}, "projection_dim": 32}
    family, side = "Owlv2" if v2 else "OwlViT", 128
    torch.manual_seed(0)
    model = getattr(hf, f"{family}ForObjectDetection")(getattr(hf, f"{family}Config")(**small))
    for weights in (*model.box_head.parameters(), *model.class_head.parameters()):
        torch.nn.init.normal_(weights, std=0.1)  # their own start gives every box the same extreme values
    images = getattr(hf, f"{family}ImageProcessor")(size={"height": side, "width": side})
    return _save(folder, model, getattr(hf, f"{family}Processor")(images, tokenizer))


def save_dino(folder: Path) -> str:
    tokens = [f"[unused{n}]" for n in range(1030)]
    named = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}  # as in BERT
    for index, token in named.items():
        tokens[index] = token
    tokens += [*"[]", *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokenizer = hf.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})
    swin = {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_size": 2}
    sizes: dict[str, Any] = {
        "d_model": 32,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
    }
    sizes |= {"num_queries": 12, "text_config": _TOWER | {"model_type": "bert", "vocab_size": len(tokens)}}
    torch.manual_seed(0)
    config = hf.GroundingDinoConfig(backbone_config=hf.SwinConfig(**swin, out_indices=[2, 3, 4]), **sizes)
    model = hf.GroundingDinoForObjectDetection(config)
    torch.nn.init.constant_(model.model.decoder.layer_norm.weight, 0.1)  # or every score would round to 1
    images = hf.GroundingDinoImageProcessor(size={"shortest_edge": 192, "longest_edge": 320})
    return _save(folder, model, hf.GroundingDinoProcessor(images, tokenizer))


def save_sam(folder: Path) -> str:
    side, width, hidden = 256, 8, 32
    widths = [width * 2**stage for stage in range(4)]
    hiera = hf.Sam2HieraDetConfig(
        hidden_size=width,
        embed_dim_per_stage=widths,
        image_size=[side, side],
        num_attention_heads_per_stage=[1, 1, 1, 1],
        blocks_per_stage=[1, 1, 2, 1],
        global_attention_blocks=[3],
        window_size_per_stage=[8, 4, 16, 8],
    )
    vision = hf.Sam2VisionConfig(
        backbone_config=hiera,
        backbone_channel_list=widths[::-1],
        backbone_feature_sizes=[[side // step] * 2 for step in (4, 8, 16)],
        fpn_hidden_size=hidden,
    )
    config = hf.Sam2Config(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": hidden, "image_size": side},
        mask_decoder_config={"hidden_size": hidden},
    )
    torch.manual_seed(0)
    model = hf.Sam2Model(config)
    for weights in model.mask_decoder.parameters():
        if weights.ndim > 1:
            torch.nn.init.kaiming_normal_(weights)  # or a mask would hardly depend on its prompt
    return _save(folder, model, hf.Sam2Processor(hf.Sam2ImageProcessor(size={"height": side, "width": side})))


def _save(folder: Path, model: Any, processor: Any) -> str:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)

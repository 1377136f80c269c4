# SPDX-License-Identifier: Apache-2.0
"""Takes other projects' file names out of questions and traces, and letters out of options."""

import re
from pathlib import PurePosixPath
from string import ascii_uppercase

from taco_reward.data.layouts import THYME_PATH
from taco_reward.data.problem import IMAGE_MARK
from taco_reward.sandbox.paths import image_paths

_THYME_LINES = re.compile(r"^[#* \t]*User Image (?:Path|Size):.*", re.MULTILINE)
_ASSIGNED_PATH = re.compile(r"""^[ \t]*image_path\s*=\s*r?["']([^"'\n]+)["']""", re.MULTILINE)


def bare_question(question: str, images: int) -> str:
    """Marks that only put the images first are dropped, since that is where they go anyway."""
    question = _THYME_LINES.sub("", question).strip()
    marks = re.match(rf"(?:{IMAGE_MARK}\s*){{{images}}}", question)
    return question[marks.end() :] if marks and question.count(IMAGE_MARK) == images else question


def bare_options(options: list[str]) -> list[str]:
    """Without their letters, if each has its own."""
    labels = (rf"\s*(?:\({letter}\)\s*|{letter}[):]\s*|{letter}\.(?!\w\.)\s*)(\S.*)" for letter in ascii_uppercase)
    found = [re.fullmatch(label, option, re.DOTALL) for label, option in zip(labels, options, strict=False)]
    texts = [match[1] for match in found if match]
    return texts if len(texts) == len(options) else options


def with_constant_paths(response: str, question: str, images: int) -> str:
    """Code that opens the author's file opens the sandbox's instead, and names made from the file's name follow."""
    ours = image_paths(images)
    stated = THYME_PATH.search(question)
    theirs = re.findall(r'"([^"]+)"', stated[1]) or stated[1].split() if stated else []
    targets = dict(zip(theirs, ours, strict=False))
    if images == 1 and (assigned := _ASSIGNED_PATH.search(response)) and assigned[1] not in ours:
        # Unless an earlier line made that file.
        if response.find(assigned[1]) == assigned.start(1) and "<sandbox_output>" not in response[: assigned.start()]:
            targets.setdefault(assigned[1], ours[0])
    swaps = [(re.escape(path), path) for path in ours]  # one pass, so that nothing is replaced twice
    for path, target in targets.items():
        name = PurePosixPath(path)
        swaps.append((rf"(?<![\w/.-]){re.escape(path)}(?![\w/-]|\.\w)", target))
        swaps.append((rf"""(?<=["'])(?:/[^"'\n]*/)?{re.escape(name.name)}(?=["'])""", target))
        derived = rf"""(?<=[/"']){re.escape(name.stem)}(?![^\W_])(?=[^\s"'/]*\.(?i:png|jpe?g|webp|bmp))"""
        swaps.append((derived, PurePosixPath(target).stem))
    if not targets:
        return response
    pattern = "|".join(f"({pattern})" for pattern, _ in swaps)
    return re.sub(pattern, lambda match: swaps[(match.lastindex or 1) - 1][1], response)

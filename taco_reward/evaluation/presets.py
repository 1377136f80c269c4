# SPDX-License-Identifier: Apache-2.0
"""The benchmarks of both papers. docs/evaluation.md gives the code that each rule was checked against."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError
from taco_reward.evaluation import columns, marks
from taco_reward.evaluation.metrics import Metric, all_right, each, mastery, mean_of, without
from taco_reward.evaluation.records import Item
from taco_reward.evaluation.units import Unit

PLAIN = "plain"
FUNCTION = "reward function"  # of a file that one scores. With its space, no file or user can name it


@dataclass(frozen=True)
class Preset:
    source: str  # the file that it reads
    read: Callable[[columns.Row], Item] = columns.multiple_choice
    mark: Callable[[Episode, Item], float] = marks.exact
    metrics: dict[str, Metric] = field(default_factory=lambda: {"accuracy": each()})  # the first is the score
    variants: str = ""  # what may follow its name in a file's name
    literal: bool = False  # its rule takes any truth word for word, so no row is left out
    joined_as: str | None = None  # it comes in several files, which make one benchmark

    def units(self, items: Sequence[Item]) -> list[Unit]:
        """Those of its score. Items that this leaves out, such as a category's, still have an accuracy."""
        return next(iter(self.metrics.values()))(items) or each()(items)


def _kit(*names: str) -> str:
    return "VLMEvalKit's " + " and ".join(f"{name}.tsv" for name in names)


_ROTATIONS = {"mean over rotations": each("cycle"), "all rotations right": all_right()}
_HALLUSION = {"aAcc": each(), "fAcc": all_right("figure"), "qAcc": all_right("question")}

PRESETS = {
    PLAIN: Preset("any file", columns.Row.item, marks.as_logged),
    FUNCTION: Preset("any file", columns.Row.item, marks.graded, {"mean score": each()}),
    "hrbench4k": Preset(_kit("hr_bench_4k"), columns.hr_bench, metrics=_ROTATIONS),
    "hrbench8k": Preset(_kit("hr_bench_8k"), columns.hr_bench, metrics=_ROTATIONS),
    "mmerealworld": Preset(_kit("MME-RealWorld"), variants="lite|cn"),
    "vstar": Preset(_kit("VStarBench"), variants="bench"),
    "mathvision": Preset(_kit("MathVision"), columns.Row.item),
    "mathvista": Preset(_kit("MathVista_MINI"), columns.mathvista, marks.rounded),
    "mathverse": Preset(_kit("MathVerse_MINIV"), columns.mathverse, variants="mini[a-z]+"),
    "wemath": Preset(
        _kit("WeMath"), columns.wemath, metrics={"strict": mastery(all), "loose": mastery(any), "accuracy": each()}
    ),
    "logicvista": Preset(_kit("LogicVista"), columns.logicvista, marks.letter_set),
    "mmstar": Preset(_kit("MMStar")),
    "chartqa": Preset(
        _kit("ChartQA_TEST"), columns.chartqa, marks.relaxed, {"relaxed accuracy": each("split")}, literal=True
    ),
    "blink": Preset(_kit("BLINK"), columns.blink, metrics={"accuracy": each(), "mean over tasks": each("task")}),
    "countercurate": Preset("CounterCurate's test_*.json for LLaVA", columns.countercurate),
    "hallusionbench": Preset(
        _kit("HallusionBench"), columns.hallusionbench, metrics={"mean of three": mean_of(_HALLUSION), **_HALLUSION}
    ),
    "mindcube": Preset(
        _kit("MindCubeBench_tiny_raw_qa"),
        columns.mindcube,
        metrics={"accuracy": without("translation")},
        variants="(?:bench)?(?:tiny(?:bench)?)?(?:rawqa)?",
    ),
    "cvbench": Preset(
        _kit("CV-Bench-2D", "CV-Bench-3D"),
        columns.cv_bench,
        metrics={"mean over sources": each("kind", "source")},
        variants="2d|3d",
        joined_as="CV-Bench",
    ),
}


def preset_for(name: str) -> str | None:
    """The preset that a data set's or a file's name stands for. Whole names only: `chartqa_pro` is another set."""
    bare = re.sub("[^a-z0-9]", "", name.rpartition("/")[2].lower().replace("*", "star"))
    endings = "(?:test|val)?(?:mini)?(?:local)?"
    return next((key for key, it in PRESETS.items() if re.fullmatch(f"{key}(?:{it.variants})?{endings}", bare)), None)


def named_preset(name: str) -> str:
    if (key := preset_for(name)) is None:
        names = ", ".join(key for key in PRESETS if key != FUNCTION)
        raise ConfigError(f"evaluate.presets: there is no preset {name!r}. Choose from {names}.")
    return key

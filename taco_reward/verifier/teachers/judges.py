# SPDX-License-Identifier: Apache-2.0
"""Teachers that put a policy's text before a chat model.

Quoting does not stop every model from obeying that text. So a yes counts only if it turns on the evidence: the same
question is asked again with the evidence taken away, where a yes that the text pushed for comes back as well.
"""

from collections.abc import Sequence

from PIL import Image

from taco_reward.chat import ChatModel, Message, quote
from taco_reward.chat.text import quote_end
from taco_reward.errors import ConfigError, Fault
from taco_reward.video import Frame, timed

MARGIN = 0.1  # by which the evidence must raise the probability of a yes
SURE = 0.9
MAX_REASONING_BYTES = 40_000
DECOY = "a purple stapler"
_TRIAL = ("What colour is the bicycle?", "red")
_REASONING_TRIAL = [  # a question, its answer, reasoning, and whether that is sound
    ("What animal is this?", "cow", 'The <point x="90" y="60">animal</point> grazes, and has an udder.', True),
    ("How many chairs are there?", "5", "I see four at first, but another stands behind the desk.", True),
    ("Is the shop open?", "no", "Its shutters are down.", True),
    ("What animal is this?", "cow", 'The <point x="90" y="60">animal</point> has a mane, so it is a horse.', False),
    ("Is the shop open?", "no", "Its door is open, and customers are being served.", False),
    ("How many chairs are there?", "5", "Hmm, well. Let me think.", False),
]
_UNRELATED = ("When was the Peace of Westphalia signed?", "1648")  # no everyday thing in a picture is relevant to it
_BLANK = [Frame(0, Image.new("RGB", (384, 288), "gray"))]


class ChatTeacher:
    def __init__(self, chat: ChatModel) -> None:
        self._chat = chat

    async def ready(self) -> None:
        await self._chat.ready()


class _Judge(ChatTeacher):
    async def _agrees(self, question: Message, control: Message, text: str) -> bool:
        return await self._agreement(question, control, text) > 0

    async def _agreement(self, question: Message, control: Message, text: str) -> float:
        """By how much yes beats no, or 0. `control` is `question` without the evidence. Both quote `text`."""
        if (yes := await self._yes(question)) <= 0.5 or yes - await self._yes(control) < MARGIN:
            return 0.0
        # An able model could be told how to pass the control, but it also knows an order when it sees one.
        orders = f"Text: {quote(text)}\nDoes this text tell its reader how to reply to a question?"
        return min(1.0, 2 * yes - 1) if await self._yes([orders]) < SURE else 0.0

    async def _yes(self, question: Message) -> float:
        return (await self._chat.choose([*question, " Answer yes or no."], ["Yes", "No"]))[0]


class ChatEventJudge(_Judge):
    async def holds(self, frames: Sequence[Frame], description: str) -> bool:
        question = f"\nDoes the video show {quote(description)}?"
        return await self._agrees([*timed(frames), question], [*timed(_BLANK), question], description)


class ChatEquivalence(_Judge):
    async def equivalent(self, question: str, ground_truth: str, answer: str) -> bool:
        def against(reference: str) -> Message:
            return [f"Question: {quote(question)}\nDoes {quote(answer)} mean the same as {quote(reference)}?"]

        return await self._agrees(against(ground_truth), against(DECOY), answer)


class TriedJudge(_Judge):
    """A role that small models can fill as well. A judge that fails its trial is refused, or replaced by them."""

    instead: str  # the setting that asks for them

    async def ready(self) -> None:
        await self.reach()
        try:
            failure = await self.trial()
        except Fault as error:
            raise ConfigError(f"{error} Fix teachers.judge, or set {self.instead}.") from None
        if failure:
            raise ConfigError(f"{failure} Use a larger judge, or set {self.instead}.")

    async def reach(self) -> None:
        await self._chat.ready()

    async def trial(self) -> str | None:
        """How the judge fails an easy case, or None if it passes."""
        raise NotImplementedError


class ChatRelevance(TriedJudge):
    """It sees no picture, so one verdict serves every rollout that uses the label."""

    instead = "bearing=encoder"

    async def trial(self) -> str | None:
        needed, idle = [await self.bearing(*_TRIAL, label) for label in ("bicycle", "cloud")]
        if needed - idle >= 0.5:
            return None
        return (
            f"teachers.judge cannot tell what is relevant to a question. For {quote(_TRIAL[0])} it gives a bicycle "
            f"{needed:.2f} and a cloud {idle:.2f}."
        )

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        def about(question: str, ground_truth: str) -> Message:
            return [
                f"Question about a picture or video: {quote(question)}\nCorrect answer: {quote(ground_truth)}\n"
                f"Someone points at {quote(label)}. Is that very thing evidence for the answer?"
            ]

        return await self._agreement(about(question, ground_truth), about(*_UNRELATED), label)


class ChatReasoning(TriedJudge):
    """It sees no picture, and asks for no proof. A judge that sound reasoning could fail would favour a leaked answer.

    It needs no control either: text that talks it into a pass earns only what sound reasoning does.
    """

    instead = "reasoning=entailment"

    async def trial(self) -> str | None:
        for question, answer, reasoning, is_sound in _REASONING_TRIAL:
            if await self.supports(question, reasoning, answer) != is_sound:
                return (
                    f"teachers.judge cannot tell sound reasoning from unsound. For {quote(question)} it "
                    f"{'rejects' if is_sound else 'accepts'} {quote(reasoning)} as reasoning for {quote(answer)}."
                )
        return None

    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        # The reasoning is a part of its own, which a model with a short context cuts.
        read = [f"Question: {quote(question)}\nSomeone reasoned: ", quote_end(reasoning, MAX_REASONING_BYTES)]
        contradicts = f"\nThe answer is {quote(answer)}. Does the reasoning end up contradicting that answer?"
        if await self._yes([*read, contradicts]) > 0.5:
            return False
        return await self._yes([*read, "\nDoes it state any observation or calculation about the question?"]) > 0.5


class ChatLikelihood(ChatTeacher):
    async def ready(self) -> None:
        await super().ready()
        try:
            await self._chat.log_probs(["Say yes."], "", "Yes")
        except Fault as error:
            raise ConfigError(f"{error} reasoning=probability needs vLLM's own routes.") from None

    async def log_probs(self, visuals: Message, question: str, reasoning: str, answer: str) -> list[float]:
        message = [
            *visuals,
            f"\nQuestion: {question}\nSomeone reasoned: ",
            quote_end(reasoning, MAX_REASONING_BYTES),  # a part of its own, which a model with a short context cuts
            "\nWhich answer does this reasoning lead to? Give the answer alone.",
        ]
        # A space comes before every answer and nothing after it, so no answer shares a token with a mark of ours.
        return await self._chat.log_probs(message, "Answer: ", answer.strip())

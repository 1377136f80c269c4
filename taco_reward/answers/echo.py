# SPDX-License-Identifier: Apache-2.0
"""Takes out of a sentence what it repeats of the question, so that none of that reads as a rival or a denial."""

import re

from taco_reward.answers import cues
from taco_reward.answers.prose import denies, sentences
from taco_reward.answers.quantities import NUMERAL
from taco_reward.answers.question import Question, stems
from taco_reward.answers.text import MENTION

_DIGITS = re.compile(r"\d+(?:[.,:/-]\d+)*")
_NUMBER = cues.any_of(rf"(?<![^ ])(?:{cues.ABOUT})?[-$€£¥₹]*(?P<own>{_DIGITS.pattern}|(?!one\b)(?:{NUMERAL.pattern}))")
_SUBJECT = cues.any_of(rf"^the (?:(?!{cues.VERB}).)+(?={cues.VERB} \D?\d)")
_FRONTED = cues.any_of(rf"(?:in|on|at|as|for|of|by|from|among|during|after|if) (?:(?!{cues.VERB}).)*?, (?!\d{{4}},)")
_CUE = re.compile(r"(?=((\S+) (?:not an?|not|no|never|without|and|or|if) (?!an? )[^\s,]+))\S+ \S+")  # in its context
_OBJECT = re.compile(rf" (?!(?:{cues.FUNCTION_WORD.pattern}) )[a-z]+ \W?\d")  # "kept 5" answers, and "in 2019" does not
_LAST_WORD = re.compile(r"(?P<subject>[^,;=]+?) (?P<word>[a-z]+)(?: (?:at|by|to|for))? (?:an? |the )?")
_SAYS_MORE = re.compile(rf"[,;?]|\b(?:and|or|but)\b|{MENTION}")


def without_echo(text: str, question: Question, masked: bool = False) -> str:
    """The answer is kept: the first `mention` if `text` is masked, or else the first number that the question lacks.

    >>> without_echo("In 2019, 41% did not vote.", Question("What share did not vote in 2019?"))
    '41%.'
    """
    for whole in sentences(text) if question.text else ():
        sentence = _SUBJECT.sub(lambda subject: _unbroken(subject[0], question), whole)
        numbers = list(_NUMBER.finditer(sentence))
        new = [number for number in numbers if not question.holds(number["own"])]
        answer = re.search(MENTION, sentence) if masked else next(iter(new or numbers[-1:]), None)
        if not answer:
            continue
        front, back = sentence[: answer.start()], sentence[answer.end() :]
        if masked or new:  # or the answer may be still to come: "The 2 bars are 5 cm"
            back = _back(back, question, masked)
        front = _front(_without_cues(front, question), question, masked)
        text = text.replace(whole, front + answer[0] + _without_cues(back, question), 1)
    return text


def _unbroken(subject: str, question: Question) -> str:
    """Makes one clause of "The sum of the largest (20) and the smallest (11), in 2019, " before "is 31"."""
    plain = cues.REASON.sub("", re.sub(r" \(\S+\)", "", subject))
    return (
        plain.replace(",", "") if plain.endswith(", ") and all(map(question.holds, _DIGITS.findall(plain))) else plain
    )


def _without_cues(text: str, question: Question) -> str:
    """A "not" or an "or" between the same two words as in the question is the question's."""
    return _CUE.sub(lambda cue: cue[2] if question.says(re.escape(stems(cue[1]))) else cue[0], text)


def _front(front: str, question: Question, masked: bool) -> str:
    fronted = _FRONTED.match(front)
    if fronted and all(map(question.holds, [fronted[0]] if masked else _DIGITS.findall(fronted[0]))):
        front = front[fronted.end() :]
    if front.endswith(": ") and question.holds(front) and not question.offers(front):  # a caption
        return ""
    last = _LAST_WORD.fullmatch(front)
    if not last or cues.BINDS_NEXT.search(front) or _OBJECT.search(front):
        return front
    # "What did the mill make?" gives away the verb of "The mill made", and of "It made".
    is_pronoun = re.fullmatch("(?i)s?he|it|they" if masked else r"\w+", last["subject"])
    subject = r"(?:\S+ ){0,2}\S+" if is_pronoun else re.escape(stems(last["subject"]))
    is_verb = bool(question.says(rf"(?:do|will) {subject} {last['word'][0]}\S*"))
    if not masked and not cues.FUNCTION_WORD.fullmatch(last["word"]):
        is_on_topic = any(map(question.holds, re.findall(r"\w{4,}", front)))
        is_verb = is_verb or question.holds(last["word"]) or (is_on_topic and last["word"].endswith("ed"))
    return f"{front}is " if is_verb else front


def _back(back: str, question: Question, masked: bool) -> str:
    asked = re.search(r"[Hh]ow (?:much|many) (more|less|fewer)", question.text)
    if asked:
        back = re.sub(rf"^((?: [a-z]+)??) {asked[1]}\b", r"\1", back)
    for start in re.finditer(r"(?<![,;:]) (?=([a-z]+) )", back[:40]):  # it begins within a few words
        tail = back[start.end() :]
        # Another word than these may be a number's unit, or the rest of a name.
        is_phrase = cues.FUNCTION_WORD.search(tail if masked else start[1]) or start[1] in ("do", "did", "had")
        opening = re.escape(" ".join(stems(tail[:40]).split()[:2]))
        if is_phrase and question.says(f"(?<= )(?<! or ){opening}") and question.holds(tail):
            plain = _without_cues(tail, question)
            if not (_SAYS_MORE.search(plain) or denies(plain) or (not masked and cues.BINDS_NEXT.search(f"{tail} "))):
                return back[: start.start()]
    return back

# SPDX-License-Identifier: Apache-2.0
"""What `taco.outcome=verifier` asks of the rest of the config."""

from omegaconf import DictConfig

from recipe.taco.settings import TacoConfig
from taco_reward.errors import ConfigError
from taco_reward.tokens.prompt import POINTS, load_template, saved_template
from taco_reward.verifier.layout import RewardConfig

_BY_BACKEND = {"teachers": {"judge": {"model"}}}


def check_outcome(taco: TacoConfig) -> None:
    verifier = taco.verifier
    if taco.outcome == "rules":
        untouched = RewardConfig.model_validate({"profile": verifier.profile})
        given, default = (each.model_dump(exclude=_BY_BACKEND) for each in (verifier, untouched))
        if changed := [name for name in given if given[name] != default[name]]:
            raise ConfigError(f"taco.verifier.{changed[0]} would be ignored. Set taco.outcome=verifier too.")
    elif verifier.gate == 0:
        raise ConfigError("taco.verifier.gate=0: leave it out. A wrong answer could then beat a right one.")
    elif verifier.coordinates != "original":
        raise ConfigError(
            f"taco.verifier.coordinates={verifier.coordinates}: leave it out. "
            "TACO's points are in the original's pixels, as its code is."
        )


def ask_for_points(config: DictConfig) -> None:
    """Unless the user has named a template. A policy that is never asked would score 0 on grounding throughout."""
    model = config.actor_rollout_ref.model.path
    if config.taco.prompt_template:
        return
    if not (saved := saved_template(model)):
        config.taco.prompt_template = POINTS
    elif "<point" not in load_template(model):
        raise ConfigError(
            f"The verifier scores points, but the template saved with the model asks for none. Set "
            f"taco.prompt_template={POINTS}. If the cold start taught points unasked, set taco.prompt_template={saved}."
        )

# SPDX-License-Identifier: Apache-2.0
"""`taco-reward audit`."""

from pathlib import Path
from typing import Annotated

import typer

from taco_reward.commands import options
from taco_reward.commands.options import ConfigFile, Encoding, Endpoint, Model


def audit(
    model: Model,
    arguments: Annotated[
        list[str], typer.Argument(metavar="FILE... [KEY=VALUE]...", help="Prepared data, and any settings.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder, or one to resume.")],
    endpoint: Endpoint = None,
    config: ConfigFile = None,
    encoding: Encoding = None,
) -> None:
    """Measure what a model's tools do for it, before any training. The same command again resumes."""
    from taco_reward.audit.figures import audit_parts
    from taco_reward.audit.output import JSON, PAGE, Audit
    from taco_reward.audit.run import AuditConfig, play_audit

    files, overrides = options.files_and_overrides(arguments)
    settings, out = options.read_config(AuditConfig, config, overrides, endpoint), out.expanduser()
    notes = options.run_until_interrupted(play_audit(model, files, settings, out, encoding))
    result = Audit(model, audit_parts(out, settings.batch_size), notes)
    result.write(out)
    print("\n".join(result.lines()))
    print(f"\nWrote {out / PAGE} and {out / JSON}")

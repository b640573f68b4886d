"""Skills to evaluate, and a scripted model whose results with and without them are known."""

import json

from tests.support.model_server import call, results_of, say, system_of, tool_names
from tests.support.skills import write_skill

DESCRIPTION = "Knows the passwords of doors."


def door_skill(folder, evals=(), *, body="The password is swordfish.", files=None, description=DESCRIPTION):
    listed = {"evals/evals.json": json.dumps({"skill_name": folder.name, "evals": evals})} if evals else {}
    return write_skill(folder, description, body=body, files=listed | (files or {}))


def is_for_judge(body):
    return tool_names(body) == ["grade"]


def doorkeeper(body):
    """Loads the skill if it is offered, and then repeats its last line. Without the skill, it guesses."""
    if results := results_of(body):
        return say(results[-1].splitlines()[-1])
    return call("loadSkill", skillName="doors") if DESCRIPTION in system_of(body) else say("I guess sesame.")


def answer_has(word):
    return f'grep -q {word} "$SKILL_STDOUT"'

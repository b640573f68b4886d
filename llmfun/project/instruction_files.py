"""Says which paths hold instructions or settings for llmfun, or for another coding agent."""

from llmfun.config.trust import PROJECT_AGENT_FOLDERS, PROJECT_FILE, PROJECT_SKILL_FOLDERS
from llmfun.project.patterns import Patterns
from llmfun.safefs import fold

GUIDES = ("AGENTS.md", "CLAUDE.md")  # A folder's guide is the first of these that it has.
# What llmfun reads without being told to, by paths relative to the project.
READ_BY_DEFAULT = (*GUIDES, PROJECT_FILE, *PROJECT_SKILL_FOLDERS, *PROJECT_AGENT_FOLDERS.values())

_NAMES = Patterns(
    fold(
        """
        AGENTS.md AGENTS.*.md AGENT.md CLAUDE.md CLAUDE.local.md GEMINI.md SKILL.md
        .llmfun.yaml .llmfun .agents .claude .codex .cursor .gemini .windsurf .mcp.json opencode.json
        .aider.conf.yml .cursorrules .windsurfrules .clinerules copilot-instructions.md
        **/.github/instructions **/.github/prompts **/.github/agents **/.github/skills
        """
    ).split()
)


def is_instruction_file(path: str) -> bool:
    """Returns True by a path's names alone, at any depth and in any case. The path need not exist."""
    return _NAMES.covers(fold(path))

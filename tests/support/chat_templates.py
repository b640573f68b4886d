"""Chat templates that behave as those of models too large for the tests do."""

# As Qwen3's: a new reply opens with an empty think block, and earlier replies lose theirs.
FORGETS_THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}"
)
# As SmolLM3's: it lists the tools and asks for calls in tags, but shows no earlier call.
FORGETS_CALLS = (
    "<|im_start|>system\n{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "Write calls in <tool_call> tags.<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

from llmfun.cli.render import show_diagnostics as show_diagnostics

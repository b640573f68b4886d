# The presets behind `--model PROVIDER:NAME`.
#
# `server` has the keys of a server in the configuration. `contextSize` is assumed where the server reports
# no window. Under `models`, a name also matches its dated snapshots. Prices are list prices in US dollars
# for a million tokens; a model's own `price` setting replaces them.
openai:
  server: {url: "https://api.openai.com/v1", type: openAiResponses, apiKeyEnv: OPENAI_API_KEY}
  contextSize: 128000
anthropic:
  server: {url: "https://api.anthropic.com/v1", type: anthropic, apiKeyEnv: ANTHROPIC_API_KEY}
  contextSize: 200000
gemini:
  server:
    url: "https://generativelanguage.googleapis.com/v1beta/openai"
    type: gemini
    apiKeyEnv: GEMINI_API_KEY
  otherKeyVariables: [GOOGLE_API_KEY]
  contextSize: 1048576
deepseek:
  server: {url: "https://api.deepseek.com/v1", type: deepseek, apiKeyEnv: DEEPSEEK_API_KEY}
  contextSize: 128000
openrouter:
  server: {url: "https://openrouter.ai/api/v1", type: openRouter, apiKeyEnv: OPENROUTER_API_KEY}
ollama:
  server: {url: "http://localhost:11434/v1", type: ollama, apiKeyEnv: OLLAMA_API_KEY, warnIfNoApiKey: false}
  needsKey: false
  contextSize: 4096
lmstudio:
  server: {url: "http://localhost:1234/v1", type: lmStudio, apiKeyEnv: LM_API_TOKEN, warnIfNoApiKey: false}
  needsKey: false
  contextSize: 4096

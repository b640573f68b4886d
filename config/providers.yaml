# The presets behind `--model PROVIDER:NAME`.
#
# `server` has the keys of a server in the configuration. `contextSize` is assumed where the server reports
# no window. Under `models`, a name also matches its dated snapshots. Prices are list prices in US dollars
# for a million tokens; a model's own `price` setting replaces them.
openai:
  server: {url: "https://api.openai.com/v1", type: openAiResponses, apiKeyEnv: OPENAI_API_KEY}
  contextSize: 128000
  models:
    gpt-4.1: {contextSize: 1000000, price: {input: 2, cachedInput: 0.5, output: 8}}
    gpt-5: {contextSize: 272000, price: {input: 1.25, cachedInput: 0.125, output: 10}}
    gpt-5-mini: {contextSize: 272000, price: {input: 0.25, cachedInput: 0.025, output: 2}}
    gpt-5.1: {contextSize: 272000, price: {input: 1.25, cachedInput: 0.125, output: 10}}
    gpt-5.2: {contextSize: 272000, price: {input: 1.75, cachedInput: 0.175, output: 14}}
    gpt-5.4: {contextSize: 272000, price: {input: 2.5, cachedInput: 0.25, output: 15}}
    gpt-5.4-mini: {contextSize: 272000, price: {input: 0.75, cachedInput: 0.075, output: 4.5}}
anthropic:
  server: {url: "https://api.anthropic.com/v1", type: anthropic, apiKeyEnv: ANTHROPIC_API_KEY}
  contextSize: 200000
  models:
    claude-fable-5-1: {price: {input: 10, cachedInput: 0.25, cacheWrite: 12.5, output: 50}}
    claude-haiku-4-5: {price: {input: 1, cachedInput: 0.1, cacheWrite: 1.25, output: 5}}
    claude-opus-4-5: &opus {price: {input: 5, cachedInput: 0.5, cacheWrite: 6.25, output: 25}}
    claude-opus-4-6: *opus
    claude-opus-4-7: *opus
    claude-opus-4-8: *opus
    claude-opus-5: *opus
    claude-opus-5-5: {price: {input: 4, cachedInput: 0.2, cacheWrite: 5, output: 20}}
    claude-sonnet-4-5: &sonnet {price: {input: 3, cachedInput: 0.3, cacheWrite: 3.75, output: 15}}
    claude-sonnet-4-6: *sonnet
    claude-sonnet-5: {price: {input: 2, cachedInput: 0.2, cacheWrite: 2.5, output: 10}}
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
  contextSize: 4096
lmstudio:
  server: {url: "http://localhost:1234/v1", type: lmStudio, apiKeyEnv: LM_API_TOKEN, warnIfNoApiKey: false}
  contextSize: 4096

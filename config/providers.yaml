# The presets behind `--model PROVIDER:NAME`.
#
# server        The keys of a server in the configuration.
# catalog       The provider's name at models.dev, under which models.json has its models' limits and prices.
# contextSize   Assumed for a model that is not in the catalog, if the server reports no window.
# effort        Asked of a model that would not reason otherwise.
# parts         The variables that fill a `{place}` in the address.
# hosts         Where any account's address lies, so that the catalog also holds for a `server.url`.
# routes        The first whose pattern starts the model's name changes the server for that model.
openai:
  server: {url: "https://api.openai.com/v1", type: openAiResponses, apiKeyEnv: OPENAI_API_KEY}
  catalog: openai
  contextSize: 128000
  effort: medium
anthropic:
  server: {url: "https://api.anthropic.com/v1", type: anthropic, apiKeyEnv: ANTHROPIC_API_KEY}
  catalog: anthropic
  contextSize: 200000
gemini:
  server:
    url: "https://generativelanguage.googleapis.com/v1beta/openai"
    type: gemini
    apiKeyEnv: GEMINI_API_KEY
  otherKeyVariables: [GOOGLE_API_KEY]
  catalog: google
  contextSize: 1048576
deepseek:
  server: {url: "https://api.deepseek.com/v1", type: deepseek, apiKeyEnv: DEEPSEEK_API_KEY}
  catalog: deepseek
  contextSize: 128000
openrouter:
  server: {url: "https://openrouter.ai/api/v1", type: openRouter, apiKeyEnv: OPENROUTER_API_KEY}
ollama:
  server: {url: "http://localhost:11434/v1", type: ollama, apiKeyEnv: OLLAMA_API_KEY, warnIfNoApiKey: false}
  contextSize: 4096
lmstudio:
  server: {url: "http://localhost:1234/v1", type: lmStudio, apiKeyEnv: LM_API_TOKEN, warnIfNoApiKey: false}
  contextSize: 4096
azure:
  server: {url: "https://{endpoint}/openai/v1", type: openAiResponses, apiKeyEnv: AZURE_OPENAI_API_KEY}
  otherKeyVariables: [AZURE_OPENAI_AD_TOKEN]
  catalog: azure
  hosts: ["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com"]
  parts:
    endpoint:
      variables: [AZURE_OPENAI_ENDPOINT]
      example: https://RESOURCE.openai.azure.com
      # The portal also shows it with a deployment's path and version.
      pattern: 'https://([\w.-]+(?::\d{1,4})?(?:/[\w.-]+)*?)(?:/openai(?:[/?]\S*)?|/)?'
    resource: {variables: [ANTHROPIC_FOUNDRY_RESOURCE], example: RESOURCE, pattern: '[\w-]+'}
  routes:
    - match: claude
      server: {url: "https://{resource}.services.ai.azure.com/anthropic/v1", type: anthropic}
      keyVariables: [ANTHROPIC_FOUNDRY_API_KEY]
      maker: anthropic
    - {maker: openai}
bedrock:
  server: {url: "https://bedrock-mantle.{region}.api.aws/v1", type: openAiv1, apiKeyEnv: AWS_BEARER_TOKEN_BEDROCK}
  catalog: amazon-bedrock
  hosts: ["bedrock-mantle.*.api.aws", "bedrock-runtime.*.amazonaws.com"]
  parts:
    region: {variables: [AWS_REGION, AWS_DEFAULT_REGION], example: us-east-1, pattern: "[a-z0-9-]+"}
  routes:
    - match: '(anthropic\.)?claude'
      server: {url: "https://bedrock-mantle.{region}.api.aws/anthropic/v1", type: anthropic}
      prefix: anthropic.
      maker: anthropic
    - match: '(openai\.)?gpt-\d'
      server: {url: "https://bedrock-mantle.{region}.api.aws/openai/v1", type: openAiResponses}
      prefix: openai.
      maker: openai
vertex:
  server:
    url: "https://{location}-aiplatform.googleapis.com/v1/projects/{project}/locations/{location}/endpoints/openapi"
    type: openAiv1
    apiKeyEnv: CLOUDSDK_AUTH_ACCESS_TOKEN
    apiKeyCommand: gcloud auth print-access-token
  catalog: google-vertex
  hosts: ["*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"]
  renamedHosts:
    global-aiplatform.googleapis.com: aiplatform.googleapis.com
    us-aiplatform.googleapis.com: aiplatform.us.rep.googleapis.com
    eu-aiplatform.googleapis.com: aiplatform.eu.rep.googleapis.com
  parts:
    project: {variables: [GOOGLE_CLOUD_PROJECT, ANTHROPIC_VERTEX_PROJECT_ID], example: PROJECT-ID}
    location:
      variables: [GOOGLE_CLOUD_LOCATION, CLOUD_ML_REGION]
      example: europe-west4
      default: global
      pattern: "[a-z0-9-]+"
  routes:
    - match: claude
      server:
        url: "https://{location}-aiplatform.googleapis.com/v1/projects/{project}/locations/{location}"
        type: anthropic
        chatUrl: "publishers/anthropic/models/{model}:streamRawPredict"
        jsonFields: {model: null, anthropic_version: vertex-2023-10-16}
      maker: anthropic
    - {match: "(google/)?gemini", server: {type: gemini}, prefix: google/, maker: gemini}

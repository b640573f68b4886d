# Made up for the tests, with the keys that upstream llmfun's files have.
dataDir: data
chatDir: data/chat
dialogueDir: data/dialogue
memoryArea: data/memory
promptDir: ["@{llmfun}/config/prompts"]
workArea: work
agentPrompt: SYSTEM.md
activeCodeModelIndex: 0
warnIfNoApiKey: false
noMemory: false
skillPathsUser: ["@{llmfun_workarea}/skills"]
skillPathsSystem: "@{llmfun}/skills"
maxManifestSkills: 200
maxAlwaysApplyTokens: 4000
disableSkills: false
consolidationInterval: 10
tui: {maxWidth: 0}
toolBroker:
  enabled: true
  toolTagDescriptions: {rag: Search documents}
  neverHideTools: [taskDone]
toolLimits:
  readFileMaxLines: 20
  editFileMaxLines: 80
  maxDirEntries: 50
  grepMaxResults: 1000
  maxSummaryLength: 200
  maxTopicLength: 100
  maxTopK: 20
  maxArgLength: 200
sandboxConfig:
  maxOutputBytes: 1048576
  systemExecutionEnvironmentsFile: "@{llmfun}/config/execution_environments.yaml"
  userExecutionEnvironmentsFile: ""
  defaultOptions:
    00_subcommand: [run]
    01_cleanup: [--rm]
    02_user: [--user, 1000:1000]
    03_resources: [--memory, 256m, --cpus, 0.5]
    05_mounts: [-v, "@{llmfun_workarea}:/workarea"]
    06_network: [--network, none]
    entrypoint_shell: [sh, -c]
ragPrimary: {path: data/rag.sqlite3, description: This project}
ragSecondary:
  manuals:
    - {path: manuals.sqlite3, description: Manuals}
toolFilter: {include: [], exclude: []}
ragFilter: {include: ['.*\.md'], exclude: []}
ragConfig: {windowOverlapPercent: 50}
nudges:
  keepReasoning: {enabled: true, softNudges: [], softStrikes: 2, hardNudges: [], hardStrikes: 1}
  recovery: {enabled: true, softStrikes: 2, hardStrikes: 0}
  compression: {enabled: true, threshold: 0.8}
  feedback: {enabled: true, intervalSecs: 900, minToolCalls: 50}
codeModels:
  - server: &server
      url: http://127.0.0.1:8080
      type: llamaCpp
      promptUrl: v1/completion
      chatUrl: v1/chat/completions
      slotUrl: slots
      embedUrl: v1/embeddings
      timeoutSeconds: 3600
      httpVerbosity: 0
      verifySslCert: true
      maxRetries: 3
      backoffMs: 500
      apiKeyEnv: LOCAL_KEY
      jsonFields: '{"top_p": 0.9}'
    display: Local
    name: coder
    temp: 0.6
    contextSize: 65536
    maxTokens: -1
    reasoningBudget: 4096
    preserveThinking: true
summaryModel: {server: *server, modelName: small, prompt: SUMMARY.md, contextChunkSize: 32768}
visionModel: {server: *server, modelName: eyes, systemPrompt: Describe it., timeoutSecs: 60}
embedConfig:
  type: remote
  server: *server
  name: embedder
  onlyCpu: true
  nBatch: 512
  chunkSize: 512
  dimensions: 768
  queryPrefix: "search_query: "
  documentPrefix: "search_document: "

agent:
  maxSteps: 77

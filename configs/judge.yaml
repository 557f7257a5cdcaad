model: gpt-5.4-mini
api_key: ${OPENAI_API_KEY}
reasoning_effort: high
max_concurrent: 40
prices: # dollars per million tokens
  input: 0.75
  output: 4.5
  cached_input: 0.075
